"""Which pods count, what they hold, and whose they are."""

import pytest

from tests.sources.prometheus.scenarios import (
    NODE_COST,
    by_name,
    costs,
    relabelled,
    scenario,
    warned,
)
from tests.support.cluster import GIB, Container

IDLE = Container(cpu=1, memory=4)


@scenario(hours=1)
def phases(cluster):
    for phase in ("Running", "Pending", "Succeeded", "Failed"):
        cluster.pod("shop", phase.lower(), "a", IDLE, phase=phase)
    cluster.pod("shop", "unscheduled", "", IDLE, phase="Pending")
    cluster.pod("shop", "asks-nothing", "a")
    cluster.pod("shop", "stray", "deleted-node", IDLE)


def test_only_scheduled_and_unfinished_pods_pay(store):
    result = phases.result(store)
    assert costs(result) == {
        "shop/Pod/running": 70.08,
        "shop/Pod/pending": 70.08,
        "shop/Pod/asks-nothing": 0,
    }
    assert "such as deleted-node" in warned(result)["pods_on_unknown_nodes"]


@scenario(hours=1)
def out_of_touch(cluster):
    cluster.pod("shop", "running", "a", IDLE)
    cluster.pod("shop", "unknown", "a", IDLE, phase="Unknown")


def test_a_pod_whose_phase_is_unknown_still_holds_its_part_of_the_node(store):
    assert costs(out_of_touch.result(store)) == {
        "shop/Pod/running": NODE_COST / 2,
        "shop/Pod/unknown": NODE_COST / 2,
    }


@scenario()
def requests(cluster):
    app = Container(cpu=1, memory=1, cpu_used=0.01, memory_used=0.1)
    proxy = Container("proxy", 0.5, 1, cpu_used=0.02, memory_used=0.2, kind="sidecar")
    inits = Container("migrate", 0.2, 5, kind="init"), Container("fetch", 0.3, 1, kind="init")
    (pod,) = cluster.deployment("shop", "meshed", ["a"], app, proxy, *inits)
    cluster.usage(pod, "a", Container("migrate", cpu_used=1.44, memory_used=4), (24, 23.75))
    cluster.usage(pod, "a", Container("logs", cpu_used=0.005, memory_used=0.05))
    cluster.gauge("kube_pod_overhead_cpu_cores", 0.25, **pod)
    cluster.gauge("kube_pod_overhead_memory_bytes", GIB, **pod)

    cluster.pod("shop", "pod-level", "a", Container(cpu=0.1, memory=0.1, gpus=1))
    for resource, amount in (("cpu", 1.75), ("memory", 2 * GIB), ("nvidia.com/gpu", 2)):
        exact = {"namespace": "shop", "pod": "pod-level", "node": "a", "resource": resource}
        cluster.gauge("kube_pod_resource_request", amount, **exact)


def test_a_pod_holds_its_sidecars_its_largest_init_container_and_its_overhead(store):
    rows = by_name(requests.result(store).workloads)
    meshed, exact = rows["meshed"], rows["pod-level"]
    assert (meshed.cpu_request, meshed.memory_request_gib) == (1 + 0.5 + 0.25, 1 + 5 + 1)
    assert (exact.cpu_request, exact.memory_request_gib, exact.gpu_request) == (1.75, 2, 2)
    # Of $140.16, half goes by CPU, 1 : 1, and half by memory, 7 : 2.
    assert (meshed.cost, exact.cost) == (89.55, 50.61)


def test_an_init_container_counts_as_usage_only_for_the_time_it_ran(store):
    meshed = by_name(requests.result(store).workloads)["meshed"]
    assert meshed.cpu_usage == pytest.approx(0.035 + 1.44 / 96, rel=0.06)


def test_history_has_the_long_running_containers_and_the_floor(store):
    history = by_name(requests.inventory(store).workloads)["meshed"].history
    assert [(c.name, c.cpu_request, c.cpu_high, c.is_sidecar) for c in history.containers] == [
        ("app", 1, 0.01, False),
        ("logs", 0, 0.005, False),
        ("proxy", 0.5, 0.02, True),
    ]
    assert (history.floor_cpu_request, history.floor_memory_request_bytes) == (0.55, 6 * GIB)


