"""What a reader should know about figures that came through OpenCost or Kubecost."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Final

from tonnage.model.inventory import Workload
from tonnage.model.notices import Notice, listed
from tonnage.sources.opencost.ledger import Ledger
from tonnage.sources.opencost.rows import Owner, Pod, Use
from tonnage.sources.opencost.tracks import Amounts, ContainerTrack

# Kubecost works through its data in batches, and is often an hour behind.
_STALE_AFTER_SECONDS: Final = 2 * 3600


def no_node_data(cause: str) -> Notice:
    return Notice(
        "no_node_data",
        f"The cluster is not priced, because the assets API gave no nodes: {cause}. "
        "Upgrade the source, or read its Prometheus directly.",
    )


def caveats(
    ledger: Ledger,
    pods: Mapping[Pod, Sequence[ContainerTrack]],
    workloads: Sequence[Workload],
    at: datetime,
) -> Iterator[Notice]:
    yield from _staleness("pods", ledger.pods_end, at)
    yield from _staleness("nodes", ledger.machines_end, at)
    present = (track for tracks in pods.values() for track in tracks)
    yield from unknown_amounts(
        [(ledger.known_as(track.latest.owner), track.cpu, track.memory) for track in present]
    )
    yield from _peaks(workloads)
    unlisted = {pod.node for pod in pods if pod.node and pod.node not in ledger.machines}
    if ledger.machines and unlisted:
        yield Notice(
            "nodes_not_in_assets",
            f"Pods run on {listed(unlisted, 3)}, of which the assets API says nothing. "
            "A new node shows there after some minutes: sync again.",
        )


def _staleness(things: str, end: float | None, at: datetime) -> Iterator[Notice]:
    if end is not None and abs(at.timestamp() - end) > _STALE_AFTER_SECONDS:
        moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=end)
        yield Notice(
            "stale_source",
            f"The source's {things} are those of {moment:%Y-%m-%d %H:%M} UTC, not of the time "
            "asked for. Check that it is still collecting.",
        )


def unknown_amounts(
    containers: Sequence[tuple[Owner, Amounts | Use, Amounts | Use]],
) -> Iterator[Notice]:
    """Each container is given as its owner, its CPU and its memory."""
    if names := {_name(o) for o, cpu, ram in containers if None in (cpu.request, ram.request)}:
        yield Notice(
            "unknown_requests",
            f"The source gives no number for a request of {listed(names, 3)}, so it counts as "
            "none and their share may be too small. Check the source's own Prometheus.",
        )
    if names := {_name(o) for o, cpu, ram in containers if None in (cpu.mean, ram.mean)}:
        yield Notice(
            "no_usage",
            f"The source has no usage for pods of {listed(names, 3)}. "
            "Check that its Prometheus scrapes cAdvisor.",
        )


def _peaks(workloads: Sequence[Workload]) -> Iterator[Notice]:
    lacking, any_known = set(), False
    for workload in workloads:
        containers = workload.history.containers if workload.history else ()
        peaks = [peak for c in containers for peak in (c.cpu_high, c.memory_peak_bytes)]
        any_known |= any(peak is not None for peak in peaks)
        if not peaks or None in peaks:
            lacking.add(f"{workload.namespace}/{workload.name}")
    if lacking:
        yield Notice(
            "no_peaks",
            f"The source lacks peaks for {listed(lacking, 3)}, and without one a request gets no "
            "recommendation. Read its Prometheus directly to have them.",
        )
    if any_known:
        yield Notice(
            "no_safety_data",
            "The source does not say which workloads have an autoscaler or were killed for lack "
            "of memory. Check both before lowering a request.",
        )


def _name(owner: Owner) -> str:
    return f"{owner.namespace}/{owner.name}"
