"""A result's rows and a statement as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable
from datetime import timedelta
from typing import Final

from msgspec import Raw, Struct, json, structs

from tonnage.model.statement import Statement

# Some spreadsheets also start a formula at the full-width forms.
_FORMULA_STARTS: Final = tuple("=+-@＝＋－＠")
_AMOUNTS: Final = (
    "direct_cost",
    "overhead_cost",
    "storage_cost",
    "load_balancer_cost",
    "cost",
    "previous_cost",
    "change",
)


# PART: Rows of a result as CSV that is safe to open in a spreadsheet.


def render_csv(row_type: type[Struct], rows: Iterable[Struct]) -> bytes:
    """One column for each field. Unknown is an empty cell; lists and objects are JSON."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(row_type.__struct_fields__)
    writer.writerows(map(_cell, structs.astuple(row)) for row in rows)
    return text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, str):
        is_formula = value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_STARTS)
        return f"'{value}" if is_formula else value
    if value is None or type(value) in (int, float):
        return value
    return json.encode(value).decode()


# PART: A statement as CSV for a ledger. It has no line for the total, so `cost` adds up to it.


class _Line(Struct, kw_only=True):
    """`type` tells a team that is called `idle` from idle cost."""

    name: str
    type: str
    direct_cost: Raw | None = None
    overhead_cost: Raw | None = None
    storage_cost: Raw | None = None
    load_balancer_cost: Raw | None = None
    cost: Raw | None
    previous_cost: Raw | None = None
    change: Raw | None = None
    currency: str
    first_day: str
    last_day: str
    complete: bool


def render_statement_csv(statement: Statement) -> bytes:
    totals = statement.totals

    def line(name: str, kind: str, **amounts: float | None) -> _Line:
        return _Line(
            name=name,
            type=kind,
            currency=statement.currency,
            first_day=statement.start.isoformat(),
            last_day=(statement.end - timedelta(days=1)).isoformat(),
            complete=totals.complete,
            **{column: _cents(dollars) for column, dollars in amounts.items()},
        )

    lines = [
        line(row.name, statement.by, **{column: getattr(row, column) for column in _AMOUNTS})
        for row in statement.rows
    ]
    has_data = any(day.cost is not None for day in statement.days)
    for kind, cost in (("idle", totals.idle_cost), ("unallocated", totals.unallocated_cost)):
        lines.append(line(f"({kind})", kind, cost=cost if has_data else None))
    return render_csv(_Line, lines)


def _cents(dollars: float | None) -> Raw | None:
    """A number that is written as it stands: as text, a negative one would be escaped."""
    return None if dollars is None else Raw(f"{dollars:z.2f}")
