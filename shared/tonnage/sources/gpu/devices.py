"""Reads every device's gauges from Prometheus, in a number of queries that does not grow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import ceil
from typing import Final, NamedTuple

from tonnage.gpu.hardware import holds_gpus
from tonnage.gpu.signals import DAY, HOUR, WORK
from tonnage.model.gpu_facts import Device, Machine, Pod, Reading, Steps
from tonnage.model.notices import Notice, listed
from tonnage.sources.gpu import queries
from tonnage.sources.gpu.activity import by_series, gauges_of, read_activity
from tonnage.sources.gpu.coverage import read_counts, stretches
from tonnage.sources.gpu.gauges import GAUGES, Described, Key
from tonnage.sources.gpu.placing import Places
from tonnage.sources.gpu.spoiled import Series
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import CLUSTER_LABELS, require_one_cluster
from tonnage.sources.prometheus.promql import Span

_SPARKLINE_POINTS: Final = 56


class Readout(NamedTuple):
    devices: list[Device]
    steps: Steps | None
    warnings: list[Notice]


def read_devices(
    client: PrometheusClient, window: Span, machines: Sequence[Machine], pods: Sequence[Pod]
) -> Readout:
    # However short the window, a day's work must not be missed.
    span = window.last(max(window.seconds, DAY))
    rows = client.instant(queries.inventory(GAUGES.values()), span)
    refuse_several_clusters([row for row, _ in rows])
    peaks = by_series(rows)
    if not peaks:
        return Readout([], None, [])
    gauges, last_hour = gauges_of(peaks), window.last(HOUR)
    counted = gauges_of(each for each in peaks if _is_counted(each))
    with client.pool() as pool:
        holders = pool.submit(client.instant, queries.holders(gauges), last_hour)
        reporting = pool.submit(client.instant, queries.reporting(gauges), last_hour)
        power = pool.submit(client.instant, queries.MEAN_POWER, window.last(DAY))
        counts = pool.submit(read_counts, client, span, counted)
        sparklines = pool.submit(_read_sparklines, client, span, peaks)
        until, spoiled = read_activity(client, span, peaks)
        described = _describe(rows, holders.result())
        current = by_series(reporting.result())
        watts = {row.key: value for row, value in power.result()}
        jobs = {key: each[0].job for key, each in described.items()}
        seen = stretches(counts.result(), spoiled.impossible, jobs)
        steps, lines = sparklines.result()

    places = Places(machines, pods, (row for row, _ in holders.result()))
    gpu_pods = {pod.key for pod in pods if holds_gpus(pod)}
    devices: dict[Key, Device] = {}
    for series in peaks:
        key = series.key
        if key not in devices:
            device = devices[key] = _device(series, described[key], places, gpu_pods)
            device.seen, device.activity = seen.get(key, []), lines.get(key, [])
            device.power_watts = watts.get(key)
        # AMD's gauges can be there under two names.
        reading = devices[key].readings.setdefault(series.gauge.signal, Reading(current=False))
        reading.current |= series in current
        reading.active_until = max(reading.active_until or 0.0, until.get(series, 0.0)) or None
    placed = [device for _, device in sorted(devices.items(), key=_by_name) if device.node]
    return Readout(placed, steps, list(_warnings(devices, described, spoiled.unread)))


def refuse_several_clusters(rows: Sequence[Described]) -> None:
    """Pods and nodes of another cluster can have the same names as this one's."""
    require_one_cluster({label: getattr(row, label) for label in CLUSTER_LABELS} for row in rows)


def _is_counted(series: Series) -> bool:
    return series.gauge.signal == ("compute" if series.key.instance is None else "engine")


def _by_name(item: tuple[Key, Device]) -> tuple[str, str]:
    return item[0].card, item[0].instance or ""


def _describe(
    past: Iterable[tuple[Described, float]], current: Iterable[tuple[Described, float]]
) -> dict[Key, list[Described]]:
    """A device's labels in the last hour if it has any, since a cloud moves cards between nodes."""
    earlier: dict[Key, list[Described]] = defaultdict(list)
    latest: dict[Key, list[Described]] = defaultdict(list)
    for rows, found in ((past, earlier), (current, latest)):
        for row, _ in rows:
            found[row.key].append(row)
    return {**earlier, **latest}


def _device(
    series: Series, rows: Sequence[Described], places: Places, gpu_pods: set[str]
) -> Device:
    return Device(
        card=series.key.card,
        instance=series.key.instance,
        profile=_first(row.profile for row in rows),
        vendor=series.gauge.vendor,
        model=_first(row.model or row.card_series or row.card_model for row in rows),
        node=_first(map(places.node_of, rows)),
        holders=sorted({row.holder for row in rows} & gpu_pods),
    )


def _first(values: Iterable[str | None]) -> str | None:
    return next(filter(None, values), None)


def _read_sparklines(
    client: PrometheusClient, window: Span, peaks: Mapping[Series, float]
) -> tuple[Steps, dict[Key, list[float | None]]]:
    step = HOUR * ceil(window.seconds / HOUR / _SPARKLINE_POINTS)
    end, length = window.end // HOUR * HOUR, ceil(window.seconds / step)
    steps = Steps(end - length * step, step)
    # A gauge that never moved adds nothing to the line of the main one.
    moving = (each for each, peak in peaks.items() if peak > 0 or _is_counted(each))
    gauges = [gauge for gauge in gauges_of(moving) if gauge.signal in WORK]
    query = queries.activity(gauges, step)
    lines: dict[Key, list[float | None]] = {}
    for row, points in client.range(query, Span(steps.start, end), step) if gauges else []:
        by_step = {ceil((time - steps.start) / step) - 1: min(v, 100.0) for time, v in points}
        lines[row.key] = [by_step.get(index) for index in range(length)]
    return steps, lines


def _warnings(
    devices: Mapping[Key, Device], described: Mapping[Key, Sequence[Described]], unread: set[Key]
) -> Iterator[Notice]:
    strays = [
        described[key][0].host or described[key][0].hostname or key.card
        for key, device in devices.items()
        if device.node is None and any(each.current for each in device.readings.values())
    ]
    if strays:
        yield Notice(
            "gpu_series_unplaced",
            f"The GPU series of {listed(strays)} match no GPU node of this cluster and were left "
            "out; give the exporter its node's name, or choose the cluster with a selector",
        )
    if nodes := [node for key in unread & devices.keys() if (node := devices[key].node)]:
        yield Notice(
            "impossible_samples",
            f"GPUs on {listed(nodes)} report impossible utilisation in more hours than could be "
            "read sample by sample, so those hours count as work; update the driver and exporter",
        )
