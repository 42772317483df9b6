"""One day as a shard stores it. Times are seconds since 1970."""

from typing import Final

from msgspec import Struct

from tonnage.model.inventory import Node
from tonnage.model.notices import Notice

# Rows end at their last sample, so those of things that still run do not all end together.
PRESENT_WITHIN_SECONDS: Final = 15 * 60


class Owner(Struct, frozen=True, order=True, array_like=True, gc=False):
    namespace: str
    kind: str
    name: str


class Pod(Struct, frozen=True, order=True, array_like=True, gc=False):
    namespace: str
    name: str
    # Empty where the source names none.
    node: str


class Use(Struct, array_like=True, gc=False):
    """Of CPU in cores, or of memory in bytes."""

    request: float | None
    mean: float | None
    peak: float | None


class Row(Struct, array_like=True, gc=False):
    owner: Owner
    pod: Pod
    # Empty where the row sums several containers.
    container: str
    end: float
    minutes: float
    cpu: Use
    memory: Use
    gpus: float
    # The persistent volumes that it mounted.
    volumes: tuple[str, ...] = ()

    @property
    def start(self) -> float:
        return self.end - self.minutes * 60


class Machine(Struct):
    node: Node
    end: float


class Day(Struct, kw_only=True):
    rows: list[Row] = []
    pod_labels: list[tuple[Pod, dict[str, str]]] = []
    namespace_labels: dict[str, dict[str, str]] = {}
    machines: list[Machine] = []
    clusters: set[str] = set()
    warnings: list[Notice] = []
