import json
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import httpx
import msgspec
import pytest

from tests.cli.gpu.conftest import AT
from tonnage.cli.gpu.demo import read_recording, replaying
from tools.gpu_demo.record import record
from tools.gpu_demo.story import demo_series

NOTEBOOK = "idle_pod:research/statefulset/notebook"
STALE = "The demo's recording is stale: run `make record-gpu-demo`."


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


def test_a_scan_of_the_story_follows_the_time_and_the_window(tonnage, where):
    def found(*options):
        return hours_by_id(
            json.loads(tonnage("gpu", "scan", *where, *options, "-o", "json").out)["findings"]
        )

    assert found("--window", "3d")[NOTEBOOK] == 2 * 72
    assert found("--at", (AT - timedelta(days=7)).isoformat()) == {NOTEBOOK: 2 * 48}
    assert found("--at", (AT + timedelta(days=1)).isoformat())[NOTEBOOK] == 2 * 240


def test_the_recording_is_of_the_present_queries_and_objects():
    recording, unrecorded = read_recording(), []

    def recorded(request):
        if request not in recording.replies:
            unrecorded.append(request)
        return recording.replies[request]

    try:
        wanted = record(recorded)
    finally:
        assert not unrecorded, f"The scan asks what was not recorded. {STALE}"

    assert wanted.replies.keys() == recording.replies.keys(), STALE
    assert msgspec.to_builtins(wanted.objects) == recording.objects, STALE


@pytest.mark.parametrize("window", ["5m", "3d", "14d", "21d"])
def test_a_real_prometheus_with_the_storys_samples_gives_the_same_report(tonnage, where, window):
    options = ["--window", window, "--min-confidence", "low", "-o", "json"]

    recorded = tonnage("gpu", "demo", "--at", AT.isoformat(), *options)

    assert recorded.out == tonnage("gpu", "scan", *where, *options).out, STALE
    assert json.loads(recorded.out)["census"]["observed"] == 18


@pytest.mark.parametrize(
    ("at", "window", "hours"),
    [
        ("2031-02-03T04:00:00Z", "2w", 216),
        ("2019-12-31T23:00:00Z", "30d", 216),
        ("2026-07-02T13:00:00Z", "72h", 72),
    ],
)
def test_the_story_ends_at_whatever_hour_is_asked_for(tonnage, at, window, hours):
    run = tonnage("gpu", "demo", "--at", at, "--window", window, "-o", "json")
    report = json.loads(run.out)

    assert (run.err, report["at"], report["warnings"]) == ("", at, [])
    assert hours_by_id(report["findings"])[NOTEBOOK] == 2 * hours
    assert hours_by_id(report["findings"])["stuck_pod:vision/deployment/detector"] == 30


def test_a_time_within_an_hour_becomes_its_start_and_that_is_said(tonnage):
    run = tonnage("gpu", "demo", "--at", "2026-07-01T15:10:00+05:30", "-o", "json")

    assert json.loads(run.out)["at"] == "2026-07-01T09:00:00Z"
    assert "describes 2026-07-01T09:00:00+00:00" in run.err


def test_without_a_time_the_story_ends_at_the_start_of_this_hour(tonnage):
    before = datetime.now(UTC)
    at = datetime.fromisoformat(json.loads(tonnage("gpu", "demo", "-o", "json").out)["at"])

    assert before - timedelta(hours=1) < at <= datetime.now(UTC)


@pytest.mark.parametrize(("window", "days"), [("30h", 1), ("15d", 14), ("400d", 30)])
def test_another_window_becomes_the_nearest_recorded_one_and_that_is_said(tonnage, window, days):
    run = tonnage("gpu", "demo", "--window", window, "-o", "json")

    assert (run.status, json.loads(run.out)["window_hours"]) == (0, 24 * days)
    assert f"so it scans {days}d" in run.err


@pytest.fixture
def replayed():
    with replaying(read_recording(), AT) as urls:
        yield urls


@pytest.mark.parametrize(
    "other", [("--selector", 'job="x"'), ("--window", "30h"), ("--at", "2026-07-01T08:00:00Z")]
)
def test_a_scan_that_was_not_recorded_is_refused_with_one_that_was(tonnage, replayed, other):
    where = ["--kube-api", replayed[0], "--prometheus", replayed[1], "--at", AT.isoformat()]

    run = tonnage("gpu", "scan", *where, *other)

    assert (run.status, run.out) == (2, "")
    assert "only the queries that were recorded" in run.err
    assert "give --at 2026-07-01T09:00:00+00:00, no --selector" in run.err


@pytest.mark.parametrize("params", [{"query": "up", "time": 1}, {"query": "", "time": "noon"}, {}])
def test_any_other_query_is_refused(replayed, params):
    reply = httpx.get(f"{replayed[1]}/api/v1/query", params=params, trust_env=False)

    assert reply.status_code == 400
    assert "only the queries that were recorded" in reply.json()["error"]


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
