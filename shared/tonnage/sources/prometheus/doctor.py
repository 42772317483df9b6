"""Checks that a store has what a sync needs, without reading the window."""

from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from tonnage.allocation.rightsizing import LEAST_HISTORY_HOURS
from tonnage.model.errors import SourceError, TransientError
from tonnage.model.notices import Check
from tonnage.sources.prometheus import gaps, metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import POD_NAME, AnyLabels, kubernetes_labels
from tonnage.sources.prometheus.metrics import Need
from tonnage.sources.prometheus.promql import Query, Span
from tonnage.sources.prometheus.scraping import CONTAINERS
from tonnage.sources.prometheus.survey import Survey, survey
from tonnage.sources.prometheus.timing import STEP

_HOUR: Final = 3600
_DAY: Final = 86_400
_LONGEST_DAYS: Final = 400
_KEEP_MORE: Final = (
    "Raise --storage.tsdb.retention.time (-retentionPeriod on VictoriaMetrics), or if the server "
    "is new, wait"
)
_COUNTED: Final = {
    metrics.CAPACITY: (),
    metrics.PODS: (),
    metrics.PHASES: (),
    metrics.REQUESTS: (),
    metrics.POD_OWNERS: (),
    metrics.CONTROLLER_OWNERS["ReplicaSet"]: (),
    metrics.CONTROLLER_OWNERS["Job"]: (),
    metrics.CPU_USAGE: CONTAINERS,
    metrics.MEMORY_USAGE: CONTAINERS,
    metrics.AUTOSCALERS: ('scaletargetref_name!=""',),
    metrics.OOM_KILLS: (),
}
_ANY_NODE: Final = Query(
    "retention",
    AnyLabels,
    lambda q: f"count(count_over_time({q.metric(metrics.NODES.metric)}[1h]))",
)


def diagnose(client: PrometheusClient, window: Span) -> list[Check]:
    checks: list[Check] = []
    try:
        checks.extend(_checks(client, window))
    except (SourceError, TransientError) as error:
        name = "clusters" if error.code == "several_clusters" else "connection"
        checks.append(Check(name, "failed", error.message))
    return checks + [Check("server", "warning", notice.message) for notice in client.warnings]


def _checks(client: PrometheusClient, window: Span) -> Iterator[Check]:
    found: Survey | None = None
    try:
        found = survey(client, window)
        nodes = Check(metrics.NODES.metric, "ok", f"{len(found.nodes):,} present")
    except SourceError as error:
        if error.code != metrics.NODES.code:
            raise
        nodes = replace(metrics.NODES.check(), detail=error.message.partition(". ")[0])
    yield Check("connection", "ok", "The query API answers")
    yield nodes

    lately = window.last(max(2 * STEP, window.end - found.moment.start if found else 0))
    counted = dict(_COUNTED)
    if found and any(node.compute == "fargate" for node in found.nodes):
        counted[metrics.FARGATE_SIZES] = ('annotation_capacity_provisioned!=""',)
    with client.pool() as pool:
        yield from pool.map(lambda need: _counted(client, lately, need, *counted[need]), counted)
    yield from (_labels(client, lately, n) for n in (metrics.POD_LABELS, metrics.NAMESPACE_LABELS))
    if found:
        yield from _nodes(found)
        yield _interval(found)
        yield _retention(client, window)


def _counted(client: PrometheusClient, span: Span, need: Need, *matchers: str) -> Check:
    query = Query(
        need.metric,
        AnyLabels,
        lambda q: f"count(count_over_time({q.metric(need.metric, *matchers)}[{q.window}]))",
        POD_NAME,
    )
    count = sum(value for _, value in client.instant(query, span))
    return Check(need.metric, "ok", f"{count:,.0f} series") if count else need.check()


def _labels(client: PrometheusClient, span: Span, need: Need) -> Check:
    query = Query(
        need.metric,
        AnyLabels,
        lambda q: (
            "count without (uid, pod, exported_pod, namespace, exported_namespace) "
            f"(count_over_time({q.metric(need.metric)}[{q.window}]))"
        ),
        POD_NAME,
    )
    keys = sorted({key for row, _ in client.instant(query, span) for key in kubernetes_labels(row)})
    return Check(need.metric, "ok", f"Keys: {', '.join(keys)}") if keys else need.check()


def _nodes(found: Survey) -> Iterator[Check]:
    if whose := gaps.untyped(found.nodes):
        yield metrics.NODE_TYPES.check(whose)
    else:
        yield Check(metrics.NODE_TYPES.metric, "ok", "Every node has its instance type")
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


def _interval(found: Survey) -> Check:
    seconds = found.scraping.interval
    detail = f"Samples are {seconds:,.0f} s apart"
    if seconds <= STEP * 1.1:
        return Check("scrape interval", "ok", detail)
    fix = "Set scrape_interval to 5m or less"
    return Check("scrape interval", "warning", f"{detail}, which hides short peaks", fix)


def _retention(client: PrometheusClient, window: Span) -> Check:
    """Looks for nodes at every midnight, and then at every hour of the day before the first."""
    earliest = window.end
    for step, steps in ((_DAY, _LONGEST_DAYS), (_HOUR, 24)):
        end = earliest // step * step
        rows = client.range(_ANY_NODE, Span(end - steps * step, end), step)
        earliest = min([earliest, *(points[0][0] for _, points in rows)])
    hours = (window.end - earliest) / _HOUR
    detail = (
        f"Data goes back about {f'{hours:.0f} hours' if hours < 48 else f'{hours / 24:.0f} days'}"
    )
    if hours < LEAST_HISTORY_HOURS:
        detail += f", and right-sizing needs {LEAST_HISTORY_HOURS} hours"
        return Check("retention", "warning", detail, _KEEP_MORE)
    if hours + 1 < window.seconds / _HOUR:
        return Check("retention", "warning", f"{detail}, less than the window", _KEEP_MORE)
    return Check("retention", "ok", detail)
