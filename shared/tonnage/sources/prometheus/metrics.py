"""The metrics that a sync uses: what is lost without each, and how to get it."""

from typing import Final, Literal

from msgspec import Struct

from tonnage.model.errors import SourceError
from tonnage.model.notices import Check, Notice

CPU: Final = "container_cpu_usage_seconds_total"
MEMORY: Final = "container_memory_working_set_bytes"

_GKE: Final = (
    "GKE's built-in kube-state-metrics package exports no requests or owners: there, run "
    "kube-state-metrics yourself"
)
_CADVISOR: Final = "Scrape each kubelet's /metrics/cadvisor, and keep its container label"


class Need(Struct, frozen=True):
    code: str
    metric: str
    status: Literal["note", "warning", "failed"]
    loss: str
    fix: str

    def detail(self, whose: str = "") -> str:
        return f"Prometheus has no {self.metric}{whose}, so {self.loss}"

    def notice(self, whose: str = "") -> Notice:
        return Notice(self.code, f"{self.detail(whose)}. {self.fix}.")

    def error(self, whose: str = "") -> SourceError:
        return SourceError(self.code, self.notice(whose).message)

    def check(self, whose: str = "") -> Check:
        return Check(self.metric, self.status, self.detail(whose), self.fix)


def _collect(resource: str) -> str:
    return (
        f"Scrape kube-state-metrics with {resource} among its --resources, and let the metric "
        "through its --metric-allowlist and any relabelling"
    )


def _allow(setting: str) -> str:
    return f"Start kube-state-metrics with {setting}"


NODES: Final = Need(
    "no_nodes",
    "kube_node_info",
    "failed",
    "there are no nodes to price",
    f"Check the time, the selector and the tenant. {_collect('nodes')}. {_GKE}",
)
PODS: Final = Need(
    "no_pods", "kube_pod_info", "failed", "no pod can be counted", f"{_collect('pods')}. {_GKE}"
)
PHASES: Final = Need(
    "no_pods",
    "kube_pod_status_phase",
    "failed",
    "running pods cannot be told from finished ones",
    _collect("pods"),
)
NODE_TYPES: Final = Need(
    "missing_node_labels",
    "kube_node_labels",
    "warning",
    "nodes lack the instance type that prices them",
    f"{_allow('--metric-labels-allowlist=nodes=[*]')}, which exports "
    "node.kubernetes.io/instance-type and the labels for region, pool and Spot",
)
CAPACITY: Final = Need(
    "missing_capacity",
    "kube_node_status_capacity",
    "warning",
    "a node's size is known only from its instance type",
    _collect("nodes"),
)
REQUESTS: Final = Need(
    "missing_requests",
    "kube_pod_container_resource_requests",
    "warning",
    "a node's cost may be shared equally among its pods, and nothing is right-sized",
    f"{_collect('pods')}. {_GKE}",
)
POD_OWNERS: Final = Need(
    "missing_owners",
    "kube_pod_owner",
    "warning",
    "past pods are not traced to their workloads, and nothing is right-sized",
    f"{_collect('pods')}. {_GKE}",
)
CONTROLLER_OWNERS: Final = {
    kind: Need(
        "missing_owners",
        f"kube_{kind.lower()}_owner",
        # A cluster may well have none of the others.
        "warning" if kind == "ReplicaSet" else "note",
        f"a {kind} is shown in place of the {owner} that may own it",
        _collect(f"{kind.lower()}s"),
    )
    for kind, owner in (
        ("ReplicaSet", "Deployment"),
        ("Job", "CronJob"),
        ("ReplicationController", "workload"),
    )
}
CPU_USAGE: Final = Need(
    "missing_usage", CPU, "warning", "CPU usage is unknown, and is not right-sized", _CADVISOR
)
MEMORY_USAGE: Final = Need(
    "missing_usage", MEMORY, "warning", "memory usage is unknown, and is not right-sized", _CADVISOR
)
AUTOSCALERS: Final = Need(
    "unknown_autoscaler_targets",
    "kube_horizontalpodautoscaler_info",
    "note",
    "a recommendation may change a request that an autoscaler targets",
    "If the cluster has autoscalers, run a current kube-state-metrics (1.x names no target in "
    "kube_hpa_*) with horizontalpodautoscalers among its --resources",
)
OOM_KILLS: Final = Need(
    "unknown_oom_kills",
    "kube_pod_container_status_last_terminated_reason",
    "note",
    "either no container has restarted, or those killed for lack of memory are not known",
    _collect("pods"),
)
POD_LABELS: Final = Need(
    "missing_pod_labels",
    "kube_pod_labels",
    "note",
    "cost cannot be grouped by a pod's labels",
    f"{_allow('--metric-labels-allowlist=nodes=[*],pods=[team]')}, naming your keys",
)
NAMESPACE_LABELS: Final = Need(
    "missing_namespace_labels",
    "kube_namespace_labels",
    "note",
    "cost cannot be grouped by a namespace's labels",
    f"{_allow('--metric-labels-allowlist=nodes=[*],namespaces=[team]')}, naming your keys",
)
FARGATE_SIZES: Final = Need(
    "missing_fargate_sizes",
    "kube_pod_annotations",
    "note",
    "a Fargate pod's size is worked out from its requests",
    _allow("--metric-annotations-allowlist=pods=[CapacityProvisioned]"),
)
