"""The scan's PromQL. Activity is always a maximum over raw samples: work falls between steps."""

from collections.abc import Callable, Iterable
from math import inf
from typing import Final

from tonnage.model.gpu_facts import Vendor
from tonnage.sources.gpu.gauges import (
    HOLDER_LABELS,
    IDENTITY,
    PLACE_LABELS,
    POWER,
    Described,
    Gauge,
    Row,
)
from tonnage.sources.prometheus.labels import CLUSTER_LABELS
from tonnage.sources.prometheus.promql import Query, Scope, duration, lookback

Expression = Callable[[Scope, Gauge], str]

_BY_DEVICE: Final = ("UUID", "hostname")
_DESCRIPTION: Final = f"modelName, card_model, card_series, GPU_I_PROFILE, job, {PLACE_LABELS}"
# Replicas count once and an exporter's restart loses at most half of this.
_COUNTING_SECONDS: Final = 600


def _each(gauges: Iterable[Gauge], expression: Expression, *labels: str) -> Callable[[Scope], str]:
    """One row for each gauge of each device. Google's service takes no regex on `__name__`."""
    chosen = list(gauges)

    def text(scope: Scope) -> str:
        return "\nor ".join(
            f"label_replace(max by ({_names(IDENTITY[gauge.vendor], *labels)}) (\n"
            f"  {expression(scope, gauge)}\n"
            f'), "gauge", "{gauge.metric}", "", "")'
            for gauge in chosen
        )

    return text


def _names(*lists: str) -> str:
    return ", ".join(dict.fromkeys(name for names in lists for name in names.split(", ")))


def _over(function: str, scope: Scope, gauge: Gauge, seconds: float | None = None) -> str:
    """The range keeps its first instant, so that no sample falls between two of them."""
    length = duration(seconds or scope.span.seconds)
    return f"{function}_over_time({scope.metric(gauge.metric)}[{length}])"


def _highest(scope: Scope, gauge: Gauge) -> str:
    return _over("max", scope, gauge)


def _possible(gauge: Gauge) -> str:
    return "" if gauge.ceiling == inf else f" <= {gauge.ceiling:g}"


def inventory(gauges: Iterable[Gauge]) -> Query[Described]:
    """Every device, with the peak of each gauge."""
    text = _each(gauges, _highest, _DESCRIPTION, *CLUSTER_LABELS)
    return Query("gpu_inventory", Described, text, _BY_DEVICE, max)


def peaks(name: str, gauges: Iterable[Gauge]) -> Query[Row]:
    return Query(name, Row, _each(gauges, _highest), _BY_DEVICE, max)


def reporting(gauges: Iterable[Gauge]) -> Query[Row]:
    """The gauges that have a possible sample."""

    def lowest(scope: Scope, gauge: Gauge) -> str:
        return f"{_over('min', scope, gauge)}{_possible(gauge)} and {_highest(scope, gauge)} >= 0"

    return Query("gpu_reporting", Row, _each(gauges, lowest), _BY_DEVICE, max)


def holders(gauges: Iterable[Gauge]) -> Query[Described]:
    chosen = list(gauges)

    def text(scope: Scope) -> str:
        labels = _names(*IDENTITY.values(), _DESCRIPTION, HOLDER_LABELS)
        seen = "\n  or ".join(_over("count", scope, gauge) for gauge in chosen)
        return f"max by ({labels}) (\n  {seen}\n)"

    return Query("gpu_holders", Described, text, _BY_DEVICE, max)


def last_busy_hour(gauge: Gauge) -> Query[Row]:
    """The end of the last whole hour whose highest sample shows activity."""

    def text(scope: Scope) -> str:
        busy = f"{_over('max', scope, gauge, 3600)} > {gauge.floor:g}{_possible(gauge)}"
        return (
            "max_over_time((\n"
            f"  max by ({IDENTITY[gauge.vendor]}) ({busy}) * 0 + time()\n"
            f")[{duration(scope.span.seconds)}:1h])"
        )

    return Query(f"gpu_last_busy_hour {gauge.metric}", Row, text, _BY_DEVICE, max)


def spoiled_hours(gauges: Iterable[Gauge]) -> Query[Row]:
    """By the hour: those whose highest sample is impossible, and so hides the others."""

    def impossible(scope: Scope, gauge: Gauge) -> str:
        return f"{_over('max', scope, gauge, 3600)} > {gauge.ceiling:g}"

    return Query("gpu_spoiled_hours", Row, _each(gauges, impossible), _BY_DEVICE)


def raw_samples(gauge: Gauge) -> Query[Row]:
    def text(scope: Scope) -> str:
        return f"{scope.metric(gauge.metric)}[{duration(scope.span.seconds)}]"

    return Query(f"gpu_raw_samples {gauge.metric}", Row, text)


def sample_counts(gauges: Iterable[Gauge], step: float) -> Query[Row]:
    """By step: how many samples there were, leaving out stretches with NaN or a negative one."""
    chosen = list(gauges)

    def count(scope: Scope, gauge: Gauge) -> str:
        # Whole cards are counted by their compute gauge, and instances by their engine's.
        matchers = ['GPU_I_ID!=""'] if gauge.signal == "engine" else []
        samples = f"{scope.metric(gauge.metric, *matchers)}[{lookback(_COUNTING_SECONDS)}]"
        return (
            f"sum_over_time((max by ({IDENTITY[gauge.vendor]}) (\n"
            f"    count_over_time({samples}) and sum_over_time({samples}) >= 0\n"
            f"  ))[{duration(step - 1)}:{duration(_COUNTING_SECONDS)}])"
        )

    return Query("gpu_sample_counts", Row, _each(chosen, count), _BY_DEVICE)


def activity(gauges: Iterable[Gauge], step: float) -> Query[Row]:
    """By step: the highest of the gauges, in percent."""
    chosen = list(gauges)

    def percent(scope: Scope, gauge: Gauge) -> str:
        highest = f"{_over('max', scope, gauge, step)} >= 0{_possible(gauge)}"
        return f"ceil(({highest}) * 100)" if gauge.signal == "engine" else highest

    def text(scope: Scope) -> str:
        return f"max by ({_names(*IDENTITY.values())}) (\n{_each(chosen, percent)(scope)}\n)"

    return Query("gpu_activity", Row, text, _BY_DEVICE)


def _mean_power(scope: Scope) -> str:
    """Weighted by samples, since a change of holder or exporter starts a new series.

    One NaN spoils the sum. The mean is then that of the hours without one.
    """

    def mean(metric: str, vendor: Vendor) -> str:
        by, samples = f"by ({IDENTITY[vendor]})", scope.metric(metric)
        return (
            f"sum {by} (sum_over_time({samples}[{scope.window}]))\n"
            f"  / sum {by} (count_over_time({samples}[{scope.window}])) >= 0\n"
            f"or max {by} (avg_over_time((avg_over_time({samples}[1h]) >= 0)[{scope.window}:1h]))"
        )

    return "\nor ".join(mean(metric, vendor) for metric, vendor in POWER.items())


MEAN_POWER: Final = Query("gpu_mean_power", Row, _mean_power, _BY_DEVICE)
