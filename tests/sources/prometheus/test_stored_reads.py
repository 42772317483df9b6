"""The plans and parts under stored/ are as 0.1.0 left them mid-read. Do not rewrite them."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.sources.prometheus import scenarios
from tests.sources.prometheus.day import days
from tonnage.allocation.document import build_result
from tonnage.model.sources import Source
from tonnage.sources.http.connection import connect
from tonnage.sources.prometheus.snapshot import PrometheusReader
from tonnage.sources.reader import Plan

STORED = Path(__file__).with_name("stored")
# Assembling asks the source nothing.
URL = "http://127.0.0.1:9"


def stored(kind):
    (plan,) = STORED.glob(f"{kind}-plan.*")
    parts = [path.read_bytes() for path in sorted(STORED.glob(f"{kind}-part-*"))]
    return Plan(len(parts), plan.read_bytes()), parts


def test_a_stored_sync_is_assembled():
    """Node a has the shop and reports its own usage. Node b has only cache-0, using half a core."""
    source, at = Source(type="prometheus", url=URL), datetime(2024, 1, 1, tzinfo=UTC)
    with connect(source, allow_loopback=True) as connection:
        inventory = PrometheusReader(connection, source, at).assemble(*stored("snapshot"))
    assert scenarios.costs(build_result(inventory, at=at)) == {
        "shop/Deployment/web": scenarios.NODE_COST / 2,
        "shop/StatefulSet/db": scenarios.NODE_COST / 2,
        "shop/StatefulSet/cache": scenarios.NODE_COST,
    }
    assert [node.cpu_usage for node in inventory.nodes] == pytest.approx([2, 0.5], rel=0.001)


def test_a_stored_day_is_assembled():
    """db-0 has node a all day, and two pods of web have node b for six hours."""
    with days.reader(URL) as history:
        facts = history.assemble(*stored("day"))
    assert days.costs(facts) == {"db": days.NODE_DAY, "web": days.NODE_DAY / 4}
    assert days.pod_hours(facts) == {"db": 24, "web": 12}
