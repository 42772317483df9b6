"""What a user is told beside the figures: a result's warnings, and the checks of `doctor`."""

from typing import Literal

from msgspec import Struct

# PART: Warnings that travel with a result.


class Notice(Struct, frozen=True, order=True):
    """Something that makes a figure less certain. `code` is stable; `message` says what to do."""

    code: str
    message: str


# PART: What `tonnage doctor` found.


class Check(Struct, frozen=True):
    """`failed` stops a sync, `warning` makes its figures worse, and `note` is for an extra."""

    name: str
    status: Literal["ok", "note", "warning", "failed"]
    detail: str
    fix: str | None = None
