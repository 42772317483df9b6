import pytest

from tests.allocation.clusters import cluster, column, node, pods, result_of, warnings_of
from tonnage.allocation.engine import allocate
from tonnage.model.allocation import Policy
from tonnage.model.prices import NodePrice


@pytest.mark.parametrize(
    ("small", "large", "costs"),
    [
        ((1, 2), (3, 2), (37.5, 62.5)),
        ((1, 0), (3, 0), (25, 75)),
        ((0, 1), (0, 4), (20, 80)),
        ((1, 0), (0, 4), (50, 50)),
    ],
)
def test_a_node_is_split_by_the_resources_that_anybody_requests(small, large, costs):
    result = result_of([node("a", 100)], [pods("small", "a", small), pods("large", "a", large)])
    assert column(result.workloads) == {"small": costs[0], "large": costs[1]}


def test_pods_share_equally_when_nobody_requests_anything():
    rows = [pods("one", "a", (0, 0)), pods("three", "a", (0, 0), count=3)]
    result = result_of([node("a", 100)], rows)
    assert column(result.workloads) == {"one": 25, "three": 75}
    assert result.warnings == []


def test_an_empty_node_is_unallocated_unless_some_workload_names_no_node():
    nodes, placed = [node("a", 100), node("b", 30), node("c", 10)], pods("web", "a", (1, 1))
    assert result_of(nodes, [placed]).totals.unallocated_cost == 40

    result = result_of(nodes, [placed, pods("x", None, (1, 1)), pods("y", None, (3, 3))])
    assert column(result.workloads) == {"web": 100, "x": 10, "y": 30}
    assert result.totals.unallocated_cost == 0


@pytest.mark.parametrize("method", ["requests", "capacity"])
def test_a_workload_with_no_node_pays_nothing_when_no_node_is_empty(method):
    rows = [pods("web", "a", (4, 16)), pods("lost", None, (1, 1))]
    result = result_of([node("a", 100)], rows, method=method)
    assert column(result.workloads) == {"web": 100, "lost": 0}


@pytest.mark.parametrize("on", ["a", None])
def test_a_row_of_no_pods_is_listed_but_takes_no_cost_and_fills_no_node(on):
    result = result_of([node("a", 100)], [pods("stopped", on, (1, 1), (0, 0), count=0)])
    [row] = result.workloads
    assert (row.pods, row.cost, row.cpu_request, row.cpu_usage) == (0, 0, 0, None)
    assert result.totals.unallocated_cost == 100
    assert column(result.idle_nodes, "monthly_saving") == {"a": 100}


def test_a_node_without_a_price_adds_nothing_and_makes_the_total_incomplete():
    nodes = [node("a", 100), node("b", instance_type="odd.box"), node("c")]
    result = result_of(nodes, [pods("web", "b", (1, 1))])
    totals = result.totals
    assert (totals.cost, totals.priced, totals.complete) == (100, True, False)
    assert totals.unpriced_instance_types == ["odd.box", "unknown"]
    assert totals.cost_by_price_source == {"upload": 100}
    assert column(result.nodes, "hourly_price")["b"] is None
    assert column(result.workloads) == {"web": 0}


def test_a_price_of_zero_is_a_price_and_no_nodes_is_none():
    free, nothing = result_of([node("a", 0)], []).totals, result_of([], []).totals
    assert (free.priced, free.complete) == (True, True)
    assert (nothing.priced, nothing.complete) == (False, False)


@pytest.mark.parametrize(
    ("method", "costs", "idle"),
    [("requests", [8, 2], 0), ("capacity", [5, 1.25], 3.75)],
)
def test_nodes_and_pods_count_for_their_own_hours(method, costs, idle):
    rows = [pods("long", "a", (2, 8), hours=20), pods("short", "a", (2, 8), hours=5)]
    inventory = cluster([node("a", hours=20)], rows)
    allocation = allocate(inventory, [NodePrice(0.5, "bill", "accurate")], Policy(method=method))
    [on_a] = allocation.nodes
    assert [share.cost for share in on_a.shares] == pytest.approx(costs)
    assert (on_a.cost, on_a.idle_cost) == pytest.approx((10, idle))


def test_the_allocation_keeps_the_unrounded_parts_of_each_share():
    rows = [pods("web", "a", (1, 3)), pods("db", "a", (2, 1)), pods("web", "b", (1, 3))]
    prices = [NodePrice(1, "bill", "accurate")] * 2
    web, _ = allocate(cluster([node("a"), node("b")], rows), prices, Policy()).workloads
    assert [share.placement.node for share in web.shares] == [0, 1]
    assert [share.cpu_cost for share in web.shares] == pytest.approx([365 / 3, 365])
    assert [share.memory_cost for share in web.shares] == pytest.approx([365 * 3 / 4, 365])


def test_a_pod_without_requests_is_warned_of_with_the_cost_that_it_escapes():
    rows = [pods("web", "a", (1, 1)), pods("rider", "a", (0, 0)), pods("alone", "b", (0, 0))]
    message = warnings_of(result_of([node("a", 1200), node("b", 50)], rows))
    assert "apps/rider request no" in message["pods_without_requests"]
    assert "node a ($1,200.00 a month)" in message["pods_without_requests"]


def test_overhead_without_requests_matters_only_when_overhead_stays_in_place():
    rows = [pods("web", "a", (1, 1)), pods("kube-system/proxy", "a", (0, 0))]
    assert result_of([node("a", 100)], rows).warnings == []
    apart = result_of([node("a", 100)], rows, overhead="separate")
    assert list(warnings_of(apart)) == ["pods_without_requests"]


def test_ignored_gpus_and_nodes_of_only_daemonsets_are_warned_of_with_their_cost():
    nodes = [node("gpu", 900, gpus=1, gpu_model="T4"), node("spare", 70)]
    rows = [
        pods("train", "gpu", (1, 1), gpus=1),
        pods("logs", "gpu", (1, 1), kind="DaemonSet"),
        pods("logs", "spare", (1, 1), kind="DaemonSet"),
    ]
    warnings = warnings_of(result_of(nodes, rows))
    assert "node gpu ($900.00 a month)" in warnings["gpus_ignored"]
    assert "node spare ($70.00 a month)" in warnings["daemonset_only_nodes"]
    assert list(warnings_of(result_of(nodes, rows, overhead="separate"))) == ["gpus_ignored"]
    assert result_of(nodes, rows, method="capacity").warnings == []
