"""From the assets API's rows to nodes."""

from collections.abc import Iterable

from tonnage.model.inventory import Node
from tonnage.sources.kubernetes.node_labels import node_from_labels
from tonnage.sources.opencost.api import Asset, ClusterFilter, Properties
from tonnage.sources.opencost.rows import Machine


def read_machines(assets: Iterable[tuple[str, Asset]], clusters: ClusterFilter) -> list[Machine]:
    return [
        Machine(node_of(asset, properties.name, properties), asset.end.timestamp())
        for _, asset in assets
        if (asset.type or "").lower() == "node"
        and (properties := asset.properties)
        and properties.name
        and asset.end
        and clusters.keeps(asset)
    ]


def node_of(asset: Asset, name: str, properties: Properties) -> Node:
    node = node_from_labels(name, asset.labels or {})
    node.provider_id = _provider_id(node, properties)
    node.instance_type = node.instance_type or asset.node_type or None
    node.pool = node.pool or asset.pool or None
    if node.capacity_type is None and asset.preemptible is not None:
        # A mean over the row's time.
        node.capacity_type = "spot" if asset.preemptible >= 0.5 else "on_demand"
    node.cpu = _positive(asset.cpu_cores)
    node.memory_bytes = _positive(asset.ram_bytes)
    node.gpus = _positive(asset.gpu_count)
    if (cost := _positive(asset.total_cost)) and (minutes := _positive(asset.minutes)):
        node.source_hourly_price = cost / (minutes / 60)
    return node


def _provider_id(node: Node, properties: Properties) -> str | None:
    """As Kubernetes has it, which the cloud's bill is matched by. The API keeps only its end."""
    short = properties.provider_id or ""
    if "://" in (whole := node.labels.get("provider_id", "")):
        return whole
    if short.startswith("i-"):
        return f"aws:///{node.zone or ''}/{short}"
    if (
        short == node.name
        and short.startswith(("gke-", "gk3-"))
        and properties.project
        and node.zone
    ):
        return f"gce://{properties.project}/{node.zone}/{short}"
    return short or None


def _positive(number: float | None) -> float | None:
    """The API writes 0 for a size or a cost that it does not know."""
    return number if number is not None and number > 0 else None
