"""Has the server add up the usage of nodes whose cAdvisor rows need no care.

Sending every five-minute step of every node is a tenth of a sync. Only a node that has a gap, a bad
sample, a second address or a predecessor needs that.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Final

from msgspec import Struct

from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import HOST, Host, by
from tonnage.sources.prometheus.machines import Directory
from tonnage.sources.prometheus.metrics import CPU, MEMORY
from tonnage.sources.prometheus.promql import Query, Scope, Span, lookback
from tonnage.sources.prometheus.scraping import WHOLE_NODE, Scraping
from tonnage.sources.prometheus.timing import STEP, aligned, offset


class Totals(Struct, kw_only=True):
    """Over the span's steps."""

    cpu_steps: float
    cpu_total: float
    cpu_peak: float
    # With the step before the span, without which the first one's rate is of only part of it.
    memory_steps: float
    memory_total: float
    memory_peak: float
    memory_least: float


_FIGURES: Final = frozenset(Totals.__struct_fields__)


class _Row(Host, frozen=True):
    figure: str = ""


def read_steady_nodes(
    client: PrometheusClient, span: Span, scraping: Scraping, directory: Directory
) -> dict[str, tuple[list[Host], Totals | None]]:
    """Each node's hosts, and its totals if one host has every step and they are all its own."""
    count = max(1, int(span.seconds // STEP))
    steps, shift = aligned(span.last(count * STEP), STEP)
    query = Query("steady nodes", _Row, lambda q: _text(q, scraping, shift), HOST)
    figures: dict[Host, dict[str, float]] = defaultdict(dict)
    for row, value in client.instant(query, steps):
        figures[Host(*(getattr(row, label) for label in HOST))][row.figure] = value

    nodes: dict[str, tuple[list[Host], Totals | None]] = {}
    for host, found in figures.items():
        if machine := directory.find(host):
            earlier, _ = nodes.get(machine.name, ([], None))
            is_alone = not earlier and machine.since + scraping.reach + shift <= steps.start + STEP
            nodes[machine.name] = [*earlier, host], _whole(found, count) if is_alone else None
    return nodes


def _whole(figures: Mapping[str, float], steps: int) -> Totals | None:
    """A NaN spoils a total, which is then missing."""
    if figures.keys() != _FIGURES:
        return None
    totals = Totals(**figures)
    return totals if (totals.cpu_steps, totals.memory_steps) == (steps, steps + 1) else None


def _text(q: Scope, scraping: Scraping, shift: float) -> str:
    memory, earlier = q.metric(MEMORY, WHOLE_NODE), offset(shift)
    reach = max(STEP, scraping.interval)
    steps, one_more = (f"[{lookback(q.span.seconds + more)}:{STEP}s]" for more in (0, STEP))
    rates = scraping.step_rate(q.metric(CPU, WHOLE_NODE), earlier) + steps
    step = f"{memory}[{lookback(reach)}]{earlier}"
    samples = f"{memory}[{lookback(q.span.seconds - STEP + reach)}]{earlier}"
    # Every one of a host's series must be whole, so that the greatest total is a whole one's.
    figures = {
        "cpu_steps": ("min", f"count_over_time({rates})"),
        "cpu_total": ("max", f"sum_over_time({rates})"),
        "cpu_peak": ("max", f"max_over_time({rates})"),
        "memory_steps": ("min", f"count_over_time(count_over_time({step}){one_more})"),
        "memory_total": ("max", f"sum_over_time(avg_over_time({step}){steps})"),
        "memory_peak": ("max", f"max_over_time({samples})"),
        "memory_least": ("min", f"min_over_time({samples})"),
    }
    return "\nor ".join(
        f'label_replace({grouping} {by(*HOST)} ({text}), "figure", "{name}", "", "")'
        for name, (grouping, text) in figures.items()
    )
