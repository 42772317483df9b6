"""A container's run, and the time that it ran, from its samples in each part of the window."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from math import fsum
from statistics import median_high
from typing import Final

from msgspec import Struct

from tonnage.sources.prometheus.labels import Host
from tonnage.sources.prometheus.promql import Span
from tonnage.sources.prometheus.timing import Spans

# By the time at which each bucket ends.
Buckets = Mapping[float, float]

# cAdvisor's uneven timestamps alone make one bucket's count of samples differ from the next.
_WHOLE_FROM: Final = 0.9
# Two views of one run can differ by most of an interval with no scrape missed.
_A_SCRAPE: Final = 0.9


class Run(Struct, array_like=True, gc=False):
    """One series of one container. A restart or a second exporter makes another: they overlap."""

    namespace: str
    pod: str
    container: str
    # From the cgroup's path. A static pod's is not the uid that the API gives it.
    uid: str
    host: Host
    spans: Spans
    cpu_mean: float | None
    cpu_high: float | None
    memory_mean: float | None
    memory_peak: float | None

    @property
    def seconds(self) -> float:
        return sum([end - start for start, end in self.spans])


class Life:
    """When a series had samples, worked out from how many each bucket holds.

    `seen` runs from its first sample to its last, to within a scrape.
    """

    def __init__(
        self, counts: Buckets, window: Span, width: float, interval: float, *, is_sure: bool = False
    ) -> None:
        """Targets differ in their interval, so unless it `is_sure`, a series may show its own."""
        self._counts, self._window, self._width = counts, window, width
        self._ends = ends = sorted(counts)
        self.samples = sum(counts.values())
        fullest = max(counts.values())
        whole = [count for count in counts.values() if count >= _WHOLE_FROM * fullest]
        self.shows_own_interval = shows_own = len(ends) > 2 and len(whole) > 1 and not is_sure
        widest = min(interval, width / max(fullest - 1, 1))
        self._spacing = spacing = width / median_high(whole) if shows_own else widest

        self._seconds: dict[float, float] = {}
        for end in ends:
            sampled = counts[end] * spacing
            is_edge = end in (ends[0], ends[-1])
            is_whole = sampled >= (width - spacing / 2 if is_edge else _WHOLE_FROM * width)
            self._seconds[end] = width if is_whole else sampled - spacing * (end == ends[0])
        self.seconds = fsum(self._seconds.values())
        # It began or ended inside a bucket, or missed scrapes there: the counts cannot tell which.
        self._is_ragged = min(self._seconds[ends[0]], self._seconds[ends[-1]]) < width
        # It was there at both ends, whatever was missed between them.
        self.fills_window = not self._is_ragged and ends[-1] - ends[0] + width > window.seconds - 1

    def within(self, seen: Span, interval: float, step: float) -> "Life":
        """An outage can pass for slower scraping, and the run for a longer one than was seen.

        `seen` takes the samples in its outermost steps to be `interval` apart.
        """
        unseen = 2 * step * (1 - interval / self._spacing) + self._spacing
        if self._spacing <= interval or self.first_to_last(None) <= seen.seconds + unseen:
            return self
        return Life(self._counts, self._window, self._width, interval, is_sure=True)

    def first_to_last(self, seen: Span | None) -> float:
        """The seconds between its first sample and its last."""
        start, stop = self._spans[0][0], self._spans[-1][1]
        counted = stop - start - self._spacing * (self._seconds[self._ends[0]] == self._width)
        return counted + self._missed(seen)

    def spans(self, seen: Span | None) -> Spans:
        # Inside one bucket, the counts do not say where it lies.
        if seen is None or len(self._ends) > 1 or not self._is_ragged:
            return self._spans.copy()
        if seen.start < self._first_scrape + 1:
            start = self._window.start
            return [(start, start + self._spacing + self.seconds)]
        start = min(self._spans[0][0], seen.start)
        return [(start, start + self.seconds)]

    @property
    def _first_scrape(self) -> float:
        return self._window.start + self._spacing

    def _missed(self, seen: Span | None) -> float:
        """The seconds without scrapes in its first bucket and its last."""
        if seen is None or not self._is_ragged:
            return 0.0
        # The step that saw its first sample can reach back past the window's start.
        missed = seen.end - max(seen.start, self._first_scrape) - self.first_to_last(None)
        return missed if missed > _A_SCRAPE * self._spacing else 0.0

    @cached_property
    def _spans(self) -> Spans:
        first = self._ends[0]
        spans = [(first - self._seconds[first], first)]
        for end in self._ends[1:]:
            start = end - self._width
            stop = start + self._seconds[end]
            if start - spans[-1][1] < 1:
                start = spans.pop()[0]
            spans.append((start, stop))
        return spans

    def mean_rate(self, increases: Buckets, seen: Span | None) -> float | None:
        """Without the buckets that have a gap: whether an increase bridges it cannot be told."""
        edges = () if self._missed(seen) else (self._ends[0], self._ends[-1])
        usable = [
            end
            for end, seconds in self._seconds.items()
            if seconds and end in increases and (seconds == self._width or end in edges)
        ]
        seconds = fsum([self._seconds[end] for end in usable])
        return fsum([increases[end] for end in usable]) / seconds if usable else None


def weighted_mean(values_and_seconds: Iterable[tuple[float | None, float]]) -> float | None:
    """Of the known values. A single sample lasts no time, and still counts."""
    known = [(value, seconds or 1.0) for value, seconds in values_and_seconds if value is not None]
    if not known:
        return None
    return fsum([value * seconds for value, seconds in known]) / fsum([s for _, s in known])