@scenario(hours=3)
def owners(cluster):
    def pod(name, owner):
        return cluster.pod("x", name, "a", IDLE, owner=owner)

    cluster.owned("replicaset", "Rollout/canary", namespace="x", replicaset="canary-1")
    cluster.owned("replicaset", None, namespace="x", replicaset="bare")
    cluster.owned("job", "CronJob/nightly", (3, 2), namespace="x", job_name="nightly-1")
    cluster.owned("job", "<none>/<none>", namespace="x", job_name="once")
    old = {"namespace": "x", "replicationcontroller": "old-1"}
    cluster.owned("replicationcontroller", "DeploymentConfig/old", **old)
    for number, owner in enumerate(
        ["ReplicaSet/canary-1", "ReplicaSet/bare", "Job/nightly-1", "Job/once", "Kafka/bus"]
    ):
        pod(f"p{number}", owner)
    pod("p5", "ReplicationController/old-1")
    pod("static", "Node/a")
    pod("none", "<none>/<none>")
    kept = pod("kept", None)
    watcher = {"owner_kind": "ConfigMap", "owner_name": "c", "owner_is_controller": "false"}
    cluster.gauge("kube_pod_owner", **kept, **watcher)
    cluster.owned("pod", "ReplicaSet/canary-1", (3, 1), **pod("released", None))


def test_pods_roll_up_to_the_root_of_their_controllers(store):
    result = owners.result(store)
    assert set(costs(result)) == {
        *("x/Rollout/canary", "x/ReplicaSet/bare", "x/CronJob/nightly", "x/Job/once"),
        *("x/Kafka/bus", "x/DeploymentConfig/old"),
        *("x/Pod/static", "x/Pod/none", "x/Pod/kept", "x/Pod/released"),
    }
    assert set(costs(result).values()) == {14.01, 14.02}
    assert "missing_owners" not in warned(result)


def namesakes(cluster):
    cluster.node("b", internal_ip="10.0.0.2")
    for namespace, node, used, life in (
        ("red", "a", 0.3, (24, 6)),
        ("red", "b", 0.1, (6, 0)),
        ("blue", "a", 0.9, None),
    ):
        db = Container(cpu=2, memory=4, cpu_used=used, memory_used=used * 10)
        cluster.pod(namespace, "db-0", node, db, owner="StatefulSet/db", life=life)


def without(*labels):
    @scenario()
    def build(cluster):
        namesakes(cluster)
        cluster.rewrite(lambda series: [relabelled(series, **dict.fromkeys(labels, ""))])

    return build


@pytest.mark.parametrize("cluster", [without(), without("id"), without("uid")])
def test_one_pod_name_in_two_namespaces_and_on_two_nodes_is_three_pods(store, cluster):
    result = cluster.result(store)
    assert costs(result) == {"red/StatefulSet/db": NODE_COST, "blue/StatefulSet/db": NODE_COST}
    usage = {row.namespace: (row.cpu_usage, row.memory_usage_gib) for row in result.workloads}
    assert usage == {"red": pytest.approx((0.1, 1)), "blue": pytest.approx((0.9, 9))}
    (advice,) = result.rightsizing
    assert (advice.namespace, advice.recommended_cpu_request) == ("red", 0.375)


@scenario(hours=1, interval=30)
def just_replaced(cluster):
    cluster.pod("x", "db-0", "a", Container(cpu=3), owner="StatefulSet/db", life=(1, 1 / 120))
    cluster.pod("x", "db-0", "a", Container(cpu=1), owner="StatefulSet/db", life=(1e-9, 0))


def test_a_pod_replaced_since_the_last_scrape_counts_once(store):
    (db,) = just_replaced.result(store).workloads
    assert (db.pods, db.cpu_request, db.cost) == (1, 1, NODE_COST)


@scenario(hours=1)
def labelled(cluster):
    cluster.node("fargate-ip-10-0-0-9", None, cpu=2, memory=4)
    (pod,) = cluster.deployment("shop", "web", ["fargate-ip-10-0-0-9"], IDLE)
    cluster.labelled("pod", {"team": "before"}, (1, 0.05), **pod)
    cluster.labelled("pod", {"team": "red", "example_com_costCenter": "7"}, (1e-9, 0), **pod)
    cluster.labelled("deployment", {"tier": "front"}, namespace="shop", deployment="web")
    cluster.labelled("namespace", {"owner": "retail"}, namespace="shop")
    cluster.gauge("kube_pod_annotations", annotation_capacity_provisioned="1vCPU 5GB", **pod)


def test_labels_and_the_fargate_size_reach_the_inventory(store):
    inventory = labelled.inventory(store)
    (placement,) = inventory.placements
    assert placement.labels == {"team": "red", "example_com_cost_center": "7"}
    assert placement.provisioned == "1vCPU 5GB"
    assert inventory.workloads[0].labels == {"tier": "front"}
    assert inventory.namespace_labels == {"shop": {"owner": "retail"}}
    assert "missing_node_labels" not in warned(inventory)
