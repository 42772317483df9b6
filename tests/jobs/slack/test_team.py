from tests.support.days import dates, set_clock, set_teams, shop_day, store
from tests.support.slack import slack_for


def test_team_is_month_to_date_across_clusters_with_the_age_of_its_data(portal):
    set_clock(portal, "2026-03-03T09:00")
    set_teams(portal, {"team": "Retail <b>", "namespace": "shop"})
    for name, price in (("eu", 1), ("us", 2)):
        cluster = portal.cluster(name, prices={"m5.xlarge": price})
        store(portal, cluster, *(shop_day(d, instance=f"i-{name}") for d in dates("2026-02-28", 3)))
    with slack_for(portal) as slack:
        answer = slack.ask("team retail <b>")
    for part in ("`Retail &lt;b&gt;`: *$36.00*", "2 clusters", "9 hours ago"):
        assert part in answer


def test_team_says_what_is_missing_and_suggests_names(local):
    set_clock(local, "2026-03-01T09:00")
    set_teams(local, {"team": "retail", "namespace": "shop"})
    with slack_for(local) as slack:
        assert "No day has been accrued" in slack.ask("team retail")
        store(local, local.cluster(), shop_day(*dates("2026-02-25", 1)))
        answer = slack.ask("team retail")
        assert "Did you mean: retail?" in slack.ask("team retial")
    for part in ("at least $1.15", "2026-02-01 to 2026-02-28", "no data for 27 days", "3 days ago"):
        assert part in answer
