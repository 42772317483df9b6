"""What a node is, and what it uses."""

import pytest

from tests.sources.prometheus.scenarios import NODE_COST, by_name, costs, scenario, warned
from tests.support.cluster import GIB, Container
from tonnage.model.inventory import Taint


@scenario(hours=1, node=False)
def described(cluster):
    labels = {"eks_amazonaws_com_capacityType": "SPOT", "eks_amazonaws_com_nodegroup": "blue"}
    cluster.node("a", labels=labels, provider_id="aws:///us-east-1a/i-0abc")
    cluster.gauge("kube_node_role", node="a", role="worker")
    cluster.gauge("kube_node_spec_taint", node="a", key="gpu", effect="NoSchedule")
    cluster.gauge("kube_node_status_capacity", 2, node="a", resource="nvidia_com_gpu")
    cluster.gauge("kube_node_status_condition", node="a", condition="DiskPressure", status="false")
    cluster.pod("x", "p", "a", Container())


def test_a_node_is_described_in_full(store):
    (node,) = described.result(store).nodes
    assert (node.instance_type, node.pool, node.capacity_type) == ("m5.xlarge", "blue", "spot")
    assert (node.resource_id, node.kubelet_version, node.status) == ("i-0abc", "v1.33.1", "Ready")
    assert (node.cpu, node.memory_gib, node.pod_capacity, node.gpus) == (4, 16, 58, 2)
    assert (node.cpu_allocatable, node.reserved_memory) == pytest.approx((3.6, 0.1))
    assert (node.roles, node.taints) == (("worker",), (Taint("gpu", None, "NoSchedule"),))
    assert node.conditions == {"DiskPressure": "False", "Ready": "True"}


def cpu(ago):
    """A mean of 1.05 cores."""
    return 2.2 if 3 < ago <= 4 else 1


def memory(ago):
    return 10 if round(ago * 60) == 300 else 4


def node_exporter(cluster, modes, **labels):
    for core in "0123":
        shares = {"user": lambda ago: cpu(ago) / 4, "idle": lambda ago: 1 - cpu(ago) / 4}
        for mode in modes:
            cluster.counter("node_cpu_seconds_total", shares[mode], cpu=core, mode=mode, **labels)
    cluster.gauge("node_memory_MemTotal_bytes", 16 * GIB, **labels)
    cluster.gauge("node_memory_MemAvailable_bytes", lambda ago: (16 - memory(ago)) * GIB, **labels)


def four_sources(cluster):
    for number, name in enumerate("bcd", 2):
        cluster.node(name, internal_ip=f"10.0.0.{number}")
    cluster.cgroup(cpu, memory, id="/", instance="a")
    node_exporter(cluster, ["idle"], instance="10.0.0.1:9100")
    for job in ("one", "two"):
        node_exporter(cluster, ["user", "idle"], instance="10.0.0.2:9100", job=job)
    node_exporter(cluster, ["idle"], node="c", instance="192.168.0.1:9100")
    cluster.deployment("x", "small", "abc", Container(cpu_used=0.01, memory_used=0.1))
    half = Container(cpu_used=lambda ago: cpu(ago) / 2, memory_used=lambda ago: memory(ago) / 2)
    cluster.deployment("x", "halves", "dd", half)


@pytest.mark.parametrize("cluster", [scenario(interval=s)(four_sources) for s in (120, 300)])
def test_a_nodes_usage_comes_from_the_best_source_that_it_has(store, cluster):
    nodes = cluster.inventory(store).nodes
    sources = ["cadvisor", "node_exporter", "node_exporter", "containers"]
    assert [node.usage_source for node in nodes] == sources
    for node in nodes:
        assert (node.cpu_usage, node.cpu_peak) == pytest.approx((1.05, 2.2), rel=0.005)
        assert node.memory_usage_bytes / GIB == pytest.approx(4, rel=0.01)
        assert (node.memory_peak_bytes / GIB, node.usage_hours) == (10, 24)
    assert cluster.result(store).idle_nodes == []


@scenario(hours=2)
def unmeasured(cluster):
    cluster.node("b")
    cluster.deployment("x", "quiet", "ab", Container(cpu_used=0.01, memory_used=0.1))
    cluster.pod("x", "unscraped", "a", Container())


def test_a_node_with_an_unmeasured_pod_is_not_called_idle(store):
    result = unmeasured.result(store)
    assert [node.name for node in result.idle_nodes] == ["b"]
    assert by_name(result.nodes)["a"].cpu_usage is None


def reused(hours, has_own_row, interval=300):
    @scenario(node=False, interval=interval)
    def build(cluster):
        before, after = (24, hours + interval / 3600), (hours, 0)
        spot = {"karpenter_sh_capacity_type": "spot"}
        cluster.node("a", "m5.4xlarge", cpu=16, memory=64, life=before, labels=spot)
        cluster.gauge("kube_node_spec_taint", 1, before, node="a", key="old", effect="NoSchedule")
        cluster.pod("x", "old", "a", Container(cpu_used=14, memory_used=50), life=before)
        cluster.node("a", life=after)
        cluster.pod("x", "new", "a", Container(cpu_used=0.1, memory_used=1), life=after)
        if has_own_row:
            cluster.cgroup(14, 50, before, id="/", node="a")
            cluster.cgroup(0.1, 1, after, id="/", node="a")
        # The two machines write to the same series wherever their labels are the same.
        joined = {}
        for series in cluster.series:
            key = series.name, *sorted(series.labels.items())
            earlier = joined[key].samples if key in joined else []
            joined[key] = series._replace(samples=[*earlier, *series.samples])
        cluster.series = list(joined.values())

    return build


@pytest.mark.parametrize("cluster", [reused(5, True), reused(5, False), reused(0.25, True)])
def test_a_reused_node_name_means_only_the_machine_that_has_it_now(store, cluster):
    result = cluster.result(store)
    assert costs(result) == {"x/Pod/new": NODE_COST}
    (node,) = cluster.inventory(store).nodes
    assert (node.instance_type, node.cpu, node.capacity_type, node.taints) == (
        "m5.xlarge",
        4,
        None,
        (),
    )
    assert (node.cpu_usage, node.cpu_peak, node.memory_peak_bytes) == pytest.approx((0.1, 0.1, GIB))
    assert node.usage_hours <= 5
    assert [idle.monthly_saving for idle in result.idle_nodes] == [NODE_COST]


JUST_REUSED = reused(1e-9, True, interval=120)


def test_a_machine_that_took_its_name_one_scrape_ago_has_its_own_price_and_pods(store):
    result = JUST_REUSED.result(store)
    assert costs(result) == {"x/Pod/new": NODE_COST}
    assert (result.nodes[0].cpu, result.nodes[0].cpu_usage) == (4, None)


@scenario(hours=1)
def twins(cluster):
    cluster.gauge("kube_node_info", node="a", provider_id="aws:///us-east-1b/i-0twin")
    cluster.pod("x", "p", "a", Container())


def test_two_machines_with_one_name_at_once_are_pointed_out(store):
    result = twins.result(store)
    assert costs(result) == {"x/Pod/p": NODE_COST}
    assert "node name a at once" in warned(result)["shared_node_name"]
