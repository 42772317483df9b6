"""Invented days that share one server, ten days apart.

Each has node `a`, an m5.xlarge at $0.192 an hour, and on it the pod `db-0`, unless it asks not to.
"""

from collections import Counter
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property

import msgspec
import pytest

from tests.support.cluster import Cluster, Container
from tonnage.allocation.engine import cost_cluster
from tonnage.model.allocation import Policy
from tonnage.model.days import DayFacts
from tonnage.model.sources import Source
from tonnage.sources.http.connection import connect
from tonnage.sources.reader import read_day
from tonnage.sources.readers import history_for

FIRST = date(2024, 1, 10)
NODE_DAY = 4.608
SMALL = Container(cpu=1, memory=2, cpu_used=0.25, memory_used=1)
DAYS = []


class DayCluster(Cluster):
    def during(self, since, until):
        """The life from one hour of the day up to, and without, another."""
        return 24 - since, 24 - until + self.interval / 3600

    def hour(self, at):
        return 24 - (self.end - at) / 3600

    def drop(self, is_lost):
        """Lose the samples for which `is_lost(series, hour of the day)`."""

        def thinned(series):
            kept = [each for each in series.samples if not is_lost(series, self.hour(each[0]))]
            return [series._replace(samples=kept)]

        self.rewrite(thinned)


class Day:
    def __init__(self, build, *, bare=False, **options):
        self._build, self._bare, self._options = build, bare, options
        self.date = FIRST + timedelta(days=10 * len(DAYS))
        self.start = datetime.combine(self.date, time(), UTC)
        DAYS.append(self)

    @cached_property
    def cluster(self):
        cluster = DayCluster(self.start.timestamp() + 86_400, **self._options)
        if not self._bare:
            cluster.node("a")
            cluster.pod("shop", "db-0", "a", SMALL, owner="StatefulSet/db")
        self._build(cluster)
        return cluster

    def read(self, url, *, days_later=0, now=None, **options):
        with reader(url, **options) as history:
            day = self.date + timedelta(days=days_later)
            facts = read_day(history, day, now or self.start + timedelta(days=5))
        assert msgspec.json.decode(msgspec.json.encode(facts), type=DayFacts) == facts
        return facts


def day(**options):
    return lambda build: Day(build, **options)


@contextmanager
def reader(url, on_query=None, **fields):
    source = Source(**{"type": "prometheus", "url": url, **fields})
    with connect(source, allow_loopback=True) as connection:
        yield history_for(connection, source, on_query)


def costs(facts, **policy):
    """Each workload's cost by its name, and what is left as `rest`."""
    allocation = cost_cluster(facts.inventory, Policy(**policy)).allocation
    found = Counter()
    for workload, cost in zip(facts.inventory.workloads, allocation.workloads, strict=True):
        found[workload.name] += cost.cost
    found["rest"] = sum(node.idle_cost + node.unallocated_cost for node in allocation.nodes)
    return pytest.approx({name: cost for name, cost in found.items() if abs(cost) > 1e-12})


def pod_hours(facts):
    found = Counter()
    for placement in facts.inventory.placements:
        found[facts.inventory.workloads[placement.workload].name] += placement.hours
    return pytest.approx(dict(found))


def warned(facts):
    return {notice.code: notice.message for notice in facts.inventory.warnings}
