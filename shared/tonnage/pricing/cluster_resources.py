"""List rates, in each cloud's priced region, of what a cluster pays for beside its nodes."""

from collections.abc import Sequence
from math import fsum
from typing import Final

from tonnage.model.clouds import (
    CLOUDS,
    DISK_PRICES,
    LOAD_BALANCERS,
    Cloud,
    LoadBalancerFacts,
)
from tonnage.model.days import LoadBalancer, Volume
from tonnage.model.grouping import grouped

# The same in every cloud.
CONTROL_PLANE_HOURLY: Final = 0.10
EXTENDED_SUPPORT_HOURLY: Final = 0.60


def gib_month_price(volume: Volume) -> float | None:
    return DISK_PRICES.get(volume.disk_type or "")


def load_balancer_prices(
    balancers: Sequence[LoadBalancer], cloud: Cloud | None
) -> list[float | None]:
    """Dollars an hour for each. `None` where nothing shows whose load balancer it is."""
    default = CLOUDS[cloud].default_load_balancer if cloud else None
    prices = {
        kind: _mean_price(LOAD_BALANCERS[kind], [each.hours for each in alike])
        for kind, alike in grouped(balancers, lambda each: each.kind or default).items()
        if kind
    }
    return [prices[kind] if (kind := each.kind or default) else None for each in balancers]


def _mean_price(kind: LoadBalancerFacts, hours: Sequence[float]) -> float:
    """Only each one's hours are known, so in a bundle the shorter lie within the longer."""
    if kind.bundle is None or not any(hours):
        return kind.hourly_price
    (together, further_price), longest_first = kind.bundle, sorted(hours, reverse=True)
    further = fsum(longest_first[together:])
    return (longest_first[0] * kind.hourly_price + further * further_price) / fsum(hours)
