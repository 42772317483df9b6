"""One day, scraped in every odd way, always costs the same."""

from datetime import timedelta

import pytest

from tests.sources.prometheus.day.days import NODE_DAY, SMALL, Day, costs, day, reader, warned
from tests.sources.prometheus.scenarios import relabelled
from tests.support.cluster import GIB, Container
from tests.support.loopback import Reply, serve
from tests.support.prometheus import running
from tonnage.model.errors import SourceError
from tonnage.sources.prometheus import shards
from tonnage.sources.reader import read_day


def shop(cluster):
    """The pod cache-0 is made again at noon, three times the size, and leaves at 18:00."""
    cluster.node("b", life=cluster.during(6, 12))
    cluster.deployment("shop", "web", ["b"], SMALL, life=cluster.during(6, 12))
    large = Container(cpu=3, memory=6, cpu_used=2, memory_used=5)
    for container, hours in ((SMALL, (0, 12)), (large, (12, 18))):
        life = cluster.during(*hours)
        cluster.pod("shop", "cache-0", "a", container, owner="StatefulSet/cache", life=life)


def assert_is_the_shop(facts):
    assert facts.coverage == 1
    assert costs(facts) == {"db": NODE_DAY * 24 / 54, "cache": NODE_DAY * 30 / 54, "web": 1.152}
    usage = sorted((p.cpu_usage, p.memory_usage_bytes / GIB) for p in facts.inventory.placements)
    assert usage == [pytest.approx(each, rel=0.03) for each in [(0.25, 1)] * 3 + [(2, 5)]]
    assert warned(facts) == {}


def shop_where(change=lambda series: [series], **options):
    @day(**options)
    def build(cluster):
        shop(cluster)
        cluster.rewrite(change)

    return build


def moves(series):
    """Three minutes into a step."""
    halves = {"old": [], "new": []}
    for at, value in series.samples:
        halves["old" if at % 86_400 < 30_180 and not halves["new"] else "new"].append((at, value))
    return [relabelled(series._replace(samples=s), instance=name) for name, s in halves.items()]


def labels_not_honoured(series):
    exporter = {"namespace": "monitoring", "pod": "exporter-0", "container": "main", "node": "a"}
    labels = {f"exported_{k}" if k in exporter else k: v for k, v in series.labels.items()}
    return [series._replace(labels=labels | exporter)]


def shifted(series, seconds):
    return series._replace(samples=[(at + seconds, value) for at, value in series.samples])


def some_scrapes_fail(series):
    kept = [each for each in series.samples if each[0] % 3600 not in (60, 3540)]
    return [series._replace(samples=kept) if series.name.startswith("kube_") else series]


@day()
def old_exporter(cluster):
    shop(cluster)
    merged = {}
    for series in cluster.series:
        series = series if series.name == "kube_pod_info" else relabelled(series, uid="")
        key = (series.name, *sorted(series.labels.items()))
        merged.setdefault(key, series._replace(samples=[])).samples.extend(series.samples)
    cluster.series = list(merged.values())


PLAIN = shop_where()
SHOPS = {
    **{f"every {s} seconds": shop_where(interval=s) for s in (15, 60, 120, 600)},
    "every 300 seconds": PLAIN,
    "off the step": shop_where(lambda series: [shifted(series, 137.25)]),
    "two exporters": shop_where(lambda s: [relabelled(s, job=job) for job in ("one", "two")]),
    "two replicas": shop_where(
        lambda s: [relabelled(shifted(s, n), replica=str(n)) for n in (3, 41)], interval=60
    ),
    "the exporter moves": shop_where(moves, interval=60),
    "some scrapes fail": shop_where(some_scrapes_fail, interval=60),
    "labels not honoured": shop_where(labels_not_honoured),
    "kube-state-metrics 1.x": old_exporter,
}


@pytest.mark.parametrize("oddity", SHOPS)
def test_odd_scraping_changes_no_cost(store, oddity):
    assert_is_the_shop(SHOPS[oddity].read(store))


