"""When in a day something existed. A set of five-minute steps is an integer, a bit for each."""

from collections.abc import Iterable, Iterator
from math import fsum

from msgspec import Struct

from tonnage.sources.prometheus.timing import STEP
from tonnage.sources.reader import HOUR


class Presence(Struct, frozen=True, array_like=True, gc=False):
    steps: int = 0
    # The steps in which it came or went, each with the share of it that it was there for.
    shares: dict[int, float] = {}

    def __bool__(self) -> bool:
        return bool(self.steps)

    def __and__(self, other: "Presence") -> "Presence":
        steps = self.steps & other.steps
        partial = (step for step in self.shares | other.shares if steps >> step & 1)
        return Presence(steps, {s: min(self.share(s), other.share(s)) for s in partial})

    @property
    def hours(self) -> float:
        whole = self.steps.bit_count() - len(self.shares)
        return fsum([whole, *self.shares.values()]) * STEP / HOUR

    @property
    def whole_steps(self) -> int:
        return self.steps - sum(1 << step for step in self.shares)

    @property
    def order(self) -> tuple[int, int]:
        """Sorts by the last step, and then by the first."""
        return self.steps.bit_length(), (self.steps & -self.steps).bit_length()

    def share(self, step: int) -> float:
        return self.shares.get(step, float(self.steps >> step & 1))

    def within(self, steps: int) -> "Presence":
        return self & Presence(steps)

    def overlap(self, other: "Presence") -> int:
        return (self.steps & other.steps).bit_count()


def union(presences: Iterable[Presence]) -> Presence:
    """Several exporters' word for one thing, which counts once."""
    each = list(presences)
    steps = any_of(one.steps for one in each)
    # Between two steps in which it was there, fewer samples only mean scrapes that failed.
    ends = steps & ~(steps << 1 & steps >> 1)
    partial = {step for one in each for step in one.shares if ends >> step & 1}
    shares = {step: max(one.share(step) for one in each) for step in sorted(partial)}
    return Presence(steps, {step: share for step, share in shares.items() if share < 1})


def any_of(sets: Iterable[int]) -> int:
    steps = 0
    for more in sets:
        steps |= more
    return steps


def stretches(steps: int, changes: Iterable[int]) -> Iterator[int]:
    """Divide steps into sets in which each of `changes` holds throughout or not at all."""
    parts = [steps]
    for change in set(changes):
        parts = [half for part in parts for half in (part & change, part & ~change) if half]
    return iter(sorted(parts))
