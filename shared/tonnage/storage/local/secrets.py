"""Secrets in one JSON file that only its owner can read."""

import io
import threading
from pathlib import Path
from typing import Final

import msgspec

from tonnage.model.errors import TransientError
from tonnage.storage.local.disk import disk_errors, write_atomically
from tonnage.storage.ports import check_secret
from tonnage.storage.records import FORMAT, check_format

# No secret can have this name.
_FORMAT: Final = "#format"


class FileSecrets:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def get(self, name: str) -> str | None:
        with self._lock, disk_errors(self._path):
            return self._read().get(name)

    def put(self, name: str, value: str) -> None:
        check_secret(value)
        with self._lock, disk_errors(self._path):
            self._write(self._read() | {name: value})

    def delete(self, name: str) -> None:
        with self._lock, disk_errors(self._path):
            secrets = self._read()
            if secrets.pop(name, None) is not None:
                self._write(secrets)

    def _read(self) -> dict[str, str]:
        try:
            secrets = msgspec.json.decode(self._path.read_bytes(), type=dict[str, str])
            found = int(secrets.pop(_FORMAT, 1))
        except FileNotFoundError:
            return {}
        except (msgspec.DecodeError, ValueError) as error:
            raise TransientError(
                "storage_unavailable",
                f"{self._path} is not a JSON object of strings; "
                "restore it, or remove it and set the credentials again",
            ) from error
        check_format(found, str(self._path))
        return secrets

    def _write(self, secrets: dict[str, str]) -> None:
        write_atomically(
            self._path, io.BytesIO(msgspec.json.encode({_FORMAT: str(FORMAT)} | secrets))
        )
