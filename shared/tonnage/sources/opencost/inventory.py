"""The cluster as it is at the end of the days read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from math import fsum

from tonnage.model.errors import SourceError
from tonnage.model.inventory import Inventory, Node, Origin, Placement, Workload
from tonnage.sources.kubernetes.node_labels import node_from_labels
from tonnage.sources.opencost.caveats import caveats
from tonnage.sources.opencost.ledger import Ledger
from tonnage.sources.opencost.rows import Owner, Pod
from tonnage.sources.opencost.tracks import Amounts, ContainerTrack

Pods = Mapping[Pod, Sequence[ContainerTrack]]


def build_inventory(ledger: Ledger, origin: Origin, at: datetime) -> Inventory:
    pods = ledger.present_pods()
    if not pods:
        raise SourceError(
            "no_pods",
            "the allocation API has no pods in the window; a new installation needs some minutes "
            "of data, and otherwise check that it can reach its own Prometheus",
        )
    nodes = _nodes(ledger, pods)
    positions = {node.name: position for position, node in enumerate(nodes)}
    workloads: list[Workload] = []
    placements = []
    for owner, members in _by_owner(ledger, pods):
        placements += [
            _placement(len(workloads), positions.get(pod.node), tracks, ledger.pod_labels.get(pod))
            for pod, tracks in members.items()
        ]
        # Mid-rollout, the pod that started last has the requests that the manifest has.
        newest = max(members.values(), key=lambda tracks: min(track.start for track in tracks))
        history = ledger.workloads[owner].history(newest)
        workloads.append(Workload(owner.namespace, owner.kind, owner.name, history=history))
    return Inventory(
        origin=origin,
        nodes=nodes,
        workloads=workloads,
        placements=placements,
        namespace_labels=ledger.namespace_labels,
        warnings=sorted({*ledger.warnings, *caveats(ledger, pods, workloads, at)}),
    )


def _nodes(ledger: Ledger, pods: Pods) -> list[Node]:
    """A node that only its pods name is listed bare, so that the cost shows as incomplete."""
    if not ledger.machines:
        return []
    names = ledger.present_machines() | {pod.node for pod in pods if pod.node}
    return [
        ledger.machines[name].node if name in ledger.machines else node_from_labels(name, {})
        for name in sorted(names)
    ]


def _by_owner(ledger: Ledger, pods: Pods) -> list[tuple[Owner, Pods]]:
    members: defaultdict[Owner, dict[Pod, Sequence[ContainerTrack]]] = defaultdict(dict)
    for pod, tracks in pods.items():
        members[ledger.known_as(tracks[0].latest.owner)][pod] = tracks
    return [(owner, members[owner]) for owner in sorted(members)]


def _placement(
    workload: int, node: int | None, tracks: Sequence[ContainerTrack], labels: dict[str, str] | None
) -> Placement:
    return Placement(
        workload=workload,
        node=node,
        pods=1,
        cpu_request=fsum(track.cpu.request or 0.0 for track in tracks),
        memory_request_bytes=fsum(track.memory.request or 0.0 for track in tracks),
        cpu_usage=_usage(track.cpu for track in tracks),
        memory_usage_bytes=_usage(track.memory for track in tracks),
        gpu_request=fsum(track.latest.gpus for track in tracks),
        labels=labels,
    )


def _usage(containers: Iterable[Amounts]) -> float | None:
    """A sum that lacks one container would understate the pod."""
    means = [container.mean for container in containers]
    return None if None in means else fsum(mean or 0.0 for mean in means)
