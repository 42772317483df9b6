"""Nodes' use from Cloud Monitoring: CPU from Compute Engine, and memory from GKE's own metrics."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Final, NamedTuple

from msgspec import Struct, field

from tonnage.clouds.gcp.access import GoogleAccess, Page
from tonnage.clouds.node_usage import Series, Window, batches, summarise
from tonnage.clouds.scanning import concurrently
from tonnage.model.clouds import resource_id
from tonnage.model.discovery import NodeUsage
from tonnage.model.errors import TransientError
from tonnage.model.inventory import Node

# Names have up to 63 characters, and this many keep a filter under 2,048.
_NAMES_A_FILTER: Final = 25
_FILTERS_AT_ONCE: Final = 8
# Only what Google allows in these names, since they go into a path and a filter.
_MACHINE: Final = re.compile(
    r"//compute\.googleapis\.com/projects/([a-z0-9][-a-z0-9.:]*)"
    r"/zones/([-a-z0-9]+)/instances/([-a-z0-9]+)"
)
_CPU: Final = 'metric.type = "compute.googleapis.com/instance/cpu/utilization"'
_MEMORY: Final = (
    'metric.type = "kubernetes.io/node/memory/used_bytes"'
    ' AND metric.labels.memory_type = "non-evictable"'
)


class _Batch(NamedTuple):
    project: str
    zone: str
    # Resource ids, by the machine's name.
    machines: Mapping[str, str]


class _Labelled(Struct):
    labels: dict[str, str] = {}


class _Interval(Struct, rename="camel"):
    end_time: datetime


class _Value(Struct, rename="camel"):
    double_value: float | None = None
    int64_value: str | None = None


class _Point(Struct):
    interval: _Interval
    value: _Value


class _TimeSeries(Struct):
    metric: _Labelled = field(default_factory=_Labelled)
    resource: _Labelled = field(default_factory=_Labelled)
    points: list[_Point] = []


class _Page(Page, frozen=True):
    time_series: tuple[_TimeSeries, ...] = ()
    execution_errors: tuple[Any, ...] = ()


def node_usage(access: GoogleAccess, nodes: Sequence[Node], window: Window) -> dict[str, NodeUsage]:
    zones: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for node in nodes:
        if match := _MACHINE.fullmatch(resource_id(node.provider_id) or ""):
            zones[match[1], match[2]][match[3]] = match[0]
    work = [
        _Batch(project, zone, dict(some))
        for (project, zone), machines in zones.items()
        for some in batches(list(machines.items()), _NAMES_A_FILTER)
    ]
    parts = concurrently(lambda batch: dict(_usage(access, batch, window)), work, _FILTERS_AT_ONCE)
    return {machine: usage for part in parts for machine, usage in part.items()}


def _usage(access: GoogleAccess, batch: _Batch, window: Window) -> Iterator[tuple[str, NodeUsage]]:
    names = "one_of({})".format(",".join(f'"{name}"' for name in batch.machines))
    # A project's metrics scope can take in other projects, whose machines may share a name.
    project = f'project = "{batch.project}"'
    cpu = (
        f'{_CPU} AND {project} AND resource.labels.zone = "{batch.zone}"'
        f" AND metric.labels.instance_name = {names}"
    )
    memory = f"{_MEMORY} AND {project} AND resource.labels.node_name = {names}"
    means, peaks, used = (
        _series(access, batch.project, window, selector, aligner)
        for selector, aligner in [(cpu, "ALIGN_MEAN"), (cpu, "ALIGN_MAX"), (memory, "ALIGN_MAX")]
    )
    for name, machine in batch.machines.items():
        if usage := summarise(window, "cloud_monitoring", means[name], peaks[name], used[name]):
            yield machine, usage


def _series(
    access: GoogleAccess, project: str, window: Window, selector: str, aligner: str
) -> Mapping[str, Series]:
    """By name. A machine that is recreated keeps its name but starts another series."""
    query = {
        "filter": selector,
        "interval.startTime": window.start.isoformat(),
        "interval.endTime": window.end.isoformat(),
        "aggregation.alignmentPeriod": f"{window.period_seconds}s",
        "aggregation.perSeriesAligner": aligner,
    }
    found: dict[str, dict[datetime, float]] = defaultdict(dict)
    for series in _all_pages(access, f"/v3/projects/{project}/timeSeries", query):
        name = series.metric.labels.get("instance_name") or series.resource.labels.get("node_name")
        points = found[name or ""]
        for point in series.points:
            at, value = point.interval.end_time, point.value.int64_value or point.value.double_value
            # A period that ends at the start of the window lies before it.
            if value is not None and at > window.start:
                points[at] = max(float(value), points.get(at, 0))
    return found


def _all_pages(access: GoogleAccess, path: str, query: Mapping[str, str]) -> Iterator[_TimeSeries]:
    for page in access.pages("GET", "monitoring", path, query, _Page):
        if page.execution_errors:
            raise TransientError(
                "cloud_unavailable", "Cloud Monitoring gave only part of its answer; try later"
            )
        yield from page.time_series
