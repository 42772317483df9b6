import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

# Over two days: 2 × 48 + 48 + 30 hours of A100 at $2, and 4 × 48 of A10G at $1.
PRICED = ["--window", "2d", "--gpu-price", "a100=2", "--gpu-price", "NVIDIA A10G=$1"]
COST = 174 * 2 + 192 * 1
NOTEBOOK = "idle_pod:research/statefulset/notebook"


def costs(run):
    return {entry["id"]: entry["cost"] for entry in json.loads(run.out)["findings"]}


def unknown_hardware(objects):
    for node in objects["/api/v1/nodes"]["items"]:
        if node["metadata"]["name"] == "batch-1":
            labels = node["metadata"]["labels"]
            labels.update(
                {"node.kubernetes.io/instance-type": "x9", "nvidia.com/gpu.product": "Z9"}
            )


@pytest.mark.parametrize(
    ("budget", "status"), [([], 1), (["--budget", COST], 0), (["--budget", COST - 0.01], 1)]
)
def test_findings_exit_1_unless_they_cost_no_more_than_the_budget(tonnage, where, budget, status):
    run = tonnage("gpu", "scan", *where, *PRICED, *budget)

    assert run.status == status
    assert "4 findings: 8 GPUs unused, costing $540.00" in run.out


def test_an_unknown_cost_never_passes_a_budget(tonnage, altered):
    with altered(unknown_hardware, lambda labels: labels["Hostname"] != "batch-1") as where:
        scan = ["gpu", "scan", *where, *PRICED[:4], "--min-confidence", "low", "--budget"]
        generous, tight = tonnage(*scan, 1e6), tonnage(*scan, 100)

    assert (generous.status, tight.status) == (2, 1)
    assert "cannot be checked without the cost of 1 finding" in generous.err
    assert "at least $348.00" in generous.out
    assert re.search(r"unused_node:batch .* not priced", generous.out)


def test_prices_come_from_options_then_the_file_then_the_instance_type(tonnage, where):
    Path("prices").write_text("# ours\r\nA100 = 9 # old\r\n\r\nnvidia-l4=3\r\n", encoding="utf-16")
    options = ["--gpu-price-file", "prices", "--gpu-price", "a100=2", "--price", "g5.12xlarge=10"]

    run = tonnage("gpu", "scan", *where, "--window", "2d", *options, "-o", "json")

    assert costs(run)[NOTEBOOK] == 2 * 48 * 2
    assert costs(run)["unused_node:batch"] == 48 * 10
    assert json.loads(run.out)["held"][0]["cost"] == 48 * 3


def test_a_spot_node_at_the_on_demand_price_is_marked_as_an_estimate(tonnage, altered):
    def spot(objects):
        for node in objects["/api/v1/nodes"]["items"]:
            node["metadata"]["labels"]["eks.amazonaws.com/capacityType"] = "SPOT"

    with altered(spot) as where:
        text = " ".join(tonnage("gpu", "scan", *where, "--window", "2d").out.split())

    assert "the whole node's price (built in), estimated" in text
    assert "on Spot, which usually costs much less" in text


def test_a_kubeconfig_stands_in_for_the_url(tonnage, where):
    config = {
        "current-context": "demo",
        "contexts": [{"name": "demo", "context": {"cluster": "demo"}}],
        "clusters": [{"name": "demo", "cluster": {"server": where[1]}}],
    }
    Path("config").write_text(json.dumps(config))

    run = tonnage("gpu", "scan", "--kubeconfig", "config", *where[2:], *PRICED, "-o", "json")

    assert sum(costs(run).values()) == COST


def test_a_cluster_without_gpus_exits_0_and_says_that_it_saw_none(tonnage, altered):
    def empty(objects):
        objects["/api/v1/nodes"] = objects["/api/v1/pods"] = {"items": []}

    with altered(empty) as where:
        table, page = (tonnage("gpu", "scan", *where, "-o", form) for form in ("table", "html"))

    assert table.status == page.status == 0
    assert "No GPUs were seen" in table.out
    assert "No GPUs were seen" in page.out


