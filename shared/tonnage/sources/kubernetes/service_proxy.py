"""Sources that are Services, reached through the Kubernetes API: naming and finding them."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final, NamedTuple

from msgspec import field

from tonnage.model.errors import InvalidInputError
from tonnage.model.sources import Credentials, Source, SourceType
from tonnage.model.units import parse_window
from tonnage.sources.http.connection import Connection
from tonnage.sources.kubernetes.objects import Object, Part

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


def connect_to_service(kube: "KubeClient", source: Source) -> Connection:
    return kube.service_connection(
        str(source.namespace),
        str(source.service),
        str(source.port),
        scheme=source.scheme,
        prefix=source.path or "",
    )


def _invalid(message: str) -> InvalidInputError:
    return InvalidInputError("invalid_source", message)


class _Port(Part):
    port: int


class _Spec(Part):
    ports: list[_Port] = field(default_factory=list)


class _Service(Object):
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
    """By the names and labels that charts give. Whether one answers is known only by asking it."""
    # This needs `list` on services.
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
