"""How cAdvisor is scraped, which decides how its rates are taken."""

from collections.abc import Callable, Sequence
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tonnage.model.inventory import Node
from tonnage.model.units import GIB
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.labels import POD_NAME, AnyLabels, by
from tonnage.sources.prometheus.metrics import CPU, MEMORY
from tonnage.sources.prometheus.promql import Query, Scope, Span, duration, lookback, one_of
from tonnage.sources.prometheus.timing import RECENT_SECONDS, STEP, scrape_interval

# cAdvisor can be set to give a row for each core, and one core's would pass for the whole.
ALL_CORES: Final = 'cpu!~"cpu.+"'
WHOLE_NODE: Final = f'id="/",{ALL_CORES}'
# The other rows are the sums for a pod or a node, and the pause container.
CONTAINERS: Final = ('container!=""', 'container!="POD"', 'exported_container!="POD"', ALL_CORES)
# Past nodes may have been larger than any present one, so only a figure far beyond is impossible.
_BEYOND_THE_LARGEST_NODE: Final = 50
_LARGEST_CPU: Final = 4096
_LARGEST_MEMORY_BYTES: Final = 65_536 * GIB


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


class Ceilings(Struct, frozen=True):
    """The most that a believable figure can be."""

    cpu: float
    memory_bytes: float

    @property
    def cpu_of_a_node(self) -> float:
        """A container's mean above this is worth a closer look."""
        return self.cpu / _BEYOND_THE_LARGEST_NODE


def ceilings(nodes: Sequence[Node]) -> Ceilings:
    def ceiling(sizes: Sequence[float | None], largest: float) -> float:
        return min(largest, max(size or largest for size in sizes) * _BEYOND_THE_LARGEST_NODE)

    return Ceilings(
        ceiling([node.cpu for node in nodes], _LARGEST_CPU),
        ceiling([node.memory_bytes for node in nodes], _LARGEST_MEMORY_BYTES),
    )


def _probe(name: str, text: Callable[[str], str], metric: str, *matchers: str) -> Query[AnyLabels]:
    def samples(q: Scope) -> str:
        return f"{q.metric(metric, *CONTAINERS, *matchers)}[{q.window}]"

    return Query(name, AnyLabels, lambda q: text(samples(q)), POD_NAME)


_LENT_NAMES: Final = _probe(
    "renamed containers",
    "count by (container) (count_over_time({}))".format,
    MEMORY,
    'exported_container!=""',
)
# Samples can differ as many times as there are samples only if an earlier one is compared too.
_REACH: Final = _probe("reach of a rate", "max(changes({0}) - count_over_time({0}))".format, CPU)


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
    fullest = f"topk(1, max {by(*POD_NAME)} (count_over_time({{}})))".format
    for metric in (CPU, MEMORY):
        if rows := client.instant(_probe("most sampled pod", fullest, metric), recent):
            pod, _ = max(rows, key=lambda row: row[1])
            matchers = [one_of(label, [value]) for label, value in pod.items()]
            raw = client.samples(_probe("scrape interval", str, metric), recent, matchers)
            return scrape_interval(points for _, points in raw)
    return None
