"""Nodes that could go, that could be smaller, or that burst past what they sustain."""

from collections.abc import Iterator, Sequence
from typing import Final

from tonnage.allocation.engine import hourly_cost
from tonnage.allocation.node_rows import NodeBill, node_finding
from tonnage.allocation.quantities import ratio, show_cpu, tidy
from tonnage.model.allocation import Burst
from tonnage.model.findings import Finding
from tonnage.model.inventory import Node
from tonnage.model.money import format_dollars, to_cents
from tonnage.model.result import IdleNodeRow
from tonnage.model.units import GIB
from tonnage.pricing.alternatives import (
    as_type,
    fixed_performance_type,
    hourly_price_as,
    smaller_types,
)
from tonnage.pricing.built_in import OWN_SOURCES
from tonnage.pricing.burstable import burstable
from tonnage.pricing.catalog import InstanceType, find_type
from tonnage.pricing.ladder import Ladder

IDLE_BELOW: Final = 0.10
MEAN_CPU_BELOW: Final = 0.30
PEAK_CPU_BELOW: Final = 0.50
# Anything shorter can miss the daily peak.
LEAST_HISTORY_HOURS: Final = 24
# EKS limits pods by a type's network addresses, and the smallest types take this many.
FEWEST_EKS_PODS: Final = 4


# PART: Nodes that do so little that they could go.


def is_idle(bill: NodeBill) -> bool:
    # Its pods may be what is billed, and then its empty room costs nothing.
    if bill.node.compute == "autopilot":
        return False
    cpu, memory = bill.utilization()
    # A busy GPU needs little CPU or memory, so these say nothing about its node.
    if cpu is None or memory is None or bill.gpus_in_use:
        return False
    # Rounded, or exactly 10% of a size in whole bytes could read as just under it.
    return round((cpu + memory) / 2, 6) < IDLE_BELOW


def find_idle_nodes(bills: Sequence[NodeBill]) -> list[IdleNodeRow]:
    rows = []
    for bill in filter(is_idle, bills):
        cpu, memory = bill.utilization()
        rows.append(
            IdleNodeRow(
                name=bill.node.name,
                instance_type=bill.node.instance_type,
                pool=bill.node.pool,
                pods=bill.held.pods,
                cpu_utilization=cpu or 0.0,
                memory_utilization=memory or 0.0,
                monthly_saving=None if bill.price.hourly_price is None else bill.cents / 100,
            )
        )
    return rows


def idle_node_findings(
    rows: Sequence[IdleNodeRow], bills: Sequence[NodeBill], cluster_id: str | None
) -> list[Finding]:
    uncounted = {bill.node.name for bill in bills if bill.node.has_unlisted_pods}
    return [_finding(row, row.name not in uncounted, cluster_id) for row in rows]


def _finding(row: IdleNodeRow, is_counted: bool, cluster_id: str | None) -> Finding:
    pods = {0: "no pods", 1: "1 pod"}.get(row.pods, f"{row.pods:,} pods")
    summary = (
        f"Runs {pods if is_counted else 'an unknown number of pods'} "
        f"and uses {row.cpu_utilization:.0%} of its CPU "
        f"and {row.memory_utilization:.0%} of its memory."
    )
    return node_finding("idle_node", row.name, summary, row.monthly_saving, cluster_id)


# PART: Nodes whose history shows that a smaller type would do.


def find_underused_nodes(
    bills: Sequence[NodeBill], ladder: Ladder, cluster_id: str | None
) -> Iterator[Finding]:
    for bill in bills:
        node = bill.node
        if (node.usage_hours or 0) < LEAST_HISTORY_HOURS or node.memory_peak_bytes is None:
            continue
        mean, peak = ratio(node.cpu_usage, node.cpu), ratio(node.cpu_peak, node.cpu)
        if mean is None or peak is None or mean >= MEAN_CPU_BELOW or peak >= PEAK_CPU_BELOW:
            continue
        if is_idle(bill) or (cheapest := _cheapest_fit(bill, ladder)) is None:
            continue
        price, name = cheapest
        if (cents := to_cents(((bill.price.hourly_price or 0.0) - price) * node.hours)) > 0:
            summary = (
                f"Used {mean:.0%} of its CPU on average and {peak:.0%} at peak over "
                f"{node.usage_hours:,.0f} hours. {name} would fit its requests and its peaks."
            )
            summary = " ".join([summary, *_cautions(bill)])
            yield node_finding("underused_node", node.name, summary, cents / 100, cluster_id)


