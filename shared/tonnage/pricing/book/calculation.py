"""Every running instance's price after all accounts' commitments, and how far each is used."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Final, Literal, NamedTuple

from tonnage.model.billing import (
    HeldPlan,
    HeldReservation,
    Instance,
    Offer,
    plan_rate_key,
    spot_key,
)
from tonnage.model.commitments import (
    CommitmentUse,
    HourlyTotals,
    Scenario,
    Simulation,
    Usage,
    UsageCost,
)
from tonnage.model.findings import Finding, finding_id
from tonnage.model.money import format_dollars, to_cents
from tonnage.model.notices import Notice, first_few
from tonnage.model.price_book import Commitment, CostType, InstancePrice
from tonnage.model.prices import Rate
from tonnage.model.units import HOURS_PER_MONTH
from tonnage.pricing.book.inputs import BookInputs, reservation_scope
from tonnage.pricing.catalog import find_type
from tonnage.pricing.commitments.engine import RateCard, apply_commitments
from tonnage.pricing.commitments.lots import UsageKind

# Time enough to get a renewal approved.
EXPIRY_NOTICE: Final = timedelta(days=30)
LEAST_MONTHLY_WASTE: Final = 10.0
_WHOLLY: Final = 1 - 1e-9


# PART: The commitments that are held, how far each is used, and what to do about them.


def holdings(estate: BookInputs, simulation: Simulation) -> list[Commitment]:
    uses = {use.id: use for use in (*simulation.reservations, *simulation.savings_plans)}
    rows = [
        Commitment(
            **_common(estate, held, uses[held.id]),
            type="reservation",
            zone=held.zone,
            instance_type=held.instance_type,
            platform=held.platform,
            tenancy=held.tenancy,
            count=held.instances,
            commitment=held.instances * held.hourly_rate,
        )
        for held in estate.reservations
    ]
    rows += [
        Commitment(
            **_common(estate, plan, uses[plan.id]),
            type=plan.type,
            family=plan.family,
            commitment=plan.commitment,
            billed_utilization=estate.plan_utilization.get(plan.id),
        )
        for plan in estate.plans
    ]
    return sorted(rows, key=lambda row: row.id)


def commitment_findings(
    commitments: Sequence[Commitment], now: datetime, *, is_complete: bool
) -> Iterator[Finding]:
    """`is_complete` says that every account was read: else an unseen instance may be the user."""
    for held in commitments:
        if waste := _monthly_waste(held, is_complete):
            when = "now" if held.type == "reservation" else "over the last billed week"
            share = waste / HOURS_PER_MONTH / held.commitment
            summary = (
                f"{_title(held)} is {share:.0%} unused {when}, and {format_dollars(waste)} a month "
                "buys nothing. Move usage to what it covers."
            )
            yield _finding("unused_commitment", held, summary, to_cents(waste) / 100)
        if held.expires_at - now <= EXPIRY_NOTICE:
            summary = (
                f"{_title(held)}, {format_dollars(held.commitment * HOURS_PER_MONTH)} a month, "
                f"ends on {held.expires_at:%Y-%m-%d}. Unless it is renewed, what it covers goes "
                "back to on-demand prices."
            )
            yield _finding("expiring_commitment", held, summary, None)


def _common(
    estate: BookInputs, held: HeldReservation | HeldPlan, use: CommitmentUse
) -> dict[str, Any]:
    return {
        "id": held.id,
        "account_id": held.account,
        "account_name": estate.account_names[held.account],
        "region": held.region,
        "used": use.used if estate.has_instances else None,
        "unused": use.unused if estate.has_instances else None,
        "expires_at": held.expires_at,
    }


def _monthly_waste(held: Commitment, is_complete: bool) -> float | None:
    if held.type == "reservation":
        hourly = held.unused if is_complete else None
    else:
        # Fargate and Lambda draw on plans too, and only the bill shows them.
        used = held.billed_utilization
        hourly = None if used is None else held.commitment * (1 - used)
    monthly = hourly and hourly * HOURS_PER_MONTH
    return monthly if monthly and monthly >= LEAST_MONTHLY_WASTE else None


def _title(held: Commitment) -> str:
    if held.type == "reservation":
        what = f"reservation of {held.count:g} {held.instance_type} in {held.zone or held.region}"
    elif held.type == "compute":
        what = "Compute Savings Plan"
    else:
        what = f"Savings Plan for {held.family} in {held.region}"
    return f"The {what} of account {held.account_name}"


def _finding(kind: str, held: Commitment, summary: str, saving: float | None) -> Finding:
    return Finding(
        id=finding_id(None, kind, held.account_id, held.id),
        kind=kind,
        namespace=None,
        name=held.id,
        summary=summary,
        monthly_saving=saving,
    )


# PART: Every running instance's price, after the commitments of all accounts.


class Calculation(NamedTuple):
    instances: list[InstancePrice]
    commitments: list[Commitment]
    totals: HourlyTotals
    warnings: list[Notice]


class _Shelf(NamedTuple):
    price: float | None
    source: Literal["regional_list", "built_in"] | None


def calculate(estate: BookInputs) -> Calculation:
    shelves = [_shelf(estate, instance) for instance in estate.instances]
    pairs = list(zip(estate.instances, shelves, strict=True))
    usage = [row for instance, shelf in pairs if (row := _usage(estate, instance, shelf))]
    scenario = Scenario(
        usage=usage, reservations=list(estate.reservations), savings_plans=list(estate.plans)
    )
    simulation, guessed = apply_commitments(scenario, _rate_cards(estate))
    costs = {cost.id: cost for cost in simulation.usage}
    reaches = set(map(reservation_scope, estate.lacking_upfront))
    doubted = guessed | {i.id for i in estate.instances if reservation_scope(i) in reaches}
    rows = [_price(estate, i, shelf, costs.get(i.id), i.id in doubted) for i, shelf in pairs]
    warnings = [*estate.gaps, *_warnings(estate, rows, len(guessed))]
    return Calculation(rows, holdings(estate, simulation), simulation.totals, warnings)


def _shelf(estate: BookInputs, instance: Instance) -> _Shelf:
    if not instance.is_billed_hourly:
        return _Shelf(None, None)
    if price := estate.list_prices.get(str(instance.offer), {}).get(instance.instance_type):
        return _Shelf(price, "regional_list")
    known = find_type(instance.instance_type)
    if known and known.hourly_price and instance.platform == "linux":
        return _Shelf(known.hourly_price, "built_in")
    return _Shelf(None, None)


def _usage(estate: BookInputs, instance: Instance, shelf: _Shelf) -> Usage | None:
    spot_rate = None
    if instance.lifecycle == "spot":
        key = spot_key(instance.zone, instance.platform, instance.instance_type)
        spot_rate = estate.spot_prices.get(instance.account_id, {}).get(key)
    if not instance.is_billed_hourly or (instance.lifecycle == "spot" and spot_rate is None):
        return None
    return Usage(
        id=instance.id,
        account=instance.account_id,
        instance_type=instance.instance_type,
        region=instance.region,
        zone=instance.zone,
        platform=instance.platform,
        tenancy="dedicated" if instance.tenancy == "dedicated" else "default",
        # An instance without a list price still uses up commitments. `_price` withholds its cost.
        on_demand_rate=shelf.price or 0.0,
        spot_rate=spot_rate,
    )


def _rate_cards(estate: BookInputs) -> dict[str, RateCard]:
    """Plans with the same rates get the same card."""
    distinct: dict[frozenset[tuple[str, float | None]], RateCard] = {}
    cards = {}
    for plan in estate.plans:
        rates = estate.plan_rates.get(plan.id, {})
        card = _rate_card(rates, estate.plan_rate_fallback)
        cards[plan.id] = distinct.setdefault(frozenset(rates.items()), card)
    return cards


def _rate_card(rates: Mapping[str, float | None], fallback: float) -> RateCard:
    def rate_of(kind: UsageKind) -> Rate | None:
        instance_type, *offer = kind.machine
        if rate := rates.get(plan_rate_key(Offer(*offer), instance_type)):
            return Rate(rate)
        return Rate(fallback * kind.on_demand_rate, "estimated") if kind.on_demand_rate else None

    return rate_of


def _price(
    estate: BookInputs, instance: Instance, shelf: _Shelf, cost: UsageCost | None, is_guessed: bool
) -> InstancePrice:
    reserved, planned = (cost.reserved_fraction, cost.savings_plan_fraction) if cost else (0.0, 0.0)
    is_spot = instance.lifecycle == "spot"
    needs_shelf = not is_spot and reserved + planned < _WHOLLY
    price = None if cost is None or (needs_shelf and not shelf.price) else cost.effective_cost
    is_estimated = not is_spot and (
        is_guessed or bool(estate.gaps) or (needs_shelf and shelf.source == "built_in")
    )
    shares: dict[CostType, float] = {
        "reserved_instance": reserved,
        "savings_plan": planned,
        "spot" if is_spot else "on_demand": 1 - reserved - planned,
    }
    cluster_id, cluster_name, node_name = estate.seats.get(instance.id, (None, None, instance.name))
    return InstancePrice(
        id=instance.id,
        account_id=instance.account_id,
        account_name=estate.account_names[instance.account_id],
        region=instance.region,
        zone=instance.zone,
        instance_type=instance.instance_type,
        platform=instance.platform,
        tenancy=instance.tenancy,
        lifecycle=instance.lifecycle,
        cluster_id=cluster_id,
        cluster_name=cluster_name,
        node_name=node_name,
        shelf_price=shelf.price,
        shelf_price_source=shelf.source,
        effective_price=price,
        price_accuracy=None if price is None else "estimated" if is_estimated else "accurate",
        cost_type=max(shares, key=shares.__getitem__),
        reserved_fraction=reserved,
        savings_plan_fraction=planned,
        credit_mode=estate.credit_modes.get(instance.id),
    )


def _warnings(estate: BookInputs, rows: Sequence[InstancePrice], guessed: int) -> Iterator[Notice]:
    see = "GET /v1/price-sources shows what could not be read."
    if guessed:
        yield Notice(
            "estimated_plan_rate",
            f"A Savings Plan's rate is unknown for {guessed:,} of the instances, and is taken as "
            f"{estate.plan_rate_fallback:.0%} of the list price. {see}",
        )
    if lacking := estate.lacking_upfront:
        which = first_few([each.id for each in lacking], 1)
        yield Notice(
            "estimated_reservation_rate",
            f"AWS lists no upfront price for reservation {which}, as after a "
            "modification. Effective prices in such a family are estimated; the bill's are not.",
        )
    if built_in := sum(row.shelf_price_source == "built_in" for row in rows):
        yield Notice(
            "estimated_shelf_price",
            f"The built-in list price stands in for {built_in:,} of the instances. {see}",
        )
    if unpriced := sum(None in (row.effective_price, row.shelf_price) for row in rows):
        yield Notice(
            "unpriced_instances",
            f"The totals are too low: {unpriced:,} of the instances lack a list or Spot price, or "
            f"are not billed by the hour. {see}",
        )
