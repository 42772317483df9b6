import csv
import io
from datetime import date

import pytest

from tests.support.days import (
    GROUPINGS,
    close,
    codes,
    costs,
    dates,
    export,
    set_clock,
    set_teams,
    shop_day,
    statement,
    store,
)
from tonnage.model.billing import PriceSourceStatus
from tonnage.model.price_book import EffectivePrice, Rates
from tonnage.model.prices import Rate, RateKey
from tonnage.storage.prices import PriceStore

M5 = RateKey("m5.xlarge", "us-east-1", "on_demand", "linux")


def everything(portal, **query):
    forms = [("json", by) for by in GROUPINGS] + [(f, "team") for f in ("csv", "focus", "html")]
    return [export(portal, form, by=by, **query) for form, by in forms]


def link_an_account(portal, effective=None, **instance):
    """As a price refresh leaves things, with no day's bill yet."""
    prices, now = PriceStore(portal.services.blobs), portal.services.now()
    read = {"account_id": "1", "cloud": "aws", "region": "us-east-1", "as_of": now, "tried_at": now}
    sources = [PriceSourceStatus(kind=kind, **read) for kind in ("bill", "instances")]
    prices.rates.put(Rates(sources=sources))
    running = {"i-0a": EffectivePrice("1", "us-east-1", effective, "accurate", None, **instance)}
    prices.effective.put(running if effective else {})
    return prices


def test_a_closed_month_is_unchanged_by_later_rules_prices_names_and_days(portal):
    cluster = portal.cluster()
    days = [shop_day(day) for day in dates("2026-01-31", 3)]
    store(portal, cluster, *days)
    set_teams(portal, {"team": "retail", "namespace": "shop"})
    assert close(portal, force=True)["status"] == "succeeded"
    before = everything(portal)

    set_teams(portal, {"team": "everyone"})
    portal.http.patch(cluster, json={"name": "renamed", "prices": {"m5.xlarge": 1}})
    store(portal, cluster, *days, shop_day(date(2026, 2, 3)))
    portal.upload(portal.cluster("new"))
    assert everything(portal) == before
    portal.http.delete(cluster)
    portal.drain()
    assert everything(portal) == before
    assert costs(statement(portal, by="team")) == {"unowned": 6.91, "retail": 2.31}


def test_a_correction_makes_a_new_version_that_shows_the_difference(local):
    cluster = local.cluster(prices={"m5.xlarge": 1})
    store(local, cluster, *map(shop_day, dates("2026-02-01", 28)))
    set_teams(local, {"team": "a"})
    close(local)
    first = everything(local)
    assert codes(close(local)) == {"month_unchanged"}

    set_teams(local, {"team": "b", "namespace": "shop"}, {"team": "a"})
    local.http.patch(cluster, json={"prices": {"m5.xlarge": 2}})
    store(local, cluster, shop_day(date(2026, 2, 9)))
    draft = statement(local, by="team", version="draft")
    close(local)
    second = statement(local, by="team")

    assert (draft["closed"], second["closed"]["version"]) == (None, 2)
    assert draft["difference"] == second["difference"]
    assert (second["difference"]["version"], second["difference"]["cost"]) == (1, 24)
    assert second["difference"]["rows"] == [
        {"name": "b", "before": 0, "after": 174, "difference": 174},
        {"name": "a", "before": 672, "after": 522, "difference": -150},
    ]
    assert everything(local, version=1) == first
    versions = local.items("/v1/statements/2026-02/versions", limit=1)
    assert [(v["version"], v["cost"], v["forced"]) for v in versions] == [
        (1, 672, False),
        (2, 696, False),
    ]


def test_a_period_that_overlaps_a_closed_month_takes_its_closed_days_and_rules(local):
    cluster = local.cluster(prices={"m5.xlarge": 1})
    store(local, cluster, *map(shop_day, dates("2026-02-27", 3)))
    set_teams(local, {"team": "old"})
    close(local, force=True)
    set_teams(local, {"team": "new"})
    across = {"from": "2026-02-28", "to": "2026-03-02"}

    assert costs(statement(local, across, by="team")) == {"old": 24, "new": 24}
    rows = list(csv.DictReader(io.StringIO(export(local, "focus", across).decode())))
    assert [(row["x_Team"], float(row["BilledCost"])) for row in rows] == [
        ("old", 6),
        ("old", 18),
        ("new", 6),
        ("new", 18),
    ]


