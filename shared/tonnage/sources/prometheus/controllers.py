"""Reads what is above pods: controllers' owners, autoscalers, and labels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from tonnage.model.inventory import Resource
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import AnyLabels, both, by, own
from tonnage.sources.prometheus.owners import Ownership, WorkloadKey, controller
from tonnage.sources.prometheus.pod_facts import oldest_first
from tonnage.sources.prometheus.promql import Query, Span

Rows = Sequence[tuple[AnyLabels, float]]

_NAMESPACE: Final = both("namespace")
_OWNER: Final = ("owner_kind", "owner_name", "owner_is_controller")
_HPA: Final = "horizontalpodautoscaler"
_RESOURCES: Final[tuple[Resource, ...]] = ("cpu", "memory")
_LABELLED: Final = ("Deployment", "StatefulSet", "DaemonSet", "CronJob", "Job", "ReplicaSet")


class Settings(Struct):
    """How workloads and namespaces are set up at one moment."""

    autoscaled: list[tuple[WorkloadKey, Resource]] = []
    autoscalers_without_target: int = 0
    workload_labels: list[tuple[WorkloadKey, dict[str, str]]] = []
    namespace_labels: dict[str, dict[str, str]] = {}


def read_ownerships(client: PrometheusClient, span: Span) -> list[Ownership]:
    kinds = metrics.CONTROLLER_OWNERS
    queries = [
        _grouped(f"{kind} owners", need.metric, _name_label(kind), *_OWNER)
        for kind, need in kinds.items()
    ]
    return [
        Ownership(_key(kind, row), controller(*(row.get(label, "") for label in _OWNER)))
        for kind, rows in zip(kinds, client.instants(queries, span), strict=True)
        for row, _ in rows
    ]


def read_settings(client: PrometheusClient, moment: Span) -> Settings:
    target = ("scaletargetref_kind", "scaletargetref_name")
    measure = ("metric_name", "metric_target_type")
    queries = [
        _grouped("autoscalers", metrics.AUTOSCALERS.metric, _HPA, *target),
        _grouped("autoscaler metrics", f"kube_{_HPA}_spec_target_metric", _HPA, *measure),
        _grouped("old autoscalers", "kube_hpa_spec_max_replicas", "hpa"),
        _grouped("old autoscaler metrics", "kube_hpa_spec_target_metric", "hpa"),
        *map(_labels, ("Namespace", *_LABELLED)),
    ]
    targets, measures, old, old_measures, namespaces, *labelled = client.instants(queries, moment)
    settings = _autoscaling(targets, measures)
    settings.autoscalers_without_target += max(len(old), len(old_measures))
    for row, labels in oldest_first(namespaces):
        settings.namespace_labels.setdefault(own(row, "namespace"), {}).update(labels)
    settings.workload_labels = [
        (_key(kind, row), labels)
        for kind, rows in zip(_LABELLED, labelled, strict=True)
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
        kind, name = row.get("scaletargetref_kind", ""), row.get("scaletargetref_name", "")
        if name:
            aimed.add(key := _key(_HPA, row))
            # An autoscaler whose metrics are not known might target either resource.
            resources = [r for r in _RESOURCES if r in by_utilisation.get(key, _RESOURCES)]
            autoscaled += [((key[0], kind, name), resource) for resource in resources]
    return Settings(autoscaled, len(by_utilisation.keys() - aimed))


def _grouped(name: str, metric: str, identity: str, *labels: str) -> Query[AnyLabels]:
    keys = (*_NAMESPACE, *both(identity))
    return Query(
        name,
        AnyLabels,
        lambda q: f"max {by(*keys, *labels)} (count_over_time({q.metric(metric)}[{q.window}]))",
        keys,
        merge=max,
    )


def _labels(kind: str) -> Query[AnyLabels]:
    return Query(
        f"{kind} labels",
        AnyLabels,
        lambda q: f"timestamp({q.metric(f'kube_{kind.lower()}_labels')})",
        (*_NAMESPACE, *both(_name_label(kind))),
    )


def _name_label(kind: str) -> str:
    return "job_name" if kind == "Job" else kind.lower()


def _key(kind: str, row: AnyLabels) -> WorkloadKey:
    return own(row, "namespace"), kind, own(row, _name_label(kind))
