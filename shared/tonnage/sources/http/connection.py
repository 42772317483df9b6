"""What a reader needs of a connection, and opening one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from tonnage.model.errors import SourceError, TransientError
from tonnage.model.sources import Credentials, Source
from tonnage.model.units import MIB
from tonnage.sources.http.addresses import Resolver, source_url, system_resolver
from tonnage.sources.http.auth import (
    CloudIdentity,
    check_one_kind,
    check_source,
    source_authorizer,
    tls_context,
)

Method = Literal["GET", "POST"]


class Connection(Protocol):
    """May be used from several threads."""

    def request(self, method: Method, path: str, params: Mapping[str, str]) -> bytes:
        """The body of a successful reply. `path` starts with a slash; POST sends a form."""


class HttpRefusal(SourceError):  # noqa: N818
    """A reply that is not a success, and that only the caller can make sense of."""

    def __init__(self, status: int, body: bytes, message: str) -> None:
        super().__init__("source_refused", message)
        self.status = status
        self.body = body


class HttpOutage(TransientError):  # noqa: N818
    """A server that was still busy or failing after the retries."""

    def __init__(self, status: int, message: str, retry_after_seconds: float | None) -> None:
        code = "source_busy" if status == 429 else "source_unavailable"
        super().__init__(code, message, retry_after_seconds)
        self.status = status


class Limits(Struct, frozen=True, kw_only=True):
    connect_seconds: float = 10.0
    # Past Prometheus's own two minutes, so that it can say what took so long.
    reply_seconds: float = 130.0
    # For all requests together, from the time that the connection is opened.
    total_seconds: float = inf
    # After decompression. A few replies are decoded at once, in a function's memory.
    reply_bytes: int = 128 * MIB
    # One for each retry of a busy or failing server.
    pause_seconds: tuple[float, ...] = (0.5, 1.0, 2.0)
    # A server that asks for a longer wait is left to the caller's queue.
    longest_pause_seconds: float = 10.0


@contextmanager
def connect(
    source: Source,
    credentials: Credentials = Credentials(),  # noqa: B008
    *,
    allow_loopback: bool,
    token_file: Path | None = None,
    identity: CloudIdentity | None = None,
    limits: Limits = Limits(),  # noqa: B008
    resolve: Resolver = system_resolver,
) -> Iterator[Connection]:
    """Nothing is dialled until the first request. `token_file` is read again for each one."""
    from tonnage.sources.http.client import open_connection

    check_source(source, credentials, allow_loopback=allow_loopback)
    check_one_kind(source, credentials, token_file=token_file is not None)
    url = source_url(source)
    tls = tls_context(source.ca_certificate) if url.scheme == "https" else None
    authorize = source_authorizer(source, credentials, token_file, identity or CloudIdentity())
    with open_connection(
        url, tls, authorize, limits, allow_loopback=allow_loopback, resolve=resolve
    ) as connection:
        yield connection
