"""Calling Google's REST APIs as a linked project's identity."""

import ipaddress
import os
import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Final, TypeVar

import google.auth
import httpx
from google.auth import aws, impersonated_credentials
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.oauth2 import service_account
from msgspec import DecodeError, Struct, field, json, structs

from tonnage.model.clouds import Account
from tonnage.model.errors import InvalidInputError, SourceError, TransientError
from tonnage.sources.http.retry import retry_after_seconds, with_retries

_DISABLED: Final = {"SERVICE_DISABLED", "accessNotConfigured"}
# Compute Engine and BigQuery throttle with 403, not 429.
_THROTTLED: Final = {"RATE_LIMIT_EXCEEDED", "rateLimitExceeded", "userRateLimitExceeded"}
_ENDPOINT_VARIABLE: Final = "TONNAGE_GOOGLE_ENDPOINT"
_DOMAIN: Final = ".googleapis.com"
_ATTEMPTS: Final = 5
FIRST_WAIT_SECONDS: Final = 0.5
_LONGEST_WAIT_SECONDS: Final = 20
# The GKE API has no narrower scope; the roles granted are what keep access read-only.
_SCOPES: Final = ("https://www.googleapis.com/auth/cloud-platform",)
_TOKEN_ADDRESS: Final = "https://oauth2.googleapis.com/token"
_IAM: Final = "//iam.googleapis.com/"
# google-auth has no annotations on these.
_federated: Any = aws.Credentials
_impersonated: Any = impersonated_credentials.Credentials
_keyed: Any = service_account.Credentials
_ambient: Any = google.auth.default
T = TypeVar("T")
Params = Mapping[str, str | int | Sequence[str] | None]


class Page(Struct, frozen=True, kw_only=True, rename="camel"):
    next_page_token: str | None = None


P = TypeVar("P", bound=Page)


class GoogleAccess:
    """Thread-safe. Every method raises `SourceError` or `TransientError` for a failure.

    `service` is the first label of the API's host, such as `container`, and `path` starts with a
    slash. A parameter that is `None` is left out. The reply is decoded as `shape`.
    """

    def __init__(self, account: Account | None, key_json: str | None = None) -> None:
        self._account = account
        self._key_json = key_json
        self._lock = threading.Lock()
        self._credentials: Any = None

    def token(self) -> str:
        return str(self._signed_in().token)

    def get(self, service: str, path: str, params: Params | None, shape: type[T]) -> T:
        return self.call("GET", service, path, params, shape)

    def pages(
        self, method: str, service: str, path: str, params: Params, shape: type[P]
    ) -> Iterator[P]:
        token = None
        while True:
            yield (page := self.call(method, service, path, {**params, "pageToken": token}, shape))
            if not (token := page.next_page_token):
                return

    def call(
        self,
        method: str,
        service: str,
        path: str,
        params: Params | None,
        shape: type[T],
        body: object = None,
    ) -> T:
        """Only for calls that are safe to repeat, because a failed one is sent again."""
        host = service + _DOMAIN
        headers = {} if body is None else {"Content-Type": "application/json"}
        self._signed_in().apply(headers)
        reply = _send(
            method,
            f"https://{host}{path}",
            params={name: value for name, value in (params or {}).items() if value is not None},
            headers=headers,
            content=None if body is None else json.encode(body),
        )
        if not reply.is_success:
            raise _refusal(reply, host)
        try:
            return json.decode(reply.content, type=shape)
        except (DecodeError, UnicodeDecodeError) as error:
            message = f"{host} sent a reply that cannot be read: {error}"
            raise SourceError("invalid_reply", message) from error

    def _signed_in(self) -> Any:
        with self._lock:
            try:
                if self._credentials is None:
                    self._credentials = _credentials_for(self._account, self._key_json)
                if not self._credentials.valid:
                    self._credentials.refresh(_auth_request)
            except InvalidInputError as error:
                raise SourceError(error.code, error.message) from error
            except DefaultCredentialsError as error:
                raise SourceError(
                    "no_credentials",
                    "no usable Google credentials were found; run `gcloud auth application-default "
                    f"login`, or link the project with a workload identity provider. {error}",
                ) from error
            except GoogleAuthError as error:
                raise SourceError(
                    "access_denied",
                    "Google refused the sign-in; check the key or the workload identity provider, "
                    f"and who may act as the service account. Google said: {error}",
                ) from error
            return self._credentials


class _Key(Struct, kw_only=True):
    """The only fields passed on: others could make google-auth fetch an address or read a file."""

    type: str
    client_email: str
    private_key: str
    private_key_id: str | None = None
    token_uri: str = _TOKEN_ADDRESS


def _credentials_for(account: Account | None, key_json: str | None) -> Any:
    """Who Tonnage is to Google: a federated AWS role, a stored key, or the host's own identity."""
    if account and account.workload_identity_provider:
        provider = account.workload_identity_provider.removeprefix("https:").removeprefix(_IAM)
        credentials = _federated(
            audience=_IAM + provider,
            subject_token_type="urn:ietf:params:aws:token-type:aws4_request",
            aws_security_credentials_supplier=_HostKeys(),
            scopes=_SCOPES,
        )
    elif key_json is not None:
        credentials = read_key(key_json)
    elif account and account.has_service_account_key:
        raise _bad_key("is missing from the secret store")
    else:
        credentials, _ = _ambient(scopes=_SCOPES, request=_auth_request)

    target = account.service_account if account else None
    if not target or target == getattr(credentials, "service_account_email", None):
        return credentials
    return _impersonated(credentials, target, list(_SCOPES))


