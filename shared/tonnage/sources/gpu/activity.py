"""When each gauge of each device last showed activity. In doubt, the answer is the later time."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tonnage.gpu.signals import DAY, HOUR
from tonnage.sources.gpu import queries
from tonnage.sources.gpu.gauges import GAUGES, Gauge, Key, Row
from tonnage.sources.gpu.spoiled import Series, Spoiled, read_spoiled
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.promql import Span


class Activity(NamedTuple):
    until: dict[Series, float]
    spoiled: Spoiled


def by_series(rows: Iterable[tuple[Row, float]]) -> dict[Series, float]:
    highest: dict[Series, float] = {}
    for row, value in rows:
        if row.key.card:
            series = Series(row.key, GAUGES[row.gauge])
            highest[series] = max(value, highest.get(series, value))
    return highest


def gauges_of(series: Iterable[Series]) -> list[Gauge]:
    present = {each.gauge for each in series}
    return [gauge for gauge in GAUGES.values() if gauge in present]


def read_activity(
    client: PrometheusClient, window: Span, peaks: Mapping[Series, float]
) -> Activity:
    """`peaks` are each gauge's highest values in the window."""
    stirred = gauges_of(series for series, peak in peaks.items() if peak > series.gauge.floor)
    if not stirred:
        return Activity({}, Spoiled({}, {}, set()))
    hours = Span(window.start // HOUR * HOUR, window.end // HOUR * HOUR)
    # Steps stop at the last whole hour. The extra second keeps the range from being empty.
    minutes = Span(hours.end - 1, window.end)
    with client.pool() as pool:
        day_rows = pool.submit(client.instant, queries.peaks("gpu_day", stirred), window.last(DAY))
        minute_rows = pool.submit(client.instant, queries.peaks("gpu_minutes", stirred), minutes)
        placed = pool.map(lambda gauge: _last_busy_hours(client, gauge, hours), stirred)
        until = {series: end for each in placed for series, end in each.items()}
        day, latest = by_series(day_rows.result()), by_series(minute_rows.result())

    until |= {series: window.end for series, v in latest.items() if series.gauge.is_active(v)}
    spoiled = _spoiled_spans(client, hours, peaks, latest, minutes)
    found = read_spoiled(client, spoiled, _worked_since(until, window.end - DAY + HOUR), until)
    for series, time in found.active_until.items():
        until[series] = max(time, until.get(series, time))
    for series, peak in peaks.items():
        settled = _settle(series.gauge, until.get(series), peak, day.get(series), window.end)
        is_unexplained = peak > series.gauge.ceiling and series not in spoiled
        if is_unexplained or settled is not None:
            until[series] = window.end if settled is None or is_unexplained else settled
    return Activity(until, found)


def _settle(
    gauge: Gauge, until: float | None, peak: float, day_peak: float | None, now: float
) -> float | None:
    """Check the hour against the window's and the day's own maxima."""
    day_start = now - DAY
    if until is None:
        # One query proves activity that another cannot place, so it may be as late as now.
        return now if gauge.is_active(peak) or gauge.is_active(day_peak or 0.0) else None
    if day_peak is not None and gauge.is_active(day_peak):
        return until if until > day_start else now
    # The busy hour straddles the start of a day that is all zeros: the work came before.
    is_quiet = day_peak is not None and day_peak <= gauge.floor
    return day_start if is_quiet and day_start < until <= day_start + HOUR else until


def _last_busy_hours(client: PrometheusClient, gauge: Gauge, hours: Span) -> dict[Series, float]:
    rows = client.instant(queries.last_busy_hour(gauge), hours) if hours.seconds else []
    return {Series(row.key, gauge): end for row, end in rows}


def _worked_since(until: Mapping[Series, float], time: float) -> set[Key]:
    return {each.key for each, end in until.items() if end > time and each.gauge.signal != "memory"}


def _spoiled_spans(
    client: PrometheusClient,
    hours: Span,
    peaks: Mapping[Series, float],
    latest: Mapping[Series, float],
    minutes: Span,
) -> dict[Series, Sequence[Span]]:
    gauges = gauges_of(series for series, peak in peaks.items() if peak > series.gauge.ceiling)
    spans: dict[Series, list[Span]] = {}
    if gauges and hours.seconds:
        for row, points in client.range(queries.spoiled_hours(gauges), hours, HOUR):
            spans[Series(row.key, GAUGES[row.gauge])] = [Span(end - HOUR, end) for end, _ in points]
    for series, value in latest.items():
        if value > series.gauge.ceiling:
            spans.setdefault(series, []).append(minutes)
    return dict(spans)
