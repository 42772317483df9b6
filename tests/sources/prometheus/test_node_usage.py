"""The server adds up a steady node's usage, and any other node's is read step by step."""

import math

import pytest

from tests.sources.prometheus.scenarios import relabelled, scenario
from tests.support.cluster import CPU, GIB, MEMORY, Container
from tonnage.sources.prometheus import node_usage


def cpu(ago):
    """A mean of 1.05 cores."""
    return 2.2 if 3 < ago <= 4 else 1


def memory(ago):
    """A mean of 4.25 GiB."""
    return 10 if 5 < ago <= 6 else 4


def spoiled(metric, value):
    def change(series):
        samples = [(at, value if n == 50 else was) for n, (at, was) in enumerate(series.samples)]
        return [series._replace(samples=samples) if series.name == metric else series]

    return change


def halves(label):
    def change(series):
        middle = len(series.samples) // 2
        parts = {"old": series.samples[:middle], "new": series.samples[middle:]}
        return [relabelled(series._replace(samples=s), **{label: v}) for v, s in parts.items()]

    return change


STEADY = {
    "plain": lambda series: [series],
    "two-replicas": lambda series: [relabelled(series, replica=name) for name in "01"],
}
UNSTEADY = {
    "gap": lambda series: [series._replace(samples=series.samples[:40] + series.samples[46:])],
    "nan": spoiled(MEMORY, math.nan),
    "negative": spoiled(MEMORY, -20 * GIB),
    "huge-memory": spoiled(MEMORY, 1.8e19),
    "huge-cpu": spoiled(CPU, 1.8e19),
    "zero-cpu": spoiled(CPU, 0),
    "new-job": halves("job"),
    "new-address": halves("instance"),
    "late-replica": lambda series: [
        series,
        relabelled(series._replace(samples=series.samples[-9:]), replica="1"),
    ],
}


def nodes(cluster):
    cluster.pod("x", "p", "a", Container())
    for name, change in (STEADY | UNSTEADY).items():
        cluster.node(name)
        cluster.cgroup(cpu, memory, (24.5, 0), id="/", node=name)
        cluster.series[-2:] = [new for old in cluster.series[-2:] for new in change(old)]


CLUSTERS = [scenario(interval=seconds)(nodes) for seconds in (60, 300)]


@pytest.mark.parametrize("cluster", CLUSTERS)
@pytest.mark.parametrize("most_named", [100, 1], ids=["few others", "many others"])
def test_either_way_a_node_has_its_own_mean_and_peak(store, cluster, most_named, monkeypatch):
    monkeypatch.setattr(node_usage, "_MOST_NAMED_HOSTS", most_named)
    for node in cluster.inventory(store).nodes[1:]:
        figures = node.cpu_usage, node.cpu_peak, node.memory_usage_bytes, node.memory_peak_bytes
        assert figures == pytest.approx((1.05, 2.2, 4.25 * GIB, 10 * GIB), rel=0.005), node.name
        assert 23.5 <= node.usage_hours <= 24, node.name


def test_no_step_of_a_steady_node_is_sent(store):
    texts = {}
    CLUSTERS[1].inventory(store, on_query=texts.__setitem__)
    assert all(name not in texts["node memory"] for name in STEADY)
    assert all(name in texts["node memory"] for name in ("gap", "negative", "new-address"))
