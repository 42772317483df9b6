"""Works out every run of every container in the window."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Final

from tonnage.sources.prometheus.client import Points, PrometheusClient
from tonnage.sources.prometheus.labels import Cgroup, Host
from tonnage.sources.prometheus.needs import CPU, MEMORY
from tonnage.sources.prometheus.repair import mean_and_high, mean_and_peak, read_raw
from tonnage.sources.prometheus.runs import Life, Run
from tonnage.sources.prometheus.survey import Survey
from tonnage.sources.prometheus.timing import STEP
from tonnage.sources.prometheus.usage_figures import YOUNG_SAMPLES, FigureReader, Figures

_POD_UID: Final = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")


class UsageReader:
    def __init__(self, client: PrometheusClient, survey: Survey, matchers: Sequence[str]) -> None:
        self._client, self._survey, self._matchers = client, survey, matchers
        self._scraping, self._ceilings = survey.scraping, survey.ceilings

    def runs(self) -> list[Run]:
        figures = FigureReader(self._client, self._survey, self._matchers).read()
        runs = {
            cgroup: self._run(cgroup, life, figures)
            for cgroup, life in figures.lives.items()
            if cgroup.exported_container or cgroup.container not in self._scraping.lent_names
        }
        self._repair_cpu(runs, figures)
        self._repair_memory(runs, figures)
        return list(runs.values())

    def _run(self, cgroup: Cgroup, life: Life, figures: Figures) -> Run:
        uid = _POD_UID.search(cgroup.id)
        cpu_mean, cpu_high = self._cpu(cgroup, life, figures)
        means = figures.pooled_memory_means if cgroup in figures.doubled else figures.memory_means
        return Run(
            namespace=cgroup.exported_namespace or cgroup.namespace,
            pod=cgroup.exported_pod or cgroup.pod,
            container=cgroup.exported_container or cgroup.container,
            uid=uid[1].replace("_", "-") if uid else "",
            host=Host(cgroup.exported_node, cgroup.node, cgroup.exported_instance, cgroup.instance),
            spans=life.spans(figures.seen.get(cgroup)),
            cpu_mean=cpu_mean,
            cpu_high=cpu_high,
            memory_mean=means.get(cgroup),
            memory_peak=figures.memory_peaks.get(cgroup),
        )

    def _cpu(
        self, cgroup: Cgroup, life: Life, figures: Figures
    ) -> tuple[float | None, float | None]:
        if not life.seconds:
            return None, None
        mean, ceiling = self._mean_cpu(cgroup, life, figures), self._ceilings.cpu
        high = figures.cpu_high.get(cgroup, inf)
        if high > ceiling:
            return mean, mean if life.seconds < 2 * STEP else None
        if life.seconds < 2 * STEP and not self._scraping.is_sparse:
            # Prometheus spreads a short run's work over the whole of a step.
            return mean, max(high, mean or 0.0)
        return mean, high

    def _mean_cpu(self, cgroup: Cgroup, life: Life, figures: Figures) -> float | None:
        # An old series also looks new after a time without scrapes.
        is_young = life.seconds <= YOUNG_SAMPLES * self._scraping.interval
        if is_young and cgroup in figures.young_cpu:
            return figures.young_cpu[cgroup]
        is_doubled = cgroup in figures.doubled
        if is_doubled and not cgroup.is_one_counter:
            increases = dict(figures.cpu_by_bucket.get(cgroup, ()))
            return life.mean_rate(increases, figures.seen.get(cgroup))
        if not is_doubled and life.fills_window:
            rise, seconds = figures.cpu_increases.get(cgroup), self._survey.window.seconds
        else:
            rise = figures.cpu_rises.get(cgroup)
            seconds = life.first_to_last(figures.seen.get(cgroup))
        return rise / seconds if rise is not None and seconds > 0 else None

    def _repair_cpu(self, runs: Mapping[Cgroup, Run], figures: Figures) -> None:
        """A server takes a counter's glitch for a reset, and lets a NaN spoil an increase."""
        most = self._ceilings.cpu_of_a_node
        doubtful = (runs.keys() & figures.cpu_resets) | {
            cgroup
            for cgroup, run in runs.items()
            if figures.lives[cgroup].samples > 1
            and (run.cpu_mean is None or not 0 <= run.cpu_mean <= most)
        }
        for cgroup in doubtful:
            runs[cgroup].cpu_mean = None
        for cgroup, points in self._raw(CPU, doubtful):
            run = runs[cgroup]
            run.cpu_mean, run.cpu_high = mean_and_high(points, self._ceilings.cpu)

    def _repair_memory(self, runs: Mapping[Cgroup, Run], figures: Figures) -> None:
        ceiling = self._ceilings.memory_bytes
        doubtful = (runs.keys() & figures.negative_memory.keys()) | {
            cgroup
            for cgroup, run in runs.items()
            if (run.memory_mean is None) != (run.memory_peak is None)
            or (run.memory_peak or 0) > ceiling
        }
        for cgroup in doubtful:
            runs[cgroup].memory_mean = runs[cgroup].memory_peak = None
        for cgroup, points in self._raw(MEMORY, doubtful):
            run = runs[cgroup]
            run.memory_mean, run.memory_peak = mean_and_peak(points, ceiling)

    def _raw(self, metric: str, cgroups: set[Cgroup]) -> Iterable[tuple[Cgroup, Points]]:
        return read_raw(self._client, metric, cgroups, self._survey.window, self._matchers)
