"""Capacity that cluster-autoscaler or Karpenter has been told to keep."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final

import msgspec
import yaml
from msgspec import field

from tonnage.model.inventory import Node
from tonnage.model.notices import listed
from tonnage.sources.kubernetes.client import BestEffortReader, KubeForbiddenError
from tonnage.sources.kubernetes.objects import Object, Part

AUTOSCALER_STATUS: Final = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"
NODE_POOLS: Final = [f"/apis/karpenter.sh/{version}/nodepools" for version in ("v1", "v1beta1")]
_LOSS: Final = "Nodes that are kept on purpose may show as unused"
_TEXT_GROUP: Final = re.compile(r"^\s*Name:\s*(\S+)\s+Health:.*?minSize=(\d+)", re.MULTILINE)
# GKE shortens names to fit, but names a node after its group: STEM-HASH-grp has STEM-HASH-abcd.
_GKE_GROUP: Final = re.compile(r"(gke-.+)(-[0-9a-f]{8})-grp")


class _ConfigMap(Part):
    data: dict[str, str] = field(default_factory=dict)


class _Health(Part):
    min_size: int = 0


class _Group(Part):
    name: str
    health: _Health = field(default_factory=_Health)


class _Status(Part):
    autoscaler_status: str | None = None
    node_groups: list[_Group] | None = None


class _Budget(Part):
    nodes: str | int = "10%"
    schedule: str | None = None
    reasons: list[str] = field(default_factory=list)

    @property
    def keeps_empty_nodes(self) -> bool:
        """A budget with a schedule lets them go at other times."""
        applies = not self.schedule and (not self.reasons or "Empty" in self.reasons)
        return applies and str(self.nodes) in ("0", "0%")


class _Disruption(Part):
    budgets: list[_Budget] = field(default_factory=list)


class _PoolSpec(Part):
    disruption: _Disruption = field(default_factory=_Disruption)


class _NodePool(Object):
    spec: _PoolSpec = field(default_factory=_PoolSpec)


def read_frozen_pools(reader: BestEffortReader) -> list[str] | None:
    """Karpenter's NodePools that never let an empty node go. `None` if they cannot be read."""
    pools = reader.items(NODE_POOLS, _NodePool, _LOSS)
    if pools is None:
        return None
    return [
        pool.metadata.name
        for pool in pools
        if any(budget.keeps_empty_nodes for budget in pool.spec.disruption.budgets)
    ]


def read_minimums(
    reader: BestEffortReader, nodes: Sequence[Node], wanted: Sequence[Node]
) -> tuple[dict[str, int], bool]:
    """Each pool's minimum, and whether those of the `wanted` nodes' pools are all known."""
    try:
        found = reader.kube.get(AUTOSCALER_STATUS, _ConfigMap)
    except KubeForbiddenError as error:
        reader.forbidden(error, _LOSS)
        return {}, False
    groups = _groups(found.data.get("status", "")) if found else {}
    if groups is None:
        message = f"{_LOSS}: kube-system/cluster-autoscaler-status is in no form that is known"
        reader.warn("autoscaler_status_unreadable", message)
        return {}, False

    pools = {node.name: node.pool for node in nodes if node.pool}
    owners = {group: _pool_of(group, pools) for group in groups}
    minimums = Counter[str]()
    for group, pool in owners.items():
        if pool:
            minimums[pool] += groups[group]
    strays = [group for group, pool in owners.items() if not pool and groups[group]]
    is_in_doubt = bool(strays) and any(node.pool not in minimums for node in wanted)
    if is_in_doubt:
        message = f"{_LOSS}: the autoscaler's minimum for {listed(strays)} matches no pool's name"
        reader.warn("autoscaler_group_unmatched", message)
    return dict(minimums), not is_in_doubt


def _groups(status: str) -> dict[str, int] | None:
    """Each node group's minimum. The status has been YAML since cluster-autoscaler 1.30."""
    if "Cluster-wide:" in status or "NodeGroups:" in status:
        return {name: int(minimum) for name, minimum in _TEXT_GROUP.findall(status)}
    try:
        parsed = msgspec.convert(yaml.safe_load(status), _Status)
    except (yaml.YAMLError, ValueError, msgspec.ValidationError):
        return None
    # While it starts, it lists no groups.
    if parsed.node_groups is None and parsed.autoscaler_status != "Running":
        return None
    return {group.name: group.health.min_size for group in parsed.node_groups or ()}


def _pool_of(group: str, pools_by_node: Mapping[str, str]) -> str | None:
    name = group.rpartition("/")[2]
    if gke := _GKE_GROUP.fullmatch(name):
        # A zone's group may be empty, and then goes with the other zones' nodes.
        for stem in (re.escape(gke[1] + gke[2]), re.escape(gke[1]) + "-[0-9a-f]{8}"):
            for node, pool in pools_by_node.items():
                if re.fullmatch(f"{stem}-[0-9a-z]{{4}}", node):
                    return pool
    # Clouds wrap the pool's name in their own words. `gpu-big` must not be taken for `gpu`.
    inside = [pool for pool in set(pools_by_node.values()) if f"-{pool}-" in f"-{name}-"]
    return max(inside, key=lambda pool: (len(pool), pool), default=None)
