import pytest

from tonnage.model.inventory import label_key
from tonnage.sources.kubernetes.node_labels import node_from_labels

GKE = "cloud.google.com/"


@pytest.mark.parametrize(
    ("key", "spelled"),
    [
        ("app.kubernetes.io/part-of", "app_kubernetes_io_part_of"),
        ("eks.amazonaws.com/capacityType", "eks_amazonaws_com_capacity_type"),
        ("providerID", "provider_id"),
        ("Team", "team"),
        ("label-printer", "label_printer"),
    ],
)
def test_a_key_has_one_spelling(key, spelled):
    assert label_key(key) == label_key(spelled) == spelled


@pytest.mark.parametrize(
    "spell", [str, label_key, lambda key: "label_" + key.translate(str.maketrans("./-", "___"))]
)
def test_a_node_is_the_same_in_every_source_s_spelling(spell):
    labels = {
        "beta.kubernetes.io/instance-type": "old",
        "node.kubernetes.io/instance-type": "g5.xlarge",
        "failure-domain.beta.kubernetes.io/region": "us-east-1",
        "topology.kubernetes.io/zone": "us-east-1a",
        "eks.amazonaws.com/nodegroup": "gpu",
        "eks.amazonaws.com/capacityType": "SPOT",
        "node-role.kubernetes.io/control-plane": "",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "nvidia.com/gpu.product": "NVIDIA-A10G",
    }
    node = node_from_labels("n", {spell(key): value for key, value in labels.items()})
    assert (node.instance_type, node.region, node.zone) == ("g5.xlarge", "us-east-1", "us-east-1a")
    assert (node.pool, node.capacity_type, node.roles) == ("gpu", "spot", ("control-plane",))
    assert (node.architecture, node.os, node.gpu_model) == ("amd64", "linux", "NVIDIA-A10G")


@pytest.mark.parametrize(
    ("labels", "capacity_type"),
    [
        ({}, None),
        ({"karpenter.sh/capacity-type": "on-demand"}, "on_demand"),
        ({GKE + "gke-provisioning": "standard"}, "on_demand"),
        ({GKE + "gke-preemptible": "true"}, "spot"),
        ({GKE + "gke-spot": "false"}, None),
        ({"kubernetes.azure.com/scalesetpriority": "spot"}, "spot"),
        ({"eks.amazonaws.com/capacityType": "CAPACITY_BLOCK"}, None),
    ],
)
def test_capacity_type_is_known_only_where_a_label_says_it(labels, capacity_type):
    assert node_from_labels("n", labels).capacity_type == capacity_type


@pytest.mark.parametrize(
    ("name", "labels", "compute", "compute_class"),
    [
        ("fargate-ip-10-0-0-1", {}, "fargate", None),
        ("n", {"eks.amazonaws.com/compute-type": "fargate"}, "fargate", None),
        ("i-0abc", {"eks.amazonaws.com/compute-type": "auto"}, "auto_mode", None),
        ("gke-a", {GKE + "compute-class": "mine", GKE + "gke-accelerator": "l4"}, None, None),
        ("gke-a", {GKE + "general-purpose-pod-family": "true"}, "autopilot_pod", None),
        ("gk3-a", {GKE + "compute-class": "Balanced"}, "autopilot_pod", "Balanced"),
        ("gk3-a", {"node.kubernetes.io/instance-type": "ek-standard-8"}, "autopilot_pod", None),
        ("gk3-a", {GKE + "gke-accelerator": "nvidia-l4"}, "autopilot_node", None),
        (
            "gke-a",
            {GKE + "autopilot-managed-node": "true", GKE + "pods-per-node": "any"},
            "autopilot_node",
            None,
        ),
        ("gk3-a", {"node.kubernetes.io/instance-type": "n2-standard-8"}, "autopilot", None),
    ],
)
def test_how_a_node_is_billed_is_decided_for_each_node(name, labels, compute, compute_class):
    node = node_from_labels(name, labels)
    assert (node.compute, node.compute_class) == (compute, compute_class)
