"""A node's own usage, added up over five-minute steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import fsum, inf
from typing import Final, get_args

from msgspec import Struct
from msgspec.structs import replace

from tonnage.model.inventory import Node
from tonnage.sources.prometheus.client import Points, PrometheusClient
from tonnage.sources.prometheus.labels import HOST, Host
from tonnage.sources.prometheus.machines import Directory, Machine
from tonnage.sources.prometheus.metrics import CPU
from tonnage.sources.prometheus.node_sources import Figure, OwnSource, by_step
from tonnage.sources.prometheus.promql import Query, Span, one_of
from tonnage.sources.prometheus.repair import step_rates
from tonnage.sources.prometheus.scraping import WHOLE_NODE, Ceilings, Scraping
from tonnage.sources.prometheus.steady_nodes import Totals, read_steady_nodes
from tonnage.sources.prometheus.timing import STEP, aligned

Rows = list[tuple[Host, Points]]

# A query through the Kubernetes API goes in the URL.
_MOST_NAMED_HOSTS: Final = 100
# Uneven timestamps can make a full node seem to use somewhat more cores than it has.
_BEYOND_ITS_CORES: Final = 2
_SAMPLES: Final = Query(
    "doubtful node samples", Host, lambda q: f"{q.metric(CPU, WHOLE_NODE)}[{q.window}]", HOST
)


class Tally(Struct, array_like=True):
    """One figure of one node, over some of the window's steps."""

    node: str
    figure: Figure
    steps: int
    total: float
    peak: float


class TallyReader:
    def __init__(
        self,
        client: PrometheusClient,
        scraping: Scraping,
        ceilings: Ceilings,
        machines: Sequence[Machine],
        nodes: Iterable[Node],
    ) -> None:
        self._client, self._scraping, self._ceilings = client, scraping, ceilings
        self._directory = Directory(machines)
        self._most_cpu = {node.name: node.cpu * _BEYOND_ITS_CORES for node in nodes if node.cpu}

    def read(self, span: Span, sources: Mapping[str, OwnSource]) -> list[Tally]:
        steady, unsteady = self._added_up(span, {n for n, s in sources.items() if s == "cadvisor"})
        tallies = [tally for node, totals in steady.items() for tally in _tallies(node, totals)]
        # The sources that are read step by step, with the matchers that confine each.
        stepped: dict[OwnSource, Sequence[str]] = {"cadvisor": _only(unsteady)} if unsteady else {}
        if "node_exporter" in sources.values():
            stepped["node_exporter"] = ()
        rest = {node: source for node, source in sources.items() if node not in steady}
        with self._client.pool() as pool:
            reads = [
                (source, pool.submit(self._step_by_step, span, source, figure, matchers))
                for source, matchers in stepped.items()
                for figure in get_args(Figure)
            ]
            for source, read in reads:
                tallies += [tally for tally in read.result() if rest.get(tally.node) == source]
        return tallies

    def _added_up(self, span: Span, nodes: set[str]) -> tuple[dict[str, Totals], list[Host]]:
        """Of these nodes, the totals of the steady ones, and the hosts of the others."""
        if not nodes:
            return {}, []
        steady, unsteady = {}, list[Host]()
        found = read_steady_nodes(self._client, span, self._scraping, self._directory)
        for node in sorted(nodes & found.keys()):
            hosts, totals = found[node]
            if totals and self._is_possible(node, totals):
                steady[node] = totals
            else:
                unsteady += hosts
        return steady, unsteady

    def _ceiling(self, node: str, figure: Figure) -> float:
        if figure == "CPU":
            return self._most_cpu.get(node, self._ceilings.cpu)
        return self._ceilings.memory_bytes

    def _is_possible(self, node: str, totals: Totals) -> bool:
        fits = totals.memory_least >= 0 and totals.memory_peak <= self._ceiling(node, "memory")
        return fits and totals.cpu_peak <= self._ceiling(node, "CPU")

    def _step_by_step(
        self, span: Span, source: OwnSource, figure: Figure, matchers: Sequence[str]
    ) -> list[Tally]:
        steps, shift = aligned(span, STEP)
        query = by_step(source, figure, self._scraping, shift)
        rows = self._client.range(query, steps, STEP, matchers)
        reach = self._scraping.reach + shift
        if (source, figure) == ("cadvisor", "CPU"):
            rows = self._repaired(rows, span, reach)
        return [
            Tally(node, figure, len(values), fsum(values), max(values))
            for node, values in by_machine(
                rows, self._directory, reach, lambda node: self._ceiling(node, figure)
            ).items()
        ]

    def _repaired(self, rows: Rows, span: Span, reach: float) -> Rows:
        """One bad sample of a counter can spoil every later step on VictoriaMetrics."""
        ceilings = {}
        for host, points in rows:
            if machine := self._directory.find(host):
                ceiling, first = self._ceiling(machine.name, "CPU"), machine.since + reach
                if any(value > ceiling and at >= first for at, value in points):
                    ceilings[host] = ceiling
        if not ceilings:
            return rows
        raw = self._client.samples(_SAMPLES, span, _only(list(ceilings)))
        return [
            *(row for row in rows if row[0] not in ceilings),
            *((host, step_rates(its, ceilings[host])) for host, its in raw if host in ceilings),
        ]


def _tallies(node: str, totals: Totals) -> list[Tally]:
    steps = int(totals.cpu_steps)
    return [
        Tally(node, "CPU", steps, totals.cpu_total, totals.cpu_peak),
        Tally(node, "memory", steps, totals.memory_total, totals.memory_peak),
        Tally(node, "memory peak", steps, totals.memory_total, totals.memory_peak),
    ]


def _only(hosts: Sequence[Host]) -> Sequence[str]:
    """A matcher for these hosts, if a short one can name them."""
    for label in HOST:
        values = {getattr(host, label) for host in hosts}
        if "" not in values and len(values) <= _MOST_NAMED_HOSTS:
            return [one_of(label, values)]
    return ()


def by_machine(
    rows: Iterable[tuple[Host, Points]],
    directory: Directory,
    reach: float,
    ceiling_of: Callable[[str], float] = lambda _: inf,
) -> dict[str, list[float]]:
    """Each machine's values, one a step. A point covers the `reach` seconds before its time."""
    found: dict[str, dict[float, float]] = defaultdict(dict)
    for host, points in rows:
        if machine := directory.find(host):
            values, first = found[machine.name], machine.since + reach
            ceiling = ceiling_of(machine.name)
            for at, value in points:
                if at >= first and values.get(at, 0.0) <= value <= ceiling:
                    values[at] = value
    return {name: list(values.values()) for name, values in found.items() if values}


def with_own_usage(node: Node, source: OwnSource, tallies: Sequence[Tally]) -> Node:
    def summary(figure: Figure) -> tuple[int, float | None, float | None]:
        parts = [tally for tally in tallies if tally.figure == figure]
        if not (steps := sum(part.steps for part in parts)):
            return 0, None, None
        digits = 9 if figure == "CPU" else 0
        mean = fsum(part.total for part in parts) / steps
        return steps, round(mean, digits), round(max(part.peak for part in parts), digits)

    _, cpu, cpu_peak = summary("CPU")
    steps, memory, _ = summary("memory")
    return replace(
        node,
        cpu_usage=cpu,
        cpu_peak=cpu_peak,
        memory_usage_bytes=memory,
        memory_peak_bytes=summary("memory peak")[2],
        usage_hours=steps * STEP / 3600,
        usage_source=source,
    )
