"""Divides a day's read into shards, and reads one.

Nothing is joined before all are in, so where the cuts fall changes no figure.
"""

from itertools import pairwise
from math import ceil
from typing import Final

from msgspec import Struct, field

from tonnage.model.clouds import Provider, provider_of
from tonnage.model.days import LoadBalancer
from tonnage.model.notices import Notice
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.controllers import read_ownerships
from tonnage.sources.prometheus.day_bursts import add_own_usage
from tonnage.sources.prometheus.day_clock import Clock
from tonnage.sources.prometheus.day_labels import Labelled, read_labels
from tonnage.sources.prometheus.day_nodes import Stay, read_stays
from tonnage.sources.prometheus.day_pod_rows import PodRows, read_pod_names, read_pod_rows
from tonnage.sources.prometheus.day_services import read_load_balancers
from tonnage.sources.prometheus.day_timelines import TimelineReader
from tonnage.sources.prometheus.day_volumes import Disk, read_disks
from tonnage.sources.prometheus.owners import Ownership
from tonnage.sources.prometheus.promql import between, boundary
from tonnage.sources.prometheus.runs import Run
from tonnage.sources.prometheus.shards import SAMPLES_A_SHARD
from tonnage.sources.prometheus.survey import Survey
from tonnage.sources.prometheus.usage import UsageReader

# Each has about ten series, and each of those is looked at in every step.
PODS_A_SHARD: Final = 3000


class Shard(Struct, frozen=True):
    # The pods whose names sort from the first up to the second. `None` is no bound.
    pods: tuple[str | None, str | None] | None = None
    has_rest: bool = False


class Rest(Struct):
    """All but pods. `None` is for a metric that the source lacks."""

    stays: list[Stay]
    provider: Provider | None
    ownerships: list[Ownership]
    labels: Labelled
    disks: list[Disk] | None
    load_balancers: list[LoadBalancer] | None


class Part(Struct):
    pods: PodRows = field(default_factory=PodRows)
    runs: list[Run] = []
    rest: Rest | None = None
    warnings: list[Notice] = []


def divide(client: PrometheusClient, clock: Clock, survey: Survey) -> list[Shard]:
    if not (names := read_pod_names(client, clock)):
        raise metrics.PODS.error()
    samples = survey.containers.series * survey.window.seconds / survey.scraping.interval
    ranges = ceil(max(len(names) / PODS_A_SHARD, samples / SAMPLES_A_SHARD))
    if ranges == 1:
        return [Shard((None, None), has_rest=True)]
    cuts = sorted({len(names) * number // ranges for number in range(1, ranges)} - {0})
    bounds = [None, *(boundary(names[cut - 1], names[cut]) for cut in cuts), None]
    return [Shard(has_rest=True), *map(Shard, pairwise(bounds))]


def read_shard(client: PrometheusClient, clock: Clock, survey: Survey, shard: Shard) -> Part:
    part = Part(rest=_read_rest(client, clock, survey) if shard.has_rest else None)
    if shard.pods:
        part.pods = read_pod_rows(client, clock, between(survey.pods.pod_label, *shard.pods))
        containers = between(survey.containers.pod_label, *shard.pods)
        part.runs = UsageReader(client, survey, containers).runs()
    part.warnings = client.warnings
    return part


def _read_rest(client: PrometheusClient, clock: Clock, survey: Survey) -> Rest:
    timelines = TimelineReader(client, clock)
    stays = read_stays(timelines)
    add_own_usage(client, survey, stays)
    provider = provider_of(stay.node for stay in stays)
    return Rest(
        stays=stays,
        provider=provider,
        ownerships=read_ownerships(client, clock.reached),
        labels=read_labels(timelines),
        disks=read_disks(client, clock, provider),
        load_balancers=read_load_balancers(client, clock, provider),
    )
