"""What the clusters' latest snapshots add to prices: which machines are nodes, and of what kind."""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from tonnage.jobs.engine.services import Services, in_parallel
from tonnage.model.clusters import Cluster
from tonnage.model.inventory import Node
from tonnage.model.prices import RateKey
from tonnage.model.snapshots import TABLES, Snapshot
from tonnage.pricing.book.inputs import ClusterNode
from tonnage.pricing.market import rate_key

_TABLES: Final = {table.name: table for table in TABLES}


class Nodes(NamedTuple):
    keys: set[RateKey]
    # By resource id.
    seats: dict[str, ClusterNode]


def latest_rows(services: Services, table: str) -> Iterator[tuple[Cluster, Snapshot, list[Any]]]:
    """One table of each cluster's latest snapshot."""

    def read(cluster: Cluster) -> tuple[Cluster, Snapshot, list[Any]] | None:
        manifest = services.snapshots.latest(cluster.id)
        if manifest is None:
            return None
        rows = services.pages.stream(manifest.pages, _TABLES[table], None)
        return cluster, manifest.snapshot, list(rows)

    return filter(None, in_parallel(read, services.clusters.all()))


def latest_nodes(services: Services) -> Nodes:
    nodes = Nodes(set(), {})
    # Where two clusters claim a machine, the newer snapshot is right.
    for cluster, _, rows in sorted(latest_rows(services, "nodes"), key=lambda each: each[1].at):
        for row in rows:
            place = {"region": row.region, "zone": row.zone}
            node = Node(name=row.name, instance_type=row.instance_type, os=row.os, **place)
            if key := rate_key(node):
                nodes.keys.add(key)
            if row.resource_id:
                nodes.seats[row.resource_id] = ClusterNode(cluster.id, cluster.name, row.name)
    return nodes
