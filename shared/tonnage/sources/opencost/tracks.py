"""What the days add up to, for one container and for one workload."""

from collections.abc import Iterable
from math import inf
from typing import Final

from msgspec import Struct, field

from tonnage.model.inventory import Container, History
from tonnage.sources.opencost.rows import Row, Use

# A rate needs a few samples, so a row shorter than this may well have no peak.
_TOO_SHORT_FOR_A_PEAK_MINUTES: Final = 5


class Amounts(Struct, gc=False):
    """One resource of one container: its latest known request, and its mean while measured."""

    request: float | None = None
    requested_at: float = -inf
    used: float = 0.0
    minutes: float = 0.0

    def add(self, use: Use, row: Row) -> None:
        if use.request is not None and row.end > self.requested_at:
            self.request, self.requested_at = use.request, row.end
        if use.mean is not None:
            self.used += use.mean * row.minutes
            self.minutes += row.minutes

    @property
    def mean(self) -> float | None:
        return self.used / self.minutes if self.minutes else None


class ContainerTrack(Struct, gc=False):
    latest: Row
    start: float = inf
    cpu: Amounts = field(default_factory=Amounts)
    memory: Amounts = field(default_factory=Amounts)

    def add(self, row: Row) -> None:
        if row.end > self.latest.end:
            self.latest = row
        self.start = min(self.start, row.start)
        self.cpu.add(row.cpu, row)
        self.memory.add(row.memory, row)


class WorkloadTrack(Struct):
    """Past pods included. A peak is infinite once a row lacks its own: it could be anything."""

    spans: set[tuple[float, float]] = set()
    cpu_peaks: dict[str, float] = {}
    memory_peaks: dict[str, float] = {}

    def add(self, row: Row) -> None:
        self.spans.add((row.start, row.end))
        for peaks, use in ((self.cpu_peaks, row.cpu), (self.memory_peaks, row.memory)):
            if use.peak is not None or row.minutes >= _TOO_SHORT_FOR_A_PEAK_MINUTES:
                peak = inf if use.peak is None else max(use.peak, use.mean or 0.0)
                peaks[row.container] = max(peak, peaks.get(row.container, 0.0))

    def absorb(self, other: "WorkloadTrack") -> None:
        self.spans |= other.spans
        for ours, theirs in (
            (self.cpu_peaks, other.cpu_peaks),
            (self.memory_peaks, other.memory_peaks),
        ):
            ours.update({name: max(peak, ours.get(name, 0.0)) for name, peak in theirs.items()})

    def history(self, newest_pod: Iterable[ContainerTrack]) -> History:
        # A row that sums containers may hide the peak of any of them.
        by_container = "" not in self.cpu_peaks
        containers = [
            Container(
                name=name,
                cpu_request=track.cpu.request or 0.0,
                memory_request_bytes=track.memory.request or 0.0,
                cpu_high=_known(self.cpu_peaks.get(name)),
                memory_peak_bytes=_known(self.memory_peaks.get(name)),
            )
            for track in newest_pod
            if by_container and (name := track.latest.container)
        ]
        return History(hours=self._hours(), cpu_statistic="peak", containers=tuple(containers))

    def _hours(self) -> float:
        """The time in which any pod ran, counted once."""
        seconds, reached = 0.0, -inf
        for start, end in sorted(self.spans):
            seconds += max(end - max(start, reached), 0.0)
            reached = max(reached, end)
        return seconds / 3600


def _known(peak: float | None) -> float | None:
    return None if peak == inf else peak
