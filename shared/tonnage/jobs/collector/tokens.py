"""Credentials that can upload to one cluster and do nothing else. Only their hashes are kept."""

import hashlib
import hmac
import secrets
from datetime import datetime
from typing import Final

from msgspec import Struct

from tonnage.jobs.engine.services import Services
from tonnage.jobs.engine.submit import new_id
from tonnage.model.errors import ForbiddenError, NotFoundError, UnauthenticatedError
from tonnage.storage.layout import partition

PREFIX: Final = "tonnage_collector_"


class CollectorToken(Struct, kw_only=True):
    id: str
    name: str | None
    created_at: datetime


class _Stored(Struct):
    token: CollectorToken
    sha256: str


def issue_token(
    services: Services, cluster_id: str, name: str | None
) -> tuple[CollectorToken, str]:
    token = CollectorToken(id=new_id(), name=name, created_at=services.now())
    cluster = services.clusters.get(cluster_id)
    secret = f"{PREFIX}{cluster.id}_{token.id}_{secrets.token_hex(32)}"
    services.records.create(_tokens(cluster.id), token.id, _Stored(token, _hash(secret)))
    return token, secret


def list_tokens(
    services: Services, cluster_id: str, after: str | None, limit: int
) -> list[CollectorToken]:
    tokens = _tokens(services.clusters.get(cluster_id).id)
    stored = services.records.query(tokens, _Stored, after=after, limit=limit)
    return [each.value.token for each in stored]


def revoke_token(services: Services, cluster_id: str, token_id: str) -> None:
    tokens = _tokens(services.clusters.get(cluster_id).id)
    if services.records.get(tokens, token_id, _Stored) is None:
        raise NotFoundError("token_not_found", f'the cluster has no collector token "{token_id}"')
    services.records.delete(tokens, [token_id])


def check_token(services: Services, secret: str, cluster_id: str) -> None:
    owner, _, rest = secret.removeprefix(PREFIX).partition("_")
    if owner != cluster_id:
        raise ForbiddenError("wrong_cluster", "this collector token is for another cluster")
    token_id = rest.partition("_")[0]
    stored = services.records.get(_tokens(cluster_id), token_id[:100] or "-", _Stored)
    if stored is None or not hmac.compare_digest(stored.value.sha256, _hash(secret)):
        message = "this collector token is wrong, or has been revoked; make a new one"
        raise UnauthenticatedError("unauthenticated", message)


def _tokens(cluster_id: str) -> str:
    return partition(cluster_id, "collector-tokens")


def _hash(secret: str) -> str:
    # The secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
