"""Being let in to a source: its credentials, whom it trusts, and the headers of each request."""

import re
import ssl
from base64 import b64encode
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Final

from msgspec import Struct

from tonnage.model.errors import InvalidInputError, SourceError
from tonnage.model.sources import Credentials, Source
from tonnage.model.text import saved_text
from tonnage.model.units import parse_window
from tonnage.sources.http.addresses import check_cloud_host, check_host, signing_region, source_url

if TYPE_CHECKING:
    from botocore.credentials import Credentials as BotocoreCredentials
    from botocore.credentials import ReadOnlyCredentials
    from google.auth.credentials import Credentials as GoogleCredentials

AwsCredentials = Callable[[], "BotocoreCredentials"]
_GOOGLE_SCOPES: Final = ["https://www.googleapis.com/auth/cloud-platform"]
_google_lock: Final = Lock()
_HEADER_NAME: Final = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE: Final = re.compile(r"[ -~]+")
_TOKEN: Final = re.compile(r"[!-~]+")
_OWN_HEADERS: Final = {
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "host",
    "transfer-encoding",
    "upgrade",
}
# From a request's method, whole URL and body. What it returns is treated as secret.
Authorizer = Callable[[str, str, bytes], Mapping[str, str]]
_MANAGED_PROMETHEUS: Final = "aps"


class CloudIdentity(Struct, frozen=True, kw_only=True):
    """Each is called for every request, so it keeps what it has until that expires.

    One that is left out stands for the credentials of the host that Tonnage runs on.
    """

    aws_credentials: AwsCredentials | None = None
    google_token: Callable[[], str] | None = None


def check_source(source: Source, credentials: Credentials, *, allow_loopback: bool) -> None:
    """What can be seen to be wrong without any network. No error repeats a credential."""
    url = source_url(source)
    check_host(url.host, allow_loopback=allow_loopback)
    parse_window(source.window)
    if source.ca_certificate is not None:
        tls_context(source.ca_certificate)
    _check_credentials(credentials)
    check_one_kind(source, credentials)
    if source.cloud_auth:
        check_cloud_host(source.cloud_auth, url, allow_loopback=allow_loopback)
    if source.cloud_auth == "sigv4":
        signing_region(url, source.region)


def check_one_kind(source: Source, credentials: Credentials, *, token_file: bool = False) -> None:
    kinds = {
        "a bearer token": credentials.bearer_token is not None,
        "a token file": token_file,
        "a user name and password": credentials.username is not None,
        "an Authorization header": "authorization" in map(str.lower, credentials.headers),
        f"{source.cloud_auth} credentials": source.cloud_auth is not None,
    }
    given = [kind for kind, is_given in kinds.items() if is_given]
    if len(given) > 1:
        raise _invalid_credentials(f"{' and '.join(given)} cannot be used together; keep one")


def clean_token(token: str, name: str) -> str:
    """The token without the line break that files and terminals add."""
    if not _TOKEN.fullmatch(token := token.strip()):
        raise _invalid_credentials(
            f"{name} is empty, or has a space or a character that a token cannot have; "
            'give the token alone, without "Bearer"'
        )
    return token


def _check_credentials(credentials: Credentials) -> None:
    if credentials.bearer_token is not None:
        clean_token(credentials.bearer_token, "the bearer token")
    if credentials.password is not None and credentials.username is None:
        raise _invalid_credentials("a password needs a user name; give both")
    if ":" in (credentials.username or ""):
        raise _invalid_credentials("the user name has a colon; give the password on its own")
    for name, value in credentials.headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise _invalid_credentials(
                "a header's name has a space, a colon or the like; write X-Scope-OrgID"
            )
        if name.lower() in _OWN_HEADERS:
            raise _invalid_credentials(f"the header {name} is set by Tonnage; remove it")
        if not _HEADER_VALUE.fullmatch(value.strip()):
            raise _invalid_credentials(
                f"the value of the header {name} must be one line of ASCII text"
            )


def _invalid_credentials(message: str) -> InvalidInputError:
    return InvalidInputError("invalid_credentials", message)


