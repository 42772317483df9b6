"""What kube-state-metrics says of each present machine."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from msgspec.structs import replace

from tonnage.model.inventory import Node, NodeStatus, Taint
from tonnage.sources.kubernetes.node_labels import node_from_labels
from tonnage.sources.kubernetes.requests import GPUS, RESOURCES
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import AnyLabels, both, by, kubernetes_labels, own
from tonnage.sources.prometheus.machines import Machine, exporter
from tonnage.sources.prometheus.promql import Query, Scope, Span
from tonnage.sources.prometheus.timing import current

Rows = list[tuple[AnyLabels, float]]

_NODE: Final = both("node")
_STATUS: Final[dict[str, NodeStatus]] = {"True": "Ready", "False": "NotReady", "Unknown": "Unknown"}


def _last_seen(name: str, metric: str) -> Query[AnyLabels]:
    return Query(name, AnyLabels, lambda q: f"timestamp({q.metric(metric)})", _NODE)


def _amounts(name: str, metric: str) -> Query[AnyLabels]:
    def text(q: Scope) -> str:
        latest = f"last_over_time({q.metric(metric, RESOURCES)}[{q.window}])"
        return f"max {by(*_NODE, 'resource')} ({latest})"

    return Query(name, AnyLabels, text, _NODE)


_QUERIES: Final = (
    _last_seen("node labels", "kube_node_labels"),
    _last_seen("node taints", "kube_node_spec_taint"),
    _last_seen("node roles", "kube_node_role"),
    _amounts("node capacity", "kube_node_status_capacity"),
    _amounts("node allocatable", "kube_node_status_allocatable"),
    Query(
        "node conditions",
        AnyLabels,
        lambda q: (
            f"max {by(*_NODE, 'condition', 'status')} "
            f"(last_over_time({q.metric('kube_node_status_condition')}[{q.window}]) == 1)"
        ),
        _NODE,
    ),
)


def read_node_rows(client: PrometheusClient, moment: Span) -> list[Rows]:
    return client.instants(_QUERIES, moment)


def describe(machines: Sequence[Machine], rows: Sequence[Rows], interval: float) -> list[Node]:
    """One node for each machine, from what `read_node_rows` gave."""
    dated = [
        current([(row, exporter(row[0]), row[1]) for row in kind], interval) for kind in rows[:3]
    ]
    kinds = [_by_node(kind) for kind in (*dated, *rows[3:])]
    return [_node(machine, *(kind[machine.name] for kind in kinds)) for machine in machines]


def _node(
    machine: Machine,
    labels: Rows,
    taints: Rows,
    roles: Rows,
    capacities: Rows,
    allocatables: Rows,
    conditions: Rows,
) -> Node:
    known: dict[str, str] = {}
    for row in _its_own(machine, labels):
        known |= kubernetes_labels(row)
    node = node_from_labels(machine.name, known, machine.provider_id)
    capacity, allocatable = _by_resource(capacities), _by_resource(allocatables)
    states = dict(
        sorted((r.get("condition", ""), r.get("status", "").title()) for r, _ in conditions)
    )
    marks = {
        (own(row, "key"), own(row, "value"), own(row, "effect"))
        for row in _its_own(machine, taints)
    }
    return replace(
        node,
        kubelet_version=machine.kubelet_version or None,
        status=_STATUS.get(states.get("Ready", "")),
        conditions=states,
        roles=tuple(sorted({*node.roles, *(own(r, "role") for r in _its_own(machine, roles))})),
        taints=tuple(Taint(key, value or None, effect) for key, value, effect in sorted(marks)),
        cpu=capacity.get("cpu"),
        memory_bytes=capacity.get("memory"),
        pod_capacity=int(capacity["pods"]) if "pods" in capacity else None,
        gpus=sum(capacity.get(gpu, 0.0) for gpu in GPUS) or None,
        cpu_allocatable=allocatable.get("cpu"),
        memory_allocatable_bytes=allocatable.get("memory"),
    )


def _its_own(machine: Machine, dated: Rows) -> list[AnyLabels]:
    """Oldest first, without the rows that ended with the last machine of this name."""
    ordered = sorted(dated, key=lambda row: (row[1], sorted(row[0].items())))
    return [labels for labels, seen in ordered if seen > machine.since]


def _by_node(rows: Iterable[tuple[AnyLabels, float]]) -> Mapping[str, Rows]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[own(row[0], "node")].append(row)
    return grouped


def _by_resource(rows: Rows) -> dict[str, float]:
    ascending = sorted(rows, key=lambda row: row[1])
    return {labels.get("resource", ""): value for labels, value in ascending if value > 0}
