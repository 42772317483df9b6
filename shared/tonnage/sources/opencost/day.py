"""Reads one UTC day of OpenCost or Kubecost."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from math import ceil
from typing import Final

from msgspec import Struct, msgpack

from tonnage.model.days import DayFacts
from tonnage.model.errors import SourceError
from tonnage.model.inventory import label_key
from tonnage.model.notices import Check, Notice, listed
from tonnage.model.sources import Source
from tonnage.sources.http.connection import Connection
from tonnage.sources.opencost.allocations import read_day
from tonnage.sources.opencost.api import (
    Api,
    ClusterFilter,
    find_prefix,
    refuse_several,
    selected_cluster,
)
from tonnage.sources.opencost.day_assembly import assemble
from tonnage.sources.opencost.day_assets import Assets
from tonnage.sources.opencost.day_spans import Span
from tonnage.sources.opencost.rows import Day
from tonnage.sources.opencost.windows import Window, days
from tonnage.sources.reader import (
    DAY,
    FURTHEST_DAYS,
    HOUR,
    Plan,
    date_of,
    elapsed,
    midnight,
    without_data,
)

# OpenCost does not page. A day of this many nodes' containers is some tens of megabytes.
NODES_A_SHARD: Final = 200
_DAYS_A_SEARCH: Final = 14
# How a server refuses a window that is older than it keeps, or than its licence allows.
_OUT_OF_REACH: Final = {"source_failed", "source_refused"}


class _State(Struct):
    day: date
    prefix: str
    # One for each shard, and none for a day without nodes.
    windows: list[Span]
    clusters: set[str]


class _Part(Struct):
    assets: Assets
    allocations: Day


class OpenCostHistory:
    def __init__(
        self,
        connection: Connection,
        source: Source,
        on_query: Callable[[str, str], None] | None = None,
    ) -> None:
        self._connection = connection
        self._type = source.type
        self._cluster = selected_cluster(source.selector)
        self._on_query = on_query or (lambda name, text: None)

    def plan(self, day: date, now: datetime) -> Plan:
        prefix, clusters = self._prefix(now), ClusterFilter(self._cluster)
        whole = (midnight(day), midnight(day) + elapsed(day, now) // 60 * 60)
        nodes = len(self._assets(self._api(prefix), _cut(whole, DAY), clusters).nodes)
        hours = max(24 // ceil(nodes / NODES_A_SHARD), 1) if nodes else 24
        windows = self._divided(whole, hours * HOUR) if nodes else []
        return Plan(len(windows) or 1, msgpack.encode(_State(day, prefix, windows, clusters.seen)))

    def read(self, plan: Plan, shard: int) -> bytes:
        state = msgpack.decode(plan.state, type=_State)
        if not state.windows:
            return msgpack.encode(_Part(Assets(), Day()))
        api, clusters = self._api(state.prefix), ClusterFilter(self._cluster)
        window = state.windows[shard]
        allocations = read_day(api.allocations(_window(window)), clusters)
        # A longer row would run from its first sample to its last, straight across a gap.
        assets = self._assets(api, self._divided(window, HOUR), clusters)
        allocations.warnings += api.warnings
        return msgpack.encode(_Part(assets, allocations))

    def assemble(self, plan: Plan, parts: Iterable[bytes]) -> DayFacts:
        state = msgpack.decode(plan.state, type=_State)
        assets, whole = Assets(), Day()
        for part in (msgpack.decode(each, type=_Part) for each in parts):
            assets.extend(part.assets)
            whole.rows += part.allocations.rows
            whole.pod_labels += part.allocations.pod_labels
            whole.namespace_labels |= part.allocations.namespace_labels
            whole.warnings += part.allocations.warnings
        if not assets.nodes:
            return without_data(state.day, self._type, [self._no_nodes(state.clusters)])
        return assemble(state.day, self._type, assets, whole)

    def oldest_day(self, now: datetime) -> date | None:
        """From the far past on, since a window without data costs the server nothing."""
        api, clusters = self._api(self._prefix(now)), ClusterFilter(self._cluster)
        past = (
            midnight(date_of(now.timestamp())) - FURTHEST_DAYS * DAY,
            now.timestamp() // 60 * 60,
        )
        for window in _cut(past, _DAYS_A_SEARCH * DAY):
            try:
                nodes = self._assets(api, [window], clusters).nodes
            except SourceError as error:
                if error.code not in _OUT_OF_REACH or window[1] == past[1]:
                    raise
            else:
                if nodes:
                    return date_of(min(each.extent[0] for each in nodes))
        return None

    def retention_days(self) -> float | None:
        """Neither API says."""
        return None

    def label_checks(self, at: datetime, keys: Sequence[str]) -> list[Check]:
        api, clusters = self._api(self._prefix(at)), ClusterFilter(self._cluster)
        known: set[str] = set()
        for window in days(at, timedelta(hours=1)):
            read = read_day(api.allocations(window), clusters)
            known.update(*(its for _, its in read.pod_labels), *read.namespace_labels.values())
        return [_label_check(key, label_key(key) in known) for key in keys]

    def _prefix(self, now: datetime) -> str:
        return find_prefix(self._connection, self._type, now.astimezone(UTC), self._on_query)

    def _api(self, prefix: str) -> Api:
        return Api(self._connection, prefix, self._on_query)

    def _divided(self, span: Span, seconds: int) -> list[Span]:
        """Kubecost keeps whole days, and pages them."""
        return [span] if self._type == "kubecost" else list(_cut(span, seconds))

    def _assets(self, api: Api, windows: Iterable[Span], clusters: ClusterFilter) -> Assets:
        assets = Assets()
        for window in windows:
            assets.add(api.assets(_window(window)), window, clusters)
        refuse_several(self._cluster, clusters.seen)
        return assets

    def _no_nodes(self, clusters: set[str]) -> Notice:
        others = clusters - {self._cluster} if self._cluster else ()
        advice = (
            f"the selector, as it has {listed(others, 3)}" if others else "that it was collecting"
        )
        return Notice(
            "no_node_data",
            f"The assets API has no nodes for this day. If the cluster existed, check {advice}.",
        )


def _cut(span: Span, seconds: int) -> Iterator[Span]:
    return pairwise([*range(int(span[0]), int(span[1]), seconds), span[1]])


def _window(span: Span) -> Window:
    return Window(*(datetime.fromtimestamp(end, UTC) for end in span))


def _label_check(key: str, is_known: bool) -> Check:
    if is_known:
        return Check(f"label {key}", "ok", "On a pod or a namespace")
    return Check(
        f"label {key}",
        "warning",
        f"No pod or namespace in the source has the label {key}, so nothing matches it",
        "Put it on pods or on their namespace: the source does not give a workload's own labels",
    )