def test_an_incomplete_month_closes_only_with_force_and_an_unended_one_never(local):
    store(set_clock(local, "2026-03-20T12:00"), local.cluster(), shop_day(date(2026, 2, 1)))
    refused = local.http.post("/v1/statements/2026-02/close")
    early = local.http.post("/v1/statements/2026-03/close", json={"force": True})
    assert (refused.status_code, refused.json()["code"]) == (409, "month_incomplete")
    assert "lack 27 days" in refused.json()["detail"]
    assert (early.status_code, early.json()["code"]) == (409, "month_not_over")
    close(local, force=True)
    assert statement(local)["closed"]["forced"] is True


def test_a_node_without_a_price_stops_the_closing_until_the_cluster_gives_one(local):
    cluster = local.cluster()
    store(local, cluster, *(shop_day(d, instance_type="x9.odd") for d in dates("2026-02-01", 28)))
    assert close(local)["error"]["code"] == "month_incomplete"
    local.http.patch(cluster, json={"prices": {"x9.odd": 0.5}})
    assert close(local)["status"] == "succeeded"
    assert statement(local)["totals"]["cost_by_price_source"] == {"cluster": 336}


def test_each_day_has_its_own_bill_and_a_provisional_one_gets_it_at_closing(portal):
    prices, cluster = link_an_account(portal), portal.cluster()
    first, second = dates("2026-02-01", 2)
    prices.day("aws", first).put([(M5, Rate(0.10))])
    store(portal, cluster, shop_day(first), shop_day(second))

    def two_days():
        return [(day["cost"], day["provisional"]) for day in statement(portal)["days"][:2]]

    assert two_days() == [(2.40, False), (4.61, True)]
    prices.day("aws", first).put([(M5, Rate(9))])
    prices.day("aws", second).put([(M5, Rate(0.15))])
    portal.http.patch(cluster, json={"method": "capacity", "prices": {"m5.xlarge": 7}})
    assert close(portal, force=True)["warnings"] == []
    assert two_days() == [(2.40, False), (3.60, False)]
    assert statement(portal)["clusters"][0]["methods"] == ["requests"]


def test_a_machine_that_has_gone_keeps_its_effective_price_while_no_bill_comes(local):
    link_an_account(local, effective=0.05)
    store(local, local.cluster(), shop_day(date(2026, 2, 1)))
    link_an_account(local)
    assert codes(close(local, force=True)) == {"provisional_prices"}
    assert statement(local)["totals"]["cost_by_price_source"] == {"effective": 1.20}


@pytest.mark.parametrize("is_accrued_again", [False, True])
@pytest.mark.parametrize(
    ("instance", "expected"),
    [
        ({"is_spot": True}, {"bill": 1.68}),
        ({"platform": "windows"}, {"effective": 12}),
        ({"tenancy": "dedicated"}, {"effective": 12}),
    ],
)
def test_a_machine_that_has_gone_is_still_priced_as_it_was_bought(
    local, instance, expected, is_accrued_again
):
    cluster, day = local.cluster(), date(2026, 2, 1)
    link_an_account(local, effective=0.5, **instance)
    store(local, cluster, shop_day(day))
    spot = RateKey("m5.xlarge", "us-east-1", "spot", "linux")
    link_an_account(local).day("aws", day).put([(M5, Rate(0.15)), (spot, Rate(0.07))])
    if is_accrued_again:
        store(local, cluster, shop_day(day))
    close(local, force=True)
    totals = statement(local)["totals"]
    assert totals["cost_by_price_source"] == expected
    assert totals["provisional"] is ("effective" in expected)


def test_a_closing_that_outlasts_one_worker_goes_on_where_it_stopped(local, monkeypatch):
    prices, days = link_an_account(local), dates("2026-02-01", 3)
    store(local, local.cluster(), *map(shop_day, days))
    for day in days:
        prices.day("aws", day).put([(M5, Rate(1))])
    monkeypatch.setattr("tonnage.jobs.engine.attempts.Attempt.should_hand_over", lambda _: True)
    assert close(local, force=True)["attempt"] == 4
    assert statement(local)["closed"]["cost"] == 72


@pytest.mark.parametrize("month", ["2026-13", "february", "2026-2"])
def test_a_month_that_is_not_one_is_refused(local, month):
    reply = local.http.post(f"/v1/statements/{month}/close")
    assert (reply.status_code, "like 2026-07" in reply.json()["detail"]) == (422, True)
