"""What EKS Auto Mode and node-billed Autopilot charge on top of the machine, an hour.

No figure here is confirmed against a vendor's price list, so a price that includes one is always
`estimated`. Third parties report Auto Mode's 12%. Autopilot has separate fees on Spot, which are
not known here: the on-demand ones stand in.
"""

from typing import Final

from tonnage.model.inventory import Node
from tonnage.model.units import GIB
from tonnage.pricing.catalog import find_type, gpu_hourly_price, with_shape

# Shares of the on-demand price, whatever the instance itself is bought as.
AUTO_MODE_SHARE: Final = 0.12
AUTO_MODE_GPU_SHARE: Final = 0.078
# Dollars for a vCPU and for a GiB.
AUTOPILOT_RATES: Final = (0.004, 0.0005)
AUTOPILOT_GPU_RATES: Final = (0.003, 0.00035)
AUTOPILOT_GPU_SHARE: Final = 0.12


def has_premium(node: Node) -> bool:
    return node.compute in ("auto_mode", "autopilot_node")


def premium(node: Node, on_demand_price: float) -> float:
    node = with_shape(node)
    if node.compute == "auto_mode":
        return on_demand_price * (AUTO_MODE_GPU_SHARE if node.gpus else AUTO_MODE_SHARE)
    known = find_type(node.instance_type)
    cpu = known.cpu if known else node.cpu or 0.0
    memory_gib = known.memory_gib if known else (node.memory_bytes or 0.0) / GIB
    cpu_rate, gib_rate = AUTOPILOT_GPU_RATES if node.gpus else AUTOPILOT_RATES
    gpu_price = (node.gpus or 0.0) * (gpu_hourly_price(node.gpu_model) or 0.0)
    return cpu * cpu_rate + memory_gib * gib_rate + gpu_price * AUTOPILOT_GPU_SHARE
