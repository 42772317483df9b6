"""What is above pods: the controllers that lead up to a workload, its autoscalers and labels."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from msgspec import Struct

from tonnage.model.grouping import grouped
from tonnage.model.inventory import Resource
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import (
    AnyLabels,
    PodKey,
    PodRow,
    Rows,
    kubernetes_labels,
    oldest_first,
    own,
)
from tonnage.sources.prometheus.promql import Span
from tonnage.sources.prometheus.timelines import TimelineReader, during, labelling

# Kind and name.
Owner = tuple[str, str]
# Namespace, kind and name.
WorkloadKey = tuple[str, str, str]
Labelled = list[tuple[WorkloadKey, dict[str, str]]]

_NOBODY: Final[Owner] = ("", "")
_HPA: Final = "HorizontalPodAutoscaler"
_RESOURCES: Final[tuple[Resource, ...]] = ("cpu", "memory")
_LABELS: Final = {"Namespace": metrics.NAMESPACE_LABELS, **metrics.WORKLOAD_LABELS}


class Ownership(Struct, frozen=True, array_like=True, gc=False):
    """A ReplicaSet's, a Job's or a ReplicationController's controller, at some time."""

    child: WorkloadKey
    owner: Owner


def controller(kind: str, name: str, is_controller: str = "") -> Owner:
    """A static pod's Node is no workload, and nor is an owner that does not control."""
    if kind in ("", "<none>", "Node") or name in ("", "<none>") or is_controller == "false":
        return _NOBODY
    return kind, name


class Owners:
    def __init__(self, pod_rows: Iterable[PodRow], ownerships: Iterable[Ownership]) -> None:
        self._of_pods: dict[tuple[str, str], list[tuple[str, Owner]]] = defaultdict(list)
        for row in pod_rows:
            owner = controller(row.owner_kind, row.owner_name, row.owner_is_controller)
            self._of_pods[row.namespace, row.pod].append((row.uid, owner))
        self._parents: dict[WorkloadKey, Owner] = {}
        for link in ownerships:
            self._parents[link.child] = max(link.owner, self._parents.get(link.child, _NOBODY))

    def uids(self, namespace: str, name: str) -> set[str]:
        """Every pod that has had this name."""
        return {uid for uid, _ in self._of_pods.get((namespace, name), ()) if uid}

    def of_pod(self, pod: PodKey, created_by: Owner | None = None) -> WorkloadKey:
        """`created_by` is the present controller, which decides where there were several."""
        namespace, name, uid = pod
        namesakes = self._of_pods.get((namespace, name), ())
        owners = [o for its, o in namesakes if its == uid] or [o for _, o in namesakes]
        if created_by is not None and (created_by in owners or not owners):
            owners = [created_by]
        owner = max(owners, default=_NOBODY)
        return (namespace, "Pod", name) if owner == _NOBODY else self.root((namespace, *owner))

    def root(self, workload: WorkloadKey) -> WorkloadKey:
        passed = set()
        while (owner := self._parents.get(workload, _NOBODY)) != _NOBODY and workload not in passed:
            passed.add(workload)
            workload = (workload[0], *owner)
        return workload

    def knows(self, workload: WorkloadKey) -> bool:
        """Whether a series says who owns it, if only that nobody does."""
        return workload in self._parents


def read_ownerships(client: PrometheusClient, span: Span) -> list[Ownership]:
    kinds = metrics.CONTROLLER_OWNERS
    queries = [metric.over_time("count", AnyLabels) for metric in kinds.values()]
    return [
        Ownership(_key(kind, row), controller(*(row.get(label, "") for label in metrics.OWNER)))
        for kind, rows in zip(kinds, client.instants(queries, span), strict=True)
        for row, _ in rows
    ]


class Settings(Struct):
    """How workloads and namespaces are set up at one moment."""

    autoscaled: list[tuple[WorkloadKey, Resource]] = []
    autoscalers_without_target: int = 0
    workload_labels: Labelled = []
    namespace_labels: dict[str, dict[str, str]] = {}


def read_settings(client: PrometheusClient, moment: Span) -> Settings:
    autoscaling = (metrics.AUTOSCALERS, metrics.AUTOSCALER_METRICS, *metrics.OLD_AUTOSCALERS)
    queries = [metric.over_time("count", AnyLabels) for metric in autoscaling]
    queries += [metric.last_seen() for metric in _LABELS.values()]
    targets, measures, old, old_measures, namespaces, *labelled = client.instants(queries, moment)
    settings = _autoscaling(targets, measures)
    settings.autoscalers_without_target += max(len(old), len(old_measures))
    for row, labels in oldest_first(namespaces):
        settings.namespace_labels.setdefault(own(row, "namespace"), {}).update(labels)
    settings.workload_labels = [
        (_key(kind, row), labels)
        for kind, rows in zip(metrics.WORKLOAD_LABELS, labelled, strict=True)
        for row, labels in oldest_first(rows)
    ]
    return settings


def _autoscaling(targets: Rows, measures: Rows) -> Settings:
    by_utilisation: dict[WorkloadKey, set[str]] = defaultdict(set)
    for row, _ in measures:
        names = by_utilisation[_key(_HPA, row)]
        if row.get("metric_target_type", "").lower() == "utilization":
            names.add(row.get("metric_name", ""))
    autoscaled, aimed = [], set()
    for row, _ in targets:
        aimed.add(key := _key(_HPA, row))
        target = key[0], row.get("scaletargetref_kind", ""), row.get("scaletargetref_name", "")
        # An autoscaler whose metrics are not known might target either resource.
        autoscaled += [(target, r) for r in _RESOURCES if r in by_utilisation.get(key, _RESOURCES)]
    return Settings(autoscaled, len(by_utilisation.keys() - aimed))


def read_last_labels(timelines: TimelineReader) -> Labelled:
    """Each object's labels when it was last seen in a day. A namespace has the kind `Namespace`."""
    wanted = {kind: labelling(metric) for kind, metric in _LABELS.items()}
    found = timelines.read_all(wanted, AnyLabels)
    rows = ((_key(kind, row.labels), row) for kind, its in found.items() for row in during(its))
    labelled: Labelled = []
    for key, its in grouped(rows, lambda each: each[0]).items():
        last = [row for _, row in its if row.presence.order[0] == its[-1][1].presence.order[0]]
        if labels := {k: v for row in last for k, v in kubernetes_labels(row.labels).items()}:
            labelled.append((key, labels))
    return labelled


def _key(kind: str, row: AnyLabels) -> WorkloadKey:
    return own(row, "namespace"), kind, own(row, metrics.name_label(kind))
