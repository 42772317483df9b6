"""A mean is of the time that a container ran, whatever was missed or doubled in scraping it."""

import math
from itertools import pairwise

import pytest

from tests.sources.prometheus.scenarios import by_name, relabelled, scenario
from tests.support.cluster import CPU, MEMORY, Container

APP = Container("app", 2, 4, 0.4, 1)
# Hours before the end: when the pod ran, and when nothing was scraped.
OUTAGES = {
    "at the end of the window": ((24, 0), (1.75, 0.5)),
    "at the start of the window": ((24, 0), (23.5, 22.25)),
    "just after the pod began": ((5.5, 0), (5.25, 4.25)),
    "across two buckets, which are all that it has": ((3.5, 0), (3, 1)),
    "in a pod that is younger than one bucket": ((1.9, 0), (1.5, 0.6)),
    "for most of the window": ((24, 0), (23, 1)),
}


def without_scrapes(cluster, since, until):
    def change(series):
        kept = [(t, v) for t, v in series.samples if not until < (cluster.end - t) / 3600 < since]
        return [series._replace(samples=kept) if series.name in (CPU, MEMORY) else series]

    cluster.rewrite(change)


def with_outages(interval, jobs):
    """One pod for each outage, named by its place in the list."""

    @scenario(interval=interval)
    def build(cluster):
        done = cluster.series
        for number, (life, outage) in enumerate(OUTAGES.values()):
            cluster.series = []
            cluster.pod("x", f"p{number}", "a", APP, life=life)
            without_scrapes(cluster, *outage)
            done += cluster.series
        cluster.series = [relabelled(series, job=job) for series in done for job in jobs]

    return build


@pytest.mark.parametrize(
    "cluster",
    [with_outages(60, "a"), with_outages(300, "a"), with_outages(300, "ab")],
    ids=["every minute", "every five minutes", "by two jobs"],
)
def test_an_outage_anywhere_in_a_pods_life_leaves_its_mean_as_it_was(store, cluster):
    rows = by_name(cluster.result(store).workloads)
    cpu = {where: rows[f"p{number}"].cpu_usage for number, where in enumerate(OUTAGES)}
    assert cpu == pytest.approx(dict.fromkeys(OUTAGES, 0.4), rel=0.01)
    assert {row.memory_usage_gib for row in rows.values()} == {1}


@scenario()
def a_long_outage(cluster):
    cluster.deployment("x", "web", ["a"], APP)
    without_scrapes(cluster, 22, 2)


def test_time_without_scrapes_is_not_history_to_right_size_by(store):
    result = a_long_outage.result(store)
    assert result.rightsizing == []
    assert "short_history" in {notice.code for notice in result.warnings}


def ended_runs(cluster):
    """Each pod's container ran once, some hours ago, and has not started again."""
    for minutes in (5, 10, 30):
        pod = cluster.pod("x", f"ran-{minutes}", "a", Container("app", 2, 4))
        cluster.usage(pod, "a", APP, (9 + minutes / 60, 9))
    pod = cluster.pod("x", "then-unseen", "a", Container("app", 2, 4))
    cluster.usage(pod, "a", APP, (18, 12.25))
    without_scrapes(cluster, 13.5, 12.5)


@pytest.mark.parametrize("cluster", [scenario(interval=s)(ended_runs) for s in (60, 300)])
def test_a_run_that_has_ended_uses_what_it_used_between_its_samples(store, cluster):
    rows = cluster.result(store).workloads
    assert [row.cpu_usage for row in rows] == pytest.approx([0.4] * 4, rel=0.01)


@scenario()
def one_negative_sample(cluster):
    used = Container("app", 2, 4, 0.4, lambda ago: -20 if ago == 7 else 1)
    cluster.pod("x", "web", "a", used)


def test_a_negative_sample_too_small_to_make_a_mean_negative_is_left_out(store):
    (row,) = one_negative_sample.result(store).workloads
    assert row.memory_usage_gib == 1


@scenario()
def renamed_job(cluster):
    def change(series):
        halves = {"old": series.samples[:73], "new": series.samples[73:]}
        return [relabelled(series._replace(samples=s), job=job) for job, s in halves.items()]

    def level(ago):
        return 2 if ago >= 18 else 1

    cluster.pod("x", "web", "a", Container("app", 2, 4, level, level))
    cluster.cgroup(level, level, id="/", node="a")
    cluster.rewrite(change)


def test_a_container_or_node_whose_series_is_replaced_has_the_mean_of_both_by_their_time(store):
    result = renamed_job.result(store)
    for row in (*result.workloads, *result.nodes):
        assert (row.cpu_usage, row.memory_usage_gib) == pytest.approx((1.25, 1.25), rel=0.01)


@scenario(interval=60)
def thinned(cluster):
    """Neither is scraped less often than the pod that is there all day."""
    cluster.pod("x", "all-day", "a", APP)
    whole_day = cluster.series
    for name, life, outage in (
        ("two-like-buckets", (17, 11), (15.5, 12.5)),
        ("young", (3, 0), (0.9, 0.1)),
        ("ended-lately", (0.8, 0.6), (0, 0)),
    ):
        cluster.series = []
        cluster.usage(cluster.pod("x", name, "a", Container("app", 2, 4)), "a", APP, life)
        without_scrapes(cluster, *outage)
        whole_day += cluster.series
    cluster.series = whole_day


def test_an_outage_or_an_end_does_not_pass_for_slower_scraping(store):
    workloads = thinned.inventory(store).workloads
    hours = {workload.name: workload.history.hours for workload in workloads}
    expected = {"all-day": 24, "two-like-buckets": 3, "young": 2.2, "ended-lately": 0.2}
    assert hours == pytest.approx(expected, abs=0.05)
    assert [row.cpu_usage for row in thinned.result(store).workloads] == pytest.approx([0.4] * 4)


