import json
import os
import stat
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tonnage.cli.gpu import suppressions

FILE = Path("tonnage-suppressions.toml")
NOTEBOOK = "idle_pod:research/statefulset/notebook"
ONE_RULE = '# Ours\n[[suppression]]\nfinding_id = "unused_node:*"\nreason = "café"'


@pytest.fixture
def scan(tonnage, where):
    def run():
        done = tonnage("gpu", "scan", *where, "--window", "2d", "-o", "json")
        return done.status, json.loads(done.out)

    return run


def codes(report):
    return [warning["code"] for warning in report["warnings"]]


def test_an_ignored_finding_moves_to_suppressed_until_its_last_day_and_can_be_renewed(
    tonnage, scan
):
    tonnage("gpu", "ignore", NOTEBOOK, "--reason", "paper", "--until", "2026-06-30")
    _, expired = scan()
    tonnage("gpu", "ignore", NOTEBOOK, "--reason", "rebuttal", "--until", "2026-07-01")
    _, renewed = scan()

    assert (expired["suppressed"], codes(expired)) == ([], ["suppression_expired"])
    [entry] = renewed["suppressed"]
    assert (entry["id"], entry["suppressed_by"]["reason"]) == (NOTEBOOK, "rebuttal")
    assert (renewed["hours"]["suppressed"], codes(renewed)) == (2 * 48, [])


def test_a_scan_with_everything_ignored_exits_0_and_warns_of_a_rule_that_matches_nothing(
    tonnage, scan
):
    partial = tonnage("gpu", "ignore", "notebook", "--reason", "x")
    tonnage("gpu", "ignore", "*", "--reason", "migration")

    status, report = scan()

    assert "will match nothing" in partial.err
    assert (status, len(report["suppressed"]), codes(report)) == (0, 4, ["suppression_unmatched"])


def test_any_reason_is_kept_as_it_was_typed(tonnage):
    reason = 'a "b" \\n\n[[suppression]]\t\x7f\x01 é 🙂'

    assert tonnage("gpu", "ignore", NOTEBOOK, "--reason", reason).status == 0

    [rule] = tomllib.loads(FILE.read_text("utf-8"))["suppression"]
    assert rule["reason"] == reason


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_keeps_its_comments_encoding_line_ends_mode_and_link(tonnage, encoding):
    before, real = ONE_RULE.replace("\n", "\r\n").encode(encoding), Path("real.toml")
    real.write_bytes(before)
    real.chmod(0o640)
    FILE.symlink_to(real)

    assert tonnage("gpu", "ignore", NOTEBOOK, "--reason", "x").status == 0

    text = real.read_bytes().decode(encoding)
    assert real.read_bytes().startswith(before)
    assert len(tomllib.loads(text)["suppression"]) == 2
    assert text.count("\n") == text.count("\r\n")
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    "content",
    [b"[[suppression", ONE_RULE.encode("latin-1"), f"{ONE_RULE}\nuntill = 2027-01-01".encode()],
)
def test_a_damaged_file_stops_both_commands_and_is_left_alone(tonnage, where, content):
    FILE.write_bytes(content)

    runs = tonnage("gpu", "ignore", NOTEBOOK, "--reason", "x"), tonnage("gpu", "scan", *where)

    assert all(run.status == 2 and f"{FILE} cannot be used" in run.err for run in runs)
    assert (FILE.read_bytes(), list(Path().iterdir())) == (content, [FILE])


def test_a_full_disk_loses_nothing(tonnage, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    FILE.write_text(ONE_RULE, "utf-8")
    monkeypatch.setattr(os, "fsync", full)

    run = tonnage("gpu", "ignore", NOTEBOOK, "--reason", "x")

    assert (run.status, "No space left" in run.err) == (2, True)
    assert (FILE.read_text("utf-8"), list(Path().iterdir())) == (ONE_RULE, [FILE])


def test_rules_added_at_once_are_all_kept():
    rules = [suppressions.Rule(finding_id=f"unused_node:{n}", reason="x") for n in range(12)]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda rule: suppressions.add_rule(FILE, rule), rules))

    assert len(tomllib.loads(FILE.read_text())["suppression"]) == 12


@pytest.mark.parametrize("options", [[], ["--reason", " "], ["--reason", "x", "--until", "1/2/27"]])
def test_a_rule_needs_a_reason_and_a_real_date(tonnage, options):
    assert tonnage("gpu", "ignore", NOTEBOOK, *options).status == 2
    assert not FILE.exists()
