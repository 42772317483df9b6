"""One small shop, scraped in every odd way, always has the same costs and the same advice."""

import math
from datetime import timedelta

import pytest

from tests.sources.prometheus.scenarios import by_name, costs, relabelled, scenario, shop, warned
from tests.support.cluster import CPU, MEMORY, Container
from tonnage.model.errors import SourceError


def assert_is_the_shop(result):
    assert costs(result) == {"shop/Deployment/web": 70.08, "shop/StatefulSet/db": 70.08}
    web = by_name(result.workloads)["web"]
    assert (web.pods, web.cpu_request, web.memory_request_gib) == (2, 2, 4)
    assert (web.cpu_usage, web.memory_usage_gib) == pytest.approx((0.2, 1), rel=0.01)
    (advice,) = result.rightsizing
    assert advice.command == (
        "kubectl set resources deployment/web -n shop -c app --requests=cpu=125m,memory=640Mi"
    )
    # 46.72 for CPU falls by 7/8, and 23.36 for memory by 11/16.
    assert advice.monthly_saving == 56.94
    assert advice.history_hours == pytest.approx(24, abs=1)
    (node,) = result.nodes
    assert (node.name, node.cpu) == ("a", 4)
    assert (node.cpu_usage, node.memory_usage_gib) == pytest.approx((1, 7), rel=0.01)


def shop_where(change, **options):
    @scenario(**options)
    def build(cluster):
        shop(cluster)
        cluster.rewrite(lambda series: change(series, cluster))

    return build


def two_exporters(series, _):
    return [relabelled(series, job=job, instance=f"{job}:80") for job in ("one", "two")]


def a_replica_for_part_of_the_day(series, _):
    late = series._replace(samples=[(at - 7, value) for at, value in series.samples[-70:]])
    return [relabelled(series, replica="0"), relabelled(late, replica="1")]


def moves(label):
    def change(series, _):
        halves = {"old": series.samples[:130], "new": series.samples[130:]}
        return [relabelled(series._replace(samples=s), **{label: v}) for v, s in halves.items()]

    return change


def labels_not_honoured(*names):
    exporter = {"namespace": "monitoring", "pod": "exporter-0", "container": "main", "node": "z"}

    def change(series, _):
        labels = {f"exported_{k}" if k in names else k: v for k, v in series.labels.items()}
        return [series._replace(labels=labels | {name: exporter[name] for name in names})]

    return change


def uid_only_on_pod_info(series, _):
    return [series if series.name == "kube_pod_info" else relabelled(series, uid="")]


def cadvisor_with(**labels):
    return lambda series, _: [
        relabelled(series, **labels) if series.name in (CPU, MEMORY) else series
    ]


def an_outage(series, cluster):
    kept = [(at, v) for at, v in series.samples if not 9.2 < (cluster.end - at) / 3600 < 10]
    return [series._replace(samples=kept)]


def spoiled(*values):
    def change(series, _):
        if series.name not in (CPU, MEMORY):
            return [series]
        bad = dict(zip((24, 100, 200), values, strict=False))
        samples = [(at, bad.get(n, value)) for n, (at, value) in enumerate(series.samples)]
        return [series._replace(samples=samples)]

    return change


def a_counter_that_resets(series, _):
    if series.name != CPU:
        return [series]
    lost = series.samples[150][1]
    samples = [(at, v - lost if n > 150 else v) for n, (at, v) in enumerate(series.samples)]
    return [relabelled(series._replace(samples=samples), id="")]


def without_memory_id(series, cluster):
    return (
        [relabelled(series, id="")]
        if series.name == MEMORY
        else a_counter_that_resets(series, cluster)
    )


PLAIN = shop_where(lambda series, _: [series])
SHOPS = {
    "samples every five minutes": PLAIN,
    "samples every minute": shop_where(lambda series, _: [series], interval=60),
    "samples every ten minutes": shop_where(lambda series, _: [series], interval=600),
    "two exporters": shop_where(two_exporters),
    "a second replica for part of the day": shop_where(a_replica_for_part_of_the_day),
    "the exporter moves": shop_where(moves("instance")),
    "the job is renamed": shop_where(moves("job")),
    "labels not honoured": shop_where(labels_not_honoured("namespace", "pod", "container", "node")),
    "only the namespace not honoured": shop_where(labels_not_honoured("namespace")),
    "kube-state-metrics 1.x": shop_where(uid_only_on_pod_info),
    "cAdvisor known by address": shop_where(cadvisor_with(node="", instance="10.0.0.1:10250")),
    "cAdvisor with no node at all": shop_where(cadvisor_with(node="")),
    "an outage": shop_where(an_outage),
    "NaN": shop_where(spoiled(math.nan, math.nan, math.nan)),
    "impossible samples": shop_where(spoiled(1.8e19, -5e12, math.inf)),
    "a sample of zero": shop_where(spoiled(math.nan, 0.0)),
    "no id, and a counter that resets": shop_where(without_memory_id),
}


