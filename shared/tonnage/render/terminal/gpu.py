"""A GPU scan, one of its entries, and the checks themselves, laid out for a terminal."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import Final

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult

from tonnage.gpu.checks import CHECKS
from tonnage.model.gpu_report import GpuEntry, GpuReport, Sparkline
from tonnage.render.gpu_wording import (
    Listing,
    amount,
    caption,
    cost_of,
    gpus,
    headline,
    ledger,
    listings,
    measured,
    ownership,
    period,
    price_sources,
    proof,
    remedy,
    whole,
)
from tonnage.render.terminal.layout import (
    Column,
    FittedTable,
    hanging,
    heading,
    more,
    plain,
    warning_list,
)

# The first is for zero alone, so that the least work shows.
_BLOCKS: Final = "_▂▃▄▅▆▇█"
_ASCII: Final = "_.:-=+*#"


def render_scan(report: GpuReport, top: int) -> Iterator[RenderableType]:
    is_clean = not (report.findings or report.warnings or report.census.excluded)
    yield plain(headline(report), "bold green" if is_clean else "bold yellow")
    yield hanging(list(_facts(report)), "dim")
    for listing in listings(report):
        yield _entry_table(listing, top)
    if report.not_analysed:
        yield heading("Not analysed")
        left_out = [(gpus(e.gpus), f"{e.detail}. Remedy: {e.remedy}") for e in report.not_analysed]
        yield hanging(left_out, "bold")
    if report.unmet_demand:
        yield _demand_table(report, top)
    yield from warning_list(report.warnings)


def _facts(report: GpuReport) -> Iterator[tuple[str, str]]:
    census = report.census
    yield "Window", period(report)
    yield "GPUs", f"{amount(census.analysed)} analysed of {amount(census.observed)}"
    if parts := [f"{text} {name}" for name, hours, text in ledger(report) if hours]:
        yield "GPU-hours", f"{whole(report.hours.paid)} paid: {', '.join(parts)}"
    entries = [entry for listing in listings(report) for entry in listing.entries]
    for index, source in enumerate(price_sources(entries)):
        yield "" if index else "Prices", source


def _entry_table(listing: Listing, top: int) -> FittedTable:
    columns = [
        Column("Id", is_text=True),
        Column("Owner", drop=2, is_text=True),
        Column("Confidence", drop=3, is_text=True),
        Column("GPUs", drop=1),
        Column("GPU-hours", drop=4),
        Column("Cost", style="bold"),
    ]
    rows = [
        [
            entry.id,
            entry.owner,
            entry.confidence,
            amount(entry.gpus),
            whole(entry.unused_hours),
            cost_of(entry),
        ]
        for entry in listing.entries[:top]
    ]
    return FittedTable(listing.title, columns, rows, more(listing.entries, top) + listing.note)


def _demand_table(report: GpuReport, top: int) -> FittedTable:
    columns = [Column("Pod", is_text=True), Column("GPUs"), Column("Hours waiting")]
    rows = [
        [
            f"{pod.namespace}/{pod.name}",
            "-" if pod.gpus is None else amount(pod.gpus),
            whole(pod.waiting_hours),
        ]
        for pod in report.unmet_demand[:top]
    ]
    return FittedTable("Waiting for GPUs", columns, rows, more(report.unmet_demand, top))


def render_entry(entry: GpuEntry, report: GpuReport) -> Iterator[RenderableType]:
    """All but the command, which a terminal must be left to wrap, or it could not be pasted."""
    yield plain(entry.evidence.summary, "bold")
    yield plain(f"{entry.id}, in the {period(report)}", "dim")
    if entry.evidence.sparkline:
        yield heading("Activity")
        yield _Activity(entry.evidence.sparkline)
    sections = {
        "Evidence": measured(entry),
        "What it means": proof(entry, is_held=entry in report.held),
        "What to do": (*ownership(entry), *remedy(entry)),
    }
    for title, pairs in sections.items():
        yield heading(title)
        yield hanging(list(pairs), "dim")
    if entry.command:
        yield heading("Command")


def render_gpu_checks() -> Iterator[RenderableType]:
    for check in CHECKS.values():
        yield heading(f"{check.kind}: {check.title}")
        pairs = {"Claim": check.claim, "Does not prove": check.does_not_prove, "Risk": check.risk}
        yield hanging(list(pairs.items()), "dim")


@dataclass(frozen=True)
class _Activity:
    line: Sparkline

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        marks = _ASCII if options.ascii_only else _BLOCKS
        top = len(marks) - 1
        drawn = (
            "?" if point is None else marks[min(max(ceil(point / 100 * top), 0), top)]
            for point in self.line.points
        )
        yield plain("".join(drawn), "cyan")
        yield plain(f"{caption(self.line)}. _ is zero, and ? is a gap.", "dim")
