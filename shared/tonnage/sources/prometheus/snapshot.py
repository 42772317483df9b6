"""Reads the nodes and pods that exist at one moment, and their usage over the window before it."""

from collections.abc import Callable, Iterable
from datetime import datetime

from msgspec import Struct, msgpack

from tonnage.model.inventory import Inventory
from tonnage.model.notices import Check
from tonnage.model.sources import Source
from tonnage.model.units import parse_window
from tonnage.sources.http.connection import Connection
from tonnage.sources.prometheus.assembly import assemble
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.promql import Span
from tonnage.sources.prometheus.shards import Part, Shard, divide, read_shard
from tonnage.sources.prometheus.survey import Survey, survey
from tonnage.sources.reader import Plan


class _State(Struct):
    survey: Survey
    shards: list[Shard]


class PrometheusReader:
    def __init__(
        self,
        connection: Connection,
        source: Source,
        at: datetime,
        on_query: Callable[[str, str], None] | None = None,
    ) -> None:
        self._client = PrometheusClient(connection, selector=source.selector, on_query=on_query)
        # Servers differ in how they round a fraction of a second.
        end = float(int(at.timestamp()))
        self._window = Span(end - parse_window(source.window).total_seconds(), end)

    def plan(self) -> Plan:
        found = survey(self._client, self._window)
        shards = divide(self._client, found)
        return Plan(len(shards), msgpack.encode(_State(found, shards)))

    def read(self, plan: Plan, shard: int) -> bytes:
        state = msgpack.decode(plan.state, type=_State)
        return msgpack.encode(read_shard(self._client, state.survey, state.shards[shard]))

    def assemble(self, plan: Plan, parts: Iterable[bytes]) -> Inventory:
        state = msgpack.decode(plan.state, type=_State)
        return assemble(state.survey, (msgpack.decode(part, type=Part) for part in parts))

    def diagnose(self) -> list[Check]:
        from tonnage.sources.prometheus.doctor import diagnose

        return diagnose(self._client, self._window)
