"""What one series' samples say: when it lived, and its figures despite a bad sample.

A lifetime is worked out from how many samples there are in each part of the window. The figures
that one bad sample spoils on the server are worked out again from the raw samples.

A run's length comes from its samples in its first and last step. Scrapes missed there, or an
interval unlike today's, misjudge it by up to a step at each end, and its mean CPU in proportion:
ten minutes that lost two read a quarter high, and eight minutes scraped at twice the usual
interval read double.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from math import fsum, inf
from statistics import fmean, median_high, quantiles
from typing import Final

from msgspec import Struct

from tonnage.sources.prometheus.client import Points
from tonnage.sources.prometheus.promql import Span
from tonnage.sources.prometheus.scraping import STEP

Spans = list[tuple[float, float]]
# By the time at which each bucket ends.
Buckets = Mapping[float, float]

# cAdvisor's uneven timestamps alone make one bucket's count of samples differ from the next.
_WHOLE_FROM: Final = 0.9
# Nor do they make a series seem this much sparser or denser than it is.
ANOTHER_INTERVAL_FROM: Final = 1.3
# Two views of one run can differ by most of an interval with no scrape missed.
_A_SCRAPE: Final = 0.9


class Edges(Struct, frozen=True, gc=False):
    """The ends of a series' first and last steps, and its samples in each."""

    step: float
    first: float
    first_samples: float
    last: float
    last_samples: float

    def span(self, spacing: float) -> Span:
        """From the first sample to the last, each dated as if one fell at every step's end."""
        start = self.first - min((self.first_samples - 1) * spacing, self.step)
        return Span(start, self.last - self.step + min(self.last_samples * spacing, self.step))

    def widest_spacing(self, samples: float) -> float:
        """No wider one would fit this many samples in."""
        between = samples - self.first_samples - self.last_samples
        stretches = (
            (self.step, self.first_samples),
            (self.step, self.last_samples),
            (self.last - self.step - self.first, between),
        )
        return min(
            (seconds / (n - 1) for seconds, n in stretches if n > 1 and seconds), default=inf
        )


class Lifetime:
    def __init__(
        self, counts: Buckets, window: Span, width: float, interval: float, *, is_sure: bool = False
    ) -> None:
        """Targets differ in their interval, so unless it `is_sure`, a series may show its own."""
        self._counts, self._window, self._width = counts, window, width
        self._ends = ends = sorted(counts)
        self.samples = sum(counts.values())
        fullest = max(counts.values())
        whole = [count for count in counts.values() if count >= _WHOLE_FROM * fullest]
        shows_own = len(ends) > 2 and len(whole) > 1 and not is_sure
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

    def within(self, edges: Edges, interval: float) -> "Lifetime":
        """Counted again, if its samples cannot be as far apart as they were taken to be.

        An outage can pass for slower scraping, and a past run may have been scraped more often.
        """
        widest, seen = edges.widest_spacing(self.samples), edges.span(self._spacing)
        is_too_long = self._counted > seen.seconds + edges.step + self._spacing
        # A few minutes of closer samples say nothing of a series that was there throughout.
        is_denser = not self.fills_window and widest * ANOTHER_INTERVAL_FROM < self._spacing
        if is_too_long or is_denser:
            return Lifetime(
                self._counts, self._window, self._width, min(interval, widest), is_sure=True
            )
        return self

    def first_to_last(self, edges: Edges | None) -> float:
        """The seconds between its first sample and its last."""
        return self._counted + self._missed(edges)

    def spans(self, edges: Edges | None) -> Spans:
        # Inside one bucket, the counts do not say where it lies.
        if edges is None or len(self._ends) > 1 or not self._is_ragged:
            return self._spans.copy()
        start = edges.span(self._spacing).start
        if start < self._first_scrape + 1:
            return [(self._window.start, self._first_scrape + self.seconds)]
        start = min(self._spans[0][0], start)
        return [(start, start + self.seconds)]

    def mean_rate(self, increases: Buckets, edges: Edges | None) -> float | None:
        """Without the buckets that have a gap: whether an increase bridges it cannot be told."""
        outer = () if self._missed(edges) else (self._ends[0], self._ends[-1])
        usable = [
            end
            for end, seconds in self._seconds.items()
            if seconds and end in increases and (seconds == self._width or end in outer)
        ]
        seconds = fsum([self._seconds[end] for end in usable])
        return fsum([increases[end] for end in usable]) / seconds if usable else None

    def mean_level(self, means: Buckets) -> float | None:
        """Unknown if a NaN has spoilt a bucket."""
        if len(means) < len(self._ends):
            return None
        return weighted_mean([(mean, self._seconds.get(end, 0.0)) for end, mean in means.items()])

    @property
    def _first_scrape(self) -> float:
        return self._window.start + self._spacing

    @cached_property
    def _counted(self) -> float:
        start, stop = self._spans[0][0], self._spans[-1][1]
        return stop - start - self._spacing * (self._seconds[self._ends[0]] == self._width)

    def _missed(self, edges: Edges | None) -> float:
        """The seconds without scrapes in its first bucket and its last."""
        if edges is None or not self._is_ragged:
            return 0.0
        seen = edges.span(self._spacing)
        # The step that saw its first sample can reach back past the window's start.
        missed = seen.end - max(seen.start, self._first_scrape) - self._counted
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


