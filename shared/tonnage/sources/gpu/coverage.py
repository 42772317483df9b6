"""How many of the samples that each device should have were seen, and when."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from statistics import median_low
from typing import Final

from tonnage.gpu.signals import DAY, HOUR
from tonnage.model.gpu_facts import Stretch
from tonnage.sources.gpu import queries
from tonnage.sources.gpu.queries import (
    GAUGES,
    DeviceKey,
    Gauge,
    Series,
)
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.promql import Span

# Counting by the hour throughout would be most of a scan's bytes. A young pod needs it.
_HOURLY_FOR: Final = 3 * DAY
_COARSE_STEP: Final = 6 * HOUR
_COARSE_STEPS: Final = 56
# Anything rarer is taken for scrapes that fail, not for a choice of interval.
_SLOWEST_RATE: Final = 1 / 900

Counts = dict[Span, float]


def read_counts(
    client: PrometheusClient, window: Span, gauges: Sequence[Gauge]
) -> dict[Series, Counts]:
    """Steps are whole multiples of their length, since query front ends move any others."""
    step = _COARSE_STEP * ceil(window.seconds / _COARSE_STEP / _COARSE_STEPS)
    end = window.end // HOUR * HOUR
    seam = (end - _HOURLY_FOR) // step * step
    tiers = [
        (Span(window.start // step * step, seam), step),
        (Span(max(seam, window.start // HOUR * HOUR), end), HOUR),
    ]
    counts: dict[Series, Counts] = defaultdict(dict)
    for span, seconds in tiers:
        if gauges and span.seconds > 0:
            for row, points in client.range(queries.sample_counts(gauges, seconds), span, seconds):
                counted = counts[Series(row.key, GAUGES[row.gauge])]
                counted.update({Span(time - seconds, time): count for time, count in points})
    return counts


def stretches(
    counts: Mapping[Series, Counts],
    impossible: Mapping[Series, set[float]],
    jobs: Mapping[DeviceKey, str],
) -> dict[DeviceKey, list[Stretch]]:
    """A device should be sampled as often as in its own best hours, and as its job's others are."""
    by_device: dict[DeviceKey, Counts] = defaultdict(dict)
    rates: dict[DeviceKey, float] = defaultdict(float)
    for series, counted in counts.items():
        if series.is_main:
            rates[series.key] = max(rates[series.key], _best_rate(counted))
            merged, gaps = by_device[series.key], impossible.get(series, ())
            for span, count in counted.items():
                possible = count - sum(span.start < time <= span.end for time in gaps)
                merged[span] = max(possible, merged.get(span, 0.0))
    peers: dict[str | None, list[float]] = defaultdict(list)
    for key, rate in rates.items():
        peers[jobs.get(key)].append(rate)
    usual = {job: median_low(each) for job, each in peers.items()}
    return {
        key: _shares(counted.items(), max(rates[key], usual[jobs.get(key)], _SLOWEST_RATE))
        for key, counted in by_device.items()
    }


def _best_rate(counted: Counts) -> float:
    """Not the very best, which a scrape on the edge of an hour can raise."""
    rates = sorted((count / span.seconds for span, count in counted.items()), reverse=True)
    return rates[len(rates) // 10]


def _shares(counted: Iterable[tuple[Span, float]], rate: float) -> list[Stretch]:
    found: list[Stretch] = []
    for span, count in sorted(counted, key=lambda each: each[0].end):
        share = min(round(count / rate / span.seconds, 4), 1.0)
        if found and found[-1].end == span.start and found[-1].share == share == 1:
            found[-1].end = span.end
        elif share > 0:
            found.append(Stretch(span.start, span.end, share))
    return found
