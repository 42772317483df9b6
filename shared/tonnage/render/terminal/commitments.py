"""Tables for a simulation of commitments."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from tonnage.model.commitments import CommitmentUse, HourlyTotals, Simulation, UsageCost
from tonnage.model.units import HOURS_PER_MONTH
from tonnage.render.terminal.layout import Column, FittedTable, hanging, heading, more, plain
from tonnage.render.text import money, percent


def render_simulation(simulation: Simulation, top: int) -> Iterator[RenderableType]:
    yield _totals(simulation.totals)
    if simulation.usage:
        yield _usage(simulation.usage, top)
    if simulation.reservations:
        yield _commitments("Reservations", simulation.reservations, top)
    if simulation.savings_plans:
        yield _commitments("Savings Plans", simulation.savings_plans, top)
    if simulation.warnings:
        yield heading("Warnings")
        yield from (plain(warning.message) for warning in simulation.warnings)


def _totals(totals: HourlyTotals) -> RenderableType:
    saving = (totals.shelf_cost - totals.hourly_bill) * HOURS_PER_MONTH
    change = f"{money(abs(saving))} a month {'more' if saving < 0 else 'less'}"
    # Cents would show the whole bill of a few small instances as nothing.
    hourly = _hourly if totals.hourly_bill < 1 else money
    unused = hourly(totals.unused_commitment_cost)
    pairs = [
        ("Hourly bill", hourly(totals.hourly_bill)),
        ("  On demand", hourly(totals.on_demand_cost)),
        ("  Spot", hourly(totals.spot_cost)),
        ("  Commitments", f"{hourly(totals.commitment_cost)}, of which {unused} is unused"),
        ("At list prices", f"{hourly(totals.shelf_cost)}; the bill is {change}"),
    ]
    return hanging(pairs, "bold")


def _usage(rows: Sequence[UsageCost], top: int) -> FittedTable:
    columns = [
        Column("Usage", is_text=True),
        Column("Reserved", drop=2),
        Column("Savings Plan", drop=2),
        Column("List/hour", drop=1),
        Column("Cost/hour", style="bold"),
    ]
    cells = [
        [
            row.id,
            percent(row.reserved_fraction),
            percent(row.savings_plan_fraction),
            _hourly(row.shelf_cost),
            _hourly(row.effective_cost),
        ]
        for row in sorted(rows, key=lambda row: -row.effective_cost)[:top]
    ]
    return FittedTable("Usage", columns, cells, more(rows, top).strip())


def _commitments(title: str, uses: Sequence[CommitmentUse], top: int) -> FittedTable:
    columns = [Column("Id", is_text=True), Column("Used/hour", drop=1), Column("Unused/hour")]
    largest = sorted(uses, key=lambda use: (-use.unused, -use.used))[:top]
    cells = [[use.id, _hourly(use.used), _hourly(use.unused)] for use in largest]
    return FittedTable(title, columns, cells, more(uses, top).strip())


def _hourly(dollars: float) -> str:
    return f"${dollars:,.4f}"
