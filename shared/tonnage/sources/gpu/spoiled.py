"""Reads the raw samples of hours in which an impossible value hides the others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from tonnage.gpu.signals import HOUR
from tonnage.sources.gpu import queries
from tonnage.sources.gpu.gauges import Gauge, Key
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.promql import Span, one_of

# The other queries of a scan number 22 at the most.
MOST_QUERIES: Final = 20
# Device-hours: about 3 MB of replies at one sample every 30 seconds.
MOST_HOURS: Final = 1200


class Series(NamedTuple):
    """One gauge of one device."""

    key: Key
    gauge: Gauge


class Spoiled(NamedTuple):
    active_until: dict[Series, float]
    # The times of the impossible samples, which are gaps.
    impossible: dict[Series, set[float]]
    # Devices with hours that were not read, and so count as busy.
    unread: set[Key]


_Batch = list[tuple[Series, Span]]


def read_spoiled(
    client: PrometheusClient,
    spans: Mapping[Series, Sequence[Span]],
    busy: set[Key],
    known_until: Mapping[Series, float],
) -> Spoiled:
    """`busy` devices worked in the last day, so their spoiled hours are not worth reading."""
    found = Spoiled({}, defaultdict(set), set())
    wanted = [
        (series, span)
        for series, spoiled in spans.items()
        for span in spoiled
        if span.end > known_until.get(series, 0.0)
    ]
    unread = [each for each in wanted if each[0].key in busy]
    hours_left: float = MOST_HOURS
    for batch in _batches([each for each in wanted if each[0].key not in busy]):
        whole = Span(min(span.start for _, span in batch), max(span.end for _, span in batch))
        hours = len({series for series, _ in batch}) * whole.seconds / HOUR
        if hours > hours_left:
            unread += batch
        else:
            hours_left -= hours
            unread += _read(client, batch, whole, found)
    for series, span in unread:
        _raise_to(found.active_until, series, span.end)
    found.unread.update(series.key for series, _ in unread if series.key not in busy)
    return found


def _batches(wanted: _Batch) -> list[_Batch]:
    """One for each gauge and stretch of time, newest first, as narrow as the limit allows."""
    width = HOUR
    while True:
        batches: dict[tuple[float, Gauge], _Batch] = defaultdict(list)
        for series, span in wanted:
            batches[span.end // width, series.gauge].append((series, span))
        if len(batches) <= MOST_QUERIES:
            return [batches[key] for key in sorted(batches, reverse=True)]
        width *= 2


def _read(client: PrometheusClient, batch: _Batch, whole: Span, found: Spoiled) -> _Batch:
    """Add what the samples show to `found`, and return what they leave unexplained."""
    gauge = batch[0][0].gauge
    cards = [series.key.card for series, _ in batch]
    if gauge.vendor == "nvidia":
        matcher = one_of("UUID", cards)
    else:
        matcher = one_of("hostname", (card.rpartition("/")[0] for card in cards))
    # The extra second takes in a sample on the very edge of the first hour.
    span = Span(whole.start - 1, whole.end)
    for row, points in client.samples(queries.raw_samples(gauge), span, [matcher]):
        series = Series(row.key, gauge)
        for time, value in points:
            if gauge.is_active(value):
                _raise_to(found.active_until, series, time)
            elif value > gauge.ceiling:
                found.impossible[series].add(time)
    return [
        (series, span)
        for series, span in batch
        if not any(span.start <= time <= span.end for time in found.impossible[series])
    ]


def _raise_to(times: dict[Series, float], series: Series, time: float) -> None:
    times[series] = max(time, times.get(series, time))
