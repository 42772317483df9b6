import json
from pathlib import Path

import msgspec
import pytest

from tests.cli.gpu.conftest import AT
from tonnage.cli.gpu.options import ScanFlags
from tonnage.cli.source_flags import KubeFlags, SourceFlags


@pytest.fixture(scope="module")
def report(demo):
    flags = ScanFlags(at=AT.isoformat())
    scan = flags.scan(KubeFlags(kube_api=demo[0]), SourceFlags(prometheus=demo[1]), [])
    return msgspec.json.encode(scan).decode()


@pytest.fixture
def explain(tonnage, report):
    return lambda *words: tonnage("gpu", "explain", *words, "--from", "-", stdin=report)


def test_explain_scans_again_and_shows_evidence_limits_owner_command_and_risk(tonnage, where):
    run = tonnage("gpu", "explain", "NoteBook", *where)

    text = " ".join(run.out.split())
    assert run.status == 0
    # Five days of work at up to 48%, then nine of none, in steps of six hours.
    assert "▅" * 20 + "_" * 36 in text
    assert "Does not prove That nobody needs the pod" in text
    assert "Pod notebook-0 > StatefulSet notebook" in text
    assert "Ask first ml-platform" in text
    assert "Risk Every replica stops" in text


def test_the_command_stays_on_one_line_in_a_narrow_terminal(explain, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")

    last = explain("notebook").out.splitlines()[-1]

    assert last == "kubectl scale statefulset notebook -n research --replicas=0"


def test_a_warm_model_is_not_said_to_hold_no_memory_and_has_no_command(explain):
    text = " ".join(explain("reranker").out.split())

    assert "kept GPU memory in use" in text
    assert "64 MiB" not in text
    assert "kubectl" not in text


def test_a_blocked_pool_names_its_blocker(explain):
    assert "default/build-cache-6d5f9-q8w4z on batch-1" in explain("batch").out


def test_a_report_that_powershell_saved_opens(tonnage, report):
    Path("saved.json").write_text(report, encoding="utf-16")

    run = tonnage("gpu", "explain", "detector", "--from", "saved.json", "-o", "json")

    assert json.loads(run.out)["id"] == "stuck_pod:vision/deployment/detector"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["idle_pod"], "is part of 3 ids"),
        (["notebok"], "the closest are idle_pod:research/statefulset/notebook"),
        (["notebook", "--window", "3d"], "as it was saved"),
    ],
)
def test_an_id_that_picks_no_one_finding_exits_2_with_the_choices(explain, words, said):
    run = explain(*words)

    assert (run.status, run.out) == (2, "")
    assert said in run.err


@pytest.mark.parametrize("text", ["", "{}", "<html>"])
def test_a_file_that_is_no_report_is_refused(tonnage, text):
    run = tonnage("gpu", "explain", "x", "--from", "-", stdin=text)

    assert run.status == 2
    assert "standard input is not a GPU report" in run.err


def test_checks_gives_each_claim_and_risk(tonnage):
    checks = json.loads(tonnage("gpu", "checks", "-o", "json").out)["checks"]
    table = " ".join(tonnage("gpu", "checks").out.split())

    assert [check["kind"] for check in checks] == ["idle_pod", "stuck_pod", "unused_node"]
    assert all(check["claim"] in table and check["risk"] in table for check in checks)
