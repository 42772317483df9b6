import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# Over a week: 2 × 168 + 80 + 30 hours of A100 at $2, and 4 × 144 of A10G at $1.
PRICES = ["--gpu-price", "A100=2", "--gpu-price", "A10G=1"]
COST = 446 * 2 + 576


@pytest.fixture
def example(pytestconfig):
    def run(name, *arguments):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        command = [pytestconfig.rootpath / "examples" / name, *map(str, arguments)]
        environment = os.environ | {"PATH": path}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    return run


@pytest.mark.parametrize(("budget", "status"), [(COST, 0), (COST - 1, 1)])
def test_the_gate_fails_over_the_budget_and_keeps_the_report(example, where, budget, status):
    assert example("gpu-budget.sh", budget, *where, *PRICES).returncode == status
    assert len(json.loads(Path("gpu-report.json").read_text())["findings"]) == 4


def test_the_digest_lists_owners_by_cost(example, where):
    run = example("gpu-digest.py", *where, *PRICES)

    assert [line for line in run.stdout.splitlines() if line.startswith("#")] == [
        "# Unused GPUs in the week to 2026-07-01",
        "## ml-platform: $672.00",
        "## batch: $576.00",
        "## unowned: $160.00",
        "## vision: $60.00",
    ]


def test_a_failed_scan_passes_no_gate_and_makes_no_digest(example, where):
    wrong = [*where, "--selector", 'cluster="other"']

    gate, digest = example("gpu-budget.sh", 10**6, *wrong), example("gpu-digest.py", *wrong)

    assert (gate.returncode, digest.returncode, digest.stdout) == (2, 2, "")
