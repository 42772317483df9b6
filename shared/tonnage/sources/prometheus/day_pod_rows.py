"""Reads when each series about a pod existed. Joining them is left for later."""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from tonnage.sources.kubernetes.requests import RESOURCES
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.day_clock import Clock
from tonnage.sources.prometheus.day_timelines import (
    Seen,
    Timeline,
    TimelineReader,
    amounts,
    existence,
    labelling,
)
from tonnage.sources.prometheus.labels import (
    POD,
    POD_NAME,
    AnyLabels,
    PodRow,
    both,
    by,
    kubernetes_labels,
    own,
)
from tonnage.sources.prometheus.promql import Query, Scope

MOUNTS: Final = "kube_pod_spec_volumes_persistentvolumeclaims_info"

_FINISHED: Final = '"Succeeded|Failed"'
_CONTAINER: Final = (*POD, *both("container"))
_REQUEST: Final = (*_CONTAINER, "resource")
_PLACE: Final = (*POD, *both("node"), "job", "instance", "created_by_kind", "created_by_name")
_OWNER: Final = (*POD, "owner_kind", "owner_name", "owner_is_controller")
_INIT: Final = "kube_pod_init_container"
_SIZE: Final = "annotation_capacity_provisioned"


class Row(PodRow, omit_defaults=True, gc=False):
    amount: str = "1"
    persistentvolumeclaim: str = ""
    # The pod's own, on a row of `kube_pod_labels`.
    pod_labels: dict[str, str] | None = None


Rows = list[Seen[Row]]


class PodRows(Struct):
    # By the keys of `_TIMELINES`, and `labels`.
    timelines: dict[str, Rows] = {}
    owners: list[PodRow] = []
    finished: list[PodRow] = []

    def extend(self, more: "PodRows") -> None:
        for kind, rows in more.timelines.items():
            self.timelines.setdefault(kind, []).extend(rows)
        self.owners += more.owners
        self.finished += more.finished


def _unfinished(q: Scope, step: str) -> str:
    phases = q.metric(metrics.PHASES.metric, f"phase!~{_FINISHED}")
    return f"max {by(*POD)} (sum without (phase) (sum_over_time({phases}{step}) > 0))"


# What decides a pod's cost, by the field of `PodFacts` that each fills.
SETTINGS: Final = {
    "requests": amounts("requests", metrics.REQUESTS.metric, _REQUEST, RESOURCES),
    "init_requests": amounts("init requests", f"{_INIT}_resource_requests", _REQUEST, RESOURCES),
    "init_containers": existence(
        "init containers", f"{_INIT}_info", [*_CONTAINER, "restart_policy"]
    ),
    "cpu_overheads": amounts("CPU overhead", "kube_pod_overhead_cpu_cores", POD),
    "memory_overheads": amounts("memory overhead", "kube_pod_overhead_memory_bytes", POD),
    "scheduled": amounts(
        "scheduled requests",
        "kube_pod_resource_request",
        [*POD, *both("node"), "resource"],
        RESOURCES,
    ),
    "fargate_sizes": existence(
        "Fargate sizes", metrics.FARGATE_SIZES.metric, [*POD, _SIZE], f'{_SIZE}!=""'
    ),
}
_TIMELINES: Final = {
    "info": existence("pods", metrics.PODS.metric, _PLACE, is_timed=True),
    "unfinished": Timeline("unfinished pods", _unfinished, is_timed=True),
    "mounts": existence("mounts", MOUNTS, [*POD, "persistentvolumeclaim"]),
    **SETTINGS,
}


def _ever(name: str, metric: str, labels: Sequence[str], *matchers: str) -> Query[PodRow]:
    def text(q: Scope) -> str:
        return f"max {by(*labels)} (max_over_time({q.metric(metric, *matchers)}[{q.window}]) > 0)"

    return Query(name, PodRow, text, POD_NAME, merge=max)


_OWNERS: Final = _ever("pod owners", metrics.POD_OWNERS.metric, _OWNER)
_ENDED: Final = _ever("finished pods", metrics.PHASES.metric, POD, f"phase=~{_FINISHED}")
_NAMES: Final = _ever("pod names", metrics.PODS.metric, both("pod"))


def read_pod_names(client: PrometheusClient, clock: Clock) -> list[str]:
    return sorted({row.pod for row, _ in client.instant(_NAMES, clock.reached)})


def read_pod_rows(client: PrometheusClient, clock: Clock, matchers: Sequence[str]) -> PodRows:
    timelines = TimelineReader(client, clock, matchers)
    found = timelines.read_all(_TIMELINES, Row, POD_NAME)
    found["labels"] = [
        Seen(_labelled(row.labels, labels), row.presence)
        for row in timelines.read(labelling("Pod"), AnyLabels, POD_NAME)
        if (labels := kubernetes_labels(row.labels))
    ]
    owners, ended = client.instants([_OWNERS, _ENDED], clock.reached, matchers)
    return PodRows(found, [row for row, _ in owners], [row for row, _ in ended])


def _labelled(series: AnyLabels, labels: dict[str, str]) -> Row:
    return Row(own(series, "namespace"), own(series, "pod"), own(series, "uid"), pod_labels=labels)
