"""Reads OpenCost or Kubecost a day at a time."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Final

import msgspec

from tonnage.model.errors import SourceError, TonnageError
from tonnage.model.inventory import Inventory
from tonnage.model.notices import Check
from tonnage.model.sources import Source
from tonnage.model.units import parse_window
from tonnage.sources.http.connection import Connection, HttpOutage
from tonnage.sources.opencost import doctor
from tonnage.sources.opencost.allocations import labels_of_last_pods, read_day
from tonnage.sources.opencost.api import (
    Api,
    ClusterFilter,
    find_prefix,
    refuse_absent,
    refuse_several,
    selected_cluster,
)
from tonnage.sources.opencost.assets import read_machines
from tonnage.sources.opencost.caveats import no_node_data
from tonnage.sources.opencost.inventory import build_inventory
from tonnage.sources.opencost.ledger import Ledger
from tonnage.sources.opencost.rows import Day, Machine
from tonnage.sources.opencost.windows import days
from tonnage.sources.reader import Plan

# Just after midnight the newest day is too short to have data.
_NEWEST_DAYS: Final = 2
# A server that has no assets API, or keeps it from us. Any other failure may pass, and a snapshot
# without prices should not replace a priced one because of it.
_NO_ASSETS_API: Final = {
    "source_failed",
    "source_forbidden",
    "source_login_page",
    "source_redirect",
    "source_refused",
}


class OpenCostReader:
    """Shard 0 is the newest day, and also holds the nodes. A plan's state is the API's prefix."""

    def __init__(
        self,
        connection: Connection,
        source: Source,
        at: datetime,
        on_query: Callable[[str, str], None] | None = None,
    ) -> None:
        self._connection = connection
        self._type = source.type
        self._cluster = selected_cluster(source.selector)
        self._at = at
        self._days = days(at, parse_window(source.window))
        self._on_query = on_query or (lambda name, text: None)

    def plan(self) -> Plan:
        prefix = find_prefix(self._connection, self._type, self._days[0].end, self._on_query)
        return Plan(len(self._days), prefix.encode())

    def read(self, plan: Plan, shard: int) -> bytes:
        api = Api(self._connection, plan.state.decode(), self._on_query)
        clusters = ClusterFilter(self._cluster)
        day = read_day(api.allocations(self._days[shard]), clusters)
        day.pod_labels = labels_of_last_pods(day)
        if shard == 0:
            day.machines = self._machines(api, clusters)
        refuse_several(self._cluster, clusters.seen)
        day.clusters = clusters.seen
        day.warnings += api.warnings
        return msgspec.msgpack.encode(day)

    def assemble(self, plan: Plan, parts: Iterable[bytes]) -> Inventory:
        ledger = Ledger()
        for part in parts:
            ledger.add(msgspec.msgpack.decode(part, type=Day))
        refuse_several(self._cluster, ledger.clusters)
        refuse_absent(self._cluster, ledger.clusters)
        return build_inventory(ledger, self._type, self._at)

    def diagnose(self) -> list[Check]:
        try:
            plan = self.plan()
            shards = range(min(plan.shards, _NEWEST_DAYS))
            return list(doctor.checks(self.assemble(plan, (self.read(plan, n) for n in shards))))
        except TonnageError as error:
            return [doctor.failed(error)]

    def _machines(self, api: Api, clusters: ClusterFilter) -> list[Machine]:
        cause = "its reply lists none"
        try:
            for window in self._days[:_NEWEST_DAYS]:
                if machines := read_machines(api.assets(window), clusters):
                    return machines
        except (SourceError, HttpOutage) as error:
            if not _means_no_assets(error):
                raise
            cause = error.message.rpartition("; ")[0] or error.message
        api.warnings.add(no_node_data(cause))
        return []


def _means_no_assets(error: SourceError | HttpOutage) -> bool:
    # 500 comes from the server itself, when it cannot work assets out; 502 and 503 from a proxy.
    return error.status == 500 if isinstance(error, HttpOutage) else error.code in _NO_ASSETS_API