def _cautions(bill: NodeBill) -> Iterator[str]:
    if None in bill.reserved():
        yield "What the node reserves for itself is unknown: leave room for that."
    known = find_type(bill.node.instance_type)
    if known and known.cloud == "aws" and bill.held.pods > FEWEST_EKS_PODS:
        yield f"On EKS a smaller type may take fewer pods: check that it takes {bill.held.pods:,}."


def _cheapest_fit(bill: NodeBill, ladder: Ladder) -> tuple[float, str] | None:
    priced = (
        (price, name)
        for name, shape in smaller_types(bill.node.instance_type)
        if _fits(bill, name, shape)
        and (price := hourly_price_as(ladder, bill.node, name)) is not None
    )
    return min(priced, default=None)


def _fits(bill: NodeBill, name: str, shape: InstanceType) -> bool:
    node, held, burst = bill.node, bill.held, burstable(name)
    reserved_cpu, reserved_memory = bill.reserved()
    memory_bytes = max(held.memory_request_bytes, node.memory_peak_bytes or 0.0)
    capacity_gib = shape.memory_gib * _share_seen(node)
    needs_and_room = (
        (held.cpu_request, shape.cpu * (1 - (reserved_cpu or 0.0))),
        (memory_bytes / GIB, capacity_gib * (1 - (reserved_memory or 0.0))),
        (node.cpu_peak or 0.0, shape.cpu),
        (node.cpu_usage or 0.0, burst.baseline_cpu if burst else shape.cpu),
    )
    return all(tidy(need) <= tidy(room) for need, room in needs_and_room)


def _share_seen(node: Node) -> float:
    """The kernel takes some of a type's memory before Kubernetes counts the node's capacity."""
    known = find_type(node.instance_type)
    return min(ratio(node.memory_bytes, known.memory_gib * GIB if known else None) or 1.0, 1.0)


# PART: Burstable nodes that are asked for more than they sustain.


def find_burst_trouble(
    bills: Sequence[NodeBill], ladder: Ladder, cluster_id: str | None
) -> Iterator[Finding]:
    for bill in bills:
        if bill.burst:
            yield from _surcharge(bill, bill.burst, ladder, cluster_id)
            yield from _overcommitted(bill, bill.burst, cluster_id)


def _surcharge(
    bill: NodeBill, burst: Burst, ladder: Ladder, cluster_id: str | None
) -> Iterator[Finding]:
    node, fixed = bill.node, fixed_performance_type(bill.node.instance_type)
    if not burst.surplus_hourly_cost or fixed is None:
        return
    if bill.price.source in OWN_SOURCES:
        # Such a price includes the surplus, so it says nothing of a discount from the list.
        other = ladder.quote(as_type(ladder.as_bought(node), fixed)).hourly_price
    else:
        other = hourly_price_as(ladder, node, fixed)
    if other is None:
        return
    if (cents := to_cents((hourly_cost(bill.price, burst) - other) * node.hours)) > 0:
        summary = (
            f"Use above its baseline of {show_cpu(burst.baseline_cpu)} costs "
            f"{format_dollars(burst.surplus_hourly_cost * node.hours)} a month. "
            f"{fixed} is at least as large, has no such charge and costs less in all."
        )
        yield node_finding("burst_surcharge", node.name, summary, cents / 100, cluster_id)


def _overcommitted(bill: NodeBill, burst: Burst, cluster_id: str | None) -> Iterator[Finding]:
    if not bill.node.has_unlisted_pods and tidy(bill.held.cpu_request) > tidy(burst.baseline_cpu):
        outcome = (
            "surcharged" if burst.mode == "unlimited" else "throttled once its credits run out"
        )
        summary = (
            f"Pods request {show_cpu(bill.held.cpu_request)}, but {bill.node.instance_type} "
            f"sustains {show_cpu(burst.baseline_cpu)}. Use above that is {outcome}."
        )
        yield node_finding("burst_overcommitted", bill.node.name, summary, None, cluster_id)
