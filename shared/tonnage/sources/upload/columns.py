"""The columns of each section: how a header maps to them, and how their cells become values."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, Literal, NamedTuple

from tonnage.model.errors import RowError
from tonnage.model.units import Scale
from tonnage.sources.upload.amounts import (
    CPU,
    DECIMAL_BYTES,
    GPUS,
    MEMORY,
    MONEY,
    OTHER_CURRENCY,
    PODS,
    AmountReader,
    Amounts,
    Measure,
    Numerals,
)
from tonnage.sources.upload.cells import CellReader, Fault, keyword, read_text, trim
from tonnage.sources.upload.report import Report, quote, shorten

Section = Literal["nodes", "workloads"]
LABEL: Final = "label:"
# A field without a measure holds text.
FIELDS: Final[dict[Section, dict[str, Measure | None]]] = {
    "nodes": {
        **dict.fromkeys(["name", "instance_type", "region", "pool", "capacity_type"]),
        **dict.fromkeys(["provider_id", "gpu_model"]),
        **dict.fromkeys(["cpu", "cpu_allocatable", "cpu_usage"], CPU),
        **dict.fromkeys(["memory", "memory_allocatable", "memory_usage"], MEMORY),
        "gpus": GPUS,
        "hourly_cost": MONEY,
    },
    "workloads": {
        **dict.fromkeys(["namespace", "name", "kind", "node"]),
        **dict.fromkeys(["cpu_request", "cpu_usage"], CPU),
        **dict.fromkeys(["memory_request", "memory_usage"], MEMORY),
        "gpu_request": GPUS,
        "replicas": PODS,
    },
}
_REQUIRED: dict[Section, tuple[str, ...]] = {
    "nodes": ("name",),
    "workloads": ("namespace", "name", "cpu_request", "memory_request"),
}
_LABEL_HEADER = re.compile(r"label\s*:\s*(\S.*)", re.IGNORECASE)


class Column(NamedTuple):
    """`header` is as the user wrote it. `unit` is that of a bare number, if the header has one."""

    field: str
    header: str
    unit: Scale | None = None


class Batch(NamedTuple):
    """Rows that share a header. `columns` says what is at each position worth reading."""

    section: Section
    columns: dict[int, Column]
    lines: Sequence[int]
    rows: Sequence[Sequence[str]]


def _spellings(section: Section) -> dict[str, tuple[str, Scale | None]]:
    spellings: dict[str, tuple[str, Scale | None]] = {}
    for field, measure in FIELDS[section].items():
        spellings[keyword(field)] = field, None
        for unit, scale in measure.units.items() if measure else ():
            # A header has no case to tell `M` from `m`.
            if len(unit) > 1 or (unit and measure is not MEMORY):
                spellings[keyword(field) + unit] = field, scale
    return spellings


_SPELLINGS = {section: _spellings(section) for section in FIELDS}


@lru_cache(maxsize=1024)
def find_column(section: Section, header: str) -> Column | None:
    text = trim(header)
    if section == "workloads" and (label := _LABEL_HEADER.fullmatch(text)):
        is_readable = label[1].isprintable() and "\ufffd" not in text
        return Column(LABEL + label[1], shorten(text)) if is_readable else None
    found = _SPELLINGS[section].get(keyword(text))
    return Column(found[0], shorten(text), found[1]) if found else None


def map_header(
    section: Section, headers: Sequence[str], line: int, report: Report
) -> tuple[dict[int, Column], list[RowError]]:
    """Find the known columns, warn of the others, and list what makes the header unusable."""
    columns: dict[int, Column] = {}
    by_field: dict[str, Column] = {}
    faults = []
    for position, header in enumerate(headers):
        column = find_column(section, header)
        if column and column.field in by_field:
            first = quote(by_field[column.field].header)
            faults.append(RowError(line, column.header, f"repeats the column {first}; keep one"))
        elif column:
            columns[position] = by_field[column.field] = column
        elif cause := _unusable_unit(section, header):
            faults.append(RowError(line, shorten(trim(header)), cause))
        elif trim(header) and report.has_room("unknown_columns"):
            report.warn("unknown_columns", _describe_unknown(section, trim(header)))
    return columns, faults


def missing_columns(section: Section, fields: Iterable[str], line: int | None) -> list[RowError]:
    present = set(fields)
    return [
        RowError(line, name, f"the {section} section needs this column; add it, or mend its name")
        for field in _REQUIRED[section]
        if field not in present
        for name in [f"{field}_gib" if FIELDS[section][field] is MEMORY else field]
    ]


def _unusable_unit(section: Section, header: str) -> str | None:
    key = keyword(header)
    for field, measure in FIELDS[section].items():
        if measure in (MEMORY, MONEY) and key.startswith(keyword(field)):
            unit = key.removeprefix(keyword(field))
            if measure is MEMORY and unit in DECIMAL_BYTES:
                return (
                    f"{unit.upper()} may count in 1,000s or 1,024s; name the column "
                    f"{field}_{unit[0]}ib, or name it {field} and give each cell a unit"
                )
            if measure is MONEY and OTHER_CURRENCY.search(unit):
                return "is not in US dollars; convert the column, as every cost is in USD"
    return None


@lru_cache(maxsize=64)
def _describe_unknown(section: Section, header: str) -> str:
    fields = {keyword(field): field for field in FIELDS[section]}
    close = difflib.get_close_matches(keyword(header), fields, 1, 0.75)
    return f"{quote(header)} in {section}" + (f" ({fields[close[0]]}?)" if close else "")


class ValueReader:
    """Reads one section. `texts` has the parsers of the text fields that are not taken as is."""

    def __init__(
        self,
        section: Section,
        texts: Mapping[str, Callable[[str], object]],
        numerals: Numerals,
        report: Report,
    ) -> None:
        self._section: Section = section
        self._texts = texts
        self._numerals = numerals
        self._report = report
        self._readers: dict[object, CellReader] = {}

    def read(self, batch: Batch) -> tuple[dict[str, list[Any]], set[int]]:
        """Every field's values, an absent column's as if empty, and where the invalid rows are."""
        cells = list(zip(*batch.rows, strict=False))
        columns = {column.field: (column, cells[at]) for at, column in batch.columns.items()}
        for field in FIELDS[self._section]:
            if field not in columns:
                columns[field] = Column(field, field), ()
        values = {}
        invalid = set()
        for field, (column, texts) in columns.items():
            reader = self._reader(column)
            values[field] = reader.read(texts) if texts else [reader[""]] * len(batch.rows)
            for row, value in enumerate(values[field]) if reader.has_faults else ():
                if type(value) is Fault:
                    invalid.add(row)
                    line = batch.lines[row]
                    self._report.error(self._section, line, column.header, value.message)
        return values, invalid

    def _reader(self, column: Column) -> CellReader:
        # All label columns share one reader, however many there are.
        key = (column.field, column.unit) if column.field in FIELDS[self._section] else None
        if key not in self._readers:
            self._readers[key] = self._new_reader(column)
        return self._readers[key]

    def _new_reader(self, column: Column) -> CellReader:
        measure = FIELDS[self._section].get(column.field)
        if measure is None:
            return CellReader(self._texts.get(column.field, read_text))
        amounts = Amounts(column.field, measure, column.unit, self._numerals)
        if measure is PODS:
            return CellReader(amounts.count)
        return AmountReader(amounts, empty=0.0 if column.field.endswith("_request") else None)
