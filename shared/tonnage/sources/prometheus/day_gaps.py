"""Says what a day's read lacked, by the name of the metric, and how to get it."""

from collections.abc import Iterator, Sequence
from math import fsum
from typing import Final

from tonnage.model.errors import SourceError
from tonnage.model.grouping import grouped
from tonnage.model.inventory import Inventory
from tonnage.model.notices import Notice
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.day_clock import Clock
from tonnage.sources.prometheus.day_placements import Placed
from tonnage.sources.prometheus.day_pod_rows import PodRows
from tonnage.sources.prometheus.day_pods import PastPod
from tonnage.sources.prometheus.day_presence import Presence, any_of
from tonnage.sources.prometheus.gaps import untyped
from tonnage.sources.prometheus.owners import Owners

# Kubernetes takes some minutes to clear away the pods of a node that has gone.
_USUAL_HOURS_AFTER_A_NODE: Final = 0.25
# Short-lived pods are often gone before they have been scraped twice.
_USUAL_SHARE_UNMEASURED: Final = 0.1


def no_pods(read: PodRows, pods: Sequence[PastPod]) -> SourceError:
    if not pods:
        return metrics.PODS.error(" with a node label" if read.timelines["info"] else "")
    if not any(pod.presence for pod in pods):
        return metrics.PHASES.error(" that says a pod on a node was unfinished")
    return metrics.PODS.error(f" whose node is in {metrics.NODES.metric}")


def notices(
    clock: Clock,
    inventory: Inventory,
    read: PodRows,
    pods: Sequence[PastPod],
    placed: Sequence[Placed],
    owners: Owners,
) -> Iterator[Notice]:
    if whose := untyped(inventory.nodes):
        yield metrics.NODE_TYPES.notice(whose)
    if any(node.cpu is None or node.memory_bytes is None for node in inventory.nodes):
        yield metrics.CAPACITY.notice(" for some nodes")
    if not read.owners:
        message = f"Prometheus has no {metrics.POD_OWNERS.metric}, so pods may lack their workloads"
        yield Notice(metrics.POD_OWNERS.code, f"{message}. {metrics.POD_OWNERS.fix}.")
    untraced = {
        w.kind for w in inventory.workloads if not owners.knows((w.namespace, w.kind, w.name))
    }
    for kind in untraced & metrics.CONTROLLER_OWNERS.keys():
        yield metrics.CONTROLLER_OWNERS[kind].notice(f" for some {kind}s")
    yield from _lapses(clock, read, placed)
    yield from _left_out(pods, placed)
    yield from _usage(inventory)


def _lapses(clock: Clock, read: PodRows, placed: Sequence[Placed]) -> Iterator[Notice]:
    with_pods = any_of(each.presence.steps for each in placed)
    if hours := Presence(clock.covered & ~with_pods).hours:
        yield Notice(
            "hours_without_pods",
            f"For {hours:.2f} hours Prometheus has nodes and no unfinished pod on any, so those "
            f"hours are shared by the rest of the day's pods, or idle. {metrics.PODS.fix}.",
        )
    rows = (*read.timelines["requests"], *read.timelines["scheduled"])
    if hours := Presence(with_pods & ~any_of(row.presence.steps for row in rows)).hours:
        yield metrics.REQUESTS.notice(f" for {hours:.2f} hours")


def _left_out(pods: Sequence[PastPod], placed: Sequence[Placed]) -> Iterator[Notice]:
    if unknown := sum(not pod.has_phase for pod in pods):
        yield Notice(
            "missing_phases",
            f"Prometheus has no {metrics.PHASES.metric} for {unknown:,} of {len(pods):,} pods; "
            f"they are left out. {metrics.PHASES.fix}.",
        )
    counted = grouped(placed, lambda each: id(each.pod))
    strays = [
        pod.node
        for pod in pods
        if pod.presence.hours - fsum(each.presence.hours for each in counted.get(id(pod), ()))
        > _USUAL_HOURS_AFTER_A_NODE
    ]
    if strays:
        yield Notice(
            "pods_on_unknown_nodes",
            f"Pods ({len(strays):,} in all) name a node, such as {min(strays)}, at times when "
            f"{metrics.NODES.metric} lacks it, and those hours are left out. If the node did exist "
            "then, check that every shard of kube-state-metrics was scraped.",
        )


def _usage(inventory: Inventory) -> Iterator[Notice]:
    placements = inventory.placements
    hours = fsum(each.hours for each in placements)
    for need, unknown in (
        (metrics.CPU_USAGE, fsum(p.hours for p in placements if p.cpu_usage is None)),
        (metrics.MEMORY_USAGE, fsum(p.hours for p in placements if p.memory_usage_bytes is None)),
    ):
        if unknown > hours * _USUAL_SHARE_UNMEASURED:
            yield Notice(
                need.code,
                f"Prometheus has no {need.metric} for {unknown / hours:.0%} of pods' hours, so "
                f"those pods count by their requests alone. {need.fix}.",
            )
