"""Doctor's checks for the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from tonnage.model.notices import Check, counted
from tonnage.render.terminal.layout import plain

_STYLES: Final = {"ok": "green", "note": "cyan", "warning": "yellow", "failed": "bold red"}
_INDENT: Final = 9


def render_checks(checks: Sequence[Check]) -> Iterator[RenderableType]:
    for check in checks:
        status = plain(check.status.ljust(_INDENT), _STYLES[check.status])
        yield Text.assemble(status, plain(check.name, "bold"))
        for line in filter(None, [check.detail, check.fix and f"Fix: {check.fix}"]):
            yield Padding(plain(line), (0, 0, 0, _INDENT), expand=False)
    yield ""
    yield plain(_verdict(Counter[str](check.status for check in checks)), "bold")


def _verdict(counts: Counter[str]) -> str:
    if counts["failed"]:
        return f"Not ready: {counted(counts['failed'], 'check')} failed."
    if counts["warning"]:
        return f"Ready, with {counted(counts['warning'], 'warning')} about the figures."
    return "Ready."
