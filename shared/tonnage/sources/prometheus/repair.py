"""Works out from raw samples the figures that one bad sample spoils on the server."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from math import fsum
from statistics import fmean, quantiles
from typing import Final

from tonnage.sources.prometheus.client import Points, PrometheusClient
from tonnage.sources.prometheus.labels import POD_NAME, Cgroup
from tonnage.sources.prometheus.promql import Query, Span, one_of
from tonnage.sources.prometheus.scraping import CONTAINERS
from tonnage.sources.prometheus.timing import STEP

_PODS_A_QUERY: Final = 50


def read_raw(
    client: PrometheusClient,
    metric: str,
    cgroups: Collection[Cgroup],
    window: Span,
    matchers: Sequence[str],
) -> Iterator[tuple[Cgroup, Points]]:
    query = Query(
        "doubtful samples",
        Cgroup,
        lambda q: f"{q.metric(metric, *CONTAINERS)}[{q.window}]",
        POD_NAME,
    )
    names = {
        "exported_pod": sorted({each.exported_pod for each in cgroups if each.exported_pod}),
        "pod": sorted({each.pod for each in cgroups if not each.exported_pod}),
    }
    for label, pods in names.items():
        for first in range(0, len(pods), _PODS_A_QUERY):
            named = one_of(label, pods[first : first + _PODS_A_QUERY])
            rows = client.samples(query, window, [*matchers, named])
            yield from ((cgroup, points) for cgroup, points in rows if cgroup in cgroups)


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
