"""Stretches of time, in seconds since 1970."""

from collections.abc import Iterable, Sequence
from math import fsum
from typing import Final

from tonnage.sources.reader import HOUR

Span = tuple[float, float]

# A row runs from its first sample to its last, so those of two windows need not quite meet.
_RESOLUTION_SECONDS: Final = 300


def joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with no time counted twice."""
    found: list[Span] = []
    for start, end in sorted(span for span in spans if span[1] > span[0]):
        if found and start - found[-1][1] <= _RESOLUTION_SECONDS:
            start, end = found[-1][0], max(end, found.pop()[1])
        found.append((start, end))
    return found


def shared(ours: Sequence[Span], theirs: Sequence[Span]) -> list[Span]:
    both = ((max(a[0], b[0]), min(a[1], b[1])) for a in ours for b in theirs)
    return [(start, end) for start, end in both if end > start]


def hours(spans: Iterable[Span]) -> float:
    return fsum(end - start for start, end in spans) / HOUR


def weighted(values: Iterable[tuple[float | None, float]]) -> float | None:
    """The mean of the known values, each given with how long it held."""
    known = [(value, length) for value, length in values if value is not None and length]
    if len({value for value, _ in known}) < 2:
        return known[0][0] if known else None
    return fsum(value * length for value, length in known) / fsum(length for _, length in known)