def read_key(key_json: str) -> Any:
    """Credentials from a key file's text, or `InvalidInputError`, which never quotes it."""
    try:
        key = json.decode(key_json, type=_Key)
    except (DecodeError, UnicodeError):
        raise _bad_key('is not JSON with "type", "client_email" and "private_key"') from None
    if key.type != "service_account":
        raise _bad_key('does not have the type "service_account"')
    if key.token_uri != _TOKEN_ADDRESS:
        raise _bad_key(f'has a "token_uri" other than {_TOKEN_ADDRESS}')
    try:
        return _keyed.from_service_account_info(structs.asdict(key), scopes=_SCOPES)
    except (ValueError, TypeError):
        raise _bad_key('has a "private_key" that cannot be read') from None


def _bad_key(problem: str) -> InvalidInputError:
    return InvalidInputError(
        "invalid_key",
        f"the service-account key {problem}; send the file that "
        "`gcloud iam service-accounts keys create` wrote",
    )


class _HostKeys(aws.AwsSecurityCredentialsSupplier):
    """google-auth alone knows only the environment's keys and EC2's; the SDK knows every kind."""

    def __init__(self) -> None:
        from tonnage.clouds.aws.access import AwsAccess

        self._host = AwsAccess(None)

    def get_aws_security_credentials(
        self, context: object, request: object
    ) -> aws.AwsSecurityCredentials:
        keys = self._host.credentials().get_frozen_credentials()
        return aws.AwsSecurityCredentials(keys.access_key or "", keys.secret_key or "", keys.token)

    def get_aws_region(self, context: object, request: object) -> str:
        return self._host.home_region


def _send(method: str, url: str, **request: Any) -> httpx.Response:
    """Any reply that trying again would not change, or else `TransientError`."""
    pauses = (FIRST_WAIT_SECONDS * 2**n * random.uniform(0.5, 1) for n in range(_ATTEMPTS - 1))
    once = partial(_send_once, method, url, request)
    return with_retries(once, pauses, lambda: _LONGEST_WAIT_SECONDS)


@dataclass(frozen=True)
class _AuthReply:
    status: int
    headers: Mapping[str, str]
    data: bytes


def _auth_request(
    url: str,
    method: str = "GET",
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    **_: object,
) -> _AuthReply:
    """The transport that google-auth asks for."""
    reply = _send(method, url, content=body, headers=headers)
    return _AuthReply(reply.status_code, reply.headers, reply.content)


def _send_once(method: str, url: str, request: Mapping[str, Any]) -> httpx.Response:
    address = httpx.URL(url)
    try:
        reply = _client().request(method, _routed(address), **request)
    except httpx.RequestError as error:
        message = f"{address.host} did not answer: {str(error) or type(error).__name__}"
        raise TransientError("cloud_unavailable", message) from error
    if failure := _passing_failure(reply, address.host):
        raise failure
    return reply


def _routed(address: httpx.URL) -> str:
    """With the variable set, `https://NAME.googleapis.com/PATH` becomes `ENDPOINT/NAME/PATH`."""
    endpoint = os.environ.get(_ENDPOINT_VARIABLE)
    if not endpoint or not address.host.endswith(_DOMAIN):
        return str(address)
    if not _is_loopback(endpoint):
        raise SourceError(
            "invalid_settings",
            f"{_ENDPOINT_VARIABLE} would be sent credentials, so it must be a loopback address "
            "such as http://127.0.0.1:8080",
        )
    return f"{endpoint.rstrip('/')}/{address.host.removesuffix(_DOMAIN)}{address.raw_path.decode()}"


def _is_loopback(endpoint: str) -> bool:
    try:
        host = httpx.URL(endpoint).host
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except (httpx.InvalidURL, ValueError):
        return False


@cache
def _client() -> httpx.Client:
    return httpx.Client(timeout=httpx.Timeout(30, connect=5), headers={"User-Agent": "tonnage"})


class _Cause(Struct):
    reason: str = ""


class _Fault(Struct):
    message: str = ""
    # The older APIs fill `errors`, the newer ones `details`.
    errors: list[_Cause] = []
    details: list[_Cause] = []

    @property
    def reasons(self) -> set[str]:
        return {cause.reason for cause in (*self.errors, *self.details)}


class _Reply(Struct):
    error: _Fault = field(default_factory=_Fault)


def _passing_failure(reply: httpx.Response, host: str) -> TransientError | None:
    status, seconds = reply.status_code, retry_after_seconds(reply.headers)
    if status == 429 or (status == 403 and _fault(reply).reasons & _THROTTLED):
        return TransientError("throttled", f"{host} is throttling requests; try later", seconds)
    if status == 408 or status >= 500:
        return TransientError("cloud_unavailable", f"{host} failed. {_said(reply)}", seconds)
    return None


def _refusal(reply: httpx.Response, host: str) -> SourceError:
    said = _said(reply)
    if _fault(reply).reasons & _DISABLED:
        return SourceError(
            "api_disabled", f"{host} is disabled; run `gcloud services enable {host}`. {said}"
        )
    code, problem = {
        401: ("invalid_credentials", "did not accept the credentials; sign in again"),
        403: ("access_denied", "denied access; grant the permission that it names"),
        404: ("not_found", "found nothing"),
    }.get(reply.status_code, ("cloud_refused", "refused the request"))
    return SourceError(code, f"{host} {problem}. {said}")


def _said(reply: httpx.Response) -> str:
    return f"Google said: {_fault(reply).message or f'HTTP {reply.status_code}'}"


def _fault(reply: httpx.Response) -> _Fault:
    with suppress(DecodeError, UnicodeDecodeError):
        return json.decode(reply.content, type=_Reply).error
    return _Fault()
