"""How a cluster's cost is to be split, and who then pays for what in unrounded dollars."""

from typing import Final, Literal

from msgspec import Struct

from tonnage.model.inventory import Inventory, Placement
from tonnage.model.notices import Notice
from tonnage.model.prices import CreditMode, NodePrice

Method = Literal["requests", "capacity"]
IdleMode = Literal["separate", "share"]
OverheadMode = Literal["share", "separate"]
SYSTEM_NAMESPACES: Final = (
    "kube-system",
    "kube-public",
    "kube-node-lease",
    "gke-managed-*",
    "gke-gmp-system",
    "gmp-system",
    "gmp-public",
    "amazon-cloudwatch",
    "amazon-guardduty",
    "karpenter",
)


class Policy(Struct, frozen=True, kw_only=True):
    method: Method = "requests"
    idle: IdleMode = "separate"
    overhead: OverheadMode = "share"
    system_namespaces: tuple[str, ...] = SYSTEM_NAMESPACES


class Share(Struct, gc=False):
    """What one placement pays of its node, or of the empty nodes if it names none.

    The parts add up to `cost`, except where nobody requests anything and pods share equally.
    """

    placement: Placement
    cost: float
    cpu_cost: float = 0.0
    memory_cost: float = 0.0
    gpu_cost: float = 0.0


class Burst(Struct, kw_only=True, frozen=True):
    """`surplus_hourly_cost` is `None` where it is charged but the node's usage is unknown."""

    baseline_cpu: float
    mode: CreditMode
    surplus_hourly_cost: float | None
    hourly_price_per_baseline_cpu: float | None


class NodeCost(Struct, gc=False):
    """`shares` are those of the pods known to be on the node. An unpriced node costs 0.

    `cost` includes a burst surplus. Where pods are billed instead, it is the sum of their bills.
    """

    cost: float
    shares: list[Share]
    idle_cost: float = 0.0
    unallocated_cost: float = 0.0
    billed_by_pod: bool = False
    burst: Burst | None = None


class WorkloadCost(Struct, gc=False):
    """`direct_cost` is the sum of `shares`; `cost` is what is left once overhead is passed on."""

    shares: list[Share]
    is_overhead: bool
    direct_cost: float
    cost: float


class Allocation(Struct, kw_only=True):
    """`nodes` and `workloads` follow the inventory's lists, and hold the same shares.

    A placement with no pods or no hours has no share.
    """

    nodes: list[NodeCost]
    workloads: list[WorkloadCost]
    # Shares of the placements that name no node, and so appear under none.
    unplaced: list[Share]


class Costing(Struct):
    """A priced and split cluster. `inventory` has its nodes' shapes filled in; `prices` follows it.

    The total is the sum of `allocation.nodes`. A node is unpriced only if its price's `source` says
    so: one whose pods are billed instead has no `hourly_price`, and costs what they do.
    """

    inventory: Inventory
    prices: list[NodePrice]
    allocation: Allocation
    warnings: list[Notice]
