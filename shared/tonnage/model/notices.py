"""What a user is told beside the figures: a result's warnings, and the checks of `doctor`."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct


class Notice(Struct, frozen=True, order=True):
    """Something that makes a figure less certain. `code` is stable; `message` says what to do."""

    code: str
    message: str


class Check(Struct, frozen=True):
    """`failed` stops a sync, `warning` makes its figures worse, and `note` is for an extra."""

    name: str
    status: Literal["ok", "note", "warning", "failed"]
    detail: str
    fix: str | None = None


def first_few(names: Sequence[str], most: int) -> str:
    """`a, b and 7 more`."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def listed(names: Iterable[str], most: int = 5, longest: int | None = None) -> str:
    """The first few in alphabetical order, each once and cut to `longest` characters."""
    return first_few([name[:longest] for name in sorted(set(names))], most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
