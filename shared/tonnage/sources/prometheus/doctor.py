"""Checks that a store has what a sync and a statement need, without reading the window."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final

from msgspec.structs import replace

from tonnage.allocation.rightsizing import LEAST_HISTORY_HOURS
from tonnage.model.errors import SourceError, TransientError
from tonnage.model.inventory import label_key
from tonnage.model.notices import Check
from tonnage.sources.prometheus import gaps, metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.cluster_info import ClusterInfo, read_cluster_info
from tonnage.sources.prometheus.labels import POD, AnyLabels, by, kubernetes_labels
from tonnage.sources.prometheus.metrics import Metric, Prerequisite
from tonnage.sources.prometheus.promql import Span
from tonnage.sources.prometheus.retention import hours_kept
from tonnage.sources.prometheus.scraping import STEP
from tonnage.sources.reader import HOUR

_KEEP_MORE: Final = (
    "Raise --storage.tsdb.retention.time (-retentionPeriod on VictoriaMetrics), or if the server "
    "is new, wait"
)
# Of capacity and requests, those of any resource count.
_COUNTED: Final = (
    replace(metrics.CAPACITY, matchers=()),
    metrics.PODS,
    metrics.PHASES,
    replace(metrics.REQUESTS, matchers=()),
    metrics.POD_OWNERS,
    metrics.CONTROLLER_OWNERS["ReplicaSet"],
    metrics.CONTROLLER_OWNERS["Job"],
    metrics.CPU_USAGE,
    metrics.MEMORY_USAGE,
    metrics.AUTOSCALERS,
    metrics.LAST_TERMINATIONS,
)
# Where a team's label is looked for.
_LABELLED: Final = {
    "pods": metrics.POD_LABELS,
    "namespaces": metrics.NAMESPACE_LABELS,
    **{
        f"{k.lower()}s": metric
        for k, metric in metrics.WORKLOAD_LABELS.items()
        if k != "ReplicaSet"
    },
}


def diagnose(client: PrometheusClient, window: Span) -> list[Check]:
    checks: list[Check] = []
    try:
        checks.extend(_checks(client, window))
    except (SourceError, TransientError) as error:
        name = "clusters" if error.code == "several_clusters" else "connection"
        checks.append(Check(name, "failed", error.message))
    return checks + [Check("server", "warning", notice.message) for notice in client.warnings]


def _checks(client: PrometheusClient, window: Span) -> Iterator[Check]:
    found: ClusterInfo | None = None
    try:
        found = read_cluster_info(client, window)
        nodes = Check(metrics.NODES.metric, "ok", f"{len(found.nodes):,} present")
    except SourceError as error:
        if error.code != metrics.NODES.code:
            raise
        nodes = replace(metrics.NODES.check(), detail=error.message.partition(". ")[0])
    yield Check("connection", "ok", "The query API answers")
    yield nodes

    lately = window.last(max(2 * STEP, window.end - found.moment.start if found else 0))
    counted = list(_COUNTED)
    if found and any(node.compute == "fargate" for node in found.nodes):
        counted.append(metrics.FARGATE_SIZES)
    with client.pool() as pool:
        yield from pool.map(partial(_counted, client, lately), counted)
    yield from (_labels(client, lately, n) for n in (metrics.POD_LABELS, metrics.NAMESPACE_LABELS))
    if found:
        yield from _nodes(found)
        yield _interval(found)
        yield _retention(client, window)


def _counted(client: PrometheusClient, span: Span, metric: Prerequisite) -> Check:
    query = metric.query(
        metric.metric, AnyLabels, lambda m, q: f"count(count_over_time({m}[{q.window}]))"
    )
    count = sum(value for _, value in client.instant(query, span))
    return Check(metric.metric, "ok", f"{count:,.0f} series") if count else metric.check()


def _labels(client: PrometheusClient, span: Span, metric: Prerequisite) -> Check:
    keys = sorted(_label_keys(client, span, metric, f"without ({', '.join(POD)})"))
    return Check(metric.metric, "ok", f"Keys: {', '.join(keys)}") if keys else metric.check()


def _label_keys(client: PrometheusClient, span: Span, metric: Metric, grouping: str) -> set[str]:
    query = metric.query(
        metric.metric,
        AnyLabels,
        lambda m, q: f"count {grouping} (count_over_time({m}[{q.window}]))",
    )
    return {key for row, _ in client.instant(query, span) for key in kubernetes_labels(row)}


def _nodes(found: ClusterInfo) -> Iterator[Check]:
    if whose := gaps.untyped(found.nodes):
        yield metrics.NODE_LABELS.check(whose)
    else:
        yield Check(metrics.NODE_LABELS.metric, "ok", "Every node has its instance type")
    if lacking := len(found.nodes) - len(found.own_usage):
        yield Check(
            "node usage",
            "note",
            f"{lacking:,} of {len(found.nodes):,} nodes report no usage of their own, so their "
            "containers' is added up, which leaves out the system's",
            'Keep cAdvisor\'s id="/" rows or scrape node-exporter, with a node label, or an '
            "instance that is the node's name or internal address",
        )
    else:
        yield Check(
            "node usage", "ok", f"From {' and '.join(sorted(set(found.own_usage.values())))}"
        )


def _interval(found: ClusterInfo) -> Check:
    seconds = found.scraping.interval
    detail = f"Samples are {seconds:,.0f} s apart"
    if seconds <= STEP * 1.1:
        return Check("scrape interval", "ok", detail)
    fix = "Set scrape_interval to 5m or less"
    return Check("scrape interval", "warning", f"{detail}, which hides short peaks", fix)


def _retention(client: PrometheusClient, window: Span) -> Check:
    hours = hours_kept(client, window.end)
    detail = (
        f"Data goes back about {f'{hours:.0f} hours' if hours < 48 else f'{hours / 24:.0f} days'}"
    )
    if hours < LEAST_HISTORY_HOURS:
        detail += f", and right-sizing needs {LEAST_HISTORY_HOURS} hours"
        return Check("retention", "warning", detail, _KEEP_MORE)
    if hours + 1 < window.seconds / HOUR:
        return Check("retention", "warning", f"{detail}, less than the window", _KEEP_MORE)
    return Check("retention", "ok", detail)


def check_labels(client: PrometheusClient, span: Span, keys: Sequence[str]) -> list[Check]:
    """Whether each key is exported, and if not, what makes kube-state-metrics export it."""
    # Old versions of kube-state-metrics leave a key's capitals as they are.
    spellings = {
        f"label_{spelled}"
        for key in keys
        for spelled in (label_key(key), re.sub(r"\W", "_", key, flags=re.ASCII))
    }
    read = partial(_label_keys, client, span, grouping=by(*sorted(spellings)))
    with client.pool() as pool:
        exported = dict(zip(_LABELLED, pool.map(read, _LABELLED.values()), strict=True))
    return [_key(key, [r for r, its in exported.items() if label_key(key) in its]) for key in keys]


def _key(key: str, having: Sequence[str]) -> Check:
    entries = ",".join(f"{resource}=[{key}]" for resource in having or _LABELLED)
    if having:
        return Check(f"label {key}", "ok", f"Exported, as by {entries}")
    return Check(
        f"label {key}",
        "warning",
        f"No pod, workload or namespace in Prometheus has the label {key}, so nothing matches it",
        f"Start kube-state-metrics with --metric-labels-allowlist=nodes=[*],{entries}, "
        "keeping the keys that it has. Only days after that will have the label",
    )
