"""Reads one UTC day in steps of five minutes."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from typing import Final

from msgspec import Struct, json

from tonnage.model.days import DayFacts
from tonnage.model.notices import Check, Notice
from tonnage.model.sources import Source
from tonnage.sources.http.connection import Connection
from tonnage.sources.prometheus import day_retention
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.day_assembly import assemble
from tonnage.sources.prometheus.day_clock import Clock, fitted, with_scrapes
from tonnage.sources.prometheus.day_labels import check_labels
from tonnage.sources.prometheus.day_shards import Part, Shard, divide, read_shard
from tonnage.sources.prometheus.promql import Span
from tonnage.sources.prometheus.survey import Survey, survey
from tonnage.sources.prometheus.timing import STEP
from tonnage.sources.reader import HOUR, Plan, date_of, elapsed, midnight, without_data

_NO_NODES: Final = Notice(
    "no_node_data",
    "Prometheus has no kube_node_info for this day. If the cluster existed and the day is within "
    "the server's retention, check the selector and the tenant.",
)


class _State(Struct):
    """This and the parts are JSON, since a set of steps is too long a number for MessagePack."""

    clock: Clock
    # `None` for a day without data.
    survey: Survey | None = None
    shards: list[Shard] = []


class PrometheusHistory:
    def __init__(
        self,
        connection: Connection,
        source: Source,
        on_query: Callable[[str, str], None] | None = None,
    ) -> None:
        self._connection = connection
        self._on_query = on_query or (lambda name, text: None)
        self._client = PrometheusClient(connection, selector=source.selector, on_query=on_query)

    def plan(self, day: date, now: datetime) -> Plan:
        clock = with_scrapes(self._client, Clock(midnight(day), elapsed(day, now) // STEP))
        if not clock.scrapes:
            return Plan(1, json.encode(_State(clock)))
        found = survey(self._client, Span(clock.start, clock.end_of(max(clock.scrapes))))
        clock = fitted(self._client, clock, found.interval)
        shards = divide(self._client, clock, found)
        return Plan(len(shards), json.encode(_State(clock, found, shards)))

    def read(self, plan: Plan, shard: int) -> bytes:
        state = json.decode(plan.state, type=_State)
        if state.survey is None:
            return json.encode(Part())
        part = read_shard(self._client, state.clock, state.survey, state.shards[shard])
        part.warnings += state.survey.warnings
        return json.encode(part)

    def assemble(self, plan: Plan, parts: Iterable[bytes]) -> DayFacts:
        state = json.decode(plan.state, type=_State)
        if state.survey is None:
            return without_data(date_of(state.clock.start), "prometheus", [_NO_NODES])
        return assemble(state.clock, (json.decode(part, type=Part) for part in parts))

    def oldest_day(self, now: datetime) -> date | None:
        return day_retention.oldest_day(self._client, now)

    def retention_days(self) -> float | None:
        return day_retention.retention_days(self._connection, self._on_query)

    def label_checks(self, at: datetime, keys: Sequence[str]) -> list[Check]:
        end = int(at.timestamp())
        return check_labels(self._client, Span(end - HOUR, end), keys)
