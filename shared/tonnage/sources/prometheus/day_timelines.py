"""Asks in which steps each series existed, so that series can be joined by time.

The server adds up a power of two for each step, which makes a day eight numbers and not 288.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Final, Generic

from msgspec import Struct, msgpack

from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.day_clock import Clock
from tonnage.sources.prometheus.day_presence import Presence, union
from tonnage.sources.prometheus.labels import by
from tonnage.sources.prometheus.promql import Labels, Query, Scope, Span, lookback
from tonnage.sources.prometheus.timing import STEP

# Eleven digits, which every server gives exactly.
_STEPS_A_NUMBER: Final = 36
_BLOCK: Final = _STEPS_A_NUMBER * STEP


class Seen(Struct, Generic[Labels], array_like=True, gc=False):
    labels: Labels
    presence: Presence


class Timeline(Struct, frozen=True):
    """`text` is given the range of one step, and gives a row for each thing that was in it."""

    name: str
    text: Callable[[Scope, str], str]
    # Its values count samples, and so show what share of a step a thing was there for.
    is_timed: bool = False


def existence(
    name: str, metric: str, labels: Sequence[str], *matchers: str, is_timed: bool = False
) -> Timeline:
    return Timeline(
        name,
        lambda q, step: f"max {by(*labels)} (count_over_time({q.metric(metric, *matchers)}{step}))",
        is_timed,
    )


def amounts(name: str, metric: str, labels: Sequence[str], *matchers: str) -> Timeline:
    """A row for each value that a series took, with that value as its label `amount`."""

    def text(q: Scope, step: str) -> str:
        latest = f"last_over_time({q.metric(metric, *matchers)}{step}) >= 0 < Inf"
        # With `by`, Prometheus 2.42 loses labels from one step to the next.
        return f'count_values without (job) ("amount", max {by(*labels)} ({latest}))'

    return Timeline(name, text)


def labelling(kind: str) -> Timeline:
    metric = f"kube_{kind.lower()}_labels"
    return Timeline(
        f"{kind} labels",
        lambda q, step: f"max without (job, instance) (count_over_time({q.metric(metric)}{step}))",
    )


class TimelineReader:
    def __init__(
        self, client: PrometheusClient, clock: Clock, matchers: Sequence[str] = ()
    ) -> None:
        self._client, self._clock, self._matchers = client, clock, matchers

    def read_all(
        self, timelines: Mapping[str, Timeline], labels: type[Labels], split_by: tuple[str, ...]
    ) -> dict[str, list[Seen[Labels]]]:
        with self._client.pool() as pool:
            found = pool.map(lambda each: self.read(each, labels, split_by), timelines.values())
            return dict(zip(timelines, found, strict=True))

    def read(
        self, timeline: Timeline, labels: type[Labels], split_by: tuple[str, ...]
    ) -> list[Seen[Labels]]:
        """Nothing is seen in a gap."""
        clock, covered = self._clock, self._clock.covered
        # Counted back from the last step, since a server may not answer for the future.
        span = clock.span.last(ceil(clock.steps / _STEPS_A_NUMBER) * _BLOCK)
        query = Query(timeline.name, labels, lambda q: self._packed(timeline, q, span), split_by)
        rows = self._client.range(query, span, _BLOCK, self._matchers)
        shares = self._shares(timeline, labels, split_by) if rows else {}
        found = []
        for row, points in sorted(rows, key=lambda row: _identity(row[0])):
            packed = sum(
                round(bits) << round((at - span.start) / STEP) - _STEPS_A_NUMBER
                for at, bits in points
            )
            if steps := packed >> round((clock.start - span.start) / STEP) & covered:
                partial = shares.get(_identity(row), {}) if shares else {}
                found.append(Seen(row, union([Presence(steps, partial)])))
        return found

    def _packed(self, timeline: Timeline, q: Scope, span: Span) -> str:
        bit = f"2 ^ ((time() - {span.start + STEP:.0f}) / {STEP} % {_STEPS_A_NUMBER})"
        rows = timeline.text(q, self._clock.last_step)
        return f"sum_over_time((\n  ({rows})\n  * 0 + {bit}\n)[{lookback(_BLOCK)}:{STEP}s])"

    def _shares(
        self, timeline: Timeline, labels: type[Labels], split_by: tuple[str, ...]
    ) -> dict[bytes, dict[int, float]]:
        """Of each step in which a thing missed scrapes, the share of them that it was in."""
        clock, usual = self._clock, self._clock.usual_scrapes
        if not timeline.is_timed or usual == 1:
            return {}
        query = Query(
            f"starts and ends of {timeline.name}",
            labels,
            lambda q: f"({timeline.text(q, clock.last_step)}) < {usual}",
            split_by,
        )
        shares: dict[bytes, dict[int, float]] = defaultdict(dict)
        for row, points in self._client.range(query, clock.span, STEP, self._matchers):
            for at, count in points:
                if count < (scrapes := clock.scrapes.get(step := clock.step_ending(at), 0)):
                    shares[_identity(row)][step] = count / scrapes
        return shares


def _identity(labels: object) -> bytes:
    return msgpack.encode(labels, order="deterministic")
