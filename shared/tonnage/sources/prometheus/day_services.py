"""The Services that had a load balancer."""

from typing import Final

from tonnage.model.clouds import Provider, load_balancer_kind
from tonnage.model.days import LoadBalancer
from tonnage.model.grouping import grouped
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.day_clock import Clock
from tonnage.sources.prometheus.day_presence import union
from tonnage.sources.prometheus.day_timelines import Seen, TimelineReader, existence
from tonnage.sources.prometheus.labels import AnyLabels, both, own
from tonnage.sources.prometheus.promql import Query

_TYPES: Final = "kube_service_spec_type"
_SERVICE: Final = both("namespace", "service")
_TIMELINES: Final = {
    "services": existence("load balancers", _TYPES, _SERVICE, 'type="LoadBalancer"', is_timed=True),
    "addresses": existence(
        "load balancers' addresses",
        "kube_service_status_load_balancer_ingress",
        [*_SERVICE, "hostname"],
    ),
}
_ANY: Final = Query(
    "services",
    AnyLabels,
    lambda q: f"max(count_over_time({q.metric(_TYPES)}[{q.window}]))",
    _SERVICE,
    merge=max,
)


def read_load_balancers(
    client: PrometheusClient, clock: Clock, provider: Provider | None
) -> list[LoadBalancer] | None:
    """`None` if there is no series about Services at all."""
    found = TimelineReader(client, clock).read_all(_TIMELINES, AnyLabels, _SERVICE)
    services, addresses = (grouped(rows, _name) for rows in found.values())
    if not services:
        return [] if client.instant(_ANY, clock.span) else None
    balancers = []
    for (namespace, name), rows in sorted(services.items()):
        presence = union(row.presence for row in rows)
        its = sorted(addresses.get((namespace, name), ()), key=lambda row: row.presence.order)
        # Until a Service has an address, the cloud has made nothing to charge for.
        if addresses:
            presence &= union(row.presence for row in its)
        if presence:
            kind = load_balancer_kind((r.labels.get("hostname", "") for r in its[::-1]), provider)
            balancers.append(
                LoadBalancer(namespace=namespace, name=name, hours=presence.hours, kind=kind)
            )
    return balancers


def _name(row: Seen[AnyLabels]) -> tuple[str, str]:
    return own(row.labels, "namespace"), own(row.labels, "service")
