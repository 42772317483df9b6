"""The queries for containers' usage.

Each works on one series at a time and groups only its results: grouping at every five-minute step
takes Prometheus three times as long. Grouping by `max` makes replicas of a series count once.
"""

from collections.abc import Callable
from math import ceil
from typing import Final, Literal

from tonnage.sources.prometheus.labels import HOST, POD_NAME, Cgroup, Host, both, by
from tonnage.sources.prometheus.metrics import CPU, MEMORY
from tonnage.sources.prometheus.promql import Query, Scope, duration, lookback
from tonnage.sources.prometheus.scraping import CONTAINERS, Scraping
from tonnage.sources.prometheus.timing import STEP, offset

_BY_CGROUP: Final = by(*Cgroup.__struct_fields__)
# More than a container has series, or samples in a step, so that one number can carry two.
PACKED: Final = 10_000

Side = Literal["starts", "ends"]
_Text = Callable[[str, Scope], str]


def _grouped(name: str, metric: str, text: _Text) -> Query[Cgroup]:
    """For a `text` that does its own grouping."""
    return Query(name, Cgroup, lambda q: text(q.metric(metric, *CONTAINERS), q), (*POD_NAME, "id"))


def _query(name: str, metric: str, text: _Text) -> Query[Cgroup]:
    return _grouped(name, metric, lambda m, q: f"max {_BY_CGROUP} (\n  {text(m, q)}\n)")


def by_bucket(name: str, function: str, metric: str, width: float) -> Query[Cgroup]:
    return _query(name, metric, lambda m, _: f"{function}({m}[{lookback(width)}])")


def cpu_high(scraping: Scraping) -> Query[Cgroup]:
    return _query(
        "CPU 95th percentile",
        CPU,
        lambda m, q: f"quantile_over_time(0.95, {scraping.step_rate(m)}[{q.window}:{STEP}s])",
    )


def memory_peak(ceiling: float) -> Query[Cgroup]:
    """An infinite one would be left out of the answer, and so go unrepaired."""
    return _query(
        "memory peak",
        MEMORY,
        lambda m, q: f"clamp_max(max_over_time({m}[{q.window}]), {2 * ceiling:.0f})",
    )


def young_cpu(scraping: Scraping) -> Query[Cgroup]:
    """The mean of series that began in the span, where `increase` would guess too much."""

    def text(m: str, q: Scope) -> str:
        interval = scraping.interval
        mean = f"avg_over_time({scraping.latest_rate(m)}[{q.window}:{duration(interval)}])"
        before = f"count_over_time({m}[{duration(5 * interval)}]{offset(q.span.seconds)})"
        return f"{mean}\n  unless {before}"

    return _query("CPU of new containers", CPU, text)


def edge(metric: str, side: Side, step: float, shift: float) -> Query[Cgroup]:
    """A series' samples in its outermost step, plus `PACKED` times that step's end.

    For its start the end is negated. An operator inside a subquery takes longer than all the rest
    of it, so there is only one.
    """

    def text(m: str, q: Scope) -> str:
        samples = f"count_over_time({m}[{lookback(step)}]{offset(shift)})"
        time = f"time() * {-PACKED if side == 'starts' else PACKED}"
        return f"max_over_time(({samples} + {time})[{q.window}:{duration(step)}])"

    return _query(f"container {side}", metric, text)


def fullest_steps(step: float, sparse_from: float) -> Query[Cgroup]:
    """The most samples that a series has in a step that it was there before and after.

    An outage can thin every such step, so a series with any five minutes of samples closer than
    `sparse_from` seconds is left out.
    """

    def text(m: str, q: Scope) -> str:
        def count(seconds: float, ago: float) -> str:
            return f"count_over_time({m}[{lookback(seconds)}]{offset(ago)})"

        def most(counts: str) -> str:
            return f"max_over_time(({counts})[{q.window}:{STEP}s])"

        whole = f"{count(step, STEP)} and {count(step, STEP + step)} and {count(STEP, 0)}"
        return f"{most(whole)}\n  unless {most(count(STEP, 0))} > {ceil(STEP / sparse_from)}"

    return _query("containers' own intervals", CPU, text)


CPU_INCREASE: Final = _query("CPU increase", CPU, lambda m, q: f"increase({m}[{q.window}])")
# Where a series begins or ends, `increase` guesses at the work before and after it.
CPU_RISE: Final = _grouped(
    "CPU rise",
    CPU,
    lambda m, q: (
        f"max {_BY_CGROUP} (max_over_time({m}[{q.window}]))\n"
        f"- min {_BY_CGROUP} (min_over_time({m}[{q.window}]))"
    ),
)
CPU_ODDITIES: Final = _grouped(
    "CPU resets and doubles",
    CPU,
    lambda m, q: f"sum {_BY_CGROUP} (resets({m}[{q.window}]) * {PACKED} + 1) > 1",
)
MEMORY_MEAN: Final = _query("memory mean", MEMORY, lambda m, q: f"avg_over_time({m}[{q.window}])")
NEGATIVE_MEMORY: Final = _query(
    "negative memory", MEMORY, lambda m, q: f"min_over_time({m}[{q.window}]) < 0"
)


def summed_peaks(
    metric: str, scraping: Scraping, ceiling: float, step: float, shift: float
) -> Query[Host]:
    """For each host and step, the sum of its containers' peaks: no less than their sum's peak."""
    container = by(*HOST, *POD_NAME, *both("container"))

    def text(q: Scope) -> str:
        m = q.metric(metric, *CONTAINERS)
        values = f"{m}[{lookback(step)}]"
        if metric == CPU:
            values = f"{scraping.step_rate(m)}[{lookback(step)}:{STEP}s]"
        peaks = f"max_over_time({values}{offset(shift)}) <= {ceiling:.0f}"
        return f"sum {by(*HOST)} (max {container} (\n  {peaks}\n))"

    # Split by pod, a host has several points at one time, which are to be added up.
    name = f"summed {'CPU' if metric == CPU else 'memory'} peaks"
    return Query(name, Host, text, (*POD_NAME, *HOST))
