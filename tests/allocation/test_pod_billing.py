import pytest

import tonnage
from tests.allocation.clusters import AT, cluster, column, node, pods, result_of, warnings_of
from tonnage.allocation.document import build_result
from tonnage.allocation.engine import cost_cluster
from tonnage.model.allocation import Policy
from tonnage.model.notices import Notice
from tonnage.sources.kubernetes.node_labels import node_from_labels

FARGATE = node("f", compute="fargate")
AUTOPILOT = node("p", compute="autopilot_pod", instance_type="e2-standard-4")


def fargate(cpu, gb, hours=730):
    return pytest.approx((cpu * 0.04048 + gb * 0.004445) * hours, abs=0.005)


@pytest.mark.parametrize(
    ("asked", "size"),
    [
        ((0, 0), (0.25, 0.5)),
        ((0.1 + 0.15, 0.25), (0.25, 0.5)),
        ((0.25, 0.5), (0.25, 1)),
        ((0.25, 2), (0.5, 3)),
        ((1, 0.1), (1, 2)),
        ((1, 8), (2, 9)),
        ((3, 30), (8, 32)),
        ((9, 33), (16, 40)),
        ((32, 10), (32, 10.25)),
    ],
)
def test_a_fargate_pod_pays_for_the_smallest_size_that_holds_it(asked, size):
    assert result_of([FARGATE], [pods("web", "f", asked)]).totals.cost == fargate(*size)


@pytest.mark.parametrize(
    ("annotation", "size"), [("4vCPU 8GB", (4, 8)), ("big", (2, 9)), ("0vCPU 0GB", (2, 9))]
)
def test_the_annotation_decides_when_it_can_be_read(annotation, size):
    inventory = cluster([FARGATE], [pods("web", "f", (1, 8))])
    inventory.placements[0].provisioned = annotation
    assert build_result(inventory, at=AT).totals.cost == fargate(*size)


@pytest.mark.parametrize("method", ["requests", "capacity"])
def test_an_upload_of_only_fargate_pods_is_priced_and_has_no_nodes(method):
    data = b"""[nodes]
name
fargate-ip-10-0-0-1
fargate-ip-10-0-0-2
[workloads]
namespace,name,node,cpu_request,memory_request_gib,cpu_usage,memory_usage_gib
shop,web,fargate-ip-10-0-0-1,1,8,0,0
"""
    result = tonnage.allocate(data, method=method)
    totals = result.totals
    assert totals.cost == totals.pod_billed_cost == result.workloads[0].direct_cost == 88.30
    assert (totals.priced, totals.complete, totals.unpriced_instance_types) == (True, True, [])
    assert totals.cost_by_price_source == {"built_in": 88.30}
    assert (totals.pod_billed_price_source, totals.pod_billed_price_accuracy) == (
        "built_in",
        "accurate",
    )
    assert result.nodes == result.pools == result.idle_nodes == result.warnings == []


def test_pods_billed_by_the_pod_take_no_part_in_a_nodes_split():
    rows = [pods("web", "f", (1, 8)), pods("db", "a", (1, 1)), pods("job", None, (1, 1))]
    result = result_of([FARGATE, node("a", 100), node("b", 50), AUTOPILOT], rows)
    assert column(result.workloads) == {"db": 100, "web": 88.30, "job": 50}
    assert (result.totals.cost, result.totals.pod_billed_cost) == (238.30, 88.30)


def test_a_workload_with_no_node_to_pay_for_is_not_free_on_fargate():
    result = result_of([FARGATE], [pods("web", "f", (1, 8)), pods("job", None, (1, 1))])
    assert column(result.workloads, "complete") == {"web": True, "job": False}
    assert not result.totals.complete


def test_a_virtual_node_takes_its_own_cost_but_not_its_types():
    rows = [pods("web", "f", (1, 8))]
    assert result_of([node("f", 10, compute="fargate")], rows).totals.cost == 10
    inventory = cluster([AUTOPILOT], [pods("web", "p", (1, 0))])
    result = build_result(inventory, at=AT, cluster_prices={"e2-standard-4": 9})
    assert result.totals.cost == 32.49


@pytest.mark.parametrize(
    ("fields", "rates", "accuracy"),
    [
        ({}, (0.0445, 0.0049225), "accurate"),
        ({"capacity_type": "spot"}, (0.0133, 0.0014767), "accurate"),
        ({"compute_class": "Balanced"}, (0.0645, 0.0071354), "accurate"),
        ({"compute_class": "Balanced", "capacity_type": "spot"}, (0.0194, 0.0021406), "accurate"),
        ({"compute_class": "Scale-Out"}, (0.0561, 0.0062023), "accurate"),
        ({"compute_class": "Scale-Out", "architecture": "arm64"}, (0.0356, 0.003938), "accurate"),
        ({"compute_class": "Scale-Out", "capacity_type": "spot"}, (0.0561, 0.0062023), "estimated"),
        ({"region": "europe-west4"}, (0.0445, 0.0049225), "estimated"),
    ],
)
def test_autopilot_bills_requests_at_its_classes_rates(fields, rates, accuracy):
    machine = node("p", compute="autopilot_pod", **fields)
    result = result_of([machine], [pods("web", "p", (0.5, 2), count=4)])
    assert result.totals.cost == pytest.approx((2 * rates[0] + 8 * rates[1]) * 730, abs=0.0051)
    assert result.totals.pod_billed_price_accuracy == accuracy
    assert ("estimated_pod_price" in warnings_of(result)) == (accuracy == "estimated")


