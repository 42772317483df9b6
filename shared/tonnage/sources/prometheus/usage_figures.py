"""Asks for the figures that containers' usage is worked out from.

Every container is read over the whole window. What only some need, because they began, ended or
have several series, is asked for only when there is such a container.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future
from functools import cache
from math import ceil
from typing import Any, Final

from msgspec import Struct

from tonnage.sources.prometheus import usage_queries as queries
from tonnage.sources.prometheus.client import Points, PrometheusClient
from tonnage.sources.prometheus.labels import Cgroup
from tonnage.sources.prometheus.lives import ANOTHER_INTERVAL_FROM, Edges, Life
from tonnage.sources.prometheus.metrics import CPU, MEMORY
from tonnage.sources.prometheus.promql import Query, Span
from tonnage.sources.prometheus.survey import Survey
from tonnage.sources.prometheus.timing import STEP, aligned

Values = dict[Cgroup, float]

# Below this many samples, the time between them is better read than worked out from their number.
YOUNG_SAMPLES: Final = 60
# Each divides a minute, and so any window.
_BUCKET_COUNTS: Final = (12, 6, 4, 3, 2)
_LEAST_SAMPLES_A_BUCKET: Final = 20
# Five minutes each in a week. In longer ones, runs that came in turn would seem to overlap.
_STEPS_FOR_EDGES: Final = 2016
_SECONDS_FOR_AN_INTERVAL: Final = 1200


class Figures(Struct, kw_only=True):
    lives: dict[Cgroup, Life]
    edges: dict[Cgroup, Edges]
    # Those with several series: replicas, or one that took over from another.
    doubled: set[Cgroup]
    cpu_resets: set[Cgroup]
    cpu_high: Values
    cpu_increases: Values
    cpu_rises: Values = {}
    cpu_by_bucket: dict[Cgroup, Points] = {}
    young_cpu: Values = {}
    memory_peaks: Values
    memory_means: Values
    memory_by_bucket: dict[Cgroup, Points] = {}
    negative_memory: Values


class FigureReader:
    def __init__(self, client: PrometheusClient, survey: Survey, matchers: Sequence[str]) -> None:
        self._client, self._window, self._matchers = client, survey.window, matchers
        self._scraping, self._ceilings = survey.scraping, survey.ceilings
        most = survey.window.seconds / survey.scraping.interval / _LEAST_SAMPLES_A_BUCKET
        self._width = survey.window.seconds / next((n for n in _BUCKET_COUNTS if n <= most), 1)

    def read(self) -> Figures:
        peaks = queries.memory_peak(self._ceilings.memory_bytes)
        with self._client.pool() as pool:
            reads: dict[str, Future[Any]] = {}
            reads["cpu_high"] = pool.submit(self._instant, queries.cpu_high(self._scraping))
            counts = pool.submit(self._buckets, "CPU sample counts", "count_over_time", CPU)
            oddities = pool.submit(self._instant, queries.CPU_ODDITIES)
            reads["memory_peaks"] = pool.submit(self._instant, peaks)
            reads["memory_means"] = pool.submit(self._instant, queries.MEMORY_MEAN)
            reads["cpu_increases"] = pool.submit(self._instant, queries.CPU_INCREASE)
            reads["negative_memory"] = pool.submit(self._instant, queries.NEGATIVE_MEMORY)

            lives = self._with_own_intervals(counts.result())
            odd = {key: divmod(n, queries.PACKED) for key, n in oddities.result().items()}
            doubled = {cgroup for cgroup, (_, series) in odd.items() if series > 1}
            reads |= self._further_cpu(pool, lives.values(), doubled)
            edges = self._edges(CPU, lives.values())
            if others := self._without_cpu(reads["memory_peaks"].result().keys() - lives.keys()):
                lives, edges = lives | others, self._edges(MEMORY, others.values()) | edges
                # Nothing has counted their series.
                doubled |= others.keys()
            if doubled:
                means = "memory in parts", "avg_over_time", MEMORY
                reads["memory_by_bucket"] = pool.submit(self._buckets, *means)
            for cgroup in lives.keys() & edges.keys():
                lives[cgroup] = lives[cgroup].within(edges[cgroup], self._scraping.interval)
            return Figures(
                lives=lives,
                edges=edges,
                doubled=doubled,
                cpu_resets={cgroup for cgroup, (resets, _) in odd.items() if resets},
                **{name: read.result() for name, read in reads.items()},
            )

    def _further_cpu(
        self, pool: Executor, lives: Iterable[Life], doubled: Collection[Cgroup]
    ) -> dict[str, Future[Any]]:
        kinds, longest = set(lives), YOUNG_SAMPLES * self._scraping.interval
        reads: dict[str, Future[Any]] = {}
        if doubled or not all(life.fills_window for life in kinds):
            reads["cpu_rises"] = pool.submit(self._instant, queries.CPU_RISE)
        if doubled:
            reads["cpu_by_bucket"] = pool.submit(self._buckets, "CPU in parts", "increase", CPU)
        if any(life.seconds <= longest for life in kinds):
            span = self._window.last(min(self._window.seconds, longest))
            reads["young_cpu"] = pool.submit(self._instant, queries.young_cpu(self._scraping), span)
        return reads

    def _without_cpu(self, cgroups: set[Cgroup]) -> dict[Cgroup, Life]:
        if not cgroups:
            return {}
        counts = self._buckets("memory sample counts", "count_over_time", MEMORY)
        return self._lives({cgroup: counts[cgroup] for cgroup in cgroups & counts.keys()})

    def _lives(self, counts: Mapping[Cgroup, Points]) -> dict[Cgroup, Life]:
        # Containers that were scraped alike, as most are, share the work.
        life = cache(lambda found: self._life(found, self._scraping.interval))
        return {cgroup: life(tuple(found)) for cgroup, found in counts.items()}

    def _life(self, counts: Iterable[tuple[float, float]], interval: float) -> Life:
        return Life(dict(counts), self._window, self._width, interval)

    def _with_own_intervals(self, counts: Mapping[Cgroup, Points]) -> dict[Cgroup, Life]:
        """A second job, or another node's, can scrape less often than the one that was measured."""
        lives, step = self._lives(counts), _SECONDS_FOR_AN_INTERVAL
        if self._scraping.is_sparse or all(life.shows_own_interval for life in lives.values()):
            return lives
        least = ANOTHER_INTERVAL_FROM * self._scraping.interval
        fullest = self._instant(queries.fullest_steps(step, least), self._window.last(3 * step))
        for cgroup in fullest.keys() & lives.keys():
            if (interval := step / fullest[cgroup]) >= least:
                lives[cgroup] = self._life(counts[cgroup], interval)
        return lives

    def _edges(self, metric: str, lives: Iterable[Life]) -> dict[Cgroup, Edges]:
        if all(life.fills_window for life in lives):
            return {}
        step = STEP * ceil(self._window.seconds / _STEPS_FOR_EDGES / STEP)
        span, shift = aligned(self._window, step)
        sides = [queries.edge(metric, side, step, shift) for side in ("starts", "ends")]
        starts, ends = map(dict, self._client.instants(sides, span, self._matchers))
        found = {}
        for cgroup in starts.keys() & ends.keys():
            negated, first_samples = divmod(starts[cgroup], queries.PACKED)
            last, last_samples = divmod(ends[cgroup], queries.PACKED)
            found[cgroup] = Edges(step, -negated - shift, first_samples, last - shift, last_samples)
        return found

    def _instant(self, query: Query[Cgroup], span: Span | None = None) -> Values:
        return dict(self._client.instant(query, span or self._window, self._matchers))

    def _buckets(self, name: str, function: str, metric: str) -> dict[Cgroup, Points]:
        query = queries.by_bucket(name, function, metric, self._width)
        return dict(self._client.range(query, self._window, self._width, self._matchers))