@pytest.mark.parametrize("oddity", SHOPS)
def test_odd_scraping_changes_no_cost_and_no_advice(store, oddity):
    result = SHOPS[oddity].result(store)
    assert_is_the_shop(result)
    assert warned(result) == {}


def test_a_moment_between_two_samples_gives_the_same_answer(store):
    assert_is_the_shop(PLAIN.result(store, at=PLAIN.cluster.at + timedelta(seconds=299.5)))


def test_a_window_longer_than_the_data_gives_the_same_answer(store):
    assert_is_the_shop(PLAIN.result(store, window="47h"))


def add_rows_that_are_no_container(cluster):
    shop(cluster)
    for series in [s for s in cluster.series if s.name in (CPU, MEMORY)]:
        cluster.series += [
            relabelled(series, container=name, id=f"{series.labels['id']}-{name}")
            for name in ("", "POD")
        ]


SUMS = scenario()(add_rows_that_are_no_container)


@scenario()
def renamed_sums(cluster):
    add_rows_that_are_no_container(cluster)
    rename = labels_not_honoured("namespace", "pod", "container", "node")
    cluster.pod("shop", "unscheduled", "", Container(), phase="Pending")
    cluster.rewrite(lambda series: rename(series, cluster))
    cluster.rewrite(lambda series: [relabelled(series, node="a")])


@pytest.mark.parametrize("sums", [SUMS, renamed_sums], ids=["plain", "renamed"])
def test_rows_for_the_whole_pod_and_the_pause_container_are_not_added(store, sums):
    assert_is_the_shop(sums.result(store))


@scenario()
def restart(cluster):
    web = Container(cpu=1, memory=2)
    for pod in cluster.deployment("shop", "web", ["a", "a"], web):
        cluster.usage(pod, "a", Container(cpu_used=0.1, memory_used=0.5), (24, 11))
        cluster.usage(pod, "a", Container(cpu_used=0.1, memory_used=0.5), (11.1, 0))
    db = Container(cpu=1, memory=8, cpu_used=0.8, memory_used=6)
    cluster.pod("shop", "db-0", "a", db, owner="StatefulSet/db")


def test_a_restart_under_a_new_id_neither_doubles_memory_nor_halves_cpu(store):
    assert_is_the_shop(restart.result(store))


@scenario(interval=60)
def lingering(cluster):
    shop(cluster)
    cluster.node("gone", life=(24, 0.05))
    cluster.deployment("shop", "web", ["a", "gone"], Container(), life=(1, 0.05), revision="old")


def test_what_went_three_minutes_ago_is_gone_though_no_marker_says_so(store):
    assert_is_the_shop(lingering.result(store))


@scenario(cluster="prod")
def two_clusters(cluster):
    shop(cluster)
    cluster.labels = {"cluster": 'te"st'}
    cluster.node("a", "m5.24xlarge", cpu=96)
    cluster.deployment("shop", "web", ["a"] * 3, Container(cpu=9, cpu_used=9, memory_used=2))
    cluster.cgroup(50, 50, id="/", node="a")
    cluster.gauge("kube_pod_resource_request", 9, namespace="shop", pod="db-0", resource="cpu")


def test_several_clusters_in_one_store_are_refused_and_listed(store):
    with pytest.raises(SourceError, match=r'cluster is "prod", "te\\"st"') as refusal:
        two_clusters.result(store)
    assert refusal.value.code == "several_clusters"


def test_a_selector_picks_one_cluster_out_of_every_metric(store):
    texts = []
    options = {"selector": 'cluster="prod"', "on_query": lambda _, text: texts.append(text)}
    assert_is_the_shop(two_clusters.result(store, **options))
    assert all(text.count("{") == text.count('cluster="prod"') > 0 for text in texts)


@scenario()
def a_local_and_a_remote_cluster(cluster):
    shop(cluster)
    cluster.labels = {"k8s_cluster_name": "edge"}
    cluster.node("b")


def test_a_cluster_without_the_label_is_not_merged_with_one_that_has_it(store):
    with pytest.raises(SourceError, match='k8s_cluster_name is "", "edge"'):
        a_local_and_a_remote_cluster.result(store)
    assert_is_the_shop(a_local_and_a_remote_cluster.result(store, selector='k8s_cluster_name=""'))
