import json

import pytest

from tests.support.loopback import Reply, serve
from tests.support.opencost import FakeOpenCost, container, node
from tests.support.prometheus import running
from tests.support.shop import END, shop

AT = ("--at", END.isoformat())


def test_a_prometheus_url_is_enough_for_costs(tonnage, shop_prometheus):
    url = f"{shop_prometheus}/graph"
    run = tonnage("allocate", "--prometheus", url, *AT, "-o", "json", "--explain-queries")
    costs = {row["name"]: row["cost"] for row in json.loads(run.out)["workloads"]}
    assert (run.status, costs) == (0, {"db": 87.60, "web": 52.56})
    assert "kube_pod_info" in run.err


def test_the_table_has_the_command_that_right_sizes(tonnage, shop_prometheus):
    out = tonnage("allocate", "--prometheus", shop_prometheus, *AT).out
    assert "$140.16 a month" in out
    assert "cpu=125m" in out


@pytest.mark.parametrize("flag", ["--opencost", "--kubecost"])
def test_credentials_reach_the_source(tonnage, flag, tmp_path):
    (tmp_path / "token").write_text("s3cret\n")
    options = ["--bearer-token-file", tmp_path / "token", "--header", "X-Scope-OrgID: a", *AT]
    with serve(FakeOpenCost([container("web-1")], [node("a")], flag == "--kubecost")) as server:
        run = tonnage("allocate", flag, server.url, *options, "-o", "json")
    assert json.loads(run.out)["totals"]["cost"] == 140.16
    sent = {(r.headers["Authorization"], r.headers["X-Scope-OrgID"]) for r in server.requests}
    assert sent == {("Bearer s3cret", "a")}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give one of FILE"),
        (["a.csv", "--prometheus", "http://127.0.0.1"], "give one of FILE"),
        (["--opencost", "http://127.0.0.1", "--prometheus", "http://127.0.0.1"], "give one source"),
        (["--prometheus", "http://127.0.0.1", "--window", "7"], "24h, 7d or 2w"),
        (["--prometheus", "http://127.0.0.1", "--header", "s3cret"], "--header needs"),
    ],
)
def test_wrong_options_are_named(tonnage, arguments, cause):
    run = tonnage("allocate", *arguments)
    assert (run.status, run.out) == (2, "")
    assert cause in run.err
    assert "s3cret" not in run.err


def test_doctor_passes_a_source_that_can_be_synced(tonnage, shop_prometheus):
    run = tonnage("doctor", "--prometheus", shop_prometheus, *AT, "-o", "json")
    assert (run.status, json.loads(run.out)["ok"]) == (0, True)


def test_doctor_names_a_missing_metric_and_the_setting_for_a_missing_label(tonnage):
    series = [each for each in shop(None).series if each[0] != "kube_pod_info"]
    with running("prometheus", series) as url:
        run = tonnage("doctor", "--prometheus", url, *AT)
    assert run.status == 2
    assert "kube_pod_info" in run.out
    assert "--metric-labels-allowlist" in run.out


def test_doctor_reports_a_refused_token_as_a_failed_check(tonnage):
    with serve(lambda _: Reply(status=401)) as server:
        run = tonnage("doctor", "--prometheus", server.url, "-o", "json")
    [check] = json.loads(run.out)["checks"]
    assert (run.status, check["status"]) == (2, "failed")
    assert "401" in check["detail"]
