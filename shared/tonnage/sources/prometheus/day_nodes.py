"""The machines that existed in a day. Only `kube_node_info` tells two of one name apart."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tonnage.model.grouping import grouped
from tonnage.model.inventory import Node
from tonnage.sources.kubernetes.node_labels import node_from_labels
from tonnage.sources.kubernetes.requests import GPUS, RESOURCES
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.day_presence import Presence, any_of, union
from tonnage.sources.prometheus.day_timelines import (
    Seen,
    TimelineReader,
    amounts,
    existence,
    labelling,
)
from tonnage.sources.prometheus.labels import (
    CLUSTER_LABELS,
    AnyLabels,
    both,
    kubernetes_labels,
    own,
    require_one_cluster,
)

Rows = Sequence[Seen[AnyLabels]]

_NODE: Final = both("node")
_DETAILS: Final = ("provider_id", "internal_ip", "kubelet_version", *CLUSTER_LABELS)
_TIMELINES: Final = {
    "info": existence("nodes", metrics.NODES.metric, [*_NODE, *_DETAILS], is_timed=True),
    "labels": labelling("Node"),
    "capacity": amounts("node capacity", metrics.CAPACITY.metric, [*_NODE, "resource"], RESOURCES),
    "allocatable": amounts(
        "node allocatable", "kube_node_status_allocatable", [*_NODE, "resource"], RESOURCES
    ),
}


class Stay(Struct):
    """One machine's time in the cluster."""

    node: Node
    presence: Presence
    address: str


def read_stays(timelines: TimelineReader) -> list[Stay]:
    found = timelines.read_all(_TIMELINES, AnyLabels, _NODE)
    _require_one_cluster(found["info"])
    named = {kind: grouped(rows, lambda r: own(r.labels, "node")) for kind, rows in found.items()}
    return [
        stay
        for name in sorted(named["info"].keys() - {""})
        for stay in _stays(name, {kind: rows.get(name, ()) for kind, rows in named.items()})
    ]


def _require_one_cluster(rows: Rows) -> None:
    """Series from before a cluster was given its label are not another cluster's."""
    named = [row for row in rows if row.labels.keys() & CLUSTER_LABELS]
    since = union(row.presence for row in named)
    require_one_cluster(r.labels for r in (*named, *rows) if r.presence.overlap(since) > 1)
    require_one_cluster(row.labels for row in named)


def _stays(name: str, rows: Mapping[str, Rows]) -> Iterator[Stay]:
    machines = _machines(rows["info"])
    presences = [union(row.presence for row in infos) for infos in machines]
    for number, (infos, presence) in enumerate(zip(machines, presences, strict=True)):
        # A name is one machine's at a time.
        presence = presence.within(~any_of(later.whole_steps for later in presences[number + 1 :]))
        others = any_of(other.steps for other in presences if other is not presences[number])
        alone = presence.steps & ~others or presence.steps
        for part, labels in _by_type(name, presence, _during(rows["labels"], alone)):
            telling = part.steps & alone or part.steps
            node = _node(name, infos[-1].labels, labels, rows, telling)
            address = infos[-1].labels.get("internal_ip", "")
            yield Stay(replace(node, hours=part.hours), part, address)


def _machines(infos: Rows) -> list[list[Seen[AnyLabels]]]:
    """Each machine's rows, the earliest first. A new node has no provider id for a moment."""
    by_id = grouped(_during(infos, -1), lambda row: row.labels.get("provider_id", ""))
    unidentified = by_id.pop("", [])
    machines = sorted(by_id.values(), key=lambda rows: rows[-1].presence.order)
    for row in unidentified if machines else ():
        later = (rows for rows in machines if rows[-1].presence.order[0] >= row.presence.order[0])
        next(later, machines[-1]).insert(0, row)
    return machines or [unidentified]


def _by_type(name: str, presence: Presence, labels: Rows) -> Iterator[tuple[Presence, Rows]]:
    """A machine that is resized, or made again on GKE, keeps its provider id and not its price."""
    typed = grouped(
        labels, lambda row: node_from_labels(name, kubernetes_labels(row.labels)).instance_type
    )
    untyped = typed.pop(None, [])
    earliest, *later = sorted(typed.values(), key=lambda rows: rows[-1].presence.order) or [[]]
    parts = []
    for rows in reversed(later):
        steps = any_of(row.presence.steps for row in rows)
        parts.append((presence.within(steps), rows))
        presence = presence.within(~steps)
    parts.append((presence, [*untyped, *earliest]))
    return (part for part in reversed(parts) if part[0])


def _node(name: str, info: AnyLabels, labels: Rows, rows: Mapping[str, Rows], steps: int) -> Node:
    known = {key: value for row in labels for key, value in kubernetes_labels(row.labels).items()}
    capacity, allocatable = (_sizes(rows[kind], steps) for kind in ("capacity", "allocatable"))
    return replace(
        node_from_labels(name, known, info.get("provider_id")),
        kubelet_version=info.get("kubelet_version"),
        cpu=capacity.get("cpu"),
        memory_bytes=capacity.get("memory"),
        gpus=sum(capacity.get(gpu, 0.0) for gpu in GPUS) or None,
        cpu_allocatable=allocatable.get("cpu"),
        memory_allocatable_bytes=allocatable.get("memory"),
    )


def _sizes(rows: Rows, steps: int) -> dict[str, float]:
    """Each resource's amount for most of the steps."""
    ordered = sorted(_during(rows, steps), key=lambda row: row.presence.overlap(Presence(steps)))
    sizes = ((row.labels.get("resource", ""), float(row.labels["amount"])) for row in ordered)
    return {resource: amount for resource, amount in sizes if amount}


def _during(rows: Rows, steps: int) -> Rows:
    """The earliest first."""
    return sorted((r for r in rows if r.presence.steps & steps), key=lambda r: r.presence.order)
