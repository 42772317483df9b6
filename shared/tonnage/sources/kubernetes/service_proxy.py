"""Sources with no address outside their cluster: finding them, and the ways to reach them."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Final, NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct, field

from tonnage.model.errors import InvalidInputError, SourceError
from tonnage.model.sources import Credentials, Source, SourceType
from tonnage.model.units import parse_window
from tonnage.sources.http.addresses import is_loopback
from tonnage.sources.http.connection import Connection, HttpOutage, Method

if TYPE_CHECKING:
    from tonnage.sources.kubernetes.client import KubeClient

_NAME: Final = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_PATH: Final = r"(?:/[A-Za-z0-9_][A-Za-z0-9_.:-]*)*"
_ADDRESS: Final = re.compile(rf"(?:service|svc)/({_NAME})/(https:)?({_NAME}):({_NAME})({_PATH})/?")
_EXAMPLE: Final = "service/monitoring/prometheus-operated:9090"
# Charts cut long names short, but keep these labels.
_NAME_LABELS: Final = ("app", "app.kubernetes.io/name")
_NOT_SERVERS: Final = re.compile(
    r"exporter|alertmanager|pushgateway|adapter|operator|-state-metrics"
)
_MOST_OFFERS: Final = 20
_IN_CLUSTER: Final = re.compile(r"([^.]+)\.([^.]+)\.svc(\.cluster\.local)?\.?")
# Also the names of single pods.
_CLUSTER_NAME: Final = re.compile(r".+\.(svc|cluster\.local)\.?")
# The API server's words when it cannot connect to a pod.
_POD_UNREACHABLE: Final = "error trying to reach service"
_COLLECTOR: Final = "the collector would work: run `tonnage collect` in the cluster"


# PART: A source that is a Service, reached through the Kubernetes API.


def source_at(kind: SourceType, text: str) -> Source:
    """`text` is a URL, or `service/NAMESPACE/[https:]NAME:PORT[/PATH]`."""
    if not text.startswith(("service/", "svc/")):
        return Source(type=kind, url=text)
    if not (found := _ADDRESS.fullmatch(text)):
        raise _invalid(f"a Service is written service/NAMESPACE/NAME:PORT, such as {_EXAMPLE}")
    namespace, https, service, port, path = found.groups()
    return Source(
        type=kind,
        namespace=namespace,
        service=service,
        port=int(port) if port.isdecimal() else port,
        scheme="https" if https else "http",
        path=path or None,
    )


def check_service(source: Source, credentials: Credentials) -> None:
    if source.url is not None:
        raise _invalid("a source has a `url`, or a `namespace`, `service` and `port`, but not both")
    if None in (source.namespace, source.service, source.port):
        raise _invalid("a source needs a `url`, or all of `namespace`, `service` and `port`")
    parts = (source.namespace, source.service, source.port)
    in_range = not isinstance(source.port, int) or 0 < source.port < 2**16
    if not (in_range and all(re.fullmatch(_NAME, str(part)) for part in parts)):
        raise _invalid("`namespace`, `service` and `port` must be as Kubernetes spells them")
    if not re.fullmatch(_PATH, source.path or ""):
        raise _invalid("`path` is written like /select/0/prometheus")
    if credentials != Credentials() or source.cloud_auth or source.ca_certificate:
        raise _invalid(
            "the Kubernetes API passes no credentials on to a Service; remove them, or reach the "
            "source by its URL or with the collector"
        )
    parse_window(source.window)


def through(kube: "KubeClient", source: Source) -> Connection:
    return kube.service_connection(
        str(source.namespace),
        str(source.service),
        str(source.port),
        scheme=source.scheme,
        prefix=source.path or "",
    )


def _invalid(message: str) -> InvalidInputError:
    return InvalidInputError("invalid_source", message)


# PART: Recognising the Services that look like a source, by the names and labels that charts give.


class _Metadata(Struct):
    namespace: str
    name: str
    labels: dict[str, str] = {}


class _Port(Struct):
    port: int
    name: str = ""


class _Spec(Struct):
    ports: list[_Port] = []


class _Service(Struct):
    metadata: _Metadata
    spec: _Spec = field(default_factory=_Spec)


class _Product(NamedTuple):
    type: SourceType
    names: str
    # In order of preference. A name alone is not enough: exporters are called prometheus-… too.
    ports: tuple[int, ...]
    path: str | None = None


# Best first. A query layer comes before the servers behind it, and both before a cost tool.
_PRODUCTS: Final = (
    _Product("prometheus", r"(.*-)?thanos-query(-frontend)?", (9090, 10902)),
    _Product("prometheus", r"(.*-)?prometheus(-k8s|-server)?", (9090, 80)),
    _Product("prometheus", r"prometheus-operated", (9090,)),
    _Product("prometheus", r"(.*-)?(vmsingle|victoria-metrics-single)(-.*)?", (8428, 8429)),
    _Product("prometheus", r"(.*-)?vmselect(-.*)?", (8481,), "/select/0/prometheus"),
    _Product("opencost", r"(.*-)?opencost", (9003,)),
    _Product("kubecost", r"(.*-)?(cost-analyzer|kubecost-frontend)", (9090,)),
)


def find_sources(kube: "KubeClient") -> list[Source]:
    """Needs `list` on services. Whether one answers is only known by asking it."""
    services = kube.list("/api/v1/services", _Service)
    services.sort(key=lambda service: (service.metadata.namespace, service.metadata.name))
    offers: dict[tuple[str | None, str | None], Source] = {}
    for product in _PRODUCTS:
        for source in _matching(product, services):
            offers.setdefault((source.namespace, source.service), source)
    return list(offers.values())[:_MOST_OFFERS]


def _matching(product: _Product, services: list[_Service]) -> Iterator[Source]:
    for service in services:
        metadata, open_ports = service.metadata, {each.port for each in service.spec.ports}
        names = [metadata.name, *(metadata.labels.get(key, "") for key in _NAME_LABELS)]
        port = next((each for each in product.ports if each in open_ports), None)
        is_named = any(re.fullmatch(product.names, name) for name in names)
        if port and is_named and not _NOT_SERVERS.search(metadata.name.rpartition("prometheus")[2]):
            yield Source(
                type=product.type,
                namespace=metadata.namespace,
                service=metadata.name,
                port=port,
                path=product.path,
            )


# PART: Saying which of the three ways in would reach a source that could not be reached.


class Vantage(NamedTuple):
    """Where Tonnage is looking from, and what it knows of the cluster."""

    command_line: bool = False
    in_private_network: bool = False
    api_is_public: bool | None = None
    has_credentials: bool = False


class Advising:
    """A connection that, when it cannot get through, says what would."""

    def __init__(self, connection: Connection, source: Source, vantage: Vantage) -> None:
        self._connection = connection
        self._source = source
        self._vantage = vantage

    def request(self, method: Method, path: str, params: Mapping[str, str]) -> bytes:
        try:
            return self._connection.request(method, path, params)
        except HttpOutage as error:
            if self._source.url is not None or _POD_UNREACHABLE not in error.message:
                raise
            message = (
                f"{error.message}. If it lasts, let the control plane reach the pod's port in the "
                f"nodes' firewall or security group, and in any NetworkPolicy; or {_COLLECTOR}"
            )
            raise HttpOutage(error.status, message, error.retry_after_seconds) from error
        except SourceError as error:
            source, vantage = self._source, self._vantage
            if error.code != "source_unreachable" or is_loopback(_host(source)):
                raise
            ways = (
                f"{_by_the_api(source, vantage)}; {_by_the_network(source, vantage)}; {_COLLECTOR}"
            )
            raise SourceError(error.code, f"{error.message}. If it is private: {ways}") from error


def _by_the_api(source: Source, vantage: Vantage) -> str:
    if source.url is None:
        return "the Kubernetes API is what could not be reached"
    if vantage.has_credentials or source.cloud_auth:
        return "the Kubernetes API would not work, because it passes no credentials on"
    if vantage.api_is_public is False and not vantage.in_private_network:
        return "the Kubernetes API would not work alone, because its endpoint is private"
    verdict = "would work" if vantage.api_is_public else "would work if its endpoint is reachable"
    service = _as_a_service(source)
    if vantage.command_line:
        how = f"use --{source.type} {service.address} with your kubeconfig"
    else:
        names = f'"namespace": "{service.namespace}", "service": "{service.service}"'
        scheme = ', "scheme": "https"' if service.scheme == "https" else ""
        path = f', "path": "{service.path}"' if service.path else ""
        how = f'set the source to {names}, "port": {service.port}{scheme}{path}'
    return f"the Kubernetes API {verdict}: {how}"


def _as_a_service(source: Source) -> Source:
    if not (named := _IN_CLUSTER.fullmatch(_host(source))):
        return Source(type=source.type, namespace="NAMESPACE", service="NAME", port="PORT")
    url = urlsplit((source.url or "").strip())
    is_https = url.scheme == "https"
    return Source(
        type=source.type,
        namespace=named[2],
        service=named[1],
        port=url.port or (443 if is_https else 80),
        scheme="https" if is_https else "http",
        path=url.path.rstrip("/") or None,
    )


def _by_the_network(source: Source, vantage: Vantage) -> str:
    host = _host(source)
    if source.url is not None and (
        _CLUSTER_NAME.fullmatch(host) or "." not in host.replace(":", ".")
    ):
        return "the VPC would not work, because that name exists only inside the cluster"
    target = "the cluster's private endpoint" if source.url is None else "an internal load balancer"
    if vantage.command_line:
        return f"the VPC would work for {target}: run this on a machine in that network"
    if vantage.in_private_network:
        return "the VPC is already in use: check its routes, and the target's security group"
    settings = "SubnetIds and SecurityGroupIds, or on Google Cloud vpc_connector"
    return f"the VPC would work for {target}: set the stack's {settings}"


def _host(source: Source) -> str:
    return urlsplit((source.url or "").strip()).hostname or ""
