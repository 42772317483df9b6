"""What must hold for any cluster, under any policy."""

import math
from collections import Counter

import msgspec
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.allocation.clusters import cluster, node, pods, result_of
from tonnage.allocation.engine import cost_cluster
from tonnage.model.allocation import Policy
from tonnage.model.units import GIB

repeatable = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

# Few distinct values make ties; any value makes awkward sums.
amounts = st.sampled_from([0, 0.1, 0.3, 1, 2]) | st.floats(0, 64)
usages = st.tuples(st.none() | amounts, st.none() | amounts)
policies = st.fixed_dictionaries(
    {
        "method": st.sampled_from(["requests", "capacity"]),
        "idle": st.sampled_from(["separate", "share"]),
        "overhead": st.sampled_from(["share", "separate"]),
    }
)


@st.composite
def clusters(draw):
    names = [f"n{number}" for number in range(draw(st.integers(0, 5)))]
    nodes = [
        st.builds(
            node,
            st.just(name),
            st.none() | st.sampled_from([0, 0.01, 100, 7.3e8]) | st.floats(0, 1e4),
            cpu=st.sampled_from([None, 0, 2, 16]),
            gib=st.sampled_from([None, 8, 61.3]),
            usage=usages,
            gpus=st.sampled_from([None, 2]),
            gpu_model=st.sampled_from([None, "T4"]),
            pool=st.sampled_from([None, "p", "q"]),
            compute=st.sampled_from([None, None, "fargate", "autopilot_pod", "auto_mode"]),
            instance_type=st.sampled_from([None, None, "t3.medium"]),
        )
        for name in names
    ]
    row = st.builds(
        pods,
        st.sampled_from(["a/x", "a/y", "b/x", "b/z", "c/w", "kube-system/x"]),
        st.sampled_from([*names, None]),
        st.tuples(amounts, amounts),
        usages,
        count=st.sampled_from([1, 1, 0, 3, 1000]),
        kind=st.sampled_from(["Deployment", "Job", "DaemonSet"]),
        gpus=st.sampled_from([0, 0, 1]),
    )
    return list(draw(st.tuples(*nodes))), draw(st.lists(row, max_size=14))


def cents(dollars):
    assert dollars == round(dollars, 2)
    return round(dollars * 100)


def total(rows, field="cost"):
    return sum(cents(getattr(row, field)) for row in rows)


def exact_allocation(nodes, rows, policy):
    inventory = cluster(nodes, rows)
    return inventory, cost_cluster(inventory, Policy(**policy)).allocation


@repeatable
@given(clusters(), policies)
def test_cents_add_up_in_every_direction(drawn, policy):
    nodes, rows = drawn
    result = result_of(nodes, rows, **policy)
    totals, cost = result.totals, cents(result.totals.cost)
    if all(n.hourly_cost is not None or not (n.compute or n.instance_type) for n in nodes):
        paid = sum(n.hourly_cost or 0 for n in nodes) * 730
        assert totals.cost == pytest.approx(paid, abs=0.00501)
    assert total(result.nodes) == total(result.pools) == cost - cents(totals.pod_billed_cost)
    assert sum(map(cents, totals.cost_by_price_source.values())) == cost

    allocated = cost - cents(totals.unallocated_cost) - cents(totals.idle_cost)
    for table in (result.workloads, result.namespaces):
        assert total(table) == total(table, "direct_cost") == allocated
        for row in table:
            assert cents(row.cost) == cents(row.direct_cost) + cents(row.overhead_cost)
    by_namespace = Counter()
    for row in result.workloads:
        by_namespace[row.namespace] += cents(row.cost)
    assert by_namespace == Counter({row.name: cents(row.cost) for row in result.namespaces})


@repeatable
@given(clusters(), policies)
def test_pods_billed_by_the_pod_cost_the_same_whatever_else_runs(drawn, policy):
    nodes, rows = drawn
    virtual = [
        n for n in nodes if n.compute in ("fargate", "autopilot_pod") and n.hourly_cost is None
    ]
    names = {machine.name for machine in virtual}
    alone = result_of(virtual, [row for row in rows if row[1] in names])
    result = result_of(nodes, rows, **policy)
    assert result.totals.pod_billed_cost == pytest.approx(alone.totals.cost, abs=0.01001)
    assert names.isdisjoint(row.name for row in (*result.nodes, *result.idle_nodes))


@repeatable
@given(clusters(), policies)
def test_money_is_conserved_before_rounding_and_moves_a_cent_at_most(drawn, policy):
    inventory, allocation = exact_allocation(*drawn, policy)
    left = sum(node.idle_cost + node.unallocated_cost for node in allocation.nodes)
    paid = sum(workload.cost for workload in allocation.workloads)
    assert paid + left == pytest.approx(sum(node.cost for node in allocation.nodes), rel=1e-12)

    rounded = {(w.namespace, w.kind, w.name): w for w in result_of(*drawn, **policy).workloads}
    for workload, exact in zip(inventory.workloads, allocation.workloads, strict=True):
        row = rounded[workload.namespace, workload.kind, workload.name]
        assert row.cost == pytest.approx(exact.cost, abs=0.01001)
        assert row.direct_cost == pytest.approx(exact.direct_cost, abs=0.01001)


@repeatable
@given(clusters(), policies)
def test_no_cost_is_negative_and_shared_overhead_keeps_nothing(drawn, policy):
    result = result_of(*drawn, **policy)
    costs = [result.totals.idle_cost, result.totals.unallocated_cost]
    costs += [row.cost for row in (*result.workloads, *result.namespaces, *result.nodes)]
    costs += [row.direct_cost for row in result.workloads]
    costs += [row.overhead_cost for row in result.workloads if not row.is_overhead]
    assert all(math.copysign(1, cost) == 1 for cost in costs)
    assert b"-0.0," not in msgspec.json.encode(result)

    has_others = any(row.pods and not row.is_overhead for row in result.workloads)
    if policy["overhead"] == "share" and has_others:
        assert all(row.cost == 0 for row in result.workloads if row.is_overhead)
    else:
        assert all(row.overhead_cost == 0 for row in result.workloads)


@repeatable
@given(clusters(), policies, st.data())
def test_the_order_of_rows_changes_no_byte(drawn, policy, data):
    shuffled = [data.draw(st.permutations(rows)) for rows in drawn]
    encode = msgspec.json.encode
    assert encode(result_of(*shuffled, **policy)) == encode(result_of(*drawn, **policy))


@repeatable
@given(clusters(), policies)
@example(
    ([node("a", 200)], [pods("x", "a", (1, 1), (1, 1)), pods("x", "a", (10, 10), (0.5, 0.5))]), {}
)
def test_a_recommendation_covers_every_row_and_saves_no_more_than_is_paid(drawn, policy):
    result = result_of(*drawn, **policy)
    direct = {(w.namespace, w.kind, w.name): w.direct_cost for w in result.workloads}
    for row in result.rightsizing:
        key = row.namespace, row.kind, row.name
        assert 5 <= row.monthly_saving <= direct[key]
        own = [figures for owner, _, figures in drawn[1] if owner == key and figures[0]]
        for _, cpu, memory, cpu_usage, memory_usage, *_ in own:
            if (enough := row.recommended_cpu_request) is not None:
                assert cpu_usage <= enough <= cpu + 1e-9
                assert enough < row.cpu_request
            if (enough := row.recommended_memory_request_gib) is not None:
                assert memory_usage / GIB <= enough <= memory / GIB + 1e-9