def source_authorizer(
    source: Source, credentials: Credentials, token_file: Path | None, identity: CloudIdentity
) -> Authorizer:
    fixed = {name: value.strip() for name, value in credentials.headers.items()}
    if credentials.username is not None:
        pair = f"{credentials.username}:{credentials.password or ''}"
        fixed["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    if credentials.bearer_token is not None:
        fixed |= bearer(credentials.bearer_token)

    def authorize(method: str, url: str, body: bytes) -> Mapping[str, str]:
        if token_file is not None:
            return fixed | bearer(read_token(token_file))
        if source.cloud_auth == "google":
            return fixed | bearer(current_google_token(identity.google_token))
        if source.cloud_auth == "sigv4":
            return fixed | _sigv4(source, identity, method, url, body)
        return fixed

    return authorize


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {clean_token(token, 'the bearer token')}"}


def read_token(path: Path) -> str:
    try:
        text = saved_text(path.read_bytes())
    except OSError as error:
        raise InvalidInputError(
            "invalid_credentials", f"the token file {path} cannot be read: {error.strerror}"
        ) from None
    return clean_token(text, f"the token file {path}")


def _sigv4(
    source: Source, identity: CloudIdentity, method: str, url: str, body: bytes
) -> dict[str, str]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    region = signing_region(source_url(source), source.region)
    request = AWSRequest(method=method, url=url, data=body)
    keys = current_aws_keys(identity.aws_credentials)
    SigV4Auth(keys, _MANAGED_PROMETHEUS, region).add_auth(request)
    return dict(request.headers.items())


def current_aws_keys(aws_credentials: AwsCredentials | None) -> "ReadOnlyCredentials":
    """One consistent set of keys, renewed if they were about to expire."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        return (aws_credentials or _ambient_aws_credentials)().get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise _unavailable("AWS", error, "set AWS_PROFILE or run `aws sso login`") from None


def current_google_token(google_token: Callable[[], str] | None) -> str:
    from google.auth.exceptions import GoogleAuthError

    try:
        return (google_token or _ambient_google_token)()
    except GoogleAuthError as error:
        raise _unavailable("Google", error, "run `gcloud auth application-default login`") from None


def _unavailable(cloud: str, error: Exception, fix: str) -> SourceError:
    # Only the error's kind: its text can quote a credential helper's output.
    return SourceError(
        "no_cloud_credentials",
        f"no {cloud} credentials could be had ({type(error).__name__}); check the linked account, "
        f"or on your own machine {fix}",
    )


@cache
def _ambient_aws_credentials() -> "BotocoreCredentials":
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    credentials: BotocoreCredentials | None = Session().get_credentials()
    if credentials is None:
        raise NoCredentialsError
    return credentials


@cache
def _ambient_google_credentials() -> "GoogleCredentials":
    import google.auth

    return google.auth.default(scopes=_GOOGLE_SCOPES)[0]


def _ambient_google_token() -> str:
    import urllib3
    from google.auth.transport.urllib3 import Request

    with _google_lock:
        credentials = _ambient_google_credentials()
        if not credentials.valid:
            with urllib3.PoolManager() as pool:
                credentials.refresh(Request(pool))  # type: ignore[no-untyped-call]
        return str(credentials.token)


def tls_context(ca_certificate: str | None) -> ssl.SSLContext:
    """Verify against `ca_certificate` alone, or else against the public and system authorities."""
    # Not `create_default_context`: from Python 3.13 its strict mode refuses the authorities that
    # older clusters made for themselves.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if ca_certificate is None:
        import certifi

        context.load_verify_locations(certifi.where())
        context.load_default_certs()
        return context
    if "PRIVATE KEY" in ca_certificate:
        raise _invalid_certificate(
            "holds a private key, which must stay secret; give only the certificate"
        )
    try:
        # Bundles carry comments in any language, and `cadata` must be ASCII.
        context.load_verify_locations(cadata=ca_certificate.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise _invalid_certificate(
            "is not PEM; it starts with -----BEGIN CERTIFICATE-----"
        ) from None
    return context


def _invalid_certificate(fault: str) -> InvalidInputError:
    return InvalidInputError("invalid_certificate", f"the CA certificate {fault}")
