"""Reads all that a scan needs. Nothing is judged here, so a server can judge it later."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Final

from tonnage.gpu.hardware import holds_gpus, hosts_of
from tonnage.gpu.scale_down import KARPENTER_POOL
from tonnage.gpu.survey import period_of, survey
from tonnage.model.accelerators import COUNT_LABEL
from tonnage.model.gpu_facts import GpuFacts, Machine, Pod
from tonnage.pricing.catalog import with_shape
from tonnage.sources.gpu.autoscalers import read_frozen_pools, read_minimums
from tonnage.sources.gpu.budgets import Budgets
from tonnage.sources.gpu.devices import read_devices
from tonnage.sources.gpu.dra import Claims, read_offered
from tonnage.sources.gpu.lineage import Lineage
from tonnage.sources.gpu.optional import OptionalReads
from tonnage.sources.gpu.records import gpu_requests, machine_of, owner_of, pod_of
from tonnage.sources.kubernetes.client import KubeClient
from tonnage.sources.kubernetes.node_labels import node_from_labels
from tonnage.sources.kubernetes.objects import NodeObject, Object, PodObject
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.promql import Span

NODES: Final = "/api/v1/nodes"
PODS: Final = "/api/v1/pods"
NAMESPACES: Final = "/api/v1/namespaces"
_FINISHED: Final = ("Succeeded", "Failed")


def read_facts(
    kube: KubeClient,
    prometheus: PrometheusClient,
    *,
    at: datetime,
    window: timedelta,
    progress: Callable[[str], None] | None = None,
) -> GpuFacts:
    """Kubernetes is read as it is now; `at` ends the window of metrics."""
    say = progress or (lambda _: None)
    reads = OptionalReads(kube)
    seconds = window.total_seconds()
    facts = GpuFacts(at=at, window_seconds=seconds, machines=[], pods=[], devices=[])
    say("Reading nodes and pods")
    pods = _read_cluster(reads, facts)
    if facts.machines:
        say(f"Reading the GPU metrics of {len(facts.machines):,} nodes")
        span = Span(*period_of(facts))
        readout = read_devices(prometheus, span, facts.machines, facts.pods)
        facts.devices, facts.activity_steps, facts.warnings = readout
        say("Reading owners")
        _complete(reads, facts, pods)
    facts.warnings += [*reads.warnings, *prometheus.warnings]
    return facts


def has_gpus(machine: Machine) -> bool:
    """A machine is paid for with its GPUs, whether or not a device plugin advertises them."""
    node = with_shape(machine.node)
    is_counted = machine.labels.get(COUNT_LABEL, "0") != "0"
    advertised = machine.capacity or machine.allocatable or machine.offered
    return bool(advertised or is_counted or node.gpus or machine.node.gpu_model)


def read_machines(reads: OptionalReads, now: float) -> list[Machine]:
    """Every node, with GPUs or without."""
    sources = reads.kube.list(NODES, NodeObject)
    offered = read_offered(reads)
    machines = []
    for source in sources:
        name = source.metadata.name
        node = node_from_labels(name, source.metadata.labels, source.spec.provider_id)
        machines.append(machine_of(source, node, offered.get(name, []), now))
    return machines


def _read_cluster(reads: OptionalReads, facts: GpuFacts) -> list[PodObject]:
    """Add the machines, their pods and what keeps them. Returns every unfinished pod."""
    now = facts.at.timestamp()
    machines = read_machines(reads, now)
    unfinished = {"fieldSelector": ",".join(f"status.phase!={phase}" for phase in _FINISHED)}
    sources = reads.kube.list(PODS, PodObject, params=unfinished)
    sources = [each for each in sources if each.status.phase not in _FINISHED]
    claims, budgets = Claims(reads, sources), Budgets(reads)

    names = {machine.node.name for machine in machines if has_gpus(machine)}
    pods = [
        pod_of(each, claims, budgets, now)
        for each in sources
        if each.spec.node_name in names or each.spec.resource_claims or gpu_requests(each.spec)
    ]
    names.update(pod.node for pod in pods if pod.node and holds_gpus(pod))
    facts.machines = [machine for machine in machines if machine.node.name in names]
    facts.pods = [pod for pod in pods if pod.node in names or pod.node is None]
    if facts.machines:
        all_nodes = [machine.node for machine in machines]
        facts.pool_minimums, minimums_known = read_minimums(reads, all_nodes, facts.nodes)
        uses_karpenter = any(KARPENTER_POOL in each.labels for each in facts.machines)
        frozen = read_frozen_pools(reads) if uses_karpenter else []
        facts.frozen_pools = frozen or []
        facts.scale_down_known = minimums_known and budgets.are_known and frozen is not None
    return sources


def _complete(reads: OptionalReads, facts: GpuFacts, sources: Sequence[PodObject]) -> None:
    """Add what depends on the metrics: each node's cards, and the owners of pods that matter."""
    suspects: list[Pod] = []
    for host in hosts_of(facts):
        claims = survey(host, period_of(facts)).claims
        suspects += [claim.holding.pod for claim in claims if claim.holding]
        host.machine.node.gpus, host.machine.node.gpu_model = host.cards, host.model
    lineage = Lineage(reads, sources)
    for pod in suspects:
        lineage.resolve(pod)
    if wanted := {pod.namespace for pod in suspects}:
        found = reads.items([NAMESPACES], Object, "Owners named on namespaces are not shown") or ()
        facts.namespaces = {
            each.metadata.name: owner_of("Namespace", "", each.metadata)
            for each in found
            if each.metadata.name in wanted
        }
