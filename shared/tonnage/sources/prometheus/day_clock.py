"""A day's steps, and those of them in which the source saw a node."""

from statistics import median_low
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import AnyLabels, both
from tonnage.sources.prometheus.promql import Query, Span, duration
from tonnage.sources.prometheus.timing import STEP

# How far a scrape may stray from its time, as a share of the interval.
_JITTER: Final = 0.1


class Clock(Struct, frozen=True):
    start: int
    # How many have passed.
    steps: int
    # How far back from its end a step looks for a sample.
    reach: float = STEP
    # By step, how often nodes were scraped in it. A step that is not here is a gap.
    scrapes: dict[int, int] = {}

    @property
    def span(self) -> Span:
        return Span(self.start, self.end_of(self.steps - 1))

    @property
    def reached(self) -> Span:
        """All the time in which a sample can count for a step."""
        return Span(self.start - self.reach, self.span.end)

    @property
    def covered(self) -> int:
        return sum(1 << step for step in self.scrapes)

    @property
    def usual_scrapes(self) -> int:
        return median_low(self.scrapes.values())

    @property
    def last_step(self) -> str:
        """A range that holds a step's first instant and not its last, so midnight opens a day."""
        return f"[{duration(self.reach)}] offset 1ms"

    def end_of(self, step: int) -> int:
        return self.start + (step + 1) * STEP

    def step_ending(self, at: float) -> int:
        return round((at - self.start) / STEP) - 1


def with_scrapes(client: PrometheusClient, clock: Clock) -> Clock:
    query = Query(
        "coverage",
        AnyLabels,
        lambda q: f"max(count_over_time({q.metric(metrics.NODES.metric)}{clock.last_step}))",
        both("node"),
    )
    rows = client.range(query, clock.span, STEP) if clock.steps else []
    counts = {clock.step_ending(at): int(n) for _, points in rows for at, n in points if n}
    return replace(clock, scrapes=counts)


def fitted(client: PrometheusClient, clock: Clock, interval: float) -> Clock:
    """Where samples are a step or more apart, a step without one is not yet a gap."""
    if interval > STEP:
        clock = with_scrapes(client, replace(clock, reach=interval))
    # Two samples in one step have left its neighbour with none.
    if interval > STEP * (1 - _JITTER) and max(clock.scrapes.values()) > 1:
        clock = with_scrapes(client, replace(clock, reach=round(interval * (1 + _JITTER))))
    return clock
