"""The nodes, volumes and load balancers that the assets API lists for a window."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from msgspec import Struct

from tonnage.model.days import LoadBalancer, Volume
from tonnage.model.inventory import Node
from tonnage.sources.opencost.allocations import UNALLOCATED, minutes_of
from tonnage.sources.opencost.api import Asset, ClusterFilter, Properties
from tonnage.sources.opencost.assets import node_of
from tonnage.sources.opencost.day_spans import Span, shared

Thing = TypeVar("Thing")


class Sighting(Struct, Generic[Thing]):
    """A row's minutes can be fewer than lie between its ends. It does not say which they were."""

    thing: Thing
    # Its minutes, taken to be the last.
    span: Span
    extent: Span


class Assets(Struct):
    nodes: list[Sighting[Node]] = []
    volumes: list[Sighting[Volume]] = []
    load_balancers: list[Sighting[LoadBalancer]] = []

    def add(self, rows: Iterable[tuple[str, Asset]], window: Span, clusters: ClusterFilter) -> None:
        for _, asset in rows:
            properties, kind = asset.properties or Properties(), (asset.type or "").lower()
            if not (properties.name and clusters.keeps(asset) and (times := _times(asset, window))):
                continue
            if kind == "node":
                self.nodes.append(Sighting(node_of(asset, properties.name, properties), *times))
            elif kind == "disk" and (volume := _volume(asset)):
                self.volumes.append(Sighting(volume, *times))
            elif kind == "loadbalancer":
                namespace, _, name = properties.name.rpartition("/")
                balancer = LoadBalancer(namespace=namespace or UNALLOCATED, name=name, hours=0)
                self.load_balancers.append(Sighting(balancer, *times))

    def extend(self, more: "Assets") -> None:
        self.nodes += more.nodes
        self.volumes += more.volumes
        self.load_balancers += more.load_balancers


def _times(asset: Asset, window: Span) -> tuple[Span, Span] | None:
    """Cut to the window, which Kubecost widens to whole days."""
    if asset.end is None or not (minutes := minutes_of(asset)):
        return None
    end = asset.end.timestamp()
    start = end - minutes * 60
    first = min(start, asset.start.timestamp()) if asset.start else start
    spans = shared([(start, end), (first, end)], [window])
    return (spans[0], spans[1]) if len(spans) == 2 else None


def _volume(asset: Asset) -> Volume | None:
    if asset.local or asset.storage_class == "__local__" or not asset.volume_name:
        return None
    return Volume(
        name=asset.volume_name,
        size_bytes=asset.size_bytes if (asset.size_bytes or 0) > 0 else None,
        hours=0,
        namespace=asset.claim_namespace or None,
        claim=asset.claim_name or None,
        storage_class=asset.storage_class or None,
    )
