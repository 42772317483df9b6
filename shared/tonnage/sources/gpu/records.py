"""Turns nodes and pods into facts, keeping no label or annotation that the rules do not read."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from math import ceil
from typing import Final, Literal

from msgspec.structs import replace

from tonnage.gpu import scale_down
from tonnage.gpu.remedies import OWNER_KEYS, POOL_LABELS
from tonnage.model.accelerators import accelerator_of, is_hardware_label
from tonnage.model.errors import SourceError
from tonnage.model.gpu_facts import ClaimedDevice, ContainerFacts, Machine, Owner, Pod, Run
from tonnage.model.inventory import Node
from tonnage.model.units import parse_quantity
from tonnage.sources.gpu.budgets import Budgets
from tonnage.sources.gpu.dra import Claims
from tonnage.sources.gpu.placing import HOSTNAME_LABEL
from tonnage.sources.kubernetes.objects import (
    Container,
    ContainerStatus,
    Metadata,
    NodeObject,
    PodObject,
    PodSpec,
    Quantities,
    Reference,
    StateDetail,
)
from tonnage.sources.kubernetes.requests import pod_request

_NODE_LABELS: Final = (HOSTNAME_LABEL, *POOL_LABELS)
_LONGEST_REASON: Final = 300


def machine_of(source: NodeObject, node: Node, offered: list[ClaimedDevice], now: float) -> Machine:
    metadata, capacity = source.metadata, source.status.capacity
    cpu, memory = (_amount(capacity[k]) if k in capacity else None for k in ("cpu", "memory"))
    labels = metadata.labels.items()
    return Machine(
        node=replace(node, cpu=cpu, memory_bytes=memory, labels={}),
        created=_seconds(metadata.creation_timestamp) or now,
        capacity=gpu_counts(capacity),
        allocatable=gpu_counts(source.status.allocatable),
        labels={k: v for k, v in labels if is_hardware_label(k) or k in _NODE_LABELS},
        annotations=_only(metadata.annotations, scale_down.ANNOTATIONS),
        offered=offered,
    )


def pod_of(source: PodObject, claims: Claims, budgets: Budgets, now: float) -> Pod:
    metadata, status, node = source.metadata, source.status, source.spec.node_name or None
    conditions = {each.type: each for each in status.conditions}
    scheduled, ready = conditions.get("PodScheduled"), conditions.get("Ready")
    bound = scheduled.last_transition_time if scheduled and node else None
    why = (scheduled.message or scheduled.reason or "") if scheduled and not node else ""
    owner = controller_of(metadata)
    pod = Pod(
        namespace=metadata.namespace,
        name=metadata.name,
        node=node,
        phase=status.phase,
        started=_seconds(status.start_time or bound or metadata.creation_timestamp) or now,
        deleting=metadata.deletion_timestamp is not None,
        unscheduled_reason=why[:_LONGEST_REASON] or None,
        requests=gpu_requests(source.spec),
        claimed=claims.held_by(source),
        open_claim=claims.open_for(source),
        chain=[owner_of("Pod", "", metadata), *([unread_owner(owner)] if owner else [])],
        exhausted_budgets=budgets.exhausted_for(metadata),
    )
    if pod.requests or pod.claimed:
        pod.containers = _containers(source)
        if ready and ready.status != "True":
            pod.not_ready_since = _seconds(ready.last_transition_time)
    return pod


def controller_of(metadata: Metadata) -> Reference | None:
    """A mirror pod's owner is its node, which is no workload."""
    owner = metadata.owner
    return None if owner and (owner.api_version, owner.kind) == ("v1", "Node") else owner


def owner_of(kind: str, group: str, metadata: Metadata) -> Owner:
    return Owner(
        kind=kind,
        name=metadata.name,
        group=group,
        labels=_only(metadata.labels, OWNER_KEYS),
        annotations=_only(metadata.annotations, (*OWNER_KEYS, *scale_down.ANNOTATIONS)),
    )


def unread_owner(reference: Reference) -> Owner:
    group = reference.api_version.rpartition("/")[0]
    return Owner(kind=reference.kind, name=reference.name, group=group, known=False)


def gpu_counts(quantities: Quantities) -> dict[str, int]:
    counts = {name: ceil(_amount(n)) for name, n in quantities.items() if accelerator_of(name)}
    return {name: count for name, count in counts.items() if count > 0}


def gpu_requests(spec: PodSpec) -> dict[str, int]:
    apps = list(map(_asked, spec.containers))
    inits = [(_asked(each), each.is_sidecar) for each in spec.init_containers]
    names = dict.fromkeys(name for asked in (*(a for a, _ in inits), *apps) for name in asked)
    return {
        name: round(pod_request([a[name] for a in apps], [(a[name], stays) for a, stays in inits]))
        for name in names
    }


def _asked(container: Container) -> Counter[str]:
    return Counter(gpu_counts(container.resources.requests | container.resources.limits))


def _containers(source: PodObject) -> list[ContainerFacts]:
    status = source.status
    statuses = {s.name: s for s in (*status.init_container_statuses, *status.container_statuses)}
    roles: Sequence[tuple[Container, Literal["app", "init", "sidecar"]]] = [
        *((each, "sidecar" if each.is_sidecar else "init") for each in source.spec.init_containers),
        *((each, "app") for each in source.spec.containers),
    ]
    # A running pod whose kubelet has not reported a container is not known to be waiting.
    unreported: Literal["waiting", "running"] = (
        "waiting" if status.phase == "Pending" else "running"
    )
    found = []
    for container, role in roles:
        uses_gpu = bool(_asked(container) or container.resources.claims)
        facts = ContainerFacts(name=container.name, role=role, uses_gpu=uses_gpu, state=unreported)
        found.append(_with_status(facts, statuses.get(container.name, ContainerStatus())))
    return found


def _with_status(facts: ContainerFacts, status: ContainerStatus) -> ContainerFacts:
    state = status.state
    if state.terminated:
        facts.state = "failed" if state.terminated.exit_code else "succeeded"
    elif state.running or state.waiting:
        facts.state = "running" if state.running else "waiting"
    detail = state.terminated or state.waiting
    facts.reason, facts.restarts = detail.reason if detail else None, status.restart_count
    facts.run = _run(state.terminated or state.running)
    facts.previous_run = _run(status.last_state.terminated)
    return facts


def _run(detail: StateDetail | None) -> Run | None:
    return Run(_seconds(detail.started_at), _seconds(detail.finished_at)) if detail else None


def _seconds(time: datetime | None) -> float | None:
    """A container that never started has the epoch for its start."""
    return time.timestamp() if time and time.year > 1970 else None


def _amount(quantity: str | float) -> float:
    try:
        return parse_quantity(quantity) if isinstance(quantity, str) else quantity
    except ValueError as error:
        raise SourceError("invalid_reply", f"Kubernetes sent a bad resource: {error}") from None


def _only(values: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    return {key: values[key] for key in keys if key in values}
