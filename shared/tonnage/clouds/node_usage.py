"""Turning a machine's samples, from any cloud, into its mean, peak and hours."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import fmean
from typing import Final, TypeVar

from tonnage.model.clouds import CloudMonitor
from tonnage.model.discovery import NodeUsage

T = TypeVar("T")
# A figure for each period that has samples.
Series = Mapping[datetime, float]

# Short windows are read finely, so that the periods given up at each end cost little.
_FINE_UP_TO: Final = timedelta(days=2)


@dataclass(frozen=True)
class Window:
    start: datetime
    end: datetime

    @property
    def period_seconds(self) -> int:
        return 300 if self.end - self.start <= _FINE_UP_TO else 3600

    def hours_covered(self, periods: int) -> float:
        """Short of the whole window, the first and last periods may hold one sample each."""
        seconds = (self.end - self.start).total_seconds()
        if periods * self.period_seconds < seconds:
            seconds = max(periods - 2, 0) * self.period_seconds
        return seconds / 3600


def summarise(
    window: Window,
    source: CloudMonitor,
    cpu_means: Series,
    cpu_peaks: Series,
    memory_peaks_bytes: Series,
) -> NodeUsage | None:
    if not cpu_means or not cpu_peaks:
        return None
    # An agent installed yesterday says nothing of last week's peak.
    has_memory = len(memory_peaks_bytes) >= max(1, 0.9 * len(cpu_means))
    return NodeUsage(
        cpu_mean=fmean(cpu_means.values()),
        cpu_peak=max(cpu_peaks.values()),
        hours=window.hours_covered(len(cpu_means)),
        source=source,
        memory_peak_bytes=max(memory_peaks_bytes.values()) if has_memory else None,
    )


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
