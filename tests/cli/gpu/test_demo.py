import json
import shlex
import subprocess
import sys
from datetime import timedelta

import httpx
import pytest

from tests.cli.gpu.conftest import AT
from tests.support.prometheus import Series, running
from tonnage.cli.gpu.demo.samples import demo_series

NOTEBOOK = "idle_pod:research/statefulset/notebook"


def hours_by_id(entries):
    return {entry["id"]: entry["unused_hours"] for entry in entries}


def test_the_demo_finds_the_waste_and_is_silent_on_the_encoder_the_burst_and_the_warm_model(
    tonnage,
):
    run = tonnage("gpu", "demo", "--at", AT.isoformat(), "-o", "json")
    report = json.loads(run.out)

    assert (run.status, run.err, report["warnings"]) == (0, "", [])
    assert hours_by_id(report["findings"]) == {
        NOTEBOOK: 2 * 216,
        "unused_node:batch": 4 * 144,
        "idle_pod:default/pod/debug-shell": 80,
        "stuck_pod:vision/deployment/detector": 30,
    }
    assert hours_by_id(report["held"]) == {"idle_pod:search/deployment/reranker/held": 120}
    assert hours_by_id(report["reserved"]) == {"unused_node:standby/reserved": 14 * 24}
    assert report["census"] == {"observed": 18, "analysed": 17, "excluded": 1}
    assert [pod["gpus"] for pod in report["unmet_demand"]] == [8]
    assert "transcoder" not in run.out
    assert "fraud-scorer" not in run.out


def test_hourly_point_samples_would_take_the_silent_cases_for_idle():
    series = demo_series(AT.timestamp())
    compute = {
        s.labels.get("pod", "").rsplit("-", 2)[0]: s
        for s in series
        if s.labels["__name__"] == "DCGM_FI_DEV_GPU_UTIL"
    }
    hours = [AT.timestamp() - 3600 * number for number in range(14 * 24)]

    for name in ("transcoder", "fraud-scorer"):
        assert {compute[name].samples(hour - 300, hour)[1][-1] for hour in hours} == {0}
    assert max(compute["fraud-scorer"].samples(hours[24], hours[0])[1]) == 83


def test_the_demo_answers_another_time_and_window_from_its_samples(tonnage, where):
    def found(*options):
        return hours_by_id(
            json.loads(tonnage("gpu", "scan", *where, *options, "-o", "json").out)["findings"]
        )

    assert found("--window", "3d")[NOTEBOOK] == 2 * 72
    assert found("--at", (AT - timedelta(days=7)).isoformat()) == {NOTEBOOK: 2 * 48}
    assert found("--at", (AT + timedelta(days=1)).isoformat())[NOTEBOOK] == 2 * 240


@pytest.fixture(scope="module")
def real_prometheus():
    span = AT.timestamp() - 14.5 * 86_400, AT.timestamp()
    series = [
        Series(labels.pop("__name__"), labels, list(zip(*each.samples(*span), strict=True)))
        for each in demo_series(AT.timestamp())
        if (labels := dict(each.labels))
    ]
    with running("prometheus", series) as url:
        yield url


@pytest.mark.parametrize(
    ("earlier", "window"),
    [
        (timedelta(), "14d"),
        (timedelta(minutes=22, seconds=5), "7d"),
        (timedelta(hours=51.5), "30h"),
    ],
)
def test_a_real_prometheus_with_the_same_samples_gives_the_same_report(
    tonnage, where, real_prometheus, earlier, window
):
    scan = [
        "gpu",
        "scan",
        *where,
        "--at",
        (AT - earlier).isoformat(),
        "--window",
        window,
        "-o",
        "json",
    ]

    bundled, real = tonnage(*scan), tonnage(*scan, "--prometheus", real_prometheus)

    assert bundled.status == real.status == 1
    assert json.loads(bundled.out) == json.loads(real.out)


@pytest.mark.parametrize("query", ["rate(up[5m])", "max by (", "up{a=~'('}[1h] offset 1d", ""])
def test_a_query_that_the_demo_cannot_evaluate_is_refused(demo, query):
    reply = httpx.get(
        f"{demo[1]}/api/v1/query", params={"query": query, "time": 1}, trust_env=False
    )

    assert reply.status_code == 400
    assert "only the kinds of query" in reply.json()["error"]


def test_the_commands_that_serve_prints_work_until_it_is_stopped(tonnage):
    command = [sys.executable, "-m", "tonnage", "gpu", "demo", "--serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            runs = [tonnage(*shlex.split(server.stdout.readline())[1:]) for _ in range(3)]
        finally:
            server.terminate()

    assert [run.status for run in runs] == [1, 0, 0]
    assert NOTEBOOK in runs[0].out
    assert NOTEBOOK in runs[1].out
    assert server.returncode == 0
