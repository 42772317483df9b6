"""All that the price book is calculated from, without the times at which it was read."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Final, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from tonnage.model.billing import HeldPlan, HeldReservation, Instance, Offer, Prices, Readings
from tonnage.model.clouds import CLOUDS, Account
from tonnage.model.notices import Notice
from tonnage.model.prices import CreditMode
from tonnage.pricing.book.freshness import describe, is_usable, usable
from tonnage.pricing.catalog import find_type
from tonnage.pricing.commitments.lots import family_of

# A Partial Upfront reservation is paid about half at the start and half by the hour.
_HOURLY_SHARE: Final = 0.5
# Without any one of these, a commitment may be applied to the wrong instances.
_ESSENTIAL: Final = ("regions", "instances", "reservations", "savings_plans")


class ClusterNode(NamedTuple):
    """The node that an instance is, in a cluster's latest snapshot."""

    cluster_id: str
    cluster_name: str
    node_name: str


class BookInputs(Struct, kw_only=True):
    has_instances: bool
    gaps: list[Notice]
    instances: list[Instance]
    credit_modes: dict[str, CreditMode]
    reservations: list[HeldReservation]
    # As AWS lists them. Those whose rate can be estimated are among the reservations too.
    lacking_upfront: list[HeldReservation]
    plans: list[HeldPlan]
    plan_rates: dict[str, dict[str, float | None]]
    plan_utilization: dict[str, float]
    plan_rate_fallback: float
    # By offer.
    list_prices: dict[str, Prices]
    # By account, because each has its own names for a region's zones.
    spot_prices: dict[str, Prices]
    account_names: dict[str, str]
    # The encoded name is part of a stored book's fingerprint.
    nodes: dict[str, ClusterNode] = field(name="seats")


def running_instances(readings: Readings, now: datetime) -> list[Instance]:
    by_id = {i.id: i for _, instances in usable(readings.instances, now) for i in instances}
    return [by_id[instance_id] for instance_id in sorted(by_id)]


def active_plans(readings: Readings, now: datetime) -> list[HeldPlan]:
    plans = {p.id: p for _, held in usable(readings.savings_plans, now) for p in held}
    return [plan for _, plan in sorted(plans.items()) if plan.expires_at > now]


def book_inputs(
    readings: Readings,
    now: datetime,
    accounts: Sequence[Account],
    nodes: Mapping[str, ClusterNode],
    plan_rate_fallback: float,
) -> BookInputs:
    names = {each.id: each.name for each in accounts if CLOUDS[each.cloud].has_price_book}
    instances = running_instances(readings, now)
    reservations = {r.id: r for _, held in usable(readings.reservations, now) for r in held}
    active = [r for _, r in sorted(reservations.items()) if r.expires_at > now]
    listed = [reading for reading in readings.list_prices if CLOUDS[reading.cloud].has_price_book]
    list_prices = {f"{r.region}/{r.subject}": prices for r, prices in usable(listed, now)}
    spot_prices: dict[str, Prices] = {}
    for reading, prices in usable(readings.spot_prices, now):
        spot_prices.setdefault(reading.account_id, {}).update(prices)
    return BookInputs(
        has_instances=any(usable(readings.instances, now)),
        gaps=_gaps(readings, now, names),
        instances=instances,
        credit_modes={k: v for _, m in usable(readings.credit_modes, now) for k, v in m.items()},
        reservations=list(_with_rates(active, list_prices, plan_rate_fallback)),
        lacking_upfront=[held for held in active if held.lacks_upfront],
        plans=active_plans(readings, now),
        plan_rates={r.subject or "": rates for r, rates in usable(readings.plan_rates, now)},
        plan_utilization={r.subject or "": u for r, u in usable(readings.plan_utilization, now)},
        plan_rate_fallback=plan_rate_fallback,
        list_prices=list_prices,
        spot_prices=spot_prices,
        account_names=names,
        nodes={i.id: nodes[i.id] for i in instances if i.id in nodes},
    )


def _gaps(readings: Readings, now: datetime, accounts: Mapping[str, str]) -> list[Notice]:
    essential = [reading for reading in readings if reading.kind in _ESSENTIAL]
    causes = []
    if missing := [reading for reading in essential if not is_usable(reading, now)]:
        causes.append(describe(missing, now))
    if unread := sorted(set(accounts) - {reading.account_id for reading in essential}):
        causes.append(f"Account {unread[0]} has not been read yet.")
    lead = "Effective prices are estimated, because commitments are shared among accounts."
    return [Notice("incomplete_accounts", " ".join([lead, *causes]))] if causes else []


def _with_rates(
    reservations: Sequence[HeldReservation], list_prices: Mapping[str, Prices], fallback: float
) -> Iterator[HeldReservation]:
    """Estimate the rates of those whose upfront price AWS no longer lists.

    One that has nothing to estimate from is left out: covered usage never costs 0.
    """
    for held in reservations:
        if not held.lacks_upfront:
            yield held
        elif rate := held.hourly_rate / _HOURLY_SHARE or fallback * _list_price(held, list_prices):
            yield replace(held, hourly_rate=rate)


def reservation_scope(row: HeldReservation | Instance) -> tuple[str, str, str]:
    """A reservation can change the price of no instance outside its own scope."""
    return family_of(row.instance_type), row.region, row.platform


def _list_price(held: HeldReservation, list_prices: Mapping[str, Prices]) -> float:
    listed = list_prices.get(str(Offer(held.region, held.platform, held.tenancy)), {})
    known = find_type(held.instance_type) if held.platform == "linux" else None
    return listed.get(held.instance_type) or (known and known.hourly_price) or 0.0
