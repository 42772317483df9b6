"""A server's URL as people paste it, where it may not lead, and who is shown cloud credentials."""

import re
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Final
from urllib.parse import quote, urlsplit

from msgspec import Struct

from tonnage.model.errors import InvalidInputError, SourceError
from tonnage.model.sources import CloudAuth, Source

Address = IPv4Address | IPv6Address
Resolver = Callable[[str], Sequence[str]]
# Where clouds hand out credentials outside the link-local range: AWS and GCP on IPv6, then
# Alibaba, Azure and Oracle.
_METADATA: Final = tuple(
    map(
        ip_network,
        ("fd00:ec2::/64", "fd20:ce::254", "100.100.100.200", "168.63.129.16", "192.0.0.192"),
    )
)
_METADATA_NAMES: Final = {"metadata.google.internal", "metadata.goog"}
_NO_SERVER: Final = tuple(map(ip_network, ("0.0.0.0/8", "255.255.255.255", "::/96")))
# IPv6 addresses that reach the IPv4 address in their last 32 bits.
_CARRIES_IPV4: Final = tuple(map(ip_network, ("::ffff:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")))
_LOOPBACK: Final = "a loopback address, which is Tonnage's own host and not yours"
_METADATA_SERVICE: Final = "a link-local or cloud metadata address"
_PROMETHEUS_PAGES: Final = re.compile(
    r"/(?:api/v1(?:/query|/query_range|/series|/labels)?|graph|query|vmui|targets|alerts)$"
)
_OPENCOST_PAGES: Final = re.compile(
    r"/(?:allocations?(?:/compute|/summary)?|assets|overview|index)(?:\.html)?$"
)
_HOST: Final = re.compile(r"[a-z0-9_.-]+|[0-9a-f:.]+")
_REGION: Final = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_AMAZON: Final = re.compile(
    rf"(?:vpce-[a-z0-9-]+\.)?aps-workspaces(?:-fips)?\.({_REGION})"
    r"\.(?:(?:vpce\.)?amazonaws\.com(?:\.cn)?|api\.aws)"
)
_GOOGLE: Final = re.compile(r"monitoring(?:-[a-z0-9]+\.p)?\.googleapis\.com")
_CLOUD_HOSTS: Final = {
    "sigv4": (_AMAZON, "https://aps-workspaces.REGION.amazonaws.com"),
    "google": (_GOOGLE, "https://monitoring.googleapis.com"),
}


class BaseUrl(Struct, frozen=True):
    scheme: str
    host: str
    port: int | None
    # Percent-encoded, with no slash at its end.
    prefix: str

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.prefix}"


def source_url(source: Source) -> BaseUrl:
    pages = _PROMETHEUS_PAGES if source.type == "prometheus" else _OPENCOST_PAGES
    return parse_url(source.url or "", pages)


def parse_url(text: str, pages: re.Pattern[str] | None = None) -> BaseUrl:
    """Cut off an ending that matches `pages`. No error repeats the URL: it may hold a secret."""
    try:
        parts = urlsplit(text.strip())
        port = parts.port
        host = (parts.hostname or "").encode("idna").decode()
        path = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
    except ValueError:
        raise _invalid("has a host or port that cannot be read") from None
    if parts.scheme not in ("http", "https"):
        raise _invalid("must start with http:// or https://")
    if "@" in parts.netloc:
        raise _invalid("holds a user name or password; give those as credentials, which are secret")
    if not _HOST.fullmatch(host) or port == 0:
        raise _invalid("has a host or port that cannot be read")
    prefix = pages.sub("", path) if pages else path
    if parts.query and prefix == path:
        raise _invalid('has parameters, which would not be sent; remove the "?" and what follows')
    default_port = 443 if parts.scheme == "https" else 80
    return BaseUrl(parts.scheme, host, None if port == default_port else port, prefix)


def _invalid(fault: str) -> InvalidInputError:
    return InvalidInputError("invalid_url", f"the URL {fault}")


def system_resolver(host: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def is_loopback(host: str) -> bool:
    address = _literal(host)
    return host == "localhost" if address is None else address.is_loopback


def check_host(host: str, *, allow_loopback: bool) -> None:
    """Refuse what needs no lookup to be known."""
    name = host.rstrip(".")
    if (address := _literal(name)) is not None:
        fault = _fault(address, allow_loopback)
    elif name.rpartition(".")[2] == "localhost":
        fault = None if allow_loopback else _LOOPBACK
    else:
        fault = _METADATA_SERVICE if name in _METADATA_NAMES else None
    if fault:
        raise InvalidInputError("forbidden_address", _refusal(f"{host} is {fault}"))


def checked_addresses(host: str, resolve: Resolver, *, allow_loopback: bool) -> list[str]:
    """Where to connect. One forbidden answer among several refuses them all."""
    try:
        addresses = list(dict.fromkeys(resolve(host)))
    except (OSError, UnicodeError):
        addresses = []
    if not addresses:
        raise SourceError(
            "source_unreachable",
            f"the name {host} was not found; check its spelling, and that it is known outside "
            "the cluster",
        )
    for address in addresses:
        if fault := _fault(ip_address(address), allow_loopback):
            raise SourceError("forbidden_address", _refusal(f"{host} leads to {fault}"))
    return addresses


def _refusal(cause: str) -> str:
    return f"{cause}; give the address at which the server itself can be reached"


def _literal(host: str) -> Address | None:
    with suppress(ValueError):
        return ip_address(host)
    # The system also reads 127.1, 0x7f000001 and 2130706433 as addresses.
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def _fault(address: Address, allow_loopback: bool) -> str | None:
    if any(address in network for network in _CARRIES_IPV4):
        address = IPv4Address(address.packed[-4:])
    elif isinstance(address, IPv6Address):
        # Rebuilt from its bytes to drop a scope such as `%eth0`.
        address = address.sixtofour or IPv6Address(address.packed)
    if address.is_loopback:
        return None if allow_loopback else _LOOPBACK
    if address.is_link_local or any(address in network for network in _METADATA):
        return _METADATA_SERVICE
    if address.is_multicast or any(address in network for network in _NO_SERVER):
        return "an address that no server has"
    return None


def check_cloud_host(cloud_auth: CloudAuth, url: BaseUrl, *, allow_loopback: bool) -> None:
    """A whole domain would not do: anyone can have a name under amazonaws.com or googleapis.com."""
    pattern, example = _CLOUD_HOSTS[cloud_auth]
    if url.scheme == "https" and pattern.fullmatch(url.host):
        return
    if not (allow_loopback and is_loopback(url.host)):
        raise InvalidInputError(
            "invalid_credentials",
            f"{cloud_auth} credentials are sent only to {example}, not to "
            f"{url.scheme}://{url.host}; use a token or a password for this server",
        )


def signing_region(url: BaseUrl, region: str | None) -> str:
    if match := _AMAZON.fullmatch(url.host):
        return match[1]
    if region and re.fullmatch(_REGION, region):
        return region
    raise InvalidInputError(
        "invalid_credentials",
        "sigv4 needs a region, and the URL names none; give one, such as us-east-1",
    )
