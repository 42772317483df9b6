"""Works out every run of every container in the window."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Final

from tonnage.sources.prometheus.client import Points, PrometheusClient
from tonnage.sources.prometheus.labels import Cgroup, Host
from tonnage.sources.prometheus.lives import Life
from tonnage.sources.prometheus.metrics import CPU, MEMORY
from tonnage.sources.prometheus.repair import (
    mean_and_high,
    mean_and_peak,
    read_raw,
    without_odd_ends,
)
from tonnage.sources.prometheus.runs import Run
from tonnage.sources.prometheus.survey import Survey
from tonnage.sources.prometheus.timing import STEP
from tonnage.sources.prometheus.usage_figures import YOUNG_SAMPLES, FigureReader, Figures

# A mean this many cores above the 95th percentile is more often a bad sample than a burst.
_ODD_EXCESS_CORES: Final = 0.25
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
        memory_mean = figures.memory_means.get(cgroup)
        if cgroup in figures.doubled:
            memory_mean = life.mean_level(dict(figures.memory_by_bucket.get(cgroup, ())))
        return Run(
            namespace=cgroup.exported_namespace or cgroup.namespace,
            pod=cgroup.exported_pod or cgroup.pod,
            container=cgroup.exported_container or cgroup.container,
            uid=uid[1].replace("_", "-") if uid else "",
            host=Host(cgroup.exported_node, cgroup.node, cgroup.exported_instance, cgroup.instance),
            spans=life.spans(figures.edges.get(cgroup)),
            cpu_mean=cpu_mean,
            cpu_high=cpu_high,
            memory_mean=memory_mean,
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
        interval, edges = self._scraping.interval, figures.edges.get(cgroup)
        seconds, rise = life.first_to_last(edges), figures.cpu_rises.get(cgroup)
        mean = rise / seconds if rise is not None and seconds > 0 else None
        if cgroup in figures.doubled:
            # Its series may be different counters, so their rise together can only correct the
            # one interval that `increase` adds at a run's ends.
            high = life.mean_rate(dict(figures.cpu_by_bucket.get(cgroup, ())), edges)
            return high and min(high, max(mean or 0.0, high * (1 - 1 / life.samples)))
        # An old series also looks new after a time without scrapes.
        if life.seconds <= YOUNG_SAMPLES * interval and cgroup in figures.young_cpu:
            # No rate bridges a longer gap, so such a run is left to its raw samples.
            return figures.young_cpu[cgroup] if seconds < life.seconds + 2 * interval else None
        if not life.fills_window:
            return mean
        increase = figures.cpu_increases.get(cgroup)
        return increase and increase / self._survey.window.seconds

    def _repair_cpu(self, runs: Mapping[Cgroup, Run], figures: Figures) -> None:
        """A server takes a counter's glitch for a reset, and lets a NaN spoil an increase."""
        doubtful = (runs.keys() & figures.cpu_resets) | {
            cgroup
            for cgroup, run in runs.items()
            if figures.lives[cgroup].samples > 1 and not self._has_likely_cpu(run)
        }
        for cgroup in doubtful:
            runs[cgroup].cpu_mean = None
        for cgroup, points in self._raw(CPU, doubtful):
            run, sound = runs[cgroup], without_odd_ends(points, self._ceilings.cpu_of_a_node)
            run.cpu_mean, run.cpu_high = mean_and_high(sound, self._ceilings.cpu)

    def _has_likely_cpu(self, run: Run) -> bool:
        """A bad first or last sample looks like no reset, and only raises the mean."""
        usual = inf if run.cpu_high is None else run.cpu_high + _ODD_EXCESS_CORES
        most = min(usual, self._ceilings.cpu_of_a_node)
        return run.cpu_mean is not None and 0 <= run.cpu_mean <= most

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
