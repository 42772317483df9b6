"""One request, from its headers to its retries."""

import ssl
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Final
from urllib.parse import quote, urlencode

import httpx

from tonnage.model.errors import SourceError, TransientError
from tonnage.sources.connection.auth import Authorizer
from tonnage.sources.connection.bodies import read_body
from tonnage.sources.connection.protocol import Limits, Method
from tonnage.sources.connection.replies import check_reply, without_secrets
from tonnage.sources.connection.transport import tls_failure
from tonnage.sources.connection.urls import BaseUrl

_HEADERS: Final = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "tonnage"}
_FORM: Final = {"Content-Type": "application/x-www-form-urlencoded"}
_DROPPED: Final = (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError)


class HttpConnection:
    def __init__(
        self, url: BaseUrl, transport: httpx.BaseTransport, authorize: Authorizer, limits: Limits
    ) -> None:
        self._url = url
        self._transport = transport
        self._authorize = authorize
        self._limits = limits
        self._closes_at = time.monotonic() + limits.total_seconds

    def request(self, method: Method, path: str, params: Mapping[str, str]) -> bytes:
        # SigV4 signs a space as %20, never as +.
        form = urlencode(params, quote_via=quote)
        url = f"{self._url}{path}?{form}" if form and method == "GET" else f"{self._url}{path}"
        body = form.encode() if method == "POST" else b""
        for pause in self._limits.pause_seconds:
            try:
                return self._attempt(method, url, body)
            except TransientError as error:
                wait = max(pause, error.retry_after_seconds or 0)
                if wait > min(self._limits.longest_pause_seconds, self._seconds_left()):
                    raise
            time.sleep(wait)
        return self._attempt(method, url, body)

    def _attempt(self, method: Method, url: str, body: bytes) -> bytes:
        secret = self._authorize(method, url, body)

        def send() -> tuple[httpx.Response, float]:
            seconds = self._seconds_for_a_reply()
            deadline = time.monotonic() + seconds
            request = self._request(method, url, body, secret, seconds)
            return self._transport.handle_request(request), deadline

        try:
            try:
                response, deadline = send()
            except _DROPPED:
                # A server may close an idle connection just as it is reused. Every request reads.
                response, deadline = send()
            with closing(response):
                content = read_body(response, str(self._url), self._limits.reply_bytes, deadline)
        except httpx.TransportError as error:
            was_cut_short = self._seconds_left() < self._limits.reply_seconds
            if isinstance(error, httpx.ReadTimeout) and was_cut_short:
                self._closes_at = time.monotonic()
                raise self._too_slow() from None
            # Not chained: httpx's errors can quote headers.
            raise self._failure(error) from None
        if not response.is_success:
            content = without_secrets(content, secret.values())
        check_reply(str(self._url), response, content, had_credentials=bool(secret))
        return content

    def _request(
        self, method: Method, url: str, body: bytes, secret: Mapping[str, str], seconds: float
    ) -> httpx.Request:
        headers = httpx.Headers(_HEADERS | _FORM if method == "POST" else _HEADERS)
        headers.update(secret)
        timeout = httpx.Timeout(seconds, connect=self._limits.connect_seconds)
        try:
            return httpx.Request(
                method,
                url,
                headers=headers,
                content=body,
                extensions={"timeout": timeout.as_dict()},
            )
        except httpx.InvalidURL as error:
            raise SourceError("invalid_url", f"{self._url} cannot be asked: {error}") from None

    def _seconds_left(self) -> float:
        return self._closes_at - time.monotonic()

    def _seconds_for_a_reply(self) -> float:
        """httpx times each read, so a reply that stalls at the last moment takes twice this."""
        if (seconds := min(self._limits.reply_seconds, self._seconds_left() / 2)) <= 0:
            raise self._too_slow()
        return seconds

    def _failure(self, error: httpx.TransportError) -> SourceError:
        if isinstance(error, httpx.TimeoutException):
            if isinstance(error, httpx.ConnectTimeout):
                return self._unreachable(f"no answer in {self._limits.connect_seconds:g} s")
            return SourceError(
                "source_timeout",
                f"{self._url} timed out after {self._limits.reply_seconds:g} s; try a shorter "
                "window, or give the server more resources",
            )
        if cause := tls_failure(error):
            return SourceError("source_tls", f"TLS with {self._url} failed: {_tls_advice(cause)}")
        if isinstance(error, httpx.ConnectError):
            return self._unreachable(str(error).rpartition("] ")[2])
        return self._unreachable("it closed the connection without an HTTP reply")

    def _too_slow(self) -> TransientError:
        """The next worker goes on from the last stored part, with all of its own time."""
        return TransientError(
            "source_too_slow",
            f"{self._url} timed out: one part of the read took more than the "
            f"{self._limits.total_seconds:g} s that a worker has; try a shorter window, give the "
            "server more resources, or use `tonnage collect`, which has no such limit",
        )

    def _unreachable(self, cause: str) -> SourceError:
        return SourceError(
            "source_unreachable",
            f"{self._url} could not be reached ({cause}); check the scheme and the port, and that "
            "the network lets Tonnage in",
        )


def _tls_advice(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate was not accepted ({error.verify_message.rstrip('.')}); use the name "
            "on the certificate, and give the CA certificate if the authority is your own"
        )
    reason = (getattr(error, "reason", None) or "no handshake").lower().replace("_", " ")
    return f"{reason}; check whether it speaks plain http://, or wants a client certificate"
