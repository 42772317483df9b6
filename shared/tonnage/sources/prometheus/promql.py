"""Writing PromQL: queries, what they cover, how one is halved, and users' text made safe.

A request that is too much for the server is halved by its query's labels, such as namespace and
then pod, and by time only where the halves' answers can be merged.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from math import ceil
from os.path import commonprefix
from typing import Final, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from tonnage.model.errors import InvalidInputError

Labels = TypeVar("Labels")
# A query's text, from its metric's selector and what the request covers.
QueryText = Callable[[str, "Scope"], str]
_STRING: Final = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`"""
_MATCHER: Final = re.compile(rf"\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*({_STRING})\s*(?:,|\Z)", re.A)
_LONGEST_SELECTOR: Final = 2000
_SHORTEST_SPAN_SECONDS: Final = 300


class Span(Struct, frozen=True):
    """The time after `start`, up to and including `end`, in seconds since the epoch."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def last(self, seconds: float) -> "Span":
        return Span(self.end - seconds, self.end)


class Scope:
    """What one request covers. A query names every metric through `metric`, which confines it."""

    def __init__(self, span: Span, matchers: Sequence[str]) -> None:
        self.span = span
        self.selectors: list[str] = []
        self._matchers = matchers

    @property
    def window(self) -> str:
        """The whole span, to go between square brackets."""
        return lookback(self.span.seconds)

    def metric(self, name: str, *matchers: str) -> str:
        inside = ",".join([*matchers, *self._matchers])
        selector = f"{name}{{{inside}}}" if inside else name
        self.selectors.append(selector)
        return selector


class Query(Struct, Generic[Labels], frozen=True):
    """A named query, and how it may be divided when it is too much for the server.

    `labels` is what each series' labels decode into. `split_by` names labels that the query groups
    by, so that no row draws on two parts. `merge` joins an instant query's values over two halves
    of the span; without it such a query is never split by time.
    """

    name: str
    labels: type[Labels]
    text: Callable[[Scope], str]
    split_by: tuple[str, ...] = ()
    merge: Callable[[float, float], float] | None = None


def parse_selector(text: str | None) -> tuple[str, ...]:
    """The label matchers in what a user typed, with or without the braces."""
    rest = (text or "").strip()
    if rest.startswith("{") and rest.endswith("}"):
        rest = rest[1:-1].strip()
    matchers = []
    while rest:
        found = _MATCHER.match(rest) if len(rest) <= _LONGEST_SELECTOR else None
        if not found or found[1] == "__name__":
            raise InvalidInputError(
                "invalid_selector",
                f"the selector is not a list of label matchers from {rest[:60]!r} on; "
                'write it like cluster="prod",region=~"us-.*"',
            )
        matchers.append("".join(found.groups()))
        rest = rest[found.end() :].lstrip()
    return tuple(matchers)


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def one_of(label: str, values: Iterable[str]) -> str:
    """A matcher for exactly these values."""
    return f"{label}=~{quote('|'.join(map(_literal, sorted(set(values)))))}"


def between(label: str, first: str | None, beyond: str | None) -> tuple[str, ...]:
    """Matchers for the values that sort from `first` up to `beyond`, which is left out.

    Neighbouring ranges share no series and miss none, and stay short however many values they hold.
    """
    bounds = (("=~", first), ("!~", beyond))
    return tuple(f"{label}{test}{quote(_from(bound))}" for test, bound in bounds if bound)


def boundary(before: str, after: str) -> str:
    """The shortest string that sorts after the one and no later than the other."""
    return after[: len(commonprefix([before, after])) + 1]  # noqa: RUF071


def duration(seconds: float) -> str:
    milliseconds = round(seconds * 1000)
    return f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"


def lookback(seconds: float) -> str:
    """A range that leaves out its first instant, which Prometheus 2 includes and others do not."""
    return duration(seconds - 0.001)


def offset(seconds: float) -> str:
    return f" offset {duration(seconds)}" if seconds else ""


def aligned(span: Span, step: float) -> tuple[Span, float]:
    """The span moved later onto whole steps, as query front ends want it, and how far it moved."""
    shift = round(ceil(span.end / step) * step - span.end, 3)
    return Span(span.start + shift, span.end + shift), shift


def _literal(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def _from(bound: str) -> str:
    """A pattern for the strings that sort at or after `bound`."""
    pattern = ".*"
    for character in reversed(bound):
        later = rf"[^\x00-\x{{{ord(character):x}}}].*"
        pattern = f"(?:{later}|{_literal(character)}{pattern})"
    return pattern


class Request(Struct, frozen=True):
    """The series and time that one request covers. A range query has a `step`."""

    span: Span
    matchers: tuple[str, ...]
    step: float | None = None
    # The label values that earlier splits left to this request, in order.
    values: dict[str, Sequence[str]] = {}

    @property
    def steps(self) -> int:
        return max(1, int(self.span.seconds / self.step + 1e-9)) if self.step else 1


def by_label(
    request: Request, labels: Sequence[str], values_of: Callable[[str], Sequence[str]]
) -> list[Request]:
    """Halves by the first label that has several values, or nothing."""
    known = dict(request.values)
    for label in labels:
        if label not in known:
            known[label] = sorted(values_of(label))
        values = known[label]
        if middle := len(values) // 2:
            bound = boundary(values[middle - 1], values[middle])
            halves = (
                (between(label, None, bound), values[:middle]),
                (between(label, bound, None), values[middle:]),
            )
            return [
                replace(
                    request, matchers=(*request.matchers, *matchers), values=known | {label: kept}
                )
                for matchers, kept in halves
            ]
    return []


def by_time(request: Request) -> list[Request]:
    """The earlier and the later half, or nothing. A range query keeps its steps."""
    unit = request.step or _SHORTEST_SPAN_SECONDS
    later = request.span.seconds // unit // 2 * unit
    if not later:
        return []
    middle = request.span.end - later
    spans = Span(request.span.start, middle), Span(middle, request.span.end)
    return [replace(request, span=span) for span in spans]
