"""Where a node's own usage comes from: cAdvisor's row for the whole machine, or node-exporter."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final, Literal

from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import HOST, Host, by
from tonnage.sources.prometheus.machines import Directory, Machine
from tonnage.sources.prometheus.metrics import CPU, MEMORY
from tonnage.sources.prometheus.promql import Query, Scope, Span, lookback
from tonnage.sources.prometheus.scraping import WHOLE_NODE, Scraping
from tonnage.sources.prometheus.timing import STEP, offset

OwnSource = Literal["cadvisor", "node_exporter"]
Figure = Literal["CPU", "memory", "memory peak"]

_BY_HOST: Final = by(*HOST)
_EXPORTER_CPU: Final = "node_cpu_seconds_total"
_TOTAL: Final = "node_memory_MemTotal_bytes"
_AVAILABLE: Final = "node_memory_MemAvailable_bytes"
# Each source's CPU and memory metrics, then the matchers of both. The better source comes first.
_METRICS: Final[dict[OwnSource, tuple[str, ...]]] = {
    "cadvisor": (CPU, MEMORY, WHOLE_NODE),
    "node_exporter": (_EXPORTER_CPU, _AVAILABLE),
}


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


def by_step(source: OwnSource, figure: Figure, scraping: Scraping, shift: float) -> Query[Host]:
    """For a range query whose steps were moved later by `shift`."""
    return Query(f"node {figure}", Host, _text(source, figure, scraping, shift), HOST)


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