def weighted_mean(values_and_seconds: Iterable[tuple[float | None, float]]) -> float | None:
    """Of the known values. A single sample lasts no time, and still counts."""
    known = [(value, seconds or 1.0) for value, seconds in values_and_seconds if value is not None]
    if not known:
        return None
    return fsum([value * seconds for value, seconds in known]) / fsum([s for _, s in known])


def mean_and_peak(points: Points, ceiling: float) -> tuple[float | None, float | None]:
    values = [value for _, value in points if 0 <= value <= ceiling]
    return (fmean(values), max(values)) if values else (None, None)


def mean_and_high(counter: Points, ceiling: float) -> tuple[float | None, float | None]:
    """The mean rate, and the 95th percentile of the rates in steps."""
    if not (steps := _rises(counter, ceiling)):
        return None, None
    rates = [_rate(rises) for rises in steps.values()]
    high = quantiles(rates, n=20, method="inclusive")[-1] if len(rates) > 1 else rates[0]
    return _rate([rise for rises in steps.values() for rise in rises]), high


def without_odd_ends(counter: Points, cores: float) -> Points:
    """Without a first or last sample that only a rate beyond `cores` joins to its neighbour."""

    def is_odd(pair: Points) -> bool:
        (before, first), (at, second) = pair
        return second - first > cores * (at - before) > 0

    if len(counter) < 3:
        return counter
    return counter[is_odd(counter[:2]) : len(counter) - is_odd(counter[-2:])]


def step_rates(counter: Points, ceiling: float) -> Points:
    return [(end, _rate(rises)) for end, rises in _rises(counter, ceiling).items()]


def _rises(counter: Points, ceiling: float) -> dict[float, list[tuple[float, float]]]:
    """Each rise and its seconds, by the time at which its step ends."""
    steps = defaultdict(list)
    for (before, first), (at, second) in pairwise(_without_glitches(counter)):
        rise = second - first if second >= first else second
        if at > before and rise <= ceiling * (at - before):
            steps[(at // STEP + 1) * STEP].append((rise, at - before))
    return steps


def _without_glitches(counter: Points) -> Points:
    """After a true reset a counter stays low. After a glitch it goes on from where it was."""
    points = [point for point in counter if point[1] >= 0]
    kept = points[:1]
    for (at, value), (_, following) in pairwise(points[1:]):
        if following < kept[-1][1] or kept[-1][1] <= value <= following:
            kept.append((at, value))
    return kept + points[1:][-1:]


def _rate(rises: Sequence[tuple[float, float]]) -> float:
    return fsum(rise for rise, _ in rises) / fsum(seconds for _, seconds in rises)