def test_no_findings_with_a_dead_exporter_does_not_read_as_clean(tonnage, altered):
    with altered(keep=lambda labels: labels["Hostname"] == "serving-1") as where:
        Path("tonnage-suppressions.toml").write_text('[[suppression]]\nfinding_id="*"\nreason="x"')
        run = tonnage("gpu", "scan", *where, "--window", "2d")

    assert re.match(r"No findings, but \d+ of 18 GPUs not analysed, with \d warnings?", run.out)
    assert "training-1" in run.out


def test_exporters_that_all_died_exit_2_whatever_the_budget(tonnage, altered):
    def no_stuck_pod(objects):
        pods = objects["/api/v1/pods"]["items"]
        pods[:] = [pod for pod in pods if "detector" not in pod["metadata"]["name"]]

    with altered(no_stuck_pod, silent_for=3) as where:
        run = tonnage("gpu", "scan", *where, "--window", "2d", "--budget", 1e6)

    assert run.status == 2
    assert run.out.startswith("Nothing could be judged: 18 GPUs not analysed")
    assert "No GPU has a sample in the last hour" in run.err


def test_a_scan_that_cannot_finish_exits_2_and_prints_no_report(tonnage, where, nobody):
    for fault in (["--kube-api", nobody], ["--selector", 'cluster="other"']):
        run = tonnage("gpu", "scan", *where, *fault, "--budget", 1e6, "-o", "json")

        assert (run.status, run.out) == (2, "")
        assert "unexpected" not in run.err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--budget", "nan"], "--budget needs dollars"),
        (["--budget", "-1"], "--budget needs dollars"),
        (["--gpu-price", "H100"], "write it like H100=4.25"),
        (["--gpu-price", "H100=nan"], "write it like H100=4.25"),
        (["--gpu-price", "H100=1", "--gpu-price", "nvidia-h100-80gb=2"], "H100 a second price"),
        (["--gpu-price-file", "absent"], "cannot read absent"),
        (["--suppressions", "absent"], "cannot read the suppressions in absent"),
        (["--window", "soon"], "write it like 24h"),
    ],
)
def test_a_bad_option_exits_2_and_is_named(tonnage, where, options, said):
    run = tonnage("gpu", "scan", *where, *options)

    assert (run.status, run.out) == (2, "")
    assert said in run.err


@pytest.mark.parametrize("output", ["table", "json"])
def test_findings_still_exit_1_when_the_reader_has_gone(where, output):
    read, write = os.pipe()
    os.close(read)
    command = [sys.executable, "-m", "tonnage", "gpu", "scan", *where, *PRICED, "-o", output]
    run = subprocess.run(command, stdout=write, stderr=subprocess.PIPE, text=True, check=False)
    os.close(write)

    assert run.returncode == 1
    assert "Error" not in run.stderr


@pytest.mark.parametrize("width", [40, 80])
def test_the_table_fits_the_terminal_and_keeps_the_costs(tonnage, where, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))

    run = tonnage("gpu", "scan", *where, *PRICED)

    assert max(map(len, run.out.splitlines())) <= width
    assert all(cost in run.out for cost in ("$192.00", "$96.00", "$60.00"))


def test_the_page_is_self_contained_and_users_text_stays_text(tonnage, altered):
    def odd_owner(objects):
        for pod in objects["/api/v1/pods"]["items"]:
            pod["metadata"]["annotations"]["tonnage/owner"] = "<b>R&D</b> [red]\x1b[2J"

    with altered(odd_owner) as where:
        page, table = (
            tonnage("gpu", "scan", *where, *PRICED, "-o", f).out for f in ("html", "table")
        )

    assert "&lt;b&gt;R&amp;D&lt;/b&gt; [red]\\x1b[2J" in page
    assert "<b>R&D" not in page
    assert "\x1b" not in page + table
    assert not re.search(r'<script|<link|src=|url\(|@import|href="[^#]', page)
    assert "$540.00" in page
    assert "kubectl scale statefulset notebook -n research --replicas=0" in page
