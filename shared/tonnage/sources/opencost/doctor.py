"""Turns a trial read into the checks that `tonnage doctor` prints."""

from collections.abc import Iterator
from typing import Final

from tonnage.model.errors import TonnageError
from tonnage.model.inventory import Inventory
from tonnage.model.notices import Check

# Each check passes unless the read gave one of its warnings.
_CHECKS: Final = {
    "nodes": ("no_node_data", "nodes_not_in_assets"),
    "pods": ("rows_not_by_pod", "rows_left_out", "rows_moved", "source_warning"),
    "freshness": ("stale_source",),
    "requests": ("unknown_requests",),
    "usage": ("no_usage",),
    "peaks": ("no_peaks",),
}


def failed(error: TonnageError) -> Check:
    cause, _, fix = error.message.rpartition("; ")
    return Check("allocation API", "failed", cause or fix, fix if cause else None)


def checks(inventory: Inventory) -> Iterator[Check]:
    yield Check("allocation API", "ok", "answers")
    counts = {
        "nodes": f"{len(inventory.nodes):,} from the assets API",
        "pods": f"{len(inventory.placements):,}, workloads: {len(inventory.workloads):,}",
        "freshness": "up to date",
    }
    for name, codes in _CHECKS.items():
        messages = [notice.message for notice in inventory.warnings if notice.code in codes]
        if not messages:
            yield Check(name, "ok", counts.get(name, "known for every container"))
        for message in messages:
            # A warning's last sentence says what to do.
            cause, _, fix = message.rpartition(". ")
            yield Check(name, "warning", cause or fix, fix if cause else None)
