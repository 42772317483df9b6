"""Has the server add up the usage of nodes whose cAdvisor rows need no care.

Sending every five-minute step of every node is a tenth of a sync. Only a node that has a gap, a bad
sample, a second address or a predecessor needs that.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct

from tonnage.model.grouping import grouped
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import HOST, Host, by
from tonnage.sources.prometheus.machines import Directory
from tonnage.sources.prometheus.needs import CPU, MEMORY
from tonnage.sources.prometheus.promql import Query, Scope, Span, lookback
from tonnage.sources.prometheus.scraping import WHOLE_NODE, Ceilings, Scraping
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
    client: PrometheusClient,
    span: Span,
    scraping: Scraping,
    ceilings: Ceilings,
    directory: Directory,
) -> tuple[dict[str, Totals], dict[str, Sequence[Host]]]:
    """By node: the totals of the steady ones, and the hosts of the others."""
    count = max(1, int(span.seconds // STEP))
    steps, shift = aligned(span.last(count * STEP), STEP)
    query = Query("steady nodes", _Row, lambda q: _text(q, scraping, shift), HOST)
    figures: dict[Host, dict[str, float]] = defaultdict(dict)
    for row, value in client.instant(query, steps):
        figures[Host(*(getattr(row, label) for label in HOST))][row.figure] = value

    steady, others = {}, dict[str, Sequence[Host]]()
    found = [(machine, host) for host in figures if (machine := directory.find(host))]
    for name, its in grouped(found, lambda each: each[0].name).items():
        (machine, host), *more = its
        is_alone = not more and machine.since + scraping.reach + shift <= steps.start + STEP
        if is_alone and (totals := _whole(figures[host], count, ceilings)):
            steady[name] = totals
        else:
            others[name] = [host for _, host in its]
    return steady, others


def _whole(figures: Mapping[str, float], steps: int, ceilings: Ceilings) -> Totals | None:
    """A NaN spoils a total, which is then missing."""
    if figures.keys() != _FIGURES:
        return None
    totals = Totals(**figures)
    is_whole = (totals.cpu_steps, totals.memory_steps) == (steps, steps + 1)
    is_possible = totals.cpu_peak <= ceilings.cpu and totals.memory_peak <= ceilings.memory_bytes
    return totals if is_whole and is_possible and totals.memory_least >= 0 else None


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
        f'label_replace({grouping} {by(*HOST)} ({text}), "figure", "{name}", "figure", "")'
        for name, (grouping, text) in figures.items()
    )
