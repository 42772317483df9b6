"""How a store is scraped, which decides which series are current and how rates are taken."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import Final, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import POD_NAME, AnyLabels, by
from tonnage.sources.prometheus.promql import Scope, Span, duration, lookback, one_of

Row = TypeVar("Row")

STEP: Final = 300
# Long enough for two samples of a store that keeps one every quarter of an hour.
RECENT_SECONDS: Final = 1800
# Prometheus's default, for a store that has too few samples to measure.
USUAL_INTERVAL: Final = 60.0


class Scraping(Struct, frozen=True, kw_only=True):
    interval: float
    # Whether a rate also uses the sample before its range, as it does on VictoriaMetrics.
    reaches_back: bool = False
    # An exporter's own container name, which it lends to the rows that are no container's.
    lent_names: tuple[str, ...]

    @property
    def is_sparse(self) -> bool:
        """Whether two neighbouring samples already span about a step."""
        return self.interval >= 0.8 * STEP

    @property
    def reach(self) -> float:
        """How old a sample can be and still be in a step's rate."""
        return 2.5 * self.interval if self.is_sparse else STEP + self.interval

    def step_rate(self, counter: str, offset: str = "") -> str:
        """With a range of just one step, Prometheus would skip the rise between two steps."""
        if self.is_sparse:
            return self.latest_rate(counter, offset)
        return f"rate({counter}[{lookback(STEP if self.reaches_back else self.reach)}]{offset})"

    def latest_rate(self, counter: str, offset: str = "") -> str:
        return f"irate({counter}[{duration(2.5 * self.interval)}]{offset})"


_LENT_NAMES: Final = replace(
    metrics.MEMORY_USAGE, matchers=(*metrics.MEMORY_USAGE.matchers, 'exported_container!=""')
).query(
    "renamed containers",
    AnyLabels,
    lambda m, q: f"count by (container) (count_over_time({m}[{q.window}]))",
)
# Samples can differ as many times as there are samples only if an earlier one is compared too.
_REACH: Final = metrics.CPU_USAGE.query(
    "reach of a rate",
    AnyLabels,
    lambda m, q: f"max(changes({m}[{q.window}]) - count_over_time({m}[{q.window}]))",
)


def read_scraping(client: PrometheusClient, window: Span, usual_interval: float) -> Scraping:
    with client.pool() as pool:
        lent = pool.submit(client.instant, _LENT_NAMES, window.last(2 * STEP))
        interval = _interval(client, window.last(RECENT_SECONDS)) or usual_interval
        names = {labels.get("container", "") for labels, _ in lent.result()}
    scraping = Scraping(interval=interval, lent_names=tuple(sorted(names)))
    if scraping.is_sparse:
        return scraping
    excesses = client.instant(_REACH, window.last(2 * STEP))
    return replace(scraping, reaches_back=any(excess >= 0 for _, excess in excesses))


def _interval(client: PrometheusClient, recent: Span) -> float | None:
    """Measured on the raw samples of the pod that has the most."""

    def fullest(m: str, q: Scope) -> str:
        return f"topk(1, max {by(*POD_NAME)} (count_over_time({m}[{q.window}])))"

    for metric in (metrics.CPU_USAGE, metrics.MEMORY_USAGE):
        if rows := client.instant(metric.query("most sampled pod", AnyLabels, fullest), recent):
            pod, _ = max(rows, key=lambda row: row[1])
            matchers = [one_of(label, [value]) for label, value in pod.items()]
            raw = client.samples(metric.samples("scrape interval", AnyLabels), recent, matchers)
            return scrape_interval(points for _, points in raw)
    return None


def scrape_interval(series: Iterable[Sequence[tuple[float, float]]]) -> float | None:
    """The mean time between samples, outages aside. cAdvisor's own timestamps are uneven."""
    gaps = [b - a for points in series for (a, _), (b, _) in pairwise(points) if b > a]
    if not gaps:
        return None
    usual = median(gaps)
    return max(1.0, round(fmean(gap for gap in gaps if gap < 1.9 * usual)))


def current(sightings: Sequence[tuple[Row, Hashable, float]], interval: float) -> list[Row]:
    """Of (row, exporter, last sample), the rows that their exporter's latest scrape still had.

    Without staleness markers a series lingers for five minutes. Remote write delivers a scrape in
    pieces, though, so where scrapes are frequent a row may miss one.
    """
    latest: dict[Hashable, float] = {}
    for _, exporter, seen in sightings:
        latest[exporter] = max(seen, latest.get(exporter, seen))
    slack = min(1.5 * interval, STEP / 2)
    replaced_before = max(latest.values(), default=0.0) - max(interval, slack)
    return [
        row
        for row, exporter, seen in sightings
        if latest[exporter] > replaced_before and seen >= latest[exporter] - slack
    ]
