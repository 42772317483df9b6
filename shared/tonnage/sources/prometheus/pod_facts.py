"""Reads what kube-state-metrics and the scheduler say of pods. Joining it is left for later."""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from tonnage.sources.kubernetes.requests import RESOURCES
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import (
    POD,
    POD_NAME,
    AnyLabels,
    PodKey,
    PodRow,
    both,
    by,
    kubernetes_labels,
    own,
)
from tonnage.sources.prometheus.promql import Query, Scope, Span

Rows = list[tuple[PodRow, float]]

_CONTAINER: Final = both("container")
_REQUEST: Final = (*_CONTAINER, "resource")
_PLACE: Final = (*both("node"), "job", "instance", "created_by_kind", "created_by_name")
_INIT: Final = "kube_pod_init_container"
_SIZE: Final = "annotation_capacity_provisioned"
_ENDINGS: Final = (
    metrics.OOM_KILLS.metric,
    "kube_pod_container_status_terminated_reason",
    f"{_INIT}_status_last_terminated_reason",
)


class PodFacts(Struct):
    # The value is the time of the last sample.
    sightings: Rows = []
    phases: Rows = []
    requests: Rows = []
    init_requests: Rows = []
    init_containers: Rows = []
    cpu_overheads: Rows = []
    memory_overheads: Rows = []
    scheduled: Rows = []
    fargate_sizes: Rows = []
    # These two cover the whole window.
    owners: Rows = []
    oom_kills: Rows = []
    labels: list[tuple[PodKey, dict[str, str]]] = []


def _latest(
    name: str, metric: str, labels: Sequence[str] = (), *matchers: str, test: str = ""
) -> Query[PodRow]:
    def text(q: Scope) -> str:
        latest = f"last_over_time({q.metric(metric, *matchers)}[{q.window}]){test}"
        return f"max {by(*POD, *labels)} ({latest})"

    return Query(name, PodRow, text, POD_NAME)


def _oom_kills(q: Scope) -> str:
    killed = (q.metric(metric, 'reason="OOMKilled"') for metric in _ENDINGS)
    return "\nor ".join(f"max {by(*POD)} (max_over_time({m}[{q.window}]) == 1)" for m in killed)


# By the field of `PodFacts` that each fills.
_PRESENT: Final = {
    "sightings": Query(
        "pods",
        PodRow,
        lambda q: f"max {by(*POD, *_PLACE)} (timestamp({q.metric(metrics.PODS.metric)}))",
        POD_NAME,
    ),
    "phases": _latest("pod phases", metrics.PHASES.metric, ["phase"], test=" == 1"),
    "requests": _latest("requests", metrics.REQUESTS.metric, _REQUEST, RESOURCES),
    "init_requests": _latest("init requests", f"{_INIT}_resource_requests", _REQUEST, RESOURCES),
    "init_containers": _latest("init containers", f"{_INIT}_info", [*_CONTAINER, "restart_policy"]),
    "cpu_overheads": _latest("CPU overhead", "kube_pod_overhead_cpu_cores"),
    "memory_overheads": _latest("memory overhead", "kube_pod_overhead_memory_bytes"),
    "scheduled": _latest(
        "scheduled requests", "kube_pod_resource_request", [*both("node"), "resource"], RESOURCES
    ),
    "fargate_sizes": _latest(
        "Fargate sizes", metrics.FARGATE_SIZES.metric, [_SIZE], f'{_SIZE}!=""'
    ),
}
_PAST: Final = {
    "owners": _latest(
        "pod owners", metrics.POD_OWNERS.metric, ["owner_kind", "owner_name", "owner_is_controller"]
    ),
    "oom_kills": Query("memory kills", PodRow, _oom_kills, POD_NAME, merge=max),
}
_LABELS: Final = Query(
    "pod labels",
    AnyLabels,
    lambda q: f"timestamp({q.metric(metrics.POD_LABELS.metric)})",
    POD_NAME,
)


def read_pod_facts(
    client: PrometheusClient, window: Span, moment: Span, matchers: Sequence[str]
) -> PodFacts:
    with client.pool() as pool:
        labelled = pool.submit(client.instant, _LABELS, moment, matchers)
        reads = {
            field: pool.submit(client.instant, query, span, matchers)
            for queries, span in ((_PAST, window), (_PRESENT, moment))
            for field, query in queries.items()
        }
        labels = [
            ((own(row, "namespace"), own(row, "pod"), own(row, "uid")), found)
            for row, found in oldest_first(labelled.result())
        ]
        return PodFacts(labels=labels, **{field: read.result() for field, read in reads.items()})


def oldest_first(dated: Sequence[tuple[AnyLabels, float]]) -> list[tuple[AnyLabels, AnyLabels]]:
    """Each `kube_*_labels` series that has any, with its object's labels. Later ones are truer."""
    found = [(seen, labels, row) for row, seen in dated if (labels := kubernetes_labels(row))]
    found.sort(key=lambda each: (each[0], list(each[1].items())))
    return [(row, labels) for _, labels, row in found]
