"""Restarts, short runs and uneven scraping, in the default window of a week."""

import pytest

from tests.sources.prometheus.scenarios import by_name, relabelled, scenario, warned
from tests.support.cluster import CPU, MEMORY, Container

APP = Container("app", 2, 4, 0.4, 1)


def usage(row):
    return row.cpu_usage, row.memory_usage_gib


def week_of(name):
    """The rest of the week holds other scenarios."""
    return {"window": "7d", "selector": f'case="{name}"'}


def restarts(cluster, ids):
    side = Container("side", 0.1, 0.1, 0.01, 0.1)
    pod = cluster.pod("x", "loop", "a", Container("app", 2, 4), side)
    names = {"namespace": "x", "pod": pod["pod"], "container": "app", "node": "a"}
    for run in range(12):
        life = (4 - run / 3 - 1 / 60, 4 - (run + 1) / 3)
        cluster.cgroup(0.4, 1, life, name=f"c{run}", id=f"/c{run}" * ids, **names)


@scenario(hours=4, interval=60, case="ids")
def restarts_with_ids(cluster):
    restarts(cluster, ids=True)


@scenario(hours=4, interval=60, case="names")
def restarts_with_names(cluster):
    restarts(cluster, ids=False)


@pytest.mark.parametrize("cluster", [restarts_with_ids, restarts_with_names])
def test_a_container_that_keeps_restarting_counts_for_all_its_runs(store, cluster):
    (row,) = cluster.result(store, **week_of(cluster.cluster.labels["case"])).workloads
    # Each run is seen for 19 minutes in 20.
    assert usage(row) == pytest.approx((0.4 * 0.95 + 0.01, 0.95 + 0.1), rel=0.02)


@scenario(hours=3, interval=15, case="jobs")
def a_slower_second_job(cluster):
    def twice(series):
        slower = relabelled(series, id="")._replace(samples=series.samples[::4])
        return [series, slower] if series.name in (CPU, MEMORY) else [series]

    cluster.pod("x", "web", "a", APP)
    cluster.rewrite(twice)


def test_a_second_job_that_scrapes_less_often_does_not_raise_cpu(store):
    (row,) = a_slower_second_job.result(store, **week_of("jobs")).workloads
    assert usage(row) == pytest.approx((0.4, 1), rel=0.01)


@scenario()
def unscraped_nodes(cluster):
    for name, life in (("dark", None), ("new", (1 / 12, 0))):
        cluster.node(name, life=life)
        cluster.deployment("x", name, ["a"], APP)
        cluster.deployment("x", name, [name], Container("app", 2, 4), life=life, revision="2")


def test_a_pod_on_a_node_that_is_not_scraped_might_be_the_busiest(store):
    result = unscraped_nodes.result(store)
    assert {row.name: row.recommended_cpu_request for row in result.rightsizing} == {"new": 0.5}
    assert any("1 of 3 nodes, such as dark" in notice.message for notice in result.warnings)


@scenario()
def rows_by_core(cluster):
    def by_core(series):
        cores = [relabelled(series, cpu=f"cpu0{core}") for core in range(4)]
        return cores if series.name == CPU else [series]

    cluster.deployment("x", "web", ["a"], APP)
    cluster.cgroup(0.45, 1.2, id="/", node="a")
    cluster.rewrite(by_core)


def test_one_cores_row_does_not_pass_for_a_containers_cpu(store):
    result = rows_by_core.result(store)
    assert usage(by_name(result.workloads)["web"]) == (None, 1)
    assert [row.recommended_cpu_request for row in result.rightsizing] == [None]
    assert (result.idle_nodes, "missing_usage" in warned(result)) == ([], True)
