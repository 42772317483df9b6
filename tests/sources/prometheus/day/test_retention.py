"""How far back a store goes, and which labels it has."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.sources.prometheus.day.days import SMALL, costs, day, reader
from tests.support.cluster import Cluster
from tests.support.loopback import Reply, serve
from tests.support.prometheus import SERVERS, running
from tonnage.model.sources import Source
from tonnage.sources.http.connection import connect
from tonnage.sources.reader import read_day
from tonnage.sources.readers import label_checks


@day(bare=True, cluster="young")
def young(cluster):
    cluster.node("a", life=cluster.during(23.5, 48))


def test_the_oldest_day_is_the_first_with_any_node(store):
    with reader(store, selector='cluster="young"') as history:
        for later in (timedelta(hours=23, minutes=40), timedelta(days=1), timedelta(days=300)):
            assert history.oldest_day(young.start + later) == young.date
        assert history.oldest_day(young.start) is None


@pytest.mark.parametrize("server", SERVERS)
def test_a_server_that_is_collecting_now_gives_today_and_its_retention(server):
    cluster = Cluster(time.time() // 60 * 60, hours=25, interval=60)
    cluster.node("a")
    cluster.pod("shop", "web", "a", SMALL)
    with running(server, cluster.series) as url, reader(url) as history:
        now = cluster.at
        days = [read_day(history, now.date() - timedelta(days=ago), now) for ago in (0, 1)]
        assert history.retention_days() == 100 * 365
    hours = (now.hour * 12 + now.minute // 5) / 12
    assert days[0].coverage == pytest.approx(hours / 24)
    assert costs(days[0]) == ({"web": hours * 0.192} if hours else {})
    assert days[1].coverage > 0


@pytest.mark.parametrize(
    ("reply", "days"),
    [
        (Reply({"status": "success", "data": {"storageRetention": "1w3d or 50GiB"}}), 10),
        (Reply({"status": "success", "data": {"storageRetention": "50GiB"}}), None),
        (Reply(b'flag{name="retentionPeriod", value="2", is_set="true"} 1\n'), 62),
        (Reply(b"", 404), None),
        (Reply(b"", 403), None),
    ],
)
def test_retention_is_unknown_unless_the_server_gives_a_time(reply, days):
    with serve(lambda _: reply) as server, reader(server.url) as history:
        assert history.retention_days() == days


@day()
def labelled(cluster):
    cluster.labelled("pod", {"team": "red"}, namespace="shop", pod="db-0")
    cluster.labelled("namespace", {"acme_io_costCenter": "7"}, namespace="shop")


def checks(url, at, *keys):
    source = Source(type="prometheus", url=url)
    with connect(source, allow_loopback=True) as connection:
        return label_checks(connection, source, at, keys)


def test_each_label_key_is_given_the_allow_list_entry_that_it_needs(store):
    keys = "team", "acme.io/costCenter", 'a.io/"owner'
    team, centre, owner = checks(store, labelled.cluster.at, *keys)
    assert (team.status, centre.status, owner.status) == ("ok", "ok", "warning")
    assert "namespaces=[acme.io/costCenter]" in centre.detail
    assert '--metric-labels-allowlist=nodes=[*],pods=[a.io/"owner],namespaces=[' in owner.fix


def test_a_source_that_refuses_is_a_failed_check():
    at = datetime(2026, 1, 1, tzinfo=UTC)
    with serve(lambda _: Reply(b"", 401)) as server:
        assert [check.status for check in checks(server.url, at, "team")] == ["failed"]
