"""The labels of workloads and namespaces, and what makes kube-state-metrics export one."""

import re
from collections.abc import Sequence
from typing import Final

from tonnage.model.grouping import grouped
from tonnage.model.inventory import label_key
from tonnage.model.notices import Check
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.day_timelines import TimelineReader, labelling
from tonnage.sources.prometheus.labels import AnyLabels, both, by, kubernetes_labels, own
from tonnage.sources.prometheus.owners import WorkloadKey
from tonnage.sources.prometheus.promql import Query, Span

Labelled = list[tuple[WorkloadKey, dict[str, str]]]

_KINDS: Final = ("Namespace", "Deployment", "StatefulSet", "DaemonSet", "CronJob", "Job")
_ALL_KINDS: Final = (*_KINDS, "ReplicaSet")


def read_labels(timelines: TimelineReader) -> Labelled:
    """Each object's labels when it was last seen. A namespace has the kind `Namespace`."""
    wanted = {kind: labelling(kind) for kind in _ALL_KINDS}
    labelled: Labelled = []
    for kind, rows in timelines.read_all(wanted, AnyLabels, both("namespace")).items():
        name = "job_name" if kind == "Job" else kind.lower()
        keyed = (((own(r.labels, "namespace"), kind, own(r.labels, name)), r) for r in rows)
        for key, its in grouped(keyed, lambda each: each[0]).items():
            ordered = sorted((row for _, row in its), key=lambda row: row.presence.order)
            last = [
                row for row in ordered if row.presence.order[0] == ordered[-1].presence.order[0]
            ]
            if labels := {k: v for row in last for k, v in kubernetes_labels(row.labels).items()}:
                labelled.append((key, labels))
    return labelled


def check_labels(client: PrometheusClient, span: Span, keys: Sequence[str]) -> list[Check]:
    resources = [kind.lower() for kind in ("Pod", *_KINDS)]
    # Old versions of kube-state-metrics leave a key's capitals as they are.
    spellings = {
        f"label_{spelled}"
        for key in keys
        for spelled in (label_key(key), re.sub(r"\W", "_", key, flags=re.ASCII))
    }
    found = client.instants([_values(each, sorted(spellings)) for each in resources], span)
    exported = {
        f"{resource}s": {key for row, _ in rows for key in kubernetes_labels(row)}
        for resource, rows in zip(resources, found, strict=True)
    }
    return [
        _check(key, list(exported), [r for r, its in exported.items() if label_key(key) in its])
        for key in keys
    ]


def _values(resource: str, labels: Sequence[str]) -> Query[AnyLabels]:
    metric = f"kube_{resource}_labels"
    return Query(
        f"{resource} label keys",
        AnyLabels,
        lambda q: f"max {by(*labels)} (count_over_time({q.metric(metric)}[{q.window}]))",
        both("namespace"),
    )


def _check(key: str, resources: Sequence[str], having: Sequence[str]) -> Check:
    def entries(names: Sequence[str]) -> str:
        return ",".join(f"{name}=[{key}]" for name in names)

    if having:
        return Check(f"label {key}", "ok", f"Exported, as by {entries(having)}")
    return Check(
        f"label {key}",
        "warning",
        f"No pod, workload or namespace in Prometheus has the label {key}, so nothing matches it",
        f"Start kube-state-metrics with --metric-labels-allowlist=nodes=[*],{entries(resources)}, "
        "keeping the keys that it has. Only days after that will have the label",
    )
