"""Joins what the shards read into an inventory."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import astuple, replace

from tonnage.model.grouping import grouped
from tonnage.model.inventory import Inventory, Node, Placement, Workload
from tonnage.sources.kubernetes.requests import GPUS
from tonnage.sources.prometheus import gaps
from tonnage.sources.prometheus.controllers import Settings
from tonnage.sources.prometheus.history import mean_usage, runs_of, workload_history
from tonnage.sources.prometheus.machines import Directory
from tonnage.sources.prometheus.node_usage import with_own_usage
from tonnage.sources.prometheus.owners import Owners, WorkloadKey
from tonnage.sources.prometheus.pods import Pod, add_facts, scheduled_pods
from tonnage.sources.prometheus.runs import Run
from tonnage.sources.prometheus.shards import Part
from tonnage.sources.prometheus.summed_usage import peaks_by_node, with_summed_usage
from tonnage.sources.prometheus.survey import Survey

# A present pod, and its own runs.
Measured = tuple[Pod, Sequence[Run]]


def assemble(survey: Survey, parts: Iterable[Part]) -> Inventory:
    whole = _merged(parts)
    since = {machine.name: machine.since for machine in survey.machines}
    scheduled = scheduled_pods(whole.pods.sightings, survey.interval, since)
    add_facts(scheduled, whole.pods)
    pods = [pod for pod in scheduled if pod.holds_resources and pod.node in since]
    if not pods:
        raise gaps.no_pods(whole.pods, scheduled)

    owners = Owners((row for row, _ in whole.pods.owners), whole.ownerships)
    directory = Directory(survey.machines)
    named = grouped(whole.runs, lambda run: (run.namespace, run.pod))
    measured: list[Measured] = [
        (pod, runs_of(pod, named.get(pod.key[:2], ()), owners.uids(*pod.key[:2]), directory))
        for pod in pods
    ]
    by_workload = grouped(measured, lambda each: owners.of_pod(each[0].key, each[0].created_by))
    keys = sorted(by_workload)
    positions = {machine.name: position for position, machine in enumerate(survey.machines)}
    unscraped = _unscraped_nodes(survey, measured)
    inventory = Inventory(
        origin="prometheus",
        nodes=_nodes(survey, whole, measured, directory),
        workloads=_workloads({key: by_workload[key] for key in keys}, whole, owners, unscraped),
        placements=[
            placement_of(position, positions[pod.node], pod, runs)
            for position, key in enumerate(keys)
            for pod, runs in by_workload[key]
        ],
        namespace_labels=dict(sorted((whole.settings or Settings()).namespace_labels.items())),
    )
    found = [*gaps.notices(inventory, whole, scheduled, owners)]
    if unscraped and whole.runs:
        found.append(gaps.unscraped(unscraped, len(survey.nodes)))
    return replace(inventory, warnings=sorted({*survey.warnings, *whole.warnings, *found}))


def _merged(parts: Iterable[Part]) -> Part:
    whole = Part()
    for part in parts:
        whole.runs += part.runs
        whole.ownerships += part.ownerships
        whole.tallies += part.tallies
        whole.warnings += part.warnings
        whole.settings = whole.settings or part.settings
        for ours, theirs in ((whole.pods, part.pods), (whole.peaks, part.peaks)):
            for rows, more in zip(astuple(ours), astuple(theirs), strict=True):
                rows.extend(more)
    return whole


def _unscraped_nodes(survey: Survey, measured: Sequence[Measured]) -> set[str]:
    running = {pod.node for pod, _ in measured if "Running" in pod.phases}
    scraped = {pod.node for pod, runs in measured if runs}
    return running - scraped - {machine.name for machine in survey.machines if machine.is_new}


def _workloads(
    present: Mapping[WorkloadKey, Sequence[Measured]],
    whole: Part,
    owners: Owners,
    unscraped: set[str],
) -> list[Workload]:
    settings = whole.settings or Settings()
    labels = grouped(settings.workload_labels, lambda each: each[0])
    autoscaled = grouped(settings.autoscaled, lambda each: owners.root(each[0]))
    killed = {owners.of_pod(row.key) for row, _ in whole.pods.oom_kills}
    runs = grouped(whole.runs, lambda run: owners.of_pod((run.namespace, run.pod, run.uid)))
    workloads = []
    for key, pods in present.items():
        # Without owners, an earlier pod's peak or its being killed would go unseen.
        is_traced = bool(whole.pods.owners) and key in runs
        # A pod that nothing measures might be the busiest.
        is_traced &= not any(pod.node in unscraped for pod, _ in pods)
        resources = [resource for _, resource in autoscaled.get(key, ())]
        history = workload_history(pods, runs[key], resources, key in killed) if is_traced else None
        known = {name: value for _, some in labels.get(key, ()) for name, value in some.items()}
        workloads.append(Workload(*key, labels=known, history=history))
    return workloads


def placement_of(workload: int, node: int, pod: Pod, runs: Sequence[Run]) -> Placement:
    requests = pod.requests
    cpu, memory = mean_usage(runs, requests.long_running)
    return Placement(
        workload=workload,
        node=node,
        pods=1,
        cpu_request=requests.held("cpu"),
        memory_request_bytes=requests.held("memory"),
        cpu_usage=cpu,
        memory_usage_bytes=memory,
        gpu_request=sum(map(requests.held, GPUS)),
        labels=pod.labels or None,
        provisioned=pod.provisioned,
    )


def _nodes(
    survey: Survey, whole: Part, measured: Sequence[Measured], directory: Directory
) -> list[Node]:
    tallies = grouped(whole.tallies, lambda tally: tally.node)
    if len(tallies) == len(survey.nodes):
        measured = []
    pods = grouped(measured, lambda each: each[0].node)
    placed = {id(run): pod.node for pod, runs in measured for run in runs}

    def node_of(run: Run) -> str | None:
        machine = directory.find(run.host)
        return machine.name if machine else placed.get(id(run))

    runs = grouped(whole.runs if measured else (), node_of)
    peaks = [peaks_by_node(rows, directory) for rows in astuple(whole.peaks)]
    nodes = []
    for machine, node in zip(survey.machines, survey.nodes, strict=True):
        running = [its for pod, its in pods.get(node.name, ()) if "Running" in pod.phases]
        if node.name in tallies:
            node = with_own_usage(node, survey.own_usage[node.name], tallies[node.name])
        # A sum that lacks a running pod could make a busy node look idle.
        elif running and all(running):
            node = with_summed_usage(node, runs.get(node.name, ()), machine.since, *peaks)
        nodes.append(node)
    return nodes
