"""Cuts a large read into shards, and puts their parts together again.

A shard is a set of series or a stretch of time. Nothing is joined before all are in, so where the
cuts fall changes no figure. Shards are counted from `ClusterInfo`'s series, which are those present
at the window's end: a window that held many more makes them larger than was meant.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from typing import Final, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.cluster_info import ClusterInfo, SeriesCount
from tonnage.sources.prometheus.pods import read_pod_names
from tonnage.sources.prometheus.promql import Span, between, boundary
from tonnage.sources.prometheus.scraping import STEP

Part = TypeVar("Part", bound=Struct)

# A shard passes over this many samples about a dozen times: two minutes at 3 million a second.
SAMPLES_A_SHARD: Final = 30_000_000
# Each of a shard's queries matches every pod's name, which in smaller shards adds a tenth.
SERIES_A_SHARD: Final = 40_000
NODE_POINTS_A_SHARD: Final = 500_000
# A stretch of time passes once over ReplicaSets and Jobs, of which there can be several to a pod.
_OWNER_SAMPLES_A_SHARD: Final = 3 * SAMPLES_A_SHARD
# In a day each pod has about ten series, and each of those is looked at in every step.
PODS_A_SHARD: Final = 3000


class Shard(Struct, frozen=True):
    # The pods whose names sort from the first up to the second. `None` is no bound.
    pods: tuple[str | None, str | None] | None = None
    # In a snapshot, the time for which to read controllers' owners and nodes' usage.
    stretch: Span | None = None
    # In a day, whether to read all that is not a pod.
    has_rest: bool = False

    def matchers(self, series: SeriesCount) -> tuple[str, ...]:
        """Confine one exporter's series to the shard's pods."""
        return between(series.pod_label, *self.pods) if self.pods else ()


def snapshot_shards(client: PrometheusClient, cluster: ClusterInfo) -> list[Shard]:
    series = max(cluster.containers.series, cluster.pods.series)
    samples = series * cluster.window.seconds / min(cluster.scraping.interval, STEP)
    count = ceil(max(series / SERIES_A_SHARD, samples / SAMPLES_A_SHARD))
    stretches = _by_time(cluster)
    if count <= 1 and len(stretches) == 1:
        return [Shard((None, None), cluster.window)]
    return [*stretches, *_by_pod(read_pod_names(client, cluster.moment), count)]


def day_shards(client: PrometheusClient, cluster: ClusterInfo, day: Span) -> list[Shard]:
    if not (names := read_pod_names(client, day)):
        raise metrics.PODS.error()
    samples = cluster.containers.series * cluster.window.seconds / cluster.scraping.interval
    count = ceil(max(len(names) / PODS_A_SHARD, samples / SAMPLES_A_SHARD))
    if count == 1:
        return [Shard((None, None), has_rest=True)]
    return [Shard(has_rest=True), *_by_pod(names, count)]


def _by_pod(names: Sequence[str], count: int) -> list[Shard]:
    cuts = sorted({len(names) * number // count for number in range(1, count)} - {0})
    bounds = [None, *(boundary(names[cut - 1], names[cut]) for cut in cuts), None]
    return [Shard(pods) for pods in pairwise(bounds)]


def _by_time(cluster: ClusterInfo) -> list[Shard]:
    window = cluster.window
    points = len(cluster.own_usage) * window.seconds / STEP
    samples = cluster.pods.series * window.seconds / cluster.interval
    count = ceil(max(1, points / NODE_POINTS_A_SHARD, samples / _OWNER_SAMPLES_A_SHARD))
    steps = int(window.seconds // STEP)
    ends = {window.end - steps * number // count * STEP for number in range(count)}
    return [Shard(stretch=Span(*pair)) for pair in pairwise([window.start, *sorted(ends)])]


def merged(whole: Part, part: Part) -> Part:
    """Adds the part's rows to the whole's. What only one shard reads is `None` in the others."""
    for name, ours, theirs in zip(
        whole.__struct_fields__, astuple(whole), astuple(part), strict=True
    ):
        if ours is None:
            setattr(whole, name, theirs)
        elif isinstance(ours, list):
            ours += theirs
        elif isinstance(ours, dict):
            for kind, rows in theirs.items():
                ours.setdefault(kind, []).extend(rows)
        elif theirs is not None:
            merged(ours, theirs)
    return whole
