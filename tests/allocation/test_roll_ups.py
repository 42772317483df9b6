from msgspec.structs import replace

from tests.allocation.clusters import AT, cluster, column, node, pods, result_of
from tonnage.allocation.document import build_result
from tonnage.model.notices import Notice
from tonnage.model.units import GIB


def test_efficiency_counts_only_the_rows_that_have_usage():
    rows = [pods("web", "a", (1, 2), (0.25, None), count=2), pods("web", "a", (6, 2))]
    [web] = result_of([node("a", 100)], rows).workloads
    assert (web.pods, web.cpu_request, web.cpu_usage, web.memory_usage_gib) == (3, 8, 0.5, None)
    assert (web.cpu_efficiency, web.memory_efficiency, web.efficiency) == (0.25, None, 0.25)


def test_roll_ups_divide_sums_and_do_not_average_ratios():
    rows = [pods("x", "a", (1, 1), (2, 1)), pods("y", "a", (9, 3), (0, 1))]
    result = result_of([node("a", 100)], rows)
    for row in (result.namespaces[0], result.totals):
        assert (row.cpu_efficiency, row.memory_efficiency, row.efficiency) == (0.2, 0.5, 0.35)


def test_usage_without_a_request_has_no_efficiency():
    [row] = result_of([node("a", 100)], [pods("x", "a", (0, 0), (1, 1))]).workloads
    assert (row.cpu_usage, row.efficiency) == (1, None)


def test_quantities_carry_no_float_noise():
    result = result_of([node("a", 100)], [pods("x", "a", (0.1, 0.1), (0.07, 0.07), count=3)])
    for row in (*result.workloads, *result.namespaces, *result.nodes):
        assert (row.cpu_request, row.memory_request_gib) == (0.3, 0.3)
        assert (row.cpu_usage, row.memory_usage_gib) == (0.21, 0.21)


def test_a_spare_cent_goes_to_the_first_name():
    result = result_of([node("a", 100)], [pods(name, "a", (1, 1)) for name in "zyx"])
    assert [(w.name, w.cost) for w in result.workloads] == [
        ("x", 33.34),
        ("y", 33.33),
        ("z", 33.33),
    ]


def test_pools_add_up_their_nodes_and_leave_unknown_usage_out():
    nodes = [
        node("a", 10, usage=(1, 8), pool="web", capacity_type="spot"),
        node("b", 20, cpu=12, usage=(7, 4), pool="web"),
        node("c", 30, pool="web"),
        node("d", 5),
    ]
    web, rest = result_of(nodes, [pods("x", None, (1, 1))]).pools
    assert (web.name, web.nodes, web.spot_nodes, web.cost) == ("web", 3, 1, 60)
    assert (web.cpu_utilization, web.memory_utilization) == (8 / 16, 12 / 32)
    assert (rest.name, rest.cost, rest.cpu_utilization) == (None, 5, None)


def test_a_node_row_carries_its_record_and_the_price_set_on_the_cluster():
    machine = node(
        "a",
        instance_type="m5.xlarge",
        provider_id="aws:///us-east-1a/i-0abc",
        cpu_allocatable=3.92,
        memory_allocatable_bytes=14.0 * GIB,
    )
    [row] = build_result(cluster([machine], []), at=AT, cluster_prices={"m5.xlarge": 0.123}).nodes
    assert (row.hourly_price, row.price_source, row.cost) == (0.123, "cluster", 89.79)
    assert (row.resource_id, row.reserved_cpu, row.reserved_memory) == ("i-0abc", 0.02, 0.125)


def test_namespaces_are_ordered_by_cost_then_name():
    rows = [pods("b/x", "a", (1, 1)), pods("c/y", "a", (2, 2)), pods("a/z", "a", (1, 1))]
    assert list(column(result_of([node("a", 100)], rows).namespaces)) == ["c", "a", "b"]


def test_warnings_from_the_source_and_from_pricing_are_kept_and_bounded():
    noisy = [Notice("odd", f"{number:03} " + "x" * 5000) for number in range(50)]
    result = build_result(replace(cluster([node("a")], []), warnings=noisy * 2), at=AT)
    odd = [warning.message for warning in result.warnings if warning.code == "odd"]
    assert [len(message) for message in odd[:10]] == [1000] * 10
    assert odd[10:] == ["And 40 more of this kind."]
    assert any("unpriced" in warning.code for warning in result.warnings)
