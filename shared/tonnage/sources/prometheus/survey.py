"""The first look at a store: its nodes, how it is scraped, and how much there is to read."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct

from tonnage.model.inventory import Node
from tonnage.model.notices import Notice
from tonnage.sources.prometheus import machines, metrics
from tonnage.sources.prometheus.client import Points, PrometheusClient
from tonnage.sources.prometheus.labels import (
    CLUSTER_LABELS,
    POD_NAME,
    AnyLabels,
    by,
    require_one_cluster,
)
from tonnage.sources.prometheus.machines import Machine
from tonnage.sources.prometheus.node_sources import OwnSource, choose_sources, read_reporting_hosts
from tonnage.sources.prometheus.nodes import describe, read_node_rows
from tonnage.sources.prometheus.promql import Query, Scope, Span
from tonnage.sources.prometheus.scraping import (
    CONTAINERS,
    Ceilings,
    Scraping,
    ceilings,
    read_scraping,
)
from tonnage.sources.prometheus.timing import RECENT_SECONDS, STEP, USUAL_INTERVAL, scrape_interval

Rows = Sequence[tuple[AnyLabels, float]]


class Family(Struct, frozen=True):
    """The series of one exporter: how many are present, and the label that names their pod."""

    series: int
    pod_label: str


class Survey(Struct, kw_only=True):
    window: Span
    # The last scrape or two of kube-state-metrics, which is what "present" means.
    moment: Span
    interval: float
    scraping: Scraping
    ceilings: Ceilings
    machines: list[Machine]
    # One for each machine.
    nodes: list[Node]
    own_usage: dict[str, OwnSource]
    pods: Family
    containers: Family
    warnings: list[Notice]


def _census(name: str, metric: str, *matchers: str) -> Query[AnyLabels]:
    """Counts series by cluster, and for an exporter that renames labels, by its own names."""

    def text(q: Scope) -> str:
        plain = q.metric(metric, *matchers, 'exported_pod=""')
        renamed = q.metric(metric, *matchers, 'exported_pod!=""')
        return (
            f"count {by(*CLUSTER_LABELS)} (count_over_time({plain}[{q.window}]))\n"
            f"or count {by(*CLUSTER_LABELS, 'pod')} (count_over_time({renamed}[{q.window}]))"
        )

    return Query(name, AnyLabels, text, POD_NAME)


def survey(client: PrometheusClient, window: Span) -> Survey:
    recent = client.samples(machines.RECENT, window.last(RECENT_SECONDS))
    interval = scrape_interval(points for _, points in recent) or USUAL_INTERVAL
    moment = _moment(recent, window.end, interval)
    require_one_cluster(labels for labels, points in recent if points[-1][0] > moment.start)

    lately = window.last(max(2 * STEP, window.end - moment.start))
    with client.pool() as pool:
        found = pool.submit(machines.read_machines, client, window, recent, interval)
        described = pool.submit(read_node_rows, client, moment)
        reporting = pool.submit(read_reporting_hosts, client, lately)
        scraping = pool.submit(read_scraping, client, window, interval)
        pods = client.instant(_census("pod count", metrics.PODS.metric), moment)
        census = _census("container count", metrics.MEMORY, *CONTAINERS)
        containers = client.instant(census, lately)
        require_one_cluster(labels for labels, _ in (*pods, *containers))
        present = found.result()
        nodes = describe(present, described.result(), interval)
        return Survey(
            window=window,
            moment=moment,
            interval=interval,
            scraping=scraping.result(),
            ceilings=ceilings(nodes),
            machines=present,
            nodes=nodes,
            own_usage=choose_sources(present, reporting.result()),
            pods=_family(pods),
            containers=_family(containers),
            warnings=[*client.warnings, *machines.shared_names(recent)],
        )


def _moment(recent: Sequence[tuple[AnyLabels, Points]], at: float, interval: float) -> Span:
    """Ends at the newest sample, since a remote store is always a little behind."""
    newest = max((points[-1][0] for _, points in recent), default=None)
    if newest is None:
        raise metrics.NODES.error(f" at {_clock(at)}")
    if at - newest > max(STEP, 2 * interval):
        raise metrics.NODES.error(f" at {_clock(at)} (its last sample is from {_clock(newest)})")
    return Span(newest - max(1.5 * interval, 90), newest)


def _family(census: Rows) -> Family:
    series = sum(count for _, count in census)
    renamed = sum(count for labels, count in census if "pod" in labels)
    return Family(int(series), "exported_pod" if renamed > series / 2 else "pod")


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
