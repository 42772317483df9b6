"""A node's own usage: from cAdvisor's row for the whole machine, or from node-exporter."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import fsum
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import replace

from tonnage.model.inventory import Node
from tonnage.sources.prometheus.client import Points, PrometheusClient
from tonnage.sources.prometheus.labels import HOST, Host, by
from tonnage.sources.prometheus.machines import Directory, Machine
from tonnage.sources.prometheus.needs import CPU, MEMORY
from tonnage.sources.prometheus.promql import Query, Scope, Span, lookback, one_of
from tonnage.sources.prometheus.scraping import WHOLE_NODE, Ceilings, Scraping
from tonnage.sources.prometheus.steady_nodes import Totals, read_steady_nodes
from tonnage.sources.prometheus.timing import STEP, aligned, offset

OwnSource = Literal["cadvisor", "node_exporter"]
Figure = Literal["CPU", "memory", "memory peak"]

_BY_HOST: Final = by(*HOST)
_EXPORTER_CPU: Final = "node_cpu_seconds_total"
_TOTAL: Final = "node_memory_MemTotal_bytes"
_AVAILABLE: Final = "node_memory_MemAvailable_bytes"
# A query through the Kubernetes API goes in the URL.
_MOST_NAMED_HOSTS: Final = 100
# Each source's CPU and memory metrics, then the matchers of both. The better source comes first.
_METRICS: Final[dict[OwnSource, tuple[str, ...]]] = {
    "cadvisor": (CPU, MEMORY, WHOLE_NODE),
    "node_exporter": (_EXPORTER_CPU, _AVAILABLE),
}


class Tally(Struct, array_like=True):
    """One figure of one node, over some of the window's steps."""

    node: str
    figure: Figure
    steps: int
    total: float
    peak: float


def read_reporting_hosts(client: PrometheusClient, recent: Span) -> dict[OwnSource, list[Host]]:
    def query(source: OwnSource) -> Query[Host]:
        cpu, memory, *matchers = _METRICS[source]
        return Query(
            f"nodes in {source}",
            Host,
            lambda q: " and ".join(
                f"max {_BY_HOST} (count_over_time({q.metric(metric, *matchers)}[{q.window}]))"
                for metric in (memory, cpu)
            ),
            HOST,
        )

    found = client.instants([query(source) for source in _METRICS], recent)
    return {s: [host for host, _ in rows] for s, rows in zip(_METRICS, found, strict=True)}


def choose_sources(
    machines: Sequence[Machine], reporting: Mapping[OwnSource, Iterable[Host]]
) -> dict[str, OwnSource]:
    directory, chosen = Directory(machines), dict[str, OwnSource]()
    for source, hosts in reporting.items():
        for machine in filter(None, map(directory.find, hosts)):
            chosen.setdefault(machine.name, source)
    return chosen


def read_tallies(
    client: PrometheusClient,
    span: Span,
    scraping: Scraping,
    ceilings: Ceilings,
    machines: Sequence[Machine],
    sources: Mapping[str, OwnSource],
) -> list[Tally]:
    steps, shift = aligned(span, STEP)
    directory = Directory(machines)
    tallies: list[Tally] = []
    # The sources that are read step by step, with the matchers that confine each.
    stepped: dict[OwnSource, Sequence[str]] = dict.fromkeys(sources.values(), ())
    rest = dict(sources)
    if "cadvisor" in stepped:
        steady, others = read_steady_nodes(client, span, scraping, ceilings, directory)
        for node in [node for node in steady if sources.get(node) == "cadvisor"]:
            tallies += _tallies(node, steady[node])
            del rest[node]
        stepped["cadvisor"] = _only([host for hosts in others.values() for host in hosts])
        if not others:
            del stepped["cadvisor"]

    def read(source: OwnSource, figure: Figure) -> list[Tally]:
        query = Query(f"node {figure}", Host, _text(source, figure, scraping, shift), HOST)
        ceiling = ceilings.cpu if figure == "CPU" else ceilings.memory_bytes
        rows = client.range(query, steps, STEP, stepped[source])
        by_node = by_machine(rows, directory, scraping.reach + shift, ceiling)
        return [
            Tally(node, figure, len(values), fsum(values), max(values))
            for node, values in by_node.items()
            if rest.get(node) == source
        ]

    figures: tuple[Figure, ...] = ("CPU", "memory", "memory peak")
    with client.pool() as pool:
        reads = [pool.submit(read, s, f) for s in stepped for f in figures]
        return tallies + [tally for each in reads for tally in each.result()]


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
    rows: Iterable[tuple[Host, Points]], directory: Directory, reach: float, ceiling: float
) -> dict[str, list[float]]:
    """Each machine's values, one a step. A point covers the `reach` seconds before its time."""
    found: dict[str, dict[float, float]] = defaultdict(dict)
    for host, points in rows:
        if machine := directory.find(host):
            values, first = found[machine.name], machine.since + reach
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


def _text(
    source: OwnSource, figure: Figure, scraping: Scraping, shift: float
) -> Callable[[Scope], str]:
    _, memory, *matchers = _METRICS[source]

    def over_step(function: str, metric: str, earlier: float = 0.0) -> str:
        step = f"[{lookback(max(STEP, scraping.interval))}]{offset(shift + earlier)}"
        return f"max {_BY_HOST} ({function}_over_time({metric}{step}))"

    def cpu(q: Scope) -> str:
        if source == "cadvisor":
            used = (
                f"max {_BY_HOST} ({scraping.step_rate(q.metric(CPU, WHOLE_NODE), offset(shift))})"
            )
        else:
            used = _exporter_cpu(q, scraping, shift)
        # Prometheus spreads the work of a step that it saw only part of over all of it.
        return f"({used})\nand {over_step('count', q.metric(memory, *matchers), STEP)}"

    def used_memory(q: Scope) -> str:
        is_peak = figure == "memory peak"
        if source == "cadvisor":
            return over_step("max" if is_peak else "avg", q.metric(MEMORY, WHOLE_NODE))
        available = over_step("min" if is_peak else "avg", q.metric(_AVAILABLE))
        return f"{over_step('max', q.metric(_TOTAL))}\n- {available}"

    return cpu if figure == "CPU" else used_memory


def _exporter_cpu(q: Scope, scraping: Scraping, shift: float) -> str:
    """The busy modes, or where only `idle` is kept, the rest of each core's time."""

    def cores(modes: str) -> str:
        rate = scraping.step_rate(q.metric(_EXPORTER_CPU, modes), offset(shift))
        return f"max {by(*HOST, 'cpu', 'mode')} ({rate})"

    busy, idle = cores('mode!~"idle|iowait|steal"'), cores('mode="idle"')
    return f"sum {_BY_HOST} ({busy})\nor sum {_BY_HOST} (clamp_min(1 - {idle}, 0))"
