"""Secrets in Secret Manager. `slack/signing-secret` is kept as `PREFIX__slack__signing-secret`."""

import hashlib
import re
from contextlib import suppress
from functools import cached_property
from typing import Any, Final

from google.api_core.exceptions import BadRequest, Conflict, NotFound

from tonnage.storage.gcp.clients import REPEATABLE, google_errors
from tonnage.storage.ports import check_secret

MAX_ID_LENGTH: Final = 255


def secret_id(prefix: str, name: str) -> str:
    """An id has only letters, digits, `-` and `_`. No two names get the same one."""
    escaped = re.sub(r"[^A-Za-z0-9/-]", lambda found: f"_{found[0].encode().hex()}", name)
    whole = f"{prefix}/{escaped}".replace("/", "__")
    if len(whole) <= MAX_ID_LENGTH:
        return whole
    ending = f"_x{hashlib.sha256(name.encode()).hexdigest()}"
    return whole[: MAX_ID_LENGTH - len(ending)] + ending


class SecretManagerSecrets:
    def __init__(self, project: str, region: str, prefix: str) -> None:
        self._parent = f"projects/{project}"
        self._region = region
        self._prefix = prefix

    @cached_property
    def _client(self) -> Any:
        from google.cloud.secretmanager_v1 import SecretManagerServiceClient

        return SecretManagerServiceClient(transport="rest")

    def get(self, name: str) -> str | None:
        """The newest version, or `None` if that one has been disabled."""
        path, value = self._path(name), None
        with google_errors(f"the secret {path}"):
            # Only access by number is sure to see a write, so read on until there is no more.
            number = self._roughly_latest(path)
            while True:
                version = f"{path}/versions/{number}"
                try:
                    reply = self._client.access_secret_version(name=version, **REPEATABLE)
                    value = bytes(reply.payload.data).decode(errors="replace")
                except NotFound:
                    return value
                except BadRequest:
                    # Disabled or destroyed. This raises if the cause is any other.
                    self._client.get_secret_version(name=version, **REPEATABLE)
                    value = None
                number += 1

    def put(self, name: str, value: str) -> None:
        check_secret(value)
        path, payload = self._path(name), {"data": value.encode()}
        with google_errors(f"the secret {path}"):
            try:
                added = self._client.add_secret_version(parent=path, payload=payload, **REPEATABLE)
            except NotFound:
                self._create(name)
                added = self._client.add_secret_version(parent=path, payload=payload, **REPEATABLE)
            if _number(added) > 1:
                self._destroy_before(path, _number(added))

    def delete(self, name: str) -> None:
        path = self._path(name)
        with google_errors(f"the secret {path}"), suppress(NotFound):
            self._client.delete_secret(name=path, **REPEATABLE)

    def _path(self, name: str) -> str:
        return f"{self._parent}/secrets/{secret_id(self._prefix, name)}"

    def _roughly_latest(self, path: str) -> int:
        latest = f"{path}/versions/latest"
        try:
            return _number(self._client.get_secret_version(name=latest, **REPEATABLE))
        except NotFound:
            return 1

    def _create(self, name: str) -> None:
        replication = {"user_managed": {"replicas": [{"location": self._region}]}}
        with suppress(Conflict):
            self._client.create_secret(
                parent=self._parent,
                secret_id=secret_id(self._prefix, name),
                secret={"replication": replication},
                **REPEATABLE,
            )

    def _destroy_before(self, path: str, number: int) -> None:
        """A version stays readable, and is billed, until it is destroyed."""
        request = {"parent": path, "filter": "state:ENABLED"}
        for version in self._client.list_secret_versions(request, **REPEATABLE):
            if _number(version) < number:
                # Another writer may have destroyed it first.
                with suppress(BadRequest, NotFound):
                    self._client.destroy_secret_version(name=version.name, **REPEATABLE)


def _number(version: Any) -> int:
    return int(version.name.rpartition("/")[2])
