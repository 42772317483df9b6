"""The usage of a node that reports none itself: its containers', which leaves out the system."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import fsum
from typing import Final

from msgspec import Struct
from msgspec.structs import astuple, replace

from tonnage.model.inventory import Node
from tonnage.sources.prometheus.client import Points, PrometheusClient
from tonnage.sources.prometheus.history import mean_usage
from tonnage.sources.prometheus.labels import Host
from tonnage.sources.prometheus.machines import Directory
from tonnage.sources.prometheus.metrics import CPU, MEMORY
from tonnage.sources.prometheus.node_usage import by_machine
from tonnage.sources.prometheus.runs import Run
from tonnage.sources.prometheus.survey import Survey
from tonnage.sources.prometheus.timing import aligned, covered
from tonnage.sources.prometheus.usage_queries import summed_peaks

_HOUR: Final = 3600


class SummedPeaks(Struct):
    """Hour by hour. Those of different pods add up."""

    cpu: list[tuple[Host, Points]] = []
    memory: list[tuple[Host, Points]] = []


def read_summed_peaks(
    client: PrometheusClient, survey: Survey, matchers: Sequence[str]
) -> SummedPeaks:
    window, scraping = survey.window, survey.scraping
    step = min(_HOUR, window.seconds)
    steps, shift = aligned(window, step)

    def read(metric: str, ceiling: float) -> list[tuple[Host, Points]]:
        query = summed_peaks(metric, scraping, ceiling, step, shift)
        rows = client.range(query, steps, step, matchers)
        # Dated by the oldest sample that each can hold, to tell those of an earlier machine.
        reach = shift + step + scraping.reach
        return [(host, [(at - reach, value) for at, value in points]) for host, points in rows]

    if scraping.lent_names:
        matchers = [*matchers, 'exported_container!=""']
    with client.pool() as pool:
        return SummedPeaks(*pool.map(read, (CPU, MEMORY), astuple(survey.ceilings)))


def peaks_by_node(rows: Iterable[tuple[Host, Points]], directory: Directory) -> dict[str, float]:
    terms: dict[Host, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for host, points in rows:
        for at, value in points:
            terms[host][at].append(value)
    sums = [
        (host, [(at, fsum(each)) for at, each in hours.items()]) for host, hours in terms.items()
    ]
    return {node: round(max(v), 6) for node, v in by_machine(sums, directory, 0.0).items()}


def with_summed_usage(
    node: Node,
    runs: Sequence[Run],
    since: float,
    cpu_peaks: Mapping[str, float],
    memory_peaks: Mapping[str, float],
) -> Node:
    cpu, memory = mean_usage(runs, since=since)
    if cpu is None and memory is None:
        return node
    return replace(
        node,
        cpu_usage=cpu,
        memory_usage_bytes=memory,
        cpu_peak=cpu_peaks.get(node.name),
        memory_peak_bytes=memory_peaks.get(node.name),
        usage_hours=covered((span for run in runs for span in run.spans), since) / _HOUR,
        usage_source="containers",
    )
