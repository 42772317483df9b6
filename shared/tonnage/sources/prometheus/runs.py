"""What one run of one container used."""

from collections.abc import Iterable
from math import fsum

from msgspec import Struct

from tonnage.sources.prometheus.labels import Host
from tonnage.sources.prometheus.timing import Spans


class Run(Struct, array_like=True, gc=False):
    """One series of one container. A restart or a second exporter makes another: they overlap."""

    namespace: str
    pod: str
    container: str
    # From the cgroup's path. A static pod's is not the uid that the API gives it.
    uid: str
    host: Host
    spans: Spans
    cpu_mean: float | None
    cpu_high: float | None
    memory_mean: float | None
    memory_peak: float | None

    @property
    def seconds(self) -> float:
        return sum([end - start for start, end in self.spans])


def weighted_mean(values_and_seconds: Iterable[tuple[float | None, float]]) -> float | None:
    """Of the known values. A single sample lasts no time, and still counts."""
    known = [(value, seconds or 1.0) for value, seconds in values_and_seconds if value is not None]
    if not known:
        return None
    return fsum([value * seconds for value, seconds in known]) / fsum([s for _, s in known])
