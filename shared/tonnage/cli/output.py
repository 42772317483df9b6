"""Standard output, which carries the result and nothing else, and the progress bar beside it."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final

from msgspec import json

from tonnage.cli.options import ReportFormat
from tonnage.model.result import Result, WorkloadRow
from tonnage.render.csv import render_csv

if TYPE_CHECKING:
    from rich.console import RenderableType

# Below this a name and an amount do not fit side by side; the terminal wraps the lines instead.
_NARROWEST: Final = 40
# What is happening, the parts done, and the parts in all if that is known.
_ShowProgress = Callable[[str, int, int | None], None]


def print_result(result: Result, output: ReportFormat, *, title: str, top: int) -> None:
    if output == "json":
        print_json(result)
    elif output == "csv":
        print_bytes(render_csv(WorkloadRow, result.workloads))
    elif output == "html":
        from tonnage.render.html.snapshot import render_snapshot_html

        print_bytes(render_snapshot_html(result, title))
    else:
        from tonnage.render.terminal.result import render_report

        print_tables(render_report(result, title=title, top=top))


def print_json(document: object) -> None:
    """Indented for a person, compact for a pipe."""
    data = json.encode(document)
    print_bytes(json.format(data) if sys.stdout.isatty() else data, b"\n")


def print_bytes(*chunks: bytes) -> None:
    """JSON, CSV and HTML are UTF-8 whatever the locale is."""
    sys.stdout.buffer.writelines(chunks)
    sys.stdout.buffer.flush()


def print_tables(*parts: "RenderableType") -> None:
    from rich.console import Console

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    colors: Final = None if os.environ.get("NO_COLOR") else "auto"
    console = Console(color_system=colors, markup=False, emoji=False, highlight=False)
    console.width = max(console.width, _NARROWEST)
    for part in parts:
        console.print(part)


@contextmanager
def progress_bar() -> Iterator[_ShowProgress]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), text, BarColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Connecting", total=None)
        yield lambda doing, done, total: bar.update(
            task, description=doing, completed=done, total=total
        )
