"""List rates in us-east-1 and us-central1 of what a cluster pays for beside its nodes."""

from collections.abc import Sequence
from math import fsum
from typing import Final

from tonnage.model.clouds import Cloud, LoadBalancerKind
from tonnage.model.days import LoadBalancer, Volume

_GIB_MONTH: Final = {
    "gp3": 0.08,
    "gp2": 0.10,
    "io1": 0.125,
    "io2": 0.125,
    "st1": 0.045,
    "sc1": 0.015,
    "pd-standard": 0.04,
    "pd-balanced": 0.10,
    "pd-ssd": 0.17,
}

_AWS_BALANCERS: Final = {"network": 0.0225, "application": 0.0225, "classic": 0.025}
# What a Service gets when it asks for nothing else.
_DEFAULT_KINDS: Final[dict[Cloud | None, LoadBalancerKind]] = {"aws": "classic", "gcp": "gcp"}
_GCP_RULES_TOGETHER: Final = 5
_GCP_FIRST_RULES: Final = 0.025
_GCP_FURTHER_RULE: Final = 0.01

CONTROL_PLANE_HOURLY: Final = 0.10
EXTENDED_SUPPORT_HOURLY: Final = 0.60


def gib_month_price(volume: Volume) -> float | None:
    return _GIB_MONTH.get(volume.disk_type or "")


def load_balancer_prices(
    balancers: Sequence[LoadBalancer], cloud: Cloud | None
) -> list[float | None]:
    """Dollars an hour for each. `None` where nothing shows whose load balancer it is."""
    kinds = [each.kind or _DEFAULT_KINDS.get(cloud) for each in balancers]
    rules = [each.hours for each, kind in zip(balancers, kinds, strict=True) if kind == "gcp"]
    prices = {**_AWS_BALANCERS, "gcp": _mean_rule_price(rules)}
    return [prices[kind] if kind else None for kind in kinds]


def _mean_rule_price(hours: Sequence[float]) -> float:
    """Only each rule's hours are known, so the shorter are taken to lie within the longer."""
    if not any(hours):
        return _GCP_FIRST_RULES
    longest_first = sorted(hours, reverse=True)
    further = fsum(longest_first[_GCP_RULES_TOGETHER:])
    return (longest_first[0] * _GCP_FIRST_RULES + further * _GCP_FURTHER_RULE) / fsum(hours)
