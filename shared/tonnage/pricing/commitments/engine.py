"""One hour's bill: reservations, then Savings Plans, and the rest on demand."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import fsum, inf
from operator import attrgetter
from typing import Final, NamedTuple

from tonnage.model.commitments import (
    CommitmentUse,
    HourlyTotals,
    PlanType,
    Reservation,
    SavingsPlan,
    Scenario,
    Simulation,
    Usage,
    UsageCost,
)
from tonnage.model.grouping import grouped
from tonnage.model.notices import Notice, first_few
from tonnage.model.prices import Rate
from tonnage.pricing.commitments.lots import (
    Balance,
    Lot,
    Machine,
    Pool,
    UsageKind,
    family_of,
    flexible_units,
    gather,
    machine_of,
    normalised,
    owners_first,
)

# What a reservation and the usage that it covers have in common, and the size of one instance.
_Matcher = Callable[[Machine, str], tuple[tuple[str, ...], float]]
# What a plan charges for one unit, or `None` for usage that it does not cover. Plans that share
# one card are spent together.
RateCard = Callable[[UsageKind], Rate | None]
_Tier = list[tuple[Rate, list[Lot]]]
# Savings that agree to this many places are equal: 1 - 0.03/0.04 and 1 - 0.003/0.004 must tie.
_SAVING_PLACES: Final = 9
_BY_ID: Final = attrgetter("id")
_RATE_FIELDS: Final = {"compute": "compute_plan_rate", "ec2_instance": "instance_plan_rate"}


class Applied(NamedTuple):
    simulation: Simulation
    # The usage that drew on a plan at an estimated rate.
    estimated_ids: set[str]


def simulate(scenario: Scenario) -> Simulation:
    return apply_commitments(scenario, {}).simulation


def apply_commitments(scenario: Scenario, cards: Mapping[str, RateCard]) -> Applied:
    """`cards` gives plans, by id, rates of their own in place of those that the usage states."""
    lots = gather(row for row in scenario.usage if row.spot_rate is None)
    reservations = _uses(_apply_reservations(scenario.reservations, lots))
    plans = _uses(_apply_plans(scenario.savings_plans, lots, cards))
    spot = [_spot_cost(row, rate) for row in scenario.usage if (rate := row.spot_rate) is not None]
    usage = [_cost(row, lot) for lot in lots for row in lot.rows] + spot
    simulation = Simulation(
        usage=sorted(usage, key=_BY_ID),
        reservations=reservations,
        savings_plans=plans,
        totals=_totals(usage, spot, reservations + plans),
        warnings=[*_unmatchable(scenario, lots), *_rateless(scenario, lots, cards)],
    )
    return Applied(simulation, {row.id for lot in lots if lot.is_estimated for row in lot.rows})


def _apply_reservations(reservations: Sequence[Reservation], lots: Sequence[Lot]) -> list[Balance]:
    """The zonal ones, then the regional ones."""
    instances = [lot for lot in lots if lot.kind.service == "ec2"]
    return [
        *_apply([r for r in reservations if r.zone], instances, _zonal),
        *_apply([r for r in reservations if not r.zone], instances, _regional),
    ]


def _zonal(machine: Machine, zone: str) -> tuple[tuple[str, ...], float]:
    return (*machine, zone), 1.0


def _regional(machine: Machine, _zone: str) -> tuple[tuple[str, ...], float]:
    units = flexible_units(machine.instance_type)
    if units and (machine.platform, machine.tenancy) == ("linux", "default"):
        return (family_of(machine.instance_type), machine.region), units
    return machine, 1.0


def _apply(
    reservations: Sequence[Reservation], lots: Sequence[Lot], match: _Matcher
) -> list[Balance]:
    scopes: dict[tuple[str, ...], list[Balance]] = {}
    for row in reservations:
        scope, units = match(machine_of(row), normalised(row.zone))
        size, cost = row.instances * units, row.instances * row.hourly_rate
        scopes.setdefault(scope, []).append(Balance(row.id, row.account, size, cost, size))
    matching = grouped(lots, lambda lot: match(lot.kind.machine, lot.zone)[0])
    for scope, balances in scopes.items():
        for offered, wanting in owners_first(balances, matching.get(scope, [])):
            sizes = grouped(wanting, lambda lot: match(lot.kind.machine, lot.zone)[1])
            _cover_smallest_first(Pool(offered), sizes)
    return [balance for balances in scopes.values() for balance in balances]


def _cover_smallest_first(pool: Pool, sizes: dict[float, list[Lot]]) -> None:
    for units, lots in sorted(sizes.items()):
        if not pool.left:
            break
        share = pool.spend(units * fsum(lot.uncovered * lot.quantity for lot in lots))
        for lot in lots:
            covered = lot.uncovered * share
            lot.uncovered -= covered
            lot.reserved += covered
            lot.covered_cost += covered * units * pool.unit_cost
    pool.settle()


def _apply_plans(
    plans: Sequence[SavingsPlan], lots: Sequence[Lot], cards: Mapping[str, RateCard]
) -> list[Balance]:
    """A plan without a card of its own charges the rates that the usage states."""
    card_of = {plan.id: cards.get(plan.id, _STATED_RATES[plan.type]) for plan in plans}
    balances = []
    for scoped, eligible in _in_scope(plans, lots):
        held = [Balance(p.id, p.account, p.commitment, p.commitment, p.commitment) for p in scoped]
        for offered, wanting in owners_first(held, eligible):
            _cover_best_saving_first(offered, wanting, card_of)
        balances += held
    return balances


def _in_scope(
    plans: Sequence[SavingsPlan], lots: Sequence[Lot]
) -> Iterator[tuple[list[SavingsPlan], Sequence[Lot]]]:
    """Plans that reach the same usage, with that usage: EC2 Instance plans, then Compute."""
    families = grouped(
        (lot for lot in lots if lot.kind.service == "ec2"),
        lambda lot: (family_of(lot.kind.machine.instance_type), lot.kind.machine.region),
    )
    by_type = grouped(plans, lambda plan: plan.type)
    narrow = grouped(
        by_type.get("ec2_instance", ()), lambda p: (normalised(p.family), normalised(p.region))
    )
    for scope, scoped in narrow.items():
        yield scoped, families.get(scope, [])
    if broad := by_type.get("compute"):
        yield broad, lots


def _stated(rate: float | None) -> Rate | None:
    return None if rate is None else Rate(rate)


_STATED_RATES: Final[dict[PlanType, RateCard]] = {
    "compute": lambda kind: _stated(kind.compute_plan_rate),
    "ec2_instance": lambda kind: _stated(kind.instance_plan_rate),
}


def _cover_best_saving_first(
    balances: Sequence[Balance], lots: Sequence[Lot], card_of: Mapping[str, RateCard]
) -> None:
    kinds = grouped((lot for lot in lots if lot.uncovered), lambda lot: lot.kind)
    by_card = grouped(sorted(balances, key=lambda b: b.id), lambda b: card_of[b.id])
    pools = [Pool(members) for members in by_card.values()]
    tiers: defaultdict[tuple[float, float, int], _Tier] = defaultdict(list)
    for place, card in enumerate(by_card):
        for kind, alike in kinds.items():
            if rate := card(kind):
                price = rate.hourly_price
                paid = price / kind.on_demand_rate if kind.on_demand_rate else inf
                tiers[round(paid, _SAVING_PLACES), price, place].append((rate, alike))
    for rank in sorted(tiers):
        if (pool := pools[rank[-1]]).left:
            _cover(pool, tiers[rank])
    for pool in pools:
        pool.settle()


def _cover(pool: Pool, tier: _Tier) -> None:
    wanting = [(rate, lot) for rate, lots in tier for lot in lots]
    share = pool.spend(fsum(r.hourly_price * lot.uncovered * lot.quantity for r, lot in wanting))
    for rate, lot in wanting:
        covered = lot.uncovered * share
        lot.uncovered -= covered
        lot.planned += covered
        lot.covered_cost += covered * rate.hourly_price
        lot.is_estimated |= rate.accuracy == "estimated"
    if share == 1:
        # Every card's tiers hold these same lists, so no other plan looks at this usage again.
        for _, lots in tier:
            lots.clear()


def _cost(row: Usage, lot: Lot) -> UsageCost:
    shelf = row.on_demand_rate * row.quantity
    return UsageCost(
        id=row.id,
        shelf_cost=shelf,
        effective_cost=lot.covered_cost * row.quantity + lot.uncovered * shelf,
        on_demand_cost=lot.uncovered * shelf,
        reserved_fraction=min(lot.reserved, 1.0),
        savings_plan_fraction=min(lot.planned, 1.0),
    )


def _spot_cost(row: Usage, spot_rate: float) -> UsageCost:
    return UsageCost(
        id=row.id,
        shelf_cost=row.on_demand_rate * row.quantity,
        effective_cost=spot_rate * row.quantity,
        on_demand_cost=0.0,
        reserved_fraction=0.0,
        savings_plan_fraction=0.0,
    )


def _uses(balances: Iterable[Balance]) -> list[CommitmentUse]:
    unused = [(b, b.cost * (b.left / b.size) if b.left else 0.0) for b in balances]
    return sorted((CommitmentUse(b.id, b.cost - left, left) for b, left in unused), key=_BY_ID)


def _totals(
    usage: Sequence[UsageCost], spot: Sequence[UsageCost], commitments: Sequence[CommitmentUse]
) -> HourlyTotals:
    on_demand = fsum(row.on_demand_cost for row in usage)
    spot_cost = fsum(row.effective_cost for row in spot)
    committed = fsum(use.used + use.unused for use in commitments)
    return HourlyTotals(
        shelf_cost=fsum(row.shelf_cost for row in usage),
        on_demand_cost=on_demand,
        spot_cost=spot_cost,
        commitment_cost=committed,
        unused_commitment_cost=fsum(use.unused for use in commitments),
        hourly_bill=on_demand + spot_cost + committed,
    )


def _unmatchable(scenario: Scenario, lots: Sequence[Lot]) -> Iterator[Notice]:
    vague = [lot for lot in lots if lot.kind.service == "ec2" and not all(lot.kind.machine)]
    narrow = scenario.reservations or any(p.type != "compute" for p in scenario.savings_plans)
    if vague and narrow:
        yield Notice(
            "unmatched_usage",
            f"No reservation or EC2 Instance plan can cover {_named(vague)}. "
            "Give each an instance_type and a region.",
        )
    zonal = {machine_of(row) for row in scenario.reservations if row.zone}
    if zoneless := [lot for lot in lots if not lot.zone and lot.kind.machine in zonal]:
        yield Notice(
            "unmatched_usage",
            f"No zonal reservation can cover {_named(zoneless)}. Give each a zone.",
        )


def _rateless(
    scenario: Scenario, lots: Sequence[Lot], cards: Mapping[str, RateCard]
) -> Iterator[Notice]:
    missing: dict[str, list[Lot]] = {}
    stated = [plan for plan in scenario.savings_plans if plan.id not in cards]
    for (plan, *_), eligible in _in_scope(stated, lots):
        card = _STATED_RATES[plan.type]
        if without := [lot for lot in eligible if lot.uncovered and not card(lot.kind)]:
            missing.setdefault(_RATE_FIELDS[plan.type], []).extend(without)
    for field, without in missing.items():
        yield Notice(
            "missing_plan_rate",
            f"A Savings Plan could not be applied to {_named(without)}, for want of {field}.",
        )


def _named(lots: Sequence[Lot]) -> str:
    ids = sorted(row.id for lot in lots for row in lot.rows)
    return "usage " + first_few([f'"{each}"' for each in ids], 1)