def test_only_googles_own_pods_are_free_whatever_counts_as_overhead():
    rows = [
        pods("kube-system/dns", "p", (1, 1)),
        pods("logs/agent", "p", (2, 0), kind="DaemonSet"),
        pods("kube-system/coredns", "f", (1, 8)),
    ]
    result = result_of([AUTOPILOT, FARGATE], rows, system_namespaces=("logs",))
    assert column(result.workloads, "direct_cost") == {"dns": 0, "agent": 64.97, "coredns": 88.30}


def test_a_day_prices_nodes_and_pods_for_their_own_hours():
    nodes = [node("a", instance_type="m5.large", hours=10), node("f", compute="fargate", hours=24)]
    rows = [pods("db", "a", (1, 1), hours=10), pods("web", "f", (1, 8), hours=6)]
    allocation = cost_cluster(cluster(nodes, rows), Policy()).allocation
    expected = pytest.approx([0.96, 6 * 0.120965])
    assert [workload.cost for workload in allocation.workloads] == expected
    assert [costs.cost for costs in allocation.nodes] == expected


def test_the_saving_on_fargate_is_the_step_down_in_size():
    [row] = result_of([FARGATE], [pods("web", "f", (2, 4), (0.3, 3), count=2)]).rightsizing
    # 2 vCPU and 5 GB become 1 and 5: half a vCPU cannot carry 5 GB.
    assert row.monthly_saving == fargate(2, 0)
    assert row.billed_by_pod
    assert "node goes" not in row.note


def test_a_smaller_request_in_the_same_fargate_size_saves_nothing():
    result = result_of([FARGATE], [pods("web", "f", (1, 7), (0.1, 6))])
    assert (result.rightsizing, result.findings[0].monthly_saving) == ([], None)


def test_the_saving_on_autopilot_stops_at_the_ratio_it_enforces():
    [row] = result_of([AUTOPILOT], [pods("web", "p", (4, 13), (0.1, 12))]).rightsizing
    assert row.monthly_saving == pytest.approx((4 - 13 / 6.5) * 0.0445 * 730, abs=0.005)


def test_a_workload_on_both_kinds_of_compute_saves_on_each():
    rows = [pods("web", on, (4, 4), (0.8, 3)) for on in ("p", "a")]
    [row] = result_of([AUTOPILOT, node("a", 200)], rows).rightsizing
    assert row.monthly_saving == pytest.approx(3 * 0.0445 * 730 + 75, abs=0.0051)


@pytest.mark.parametrize(
    ("labels", "cost"),
    [
        ({"gke-boot-disk": "pd-balanced"}, 46.86),
        ({"gke-boot-disk": "pd-balanced", "compute-class": "mine"}, 0),
        ({"gke-boot-disk": "pd-balanced", "pods-per-node": "any"}, 0),
        ({"gke-nodepool": "nap-1"}, 0),
    ],
)
def test_an_unmarked_e2_node_bills_by_the_pod_only_if_all_its_labels_are_there(labels, cost):
    known = {f"cloud.google.com/{key}": value for key, value in labels.items()}
    known["node.kubernetes.io/instance-type"] = "e2-standard-4"
    result = result_of([node_from_labels("gk3-a", known)], [pods("web", "gk3-a", (1, 4))])
    assert result.totals.pod_billed_cost == cost


def test_an_autopilot_node_whose_billing_is_unknown_is_not_called_idle():
    result = result_of([node("p", compute="autopilot", usage=(0.1, 1))], [pods("web", "p", (1, 1))])
    assert result.idle_nodes == result.findings == []


def test_an_autopilot_pod_without_requests_is_unknown_and_not_free():
    rows = [pods("web", "p", (0, 0)), pods("db", "p", (1, 4)), pods("kube-system/dns", "p", (0, 0))]
    result = result_of([AUTOPILOT], rows)
    assert column(result.workloads, "complete") == {"web": False, "db": True, "dns": True}
    assert not result.totals.complete
    assert "apps/web" in warnings_of(result)["billed_pods_missing"]


@pytest.mark.parametrize(
    ("warnings", "annotation", "complete"),
    [
        ([], None, True),
        (["missing_requests"], None, False),
        (["missing_requests"], "1vCPU 2GB", True),
    ],
)
def test_a_fargate_pod_has_no_known_size_if_the_source_has_no_requests(
    warnings, annotation, complete
):
    inventory = cluster([FARGATE], [pods("web", "f", (0, 0))])
    inventory.placements[0].provisioned = annotation
    inventory.warnings = [Notice(code, "") for code in warnings]
    assert build_result(inventory, at=AT).totals.complete == complete


@pytest.mark.parametrize("label", ["alpha.eksctl.io/nodegroup-name", "kops.k8s.io/instancegroup"])
def test_a_self_managed_group_is_a_pool_unless_the_cloud_names_one(label):
    assert node_from_labels("a", {label: "gpu"}).pool == "gpu"
    assert node_from_labels("a", {label: "gpu", "karpenter.sh/nodepool": "k"}).pool == "k"
