"""The Services that had a load balancer in a day."""

from typing import Final

from msgspec.structs import replace

from tonnage.model.clouds import Provider, load_balancer_kind
from tonnage.model.days import LoadBalancer
from tonnage.model.grouping import grouped
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import AnyLabels, own
from tonnage.sources.prometheus.timelines import (
    Clock,
    Seen,
    TimelineReader,
    during,
    existence,
    presence_of,
)

_TIMELINES: Final = {
    "services": existence(metrics.LOAD_BALANCERS, is_timed=True),
    "addresses": existence(metrics.LOAD_BALANCER_ADDRESSES),
}
_ANY: Final = replace(
    metrics.SERVICES.query(
        "services", AnyLabels, lambda m, q: f"max(count_over_time({m}[{q.window}]))"
    ),
    merge=max,
)


def read_load_balancers(
    client: PrometheusClient, clock: Clock, provider: Provider | None
) -> list[LoadBalancer] | None:
    """`None` if there is no series about Services at all."""
    found = TimelineReader(client, clock).read_all(_TIMELINES, AnyLabels)
    services, addresses = (grouped(rows, _name) for rows in found.values())
    if not services:
        return [] if client.instant(_ANY, clock.span) else None
    balancers = []
    for (namespace, name), rows in sorted(services.items()):
        presence = presence_of(rows)
        its = during(addresses.get((namespace, name), ()))
        # Until a Service has an address, the cloud has made nothing to charge for.
        if addresses:
            presence &= presence_of(its)
        if presence:
            kind = load_balancer_kind((r.labels.get("hostname", "") for r in its[::-1]), provider)
            balancers.append(
                LoadBalancer(namespace=namespace, name=name, hours=presence.hours, kind=kind)
            )
    return balancers


def _name(row: Seen[AnyLabels]) -> tuple[str, str]:
    return own(row.labels, "namespace"), own(row.labels, "service")