@day()
def jitter(cluster):
    def stray(series):
        samples = [(at + (n % 3 - 1) / 2, value) for n, (at, value) in enumerate(series.samples)]
        return [series._replace(samples=samples)]

    cluster.rewrite(stray)


def test_five_minute_scrapes_that_stray_across_a_steps_end_leave_no_gap(store):
    facts = jitter.read(store)
    assert (facts.coverage, costs(facts)) == (1, {"db": NODE_DAY})


@pytest.mark.parametrize("oddity", ["every 60 seconds", "labels not honoured"])
def test_a_day_read_in_shards_by_several_workers_is_the_same_day(store, monkeypatch, oddity):
    scenario = SHOPS[oddity]
    whole = scenario.read(store)
    monkeypatch.setattr(shards, "PODS_A_SHARD", 1)
    with reader(store) as history:
        plan = history.plan(scenario.date, scenario.start + timedelta(days=2))
    parts = []
    for shard in range(plan.shards):
        with reader(store) as history:
            parts.append(history.read(plan, shard))
    assert plan.shards == 4
    assert history.assemble(plan, iter(parts)) == whole


def test_a_server_with_a_low_limit_on_samples_gives_the_same_day():
    with running("prometheus", PLAIN.cluster.series, "--query.max-samples=1500") as url:
        asked = []
        assert_is_the_shop(PLAIN.read(url, on_query=lambda name, _: asked.append(name)))
    assert asked.count("requests") > 1


@day()
def crowd(cluster):
    shop(cluster)
    for number in range(25):
        cluster.deployment(f"team-{number}", "app", ["a"], SMALL)


def test_the_number_of_queries_does_not_grow_with_workloads(store):
    few, many = [], []
    PLAIN.read(store, on_query=lambda name, _: few.append(name))
    crowd.read(store, on_query=lambda name, _: many.append(name))
    assert sorted(many) == sorted(few)


def without(metric, hours=(0, 25)):
    return Day(lambda c: c.drop(lambda s, hour: s.name == metric and hours[0] <= hour < hours[1]))


LACKING = {metric: without(metric) for metric in ("kube_pod_info", "kube_pod_status_phase")}
LAPSE = without("kube_pod_info", (3, 5))


@pytest.mark.parametrize("metric", LACKING)
def test_nodes_without_pods_are_an_error_that_names_the_metric(store, metric):
    with pytest.raises(SourceError, match=f"has no {metric}") as raised:
        LACKING[metric].read(store)
    assert raised.value.code == "no_pods"


def test_hours_with_nodes_and_no_pods_are_warned_of(store):
    assert "For 2.00 hours" in warned(LAPSE.read(store))["hours_without_pods"]


@day(cluster="prod")
def two_clusters(cluster):
    cluster.labels = {"cluster": "test"}
    cluster.node("z", life=cluster.during(2, 4))


def test_a_second_cluster_at_any_hour_is_refused_until_one_is_selected(store):
    with pytest.raises(SourceError, match='"prod", "test"'):
        two_clusters.read(store)
    assert costs(two_clusters.read(store, selector='cluster="prod"')) == {"db": NODE_DAY}


@day(bare=True)
def named_at_noon(cluster):
    for labels, node, hours in (({}, "a", (0, 12)), ({"cluster": "prod"}, "b", (12, 24))):
        cluster.labels = labels
        cluster.node(node, life=cluster.during(*hours))
        cluster.pod("shop", "web", node, SMALL, life=cluster.during(*hours))


def test_a_cluster_that_is_given_its_label_during_the_day_is_one_cluster(store):
    assert costs(named_at_noon.read(store)) == {"web": NODE_DAY}


@pytest.mark.parametrize("source_type", ["prometheus", "opencost"])
def test_a_refused_token_is_an_error_and_not_an_empty_day(source_type):
    with (
        serve(lambda _: Reply(b"", 401)) as server,
        reader(server.url, type=source_type) as history,
    ):
        for ask in (lambda now: read_day(history, PLAIN.date, now), history.oldest_day):
            with pytest.raises(SourceError, match="401"):
                ask(PLAIN.start + timedelta(days=2))