@scenario()
def new_images(cluster):
    """Only a label that Tonnage does not ask for tells each pod's two counters apart."""
    for pod, labels in (("anonymous", {}), ("one-id", {"id": "/app"})):
        cluster.pod("x", pod, "a", Container("app", 2, 4))
        names = {"namespace": "x", "pod": pod, "container": "app", "node": "a", **labels}
        cluster.cgroup(0.4, 1, (48, 9), image="old", **names)
        cluster.cgroup(0.4, 1, (9, 0), image="new", **names)


def test_two_counters_under_one_containers_labels_are_not_taken_for_one(store):
    rows = new_images.result(store).workloads
    assert [row.cpu_usage for row in rows] == pytest.approx([0.4] * 2, rel=0.01)


def changed(cluster, name, container, change, life=None):
    """Adds a pod whose usage series are what `change` makes of each."""
    pod, before = cluster.pod("x", name, "a", Container("app", 2, 4)), len(cluster.series)
    cluster.usage(pod, "a", container, life)
    cluster.series[before:] = [new for old in cluster.series[before:] for new in change(old)]


def with_replica_for(samples):
    return lambda s: [s, relabelled(s._replace(samples=s.samples[-samples:]), replica="b")]


def with_sample(metric, place, value):
    def change(series):
        samples = list(series.samples)
        samples[place] = samples[place][0], value(samples[place][1])
        return [series._replace(samples=samples) if series.name == metric else series]

    return change


@scenario(interval=60)
def hard_cases(cluster):
    def until(hours, before, after):
        return lambda ago: before if ago >= hours else after

    rising = Container("app", 2, 4, until(6, 1, 3), until(6, 1, 3))
    changed(cluster, "late-replica", rising, with_replica_for(360))
    young = Container("app", 2, 4, until(1 / 6, 0.1, 1), 1)
    changed(cluster, "young-replica", young, with_replica_for(10), (0.5, 0))

    def gap(series):
        return [series._replace(samples=series.samples[:11] + series.samples[30:])]

    burst = Container("app", 2, 4, lambda ago: 1 if 1 / 6 <= ago < 0.5 else 0.2, 1)
    changed(cluster, "young-gap", burst, gap, (2 / 3, 0))

    def gap_into_the_last_step(series):
        return [series._replace(samples=series.samples[:5] + series.samples[-2:])]

    changed(cluster, "young-late-gap", APP, gap_into_the_last_step, (1 / 3, 0))
    changed(cluster, "infinite", APP, with_sample(MEMORY, 99, lambda _: math.inf))
    # The window's first sample, of a counter that is two days old.
    changed(cluster, "first-zero", APP, with_sample(CPU, -1440, lambda _: 0), (47, 0))
    changed(cluster, "last-high", APP, with_sample(CPU, -1, lambda value: value + 200_000))


@pytest.mark.parametrize(
    ("pod", "cpu", "memory"),
    [
        ("late-replica", (18 * 1 + 6 * 3) / 24, 1.5),
        ("young-replica", (20 * 0.1 + 10 * 1) / 30, 1),
        ("young-gap", (20 * 1 + 20 * 0.2) / 40, 1),
        ("young-late-gap", 0.4, 1),
        ("infinite", 0.4, 1),
        ("first-zero", 0.4, 1),
        ("last-high", 0.4, 1),
    ],
)
def test_a_partial_replica_a_gap_or_a_bad_end_leaves_the_true_mean(store, pod, cpu, memory):
    row = by_name(hard_cases.result(store).workloads)[pod]
    assert (row.cpu_usage, row.memory_usage_gib) == pytest.approx((cpu, memory), rel=0.01)


@scenario(interval=60)
def once_scraped_more_often(cluster):
    cluster.pod("x", "all-day", "a", APP)
    pods = {hours: cluster.pod("x", f"ran-{hours}", "a", Container()) for hours in (0.5, 3, 9)}
    cluster.interval = 15
    for hours, pod in pods.items():
        cluster.usage(pod, "a", APP, (10.3 + hours, 10.3))


def test_a_past_run_that_was_scraped_more_often_is_not_taken_for_a_longer_one(store):
    workloads = once_scraped_more_often.inventory(store).workloads
    hours = [workload.history.hours for workload in workloads]
    assert hours == pytest.approx([24, 0.5, 3, 9], rel=0.02)
    rows = once_scraped_more_often.result(store).workloads
    assert [row.cpu_usage for row in rows] == pytest.approx([0.4] * 4, rel=0.02)


def scraped_more_often_of_late(cluster):
    """Every 15 seconds for the last three minutes."""

    def denser(series):
        added = [
            (at + (later - at) * part, value + (following - value) * part)
            for (at, value), (later, following) in pairwise(series.samples[-4:])
            for part in (0.25, 0.5, 0.75)
        ]
        return [series._replace(samples=sorted([*series.samples, *added]))]

    cluster.pod("shop", "db", "a", Container(cpu_used=0.5, memory_used=1))
    cluster.rewrite(denser)


ALONE = scenario(interval=60)(scraped_more_often_of_late)


@scenario(interval=60)
def beside_a_job(cluster):
    scraped_more_often_of_late(cluster)
    cluster.pod("shop", "job", "a", Container(cpu_used=1, memory_used=1), life=(9, 5))


@pytest.mark.parametrize("cluster", [ALONE, beside_a_job], ids=["alone", "beside a job"])
def test_closer_samples_of_late_do_not_shorten_a_run_that_fills_the_window(store, cluster):
    inventory = cluster.inventory(store)
    assert inventory.workloads[0].history.hours == 24
    assert inventory.placements[0].cpu_usage == pytest.approx(0.5, rel=0.001)
