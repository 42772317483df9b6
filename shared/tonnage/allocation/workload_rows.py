"""The result's workloads and namespaces, in cents that add up."""

from collections.abc import Iterable, Sequence
from math import inf

from msgspec import Struct

from tonnage.allocation.methods import workloads_of_unknown_size
from tonnage.allocation.quantities import Tally, combine, cores, gib, tally, tidy
from tonnage.model.allocation import Costing, Share
from tonnage.model.grouping import grouped
from tonnage.model.inventory import Workload
from tonnage.model.money import apportion
from tonnage.model.result import NamespaceRow, WorkloadRow
from tonnage.model.units import GIB


class WorkloadBill(Struct, gc=False):
    """A workload with its totals and its cost in whole cents."""

    workload: Workload
    shares: list[Share]
    is_overhead: bool
    held: Tally
    direct_cents: int
    cents: int
    # Whether all its nodes have a price, and whether besides no missing row could move its cost.
    is_priced: bool
    complete: bool
    # Whether any of its pods is billed by the pod.
    billed_by_pod: bool


def bill_workloads(costing: Costing, total_cents: int) -> list[WorkloadBill]:
    """Round so that direct and final costs each add up to the total. Ordered by name."""
    workloads, allocation = costing.inventory.workloads, costing.allocation
    unpriced = _on_unpriced_nodes(costing) | workloads_of_unknown_size(costing)
    incomplete = unpriced | _beside_missing_rows(costing)
    by_pod = {s.placement.workload for n in allocation.nodes if n.billed_by_pod for s in n.shares}
    names = [(w.name, w.namespace, w.kind) for w in workloads]
    order = sorted(range(len(names)), key=names.__getitem__)
    costs = [allocation.workloads[index] for index in order]
    cents = apportion(total_cents, [cost.cost for cost in costs])
    # Rounded on its own, a direct cost could pass the final one and show overhead of -0.01.
    ceilings = [
        inf if cost.cost < cost.direct_cost else ceiling
        for cost, ceiling in zip(costs, cents, strict=True)
    ]
    direct_cents = apportion(total_cents, [cost.direct_cost for cost in costs], ceilings)
    return [
        WorkloadBill(
            workloads[index],
            cost.shares,
            cost.is_overhead,
            tally(cost.shares),
            direct,
            final,
            index not in unpriced,
            index not in incomplete and not workloads[index].has_unlisted_pods,
            index in by_pod,
        )
        for index, cost, direct, final in zip(order, costs, direct_cents, cents, strict=True)
    ]


def _on_unpriced_nodes(costing: Costing) -> set[int]:
    nodes = zip(costing.prices, costing.allocation.nodes, strict=True)
    machines = [(p.hourly_price, costs.shares) for p, costs in nodes if not costs.billed_by_pod]
    groups = [shares for price, shares in machines if price is None]
    # Pods that name no node pay for the empty ones. With no machine at all, their cost is unknown.
    if not machines or not all(groups):
        groups.append(costing.allocation.unplaced)
    return {share.placement.workload for shares in groups for share in shares}


def _beside_missing_rows(costing: Costing) -> set[int]:
    nodes = zip(costing.inventory.nodes, costing.allocation.nodes, strict=True)
    groups = [c.shares for node, c in nodes if node.has_unlisted_pods and not c.billed_by_pod]
    # Pods that name no node pay for the empty ones, which a missing row could add to or fill.
    if costing.inventory.has_unlisted_nodes or not all(groups):
        groups.append(costing.allocation.unplaced)
    return {share.placement.workload for shares in groups for share in shares}


def workload_row(bill: WorkloadBill) -> WorkloadRow:
    workload, held = bill.workload, bill.held
    cpu_efficiency, memory_efficiency, efficiency = held.efficiencies()
    return WorkloadRow(
        namespace=workload.namespace,
        kind=workload.kind,
        name=workload.name,
        pods=held.pods,
        is_overhead=bill.is_overhead,
        cpu_request=tidy(held.cpu_request),
        memory_request_gib=tidy(held.memory_request_bytes / GIB),
        gpu_request=tidy(held.gpu_request),
        cpu_usage=cores(held.cpu_usage),
        memory_usage_gib=gib(held.memory_usage_bytes),
        direct_cost=bill.direct_cents / 100,
        overhead_cost=(bill.cents - bill.direct_cents) / 100,
        cost=bill.cents / 100,
        cpu_efficiency=cpu_efficiency,
        memory_efficiency=memory_efficiency,
        efficiency=efficiency,
        complete=bill.complete,
    )


def roll_up_namespaces(
    bills: Sequence[WorkloadBill], with_unlisted_pods: Iterable[str]
) -> tuple[list[NamespaceRow], Tally]:
    """The namespaces by name, and the whole cluster's requests and usage."""
    members = grouped(bills, lambda bill: bill.workload.namespace)
    held = {name: combine([bill.held for bill in group]) for name, group in members.items()}
    partial = set(with_unlisted_pods)
    rows = [_namespace_row(n, members[n], held[n], n not in partial) for n in sorted(members)]
    return rows, combine(list(held.values()))


def _namespace_row(
    name: str, bills: Sequence[WorkloadBill], held: Tally, has_every_pod: bool
) -> NamespaceRow:
    direct_cents = sum([bill.direct_cents for bill in bills])
    cents = sum([bill.cents for bill in bills])
    cpu_efficiency, memory_efficiency, efficiency = held.efficiencies()
    return NamespaceRow(
        name=name,
        workloads=len(bills),
        pods=held.pods,
        cpu_request=tidy(held.cpu_request),
        memory_request_gib=tidy(held.memory_request_bytes / GIB),
        gpu_request=tidy(held.gpu_request),
        cpu_usage=cores(held.cpu_usage),
        memory_usage_gib=gib(held.memory_usage_bytes),
        direct_cost=direct_cents / 100,
        overhead_cost=(cents - direct_cents) / 100,
        cost=cents / 100,
        cpu_efficiency=cpu_efficiency,
        memory_efficiency=memory_efficiency,
        efficiency=efficiency,
        complete=has_every_pod and all(bill.complete for bill in bills),
    )
