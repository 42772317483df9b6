"""Divides a large read into shards, and reads one.

A shard is a set of series or a stretch of time. Nothing is joined before all are in, so where the
cuts fall changes no figure.
"""

from concurrent.futures import Future
from itertools import pairwise
from math import ceil
from typing import Any, Final

from msgspec import Struct, field

from tonnage.model.notices import Notice
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.controllers import Settings, read_ownerships, read_settings
from tonnage.sources.prometheus.labels import POD_NAME, PodRow, both, by
from tonnage.sources.prometheus.node_usage import Tally, TallyReader
from tonnage.sources.prometheus.owners import Ownership
from tonnage.sources.prometheus.pod_facts import PodFacts, read_pod_facts
from tonnage.sources.prometheus.promql import Query, Span, between, boundary
from tonnage.sources.prometheus.runs import Run
from tonnage.sources.prometheus.summed_usage import SummedPeaks, read_summed_peaks
from tonnage.sources.prometheus.survey import Survey
from tonnage.sources.prometheus.timing import STEP
from tonnage.sources.prometheus.usage import UsageReader

# A shard passes over this many samples about a dozen times: two minutes at 3 million a second.
SAMPLES_A_SHARD: Final = 30_000_000
# Each of a shard's queries matches every pod's name, which in smaller shards adds a tenth.
SERIES_A_SHARD: Final = 40_000
NODE_POINTS_A_SHARD: Final = 500_000
# A stretch of time passes once over ReplicaSets and Jobs, of which there can be several to a pod.
_OWNER_SAMPLES_A_SHARD: Final = 3 * SAMPLES_A_SHARD

_NAMES: Final = Query(
    "pod names",
    PodRow,
    lambda q: f"count {by(*both('pod'))} ({q.metric(metrics.PODS.metric)})",
    POD_NAME,
)


class Shard(Struct, frozen=True):
    # The pods whose names sort from the first up to the second. `None` is no bound.
    pods: tuple[str | None, str | None] | None = None
    # The time for which to read controllers' owners and nodes' usage.
    stretch: Span | None = None


class Part(Struct):
    """What one shard read."""

    pods: PodFacts = field(default_factory=PodFacts)
    runs: list[Run] = []
    peaks: SummedPeaks = field(default_factory=SummedPeaks)
    ownerships: list[Ownership] = []
    tallies: list[Tally] = []
    settings: Settings | None = None
    warnings: list[Notice] = []


def divide(client: PrometheusClient, survey: Survey) -> list[Shard]:
    window = survey.window
    series = max(survey.containers.series, survey.pods.series)
    samples = series * window.seconds / min(survey.scraping.interval, STEP)
    ranges = ceil(max(series / SERIES_A_SHARD, samples / SAMPLES_A_SHARD))
    if ranges <= 1 and len(_stretches(survey)) == 1:
        return [Shard((None, None), window)]
    names = sorted({row.pod for row, _ in client.instant(_NAMES, survey.moment)})
    cuts = sorted({len(names) * number // ranges for number in range(1, ranges)} - {0})
    bounds = [None, *(boundary(names[cut - 1], names[cut]) for cut in cuts), None]
    return [
        *(Shard(stretch=stretch) for stretch in _stretches(survey)),
        *(Shard(pods=pods) for pods in pairwise(bounds)),
    ]


def _stretches(survey: Survey) -> list[Span]:
    window = survey.window
    points = len(survey.own_usage) * window.seconds / STEP
    samples = survey.pods.series * window.seconds / survey.interval
    count = ceil(max(1, points / NODE_POINTS_A_SHARD, samples / _OWNER_SAMPLES_A_SHARD))
    steps = int(window.seconds // STEP)
    ends = {window.end - steps * number // count * STEP for number in range(count)}
    return [Span(start, end) for start, end in pairwise([window.start, *sorted(ends)])]


def read_shard(client: PrometheusClient, survey: Survey, shard: Shard) -> Part:
    window, scraping = survey.window, survey.scraping
    with client.pool() as pool:
        reads: dict[str, Future[Any]] = {}
        if shard.pods:
            containers = between(survey.containers.pod_label, *shard.pods)
            pods = between(survey.pods.pod_label, *shard.pods)
            reads["runs"] = pool.submit(UsageReader(client, survey, containers).runs)
            if len(survey.own_usage) < len(survey.machines):
                reads["peaks"] = pool.submit(read_summed_peaks, client, survey, containers)
            reads["pods"] = pool.submit(read_pod_facts, client, window, survey.moment, pods)
        if stretch := shard.stretch:
            reads["ownerships"] = pool.submit(read_ownerships, client, stretch)
            nodes = TallyReader(client, scraping, survey.ceilings, survey.machines, survey.nodes)
            reads["tallies"] = pool.submit(nodes.read, stretch, survey.own_usage)
            if stretch.end == window.end:
                reads["settings"] = pool.submit(read_settings, client, survey.moment)
        found = {name: read.result() for name, read in reads.items()}
    return Part(**found, warnings=client.warnings)
