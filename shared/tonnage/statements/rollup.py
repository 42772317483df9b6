"""A day without its nodes: all that a statement reads.

It has a row for each payer, and is kept as columns that are compressed one by one. A statement
then opens only the labels that it groups by, however many the pods have.
"""

import struct
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from math import fsum
from operator import itemgetter
from typing import Final, NamedTuple

from msgspec import Struct, msgpack

from tonnage.model.allocation import Method
from tonnage.model.days import AccruedDay
from tonnage.model.notices import Notice

PARTS_PER_UNIT_HOUR: Final = 10_000


class Figures(NamedTuple):
    """Millionths of a dollar, then parts of a core-hour or GiB-hour. None is ever negative.

    Overhead is what the other costs leave of `cost`. `measured` is what the pods with a known usage
    request. The order is part of the stored format: new fields go at the end.
    """

    cost: int
    direct: int
    storage: int
    load_balancer: int
    cpu_request: int
    cpu_measured: int
    cpu_usage: int
    memory_request: int
    memory_measured: int
    memory_usage: int


# A row's figures are read as one long number, 64 bits to each with the first lowest. One addition
# then adds them all, which is what lets a request get through millions of rows.
_LANES: Final = struct.Struct(f">{len(Figures._fields)}Q")


def figures_in(number: int) -> Figures:
    return Figures(*reversed(_LANES.unpack(number.to_bytes(_LANES.size))))


class RollUp(Struct, kw_only=True):
    method: Method
    idle_micros: int
    unallocated_micros: int
    micros_by_price_source: dict[str, int]
    micros_by_category: dict[str, int]
    # By `node`, `volume` and `load_balancer`.
    unpriced_hours: dict[str, float]
    warnings: list[Notice]
    # `namespace`, `workload`, and `label:KEY` for each key, empty where a payer lacks it.
    texts: dict[str, bytes]
    # Each row's cost alone, and all its `Figures`.
    costs: bytes
    figures: bytes

    def text(self, column: str) -> list[str] | None:
        if (data := self.texts.get(column)) is None:
            return None
        values, positions = msgpack.decode(zlib.decompress(data))
        # Interned, they are compared by identity and hashed once.
        interned = list(map(sys.intern, values))
        # `itemgetter` gives a tuple only for two or more, and is three times as quick as a loop.
        return list(itemgetter(0, 0, *positions)(interned)[2:]) if positions else []

    def numbers(self, *, detailed: bool) -> Iterable[int]:
        """For `figures_in`. Unless `detailed`, each holds only its cost."""
        rows = msgpack.decode(zlib.decompress(self.figures if detailed else self.costs))
        return map(int.from_bytes, rows) if detailed else rows


def roll_up(day: AccruedDay) -> RollUp:
    categories = {
        "compute": sum(node.micros for node in day.nodes),
        "storage": sum(volume.micros for volume in day.volumes),
        "load_balancer": sum(balancer.micros for balancer in day.load_balancers),
        "control_plane": day.control_plane.micros if day.control_plane else 0,
    }
    rows = _figures(day)
    return RollUp(
        method=day.terms.policy.method,
        idle_micros=sum(node.idle_micros for node in day.nodes),
        unallocated_micros=sum(node.unallocated_micros for node in day.nodes)
        + sum(volume.micros for volume in day.volumes if volume.payer is None)
        + (day.control_plane.unallocated_micros if day.control_plane else 0),
        micros_by_price_source=_by_source(day, sum(categories.values()) - categories["compute"]),
        micros_by_category=categories,
        unpriced_hours=_unpriced_hours(day),
        warnings=day.warnings,
        texts={name: _packed(_coded(column)) for name, column in _texts(day).items()},
        costs=_packed([row.cost for row in rows]),
        figures=_packed([_LANES.pack(*reversed(row)) for row in rows]),
    )


def _packed(column: Sequence[object]) -> bytes:
    return zlib.compress(msgpack.encode(column))


def _coded(column: Sequence[str]) -> tuple[list[str], list[int]]:
    """The distinct values, and each row's position among them."""
    positions: dict[str, int] = {}
    coded = [positions.setdefault(value, len(positions)) for value in column]
    return list(positions), coded


def _by_source(day: AccruedDay, extras_micros: int) -> dict[str, int]:
    sources = Counter[str]({"built_in": extras_micros} if extras_micros else {})
    for node in day.nodes:
        if node.price.source != "unpriced":
            sources[node.price.source] += node.micros
    return dict(sources)


def _unpriced_hours(day: AccruedDay) -> dict[str, float]:
    facts = day.facts
    nodes = zip(facts.inventory.nodes, day.nodes, strict=True)
    volumes = {each.volume for each in day.volumes if each.gib_month_price is None}
    balancers = [each.load_balancer for each in day.load_balancers if each.hourly_price is None]
    return {
        "node": fsum(node.hours for node, charge in nodes if charge.price.source == "unpriced"),
        "volume": fsum(facts.volumes[position].hours for position in volumes),
        "load_balancer": fsum(facts.load_balancers[position].hours for position in balancers),
    }


def _texts(day: AccruedDay) -> dict[str, list[str]]:
    keys = sorted({key for payer in day.payers for key in payer.labels})
    return {
        "namespace": [payer.namespace for payer in day.payers],
        "workload": [f"{payer.kind}/{payer.name}" for payer in day.payers],
        **{f"label:{key}": [payer.labels.get(key, "") for payer in day.payers] for key in keys},
    }


def _figures(day: AccruedDay) -> list[Figures]:
    rows = [dict.fromkeys(Figures._fields, 0.0) for _ in day.payers]
    for share in day.shares:
        row = rows[share.payer]
        row["cost"] += share.micros
        row["direct"] += share.direct_micros
        for resource, request, usage in (
            ("cpu", share.cpu_request_hours, share.cpu_usage_hours),
            ("memory", share.memory_request_gib_hours, share.memory_usage_gib_hours),
        ):
            row[f"{resource}_request"] += request * PARTS_PER_UNIT_HOUR
            if usage is not None:
                row[f"{resource}_measured"] += request * PARTS_PER_UNIT_HOUR
                row[f"{resource}_usage"] += usage * PARTS_PER_UNIT_HOUR
    for name, charges in (("storage", day.volumes), ("load_balancer", day.load_balancers)):
        for charge in charges:
            if charge.payer is not None:
                rows[charge.payer]["cost"] += charge.micros
                rows[charge.payer][name] += charge.micros
    return [Figures(*map(round, row.values())) for row in rows]
