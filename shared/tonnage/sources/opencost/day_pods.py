"""From containers' rows to placements, each for no longer than its node existed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import fsum

from msgspec import Struct

from tonnage.model.grouping import grouped
from tonnage.model.inventory import Placement
from tonnage.sources.opencost.day_spans import Span, hours, joined, shared, weighted
from tonnage.sources.opencost.rows import Row


class Host(Struct):
    """Where pods can be counted: a node by its position, or `None` for those that name none."""

    node: int | None
    spans: list[Span]
    hours: float


def spans_of(rows: Sequence[Row]) -> list[Span]:
    return joined((row.start, row.end) for row in rows)


def placements(
    workload: int, rows: Sequence[Row], hosts: Sequence[Host], labels: Mapping[str, str] | None
) -> Iterator[Placement]:
    """One pod's, on each machine that had its node's name while it ran."""
    for host in hosts:
        if its := [row for row in rows if shared([(row.start, row.end)], host.spans)]:
            yield _placement(workload, its, host, dict(labels) if labels else None)


def _placement(
    workload: int, rows: Sequence[Row], host: Host, labels: dict[str, str] | None
) -> Placement:
    pod_hours = hours(shared(spans_of(rows), host.spans))
    containers = [
        (its, hours(shared(spans_of(its), host.spans)) / pod_hours)
        for its in grouped(rows, lambda row: row.container).values()
    ]

    def terms(figure: Callable[[Row], float | None]) -> Iterator[float | None]:
        """Each container's figure, which is a mean over its own time, spread over the pod's."""
        for its, share in containers:
            mean = weighted((figure(row), row.minutes) for row in its)
            yield mean and mean * share

    def asked(figure: Callable[[Row], float | None]) -> float:
        return fsum(term or 0.0 for term in terms(figure))

    def used(figure: Callable[[Row], float | None]) -> float | None:
        return None if None in terms(figure) else asked(figure)

    return Placement(
        workload=workload,
        node=host.node,
        pods=1,
        cpu_request=asked(lambda row: row.cpu.request),
        memory_request_bytes=asked(lambda row: row.memory.request),
        cpu_usage=used(lambda row: row.cpu.mean),
        memory_usage_bytes=used(lambda row: row.memory.mean),
        gpu_request=asked(lambda row: row.gpus),
        labels=labels,
        hours=min(pod_hours, host.hours),
    )
