"""What a pod holds of its node, counted as the scheduler counts it."""

from math import fsum
from typing import Final

from msgspec import Struct

from tonnage.model.inventory import label_key

GPUS: Final = ("nvidia_com_gpu", "amd_com_gpu")
# The dots match both kube-state-metrics' `nvidia_com_gpu` and the scheduler's `nvidia.com/gpu`.
RESOURCES: Final = 'resource=~"cpu|memory|pods|nvidia.com.gpu|amd.com.gpu"'

Amounts = dict[str, float]


class Requests(Struct):
    """Amounts are by resource, and containers by name."""

    apps: dict[str, Amounts] = {}
    # Sidecars among them.
    inits: dict[str, Amounts] = {}
    sidecars: set[str] = set()
    overhead: Amounts = {}
    scheduled: Amounts = {}

    @property
    def long_running(self) -> dict[str, Amounts]:
        return self.apps | {name: self.inits.get(name, {}) for name in self.sidecars}

    def held(self, resource: str) -> float:
        if resource in self.scheduled:
            return self.scheduled[resource]
        containers = self.long_running if self.sidecars else self.apps
        running = fsum([amounts.get(resource, 0.0) for amounts in containers.values()])
        return max(running + self.overhead.get(resource, 0.0), self.floor(resource))

    def floor(self, resource: str) -> float:
        """What it would hold if its long-running containers asked for nothing."""
        overhead = self.overhead.get(resource, 0.0)
        if not self.inits:
            return overhead
        once = [a.get(resource, 0.0) for name, a in self.inits.items() if name not in self.sidecars]
        return max(once, default=0.0) + overhead


def record(amounts: Amounts, resource: str, value: float) -> None:
    """Several exporters may report one request, and it counts once. A negative one is none."""
    key = label_key(resource)
    amounts[key] = max(value, amounts.get(key, 0.0))
