"""Small uploads for the reader's tests, and a view of an inventory that ignores row order."""

from pathlib import Path

import pytest

from tonnage.model.errors import InvalidUploadError
from tonnage.sources.upload.reader import read_upload

EXAMPLES = Path(__file__).parents[3] / "examples"
SMALL = (EXAMPLES / "small.csv").read_text()
SMALL_JSON = (EXAMPLES / "small.json").read_text()
NODES, WORKLOADS = (section.strip() + "\n" for section in SMALL.split("\n\n"))
MIB, GIB = 2**20, 2**30


def read(content):
    return read_upload(content if isinstance(content, bytes) else content.encode())


def accepted(content):
    return read(content).accepted(skip_invalid=False)


def refused(content):
    """The error of a file that cannot be used even with its invalid rows skipped."""
    with pytest.raises(InvalidUploadError) as caught:
        read(content).accepted(skip_invalid=True)
    assert caught.value.errors
    return caught.value


def places(upload):
    return [(error.line, error.column) for error in upload.errors]


def warnings(inventory):
    return {notice.code: notice.message for notice in inventory.warnings}


def pods(inventory):
    rows = []
    for placed in inventory.placements:
        workload = inventory.workloads[placed.workload]
        rows.append(
            (
                f"{workload.namespace}/{workload.kind}/{workload.name}",
                None if placed.node is None else inventory.nodes[placed.node].name,
                placed.pods,
                placed.cpu_request,
                placed.memory_request_bytes,
                placed.cpu_usage,
                placed.memory_usage_bytes,
            )
        )
    return sorted(rows, key=str)


def assert_is_small(inventory):
    nodes = [
        (node.name, node.instance_type, node.region, node.cpu, node.memory_bytes, node.hourly_cost)
        for node in inventory.nodes
    ]
    assert sorted(nodes) == [
        ("a", "m5.xlarge", "us-east-1", 4, 16 * GIB, None),
        ("b", "custom.box", "us-east-1", 8, 32 * GIB, 0.5),
        ("c", "m5.large", "us-east-1", 2, 8 * GIB, None),
    ]
    assert pods(inventory) == [
        ("data/CronJob/report", None, 1, 0.5, GIB, None, None),
        ("data/Job/etl", "b", 1, 4, 16 * GIB, 3, 12 * GIB),
        ("kube-system/Deployment/dns", "a", 1, 1, 4 * GIB, 0.5, 2 * GIB),
        ("shop/Deployment/web", "a", 2, 1, 2 * GIB, 0.1, 1.5 * GIB),
        ("shop/StatefulSet/db", "a", 1, 1, 8 * GIB, 0.8, 6 * GIB),
    ]
    assert len(inventory.workloads) == 5
