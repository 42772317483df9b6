"""Says what a sync lacked, by the name of the metric, and how to get it."""

from collections.abc import Collection, Iterator, Sequence

from tonnage.allocation.rightsizing import LEAST_HISTORY_HOURS
from tonnage.model.errors import SourceError
from tonnage.model.inventory import Inventory, Node
from tonnage.model.notices import Notice
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.owners import Owners
from tonnage.sources.prometheus.pod_facts import PodFacts
from tonnage.sources.prometheus.pods import Pod
from tonnage.sources.prometheus.shards import Part


def no_pods(facts: PodFacts, scheduled: Sequence[Pod]) -> SourceError:
    if not facts.sightings:
        return metrics.PODS.error()
    if not scheduled:
        return metrics.PODS.error(" with a node label")
    if not any(pod.holds_resources for pod in scheduled):
        return metrics.PHASES.error(" that says a pod on a node is Pending or Running")
    return metrics.PODS.error(f" whose node is in {metrics.NODES.metric}")


def notices(
    inventory: Inventory, read: Part, scheduled: Sequence[Pod], owners: Owners
) -> Iterator[Notice]:
    nodes = inventory.nodes
    if whose := untyped(nodes):
        yield metrics.NODE_TYPES.notice(whose)
    if unsized := sum(node.cpu is None or node.memory_bytes is None for node in nodes):
        yield metrics.CAPACITY.notice(_for(unsized, len(nodes), "node"))
    if not read.pods.requests:
        yield metrics.REQUESTS.notice()
    if not read.pods.owners:
        yield metrics.POD_OWNERS.notice()
    for kind, need in metrics.CONTROLLER_OWNERS.items():
        roots = [(w.namespace, kind, w.name) for w in inventory.workloads if w.kind == kind]
        if unknown := sum(not owners.knows(root) for root in roots):
            yield need.notice(_for(unknown, len(roots), kind))
    if read.settings and read.settings.autoscalers_without_target:
        yield metrics.AUTOSCALERS.notice(" that names each autoscaler's target")
    yield from _left_out(scheduled, {node.name for node in nodes})
    yield from _usage(inventory)


def untyped(nodes: Sequence[Node]) -> str | None:
    """Which nodes need an instance type and have none, to follow the metric's name."""
    count = sum(not node.instance_type and node.compute != "fargate" for node in nodes)
    return f" with an instance type{_for(count, len(nodes), 'node')}" if count else None


def unscraped(nodes: Collection[str], total: int) -> Notice:
    return Notice(
        "missing_usage",
        f"Prometheus has no containers' usage{_for(len(nodes), total, 'node')}, such as "
        f"{min(nodes)}, so no workload with a pod there is right-sized. {metrics.CPU_USAGE.fix}.",
    )


def _left_out(scheduled: Sequence[Pod], nodes: set[str]) -> Iterator[Notice]:
    if unknown := sum(not pod.phases for pod in scheduled):
        whose = _for(unknown, len(scheduled), "pod")
        message = f"Prometheus has no {metrics.PHASES.metric}{whose}; they are left out. "
        yield Notice("missing_phases", f"{message}{metrics.PHASES.fix}.")
    if strays := [pod.node for pod in scheduled if pod.holds_resources and pod.node not in nodes]:
        yield Notice(
            "pods_on_unknown_nodes",
            f"Pods on nodes that are not in {metrics.NODES.metric}, such as {min(strays)}, are "
            "left "
            f"out ({len(strays):,} in all). That is usual just after a node goes; if it lasts, "
            "check that the selector keeps every node.",
        )


def _usage(inventory: Inventory) -> Iterator[Notice]:
    placements = inventory.placements
    for need, unknown in (
        (metrics.CPU_USAGE, sum(each.cpu_usage is None for each in placements)),
        (metrics.MEMORY_USAGE, sum(each.memory_usage_bytes is None for each in placements)),
    ):
        # A few pods are always too new to have been scraped twice.
        if unknown > len(placements) / 10:
            yield need.notice(_for(unknown, len(placements), "pod"))
    hours = [workload.history.hours for workload in inventory.workloads if workload.history]
    if hours and max(hours) < LEAST_HISTORY_HOURS:
        yield Notice(
            "short_history",
            f"The window holds {max(hours):.1f} hours of usage, and right-sizing needs "
            f"{LEAST_HISTORY_HOURS}. Use a longer window, or try again when Prometheus has more.",
        )


def _for(count: int, total: int, noun: str) -> str:
    return f" for {count:,} of {total:,} {noun}{'s' * (total != 1)}"
