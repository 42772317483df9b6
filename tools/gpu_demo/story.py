"""What happened in the demo's imaginary cluster, and the objects and samples that show it.

Times are in hours before the story's present. After a change, run `make record-gpu-demo`.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from math import floor, inf
from typing import Any, Final, NamedTuple
from uuid import NAMESPACE_DNS, uuid5

Json = dict[str, Any]


class Load(NamedTuple):
    """Each gauge repeats its values, one for each scrape."""

    compute: tuple[int, ...] = (0,)
    encoder: tuple[int, ...] = (0,)
    memory_copy: tuple[int, ...] = (0,)
    memory_mib: tuple[int, ...] = (0,)
    # Of the board's limit.
    power_percent: tuple[int, ...] = (13, 14, 12)


class Machine(NamedTuple):
    name: str
    pool: str
    instance_type: str
    model: str
    gpus: int
    limit_watts: int
    # What its GPUs did while none of today's pods held them, each load from a time on.
    loads: Mapping[float, Load] = {}
    time_slices: int = 1


class Workload(NamedTuple):
    """One pod, and what made it. Without a node it is waiting for one."""

    namespace: str
    name: str
    kind: str
    node: str | None
    gpus: int
    started: float
    loads: Mapping[float, Load] = {}
    annotations: Mapping[str, str] = {}
    crashed: float | None = None

    @property
    def pod(self) -> str:
        return self.name + _POD_SUFFIXES[self.kind]


_POD_SUFFIXES: Final = {
    "Pod": "",
    "StatefulSet": "-0",
    "Job": "-x7k2p",
    "Deployment": "-6d5f9-q8w4z",
}

NODE_AGE: Final = 45 * 24
NOTHING: Final = Load()
_TRAINING: Final = Load((92, 97, 88, 99, 61), (0,), (41, 55, 38), (36_000,), (78, 84, 71))
_SERVING: Final = Load((22, 48, 0, 35, 17, 9, 41), (0,), (8, 19, 0), (9_200,), (45, 58, 39))
_ENCODING: Final = Load(encoder=(64, 71, 58), memory_mib=(48,), power_percent=(27, 29))
_WARM: Final = Load(memory_mib=(14_800,), power_percent=(24, 25))
# One scrape in 600, and never on the hour, where a query by steps would look.
_BURST: Final = Load(compute=(0,) * 7 + (83,) + (0,) * 592)
# A reading that real idle cards have given.
_GLITCHING: Final = Load(compute=(0,) * 1499 + (218_322_032,))

MACHINES: Final = (
    Machine("training-1", "training", "p4d.24xlarge", "NVIDIA A100-SXM4-40GB", 8, 400),
    Machine("serving-1", "serving", "g6.12xlarge", "NVIDIA L4", 4, 72),
    Machine(
        "batch-1", "batch", "g5.12xlarge", "NVIDIA A10G", 4, 150, {500: _TRAINING, 144: NOTHING}
    ),
    Machine("standby-1", "standby", "g4dn.xlarge", "Tesla T4", 1, 70),
    Machine("sandbox-1", "sandbox", "g4dn.xlarge", "Tesla T4", 1, 70, {500: _SERVING}, 4),
)
POOL_MINIMUMS: Final = {"standby": 1}
# The namespaces that are labelled with a team of the same name.
TEAMS: Final = ("research", "vision", "search", "media")

WORKLOADS: Final = (
    Workload("research", "pretrain", "Job", "training-1", 4, 400, {400: _TRAINING}),
    Workload(
        "research",
        "notebook",
        "StatefulSet",
        "training-1",
        2,
        480,
        {480: _SERVING, 216: NOTHING},
        {"tonnage/owner": "ml-platform"},
    ),
    Workload("default", "debug-shell", "Pod", "training-1", 1, 80, {80: _GLITCHING}),
    Workload(
        "vision",
        "detector",
        "Deployment",
        "training-1",
        1,
        360,
        {360: _SERVING, 30: NOTHING},
        crashed=30,
    ),
    Workload("media", "transcoder", "Deployment", "serving-1", 1, 480, {480: _ENCODING}),
    Workload("search", "reranker", "Deployment", "serving-1", 1, 480, {480: _SERVING, 120: _WARM}),
    Workload("search", "embedder", "Deployment", "serving-1", 1, 480, {480: _SERVING}),
    Workload("risk", "fraud-scorer", "Deployment", "serving-1", 1, 480, {480: _BURST}),
    Workload(
        "default",
        "build-cache",
        "Deployment",
        "batch-1",
        0,
        300,
        annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
    ),
    Workload("research", "scratch", "Pod", "sandbox-1", 1, 200),
    Workload("research", "sweep", "Job", None, 8, 5),
)


_CONTROLLERS: Final = {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "Job": "batch/v1",
}
_GPU: Final = "nvidia.com/gpu"
_RESTARTS_AN_HOUR: Final = 11


def demo_objects(now: datetime) -> dict[str, Json]:
    """The story as Kubernetes objects, by the path that serves each."""
    names = sorted({each.namespace for each in WORKLOADS})
    teams = {name: {"team": name} if name in TEAMS else {} for name in names}
    served: dict[str, Json] = {
        "/api/v1/nodes": {"items": [_node(each, now) for each in MACHINES]},
        "/api/v1/pods": {"items": [_pod(each, now) for each in WORKLOADS]},
        "/api/v1/namespaces": {
            "items": [{"metadata": {"name": name, "labels": teams[name]}} for name in names]
        },
        "/apis/policy/v1/poddisruptionbudgets": {"items": []},
        "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status": _autoscaler(),
    }
    for kind, api in _CONTROLLERS.items():
        resources = served.setdefault(f"/apis/{api}", {"resources": []})["resources"]
        resources.append({"name": f"{kind.lower()}s", "kind": kind, "namespaced": True})
    for workload in WORKLOADS:
        for kind, metadata in _lineage(workload)[:-1]:
            folder = f"/apis/{_CONTROLLERS[kind]}/namespaces/{workload.namespace}/{kind.lower()}s"
            served[f"{folder}/{metadata['name']}"] = {"metadata": metadata}
    return served


def _ago(now: datetime, hours: float) -> str:
    return (now - timedelta(hours=hours)).isoformat(timespec="seconds")


def _autoscaler() -> Json:
    groups = [
        {
            "name": f"eks-{each.pool}-4ac7",
            "health": {"minSize": POOL_MINIMUMS.get(each.pool, 0)},
        }
        for each in MACHINES
    ]
    return {"data": {"status": json.dumps({"autoscalerStatus": "Running", "nodeGroups": groups})}}


def _node(machine: Machine, now: datetime) -> Json:
    labels = {
        "node.kubernetes.io/instance-type": machine.instance_type,
        "topology.kubernetes.io/region": "us-east-1",
        "eks.amazonaws.com/nodegroup": machine.pool,
        "eks.amazonaws.com/capacityType": "ON_DEMAND",
        f"{_GPU}.product": machine.model.replace(" ", "-"),
        f"{_GPU}.count": str(machine.gpus),
        f"{_GPU}.replicas": str(machine.time_slices),
    }
    created, gpus = _ago(now, NODE_AGE), {_GPU: str(machine.gpus * machine.time_slices)}
    return {
        "metadata": {"name": machine.name, "creationTimestamp": created, "labels": labels},
        "status": {"capacity": gpus, "allocatable": gpus},
    }


def _lineage(workload: Workload) -> list[tuple[str, Json]]:
    """The kind and metadata of each object from the root down to the pod."""
    names = {workload.kind: workload.name}
    if workload.kind == "Deployment":
        names["ReplicaSet"] = workload.pod.rpartition("-")[0]
    names["Pod"] = workload.pod
    chain: list[tuple[str, Json]] = []
    for kind, name in names.items():
        owners = [
            {
                "apiVersion": _CONTROLLERS[above],
                "kind": above,
                "name": its["name"],
                "controller": True,
            }
            for above, its in chain[-1:]
        ]
        metadata = {"namespace": workload.namespace, "name": name, "ownerReferences": owners}
        chain.append((kind, metadata | {"annotations": dict(workload.annotations)}))
    return chain


def _pod(workload: Workload, now: datetime) -> Json:
    started = _ago(now, workload.started)
    container = {"name": "main", "resources": {"limits": {_GPU: str(workload.gpus)}}}
    if workload.node is None:
        why = f"0/{len(MACHINES)} nodes are available: Insufficient {_GPU}."
        unscheduled = {"type": "PodScheduled", "status": "False", "message": why}
        status: Json = {"phase": "Pending", "conditions": [unscheduled]}
    else:
        containers = [{"name": "main", **_state(workload, now)}]
        status = {"phase": "Running", "startTime": started, "containerStatuses": containers}
    return {
        "metadata": _lineage(workload)[-1][1] | {"creationTimestamp": started},
        "spec": {"nodeName": workload.node, "containers": [container]},
        "status": status,
    }


def _state(workload: Workload, now: datetime) -> Json:
    if workload.crashed is None:
        return {"state": {"running": {"startedAt": _ago(now, workload.started)}}}
    last = {"exitCode": 1, "startedAt": _ago(now, 0.06), "finishedAt": _ago(now, 0.05)}
    return {
        "restartCount": int(workload.crashed * _RESTARTS_AN_HOUR),
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": last},
    }


_SCRAPE_SECONDS: Final = 120
_SCRAPE_OFFSET: Final = 17
_GAUGES: Final[Mapping[str, Callable[[Load, Machine], Sequence[int]]]] = {
    "DCGM_FI_DEV_GPU_UTIL": lambda load, _: load.compute,
    "DCGM_FI_DEV_ENC_UTIL": lambda load, _: load.encoder,
    "DCGM_FI_DEV_DEC_UTIL": lambda *_: (0,),
    "DCGM_FI_DEV_MEM_COPY_UTIL": lambda load, _: load.memory_copy,
    "DCGM_FI_DEV_FB_USED": lambda load, _: load.memory_mib,
    "DCGM_FI_DEV_POWER_USAGE": lambda load, machine: [
        machine.limit_watts * percent // 100 for percent in load.power_percent
    ],
}


class Phase(NamedTuple):
    start: float
    end: float
    pattern: Sequence[int]


class Series(NamedTuple):
    """`labels` include `__name__`. The phases follow one another without a gap."""

    labels: Mapping[str, str]
    phases: Sequence[Phase]

    def samples(self, after: float, until: float) -> tuple[range, list[int]]:
        """The times in (after, until], and the value at each."""
        values: list[int] = []
        for start, end, pattern in self.phases:
            scrapes = _scrapes(max(start, after), min(end, until))
            skip = scrapes.start % len(pattern)
            repeated = list(pattern) * ((skip + len(scrapes)) // len(pattern) + 1)
            values += repeated[skip : skip + len(scrapes)]
        first = _scrapes(max(self.phases[0].start, after), until).start
        begin = first * _SCRAPE_SECONDS + _SCRAPE_OFFSET
        return range(begin, begin + len(values) * _SCRAPE_SECONDS, _SCRAPE_SECONDS), values


def demo_series(now: float) -> list[Series]:
    """The story as dcgm-exporter's series."""
    return [series for machine in MACHINES for series in _of_machine(machine, now)]


def _scrapes(after: float, until: float) -> range:
    return range(*(floor((t - _SCRAPE_OFFSET) / _SCRAPE_SECONDS) + 1 for t in (after, until)))


def _of_machine(machine: Machine, now: float) -> Iterator[Series]:
    # The exporter names no holder for a card that pods share.
    pods = [each for each in WORKLOADS if each.node == machine.name and machine.time_slices == 1]
    holders = [pod for pod in pods for _ in range(pod.gpus)]
    for index in range(machine.gpus):
        labels = {
            "job": "dcgm-exporter",
            "gpu": str(index),
            "UUID": f"GPU-{uuid5(NAMESPACE_DNS, f'{machine.name}-{index}')}",
            "modelName": machine.model,
            "Hostname": machine.name,
        }
        pod = holders[index] if index < len(holders) else None
        free = {NODE_AGE: NOTHING, **machine.loads}
        yield from _gauges(machine, labels, free, now, now - pod.started * 3600 if pod else inf)
        if pod:
            held = labels | {"namespace": pod.namespace, "pod": pod.pod, "container": "main"}
            yield from _gauges(machine, held, pod.loads, now, inf)


def _gauges(
    machine: Machine, labels: dict[str, str], loads: Mapping[float, Load], now: float, end: float
) -> Iterator[Series]:
    starts = [now - hours * 3600 for hours in loads]
    spans = list(zip(starts, [*starts[1:], end], loads.values(), strict=True))
    for name, read in _GAUGES.items():
        phases = [Phase(start, until, read(load, machine)) for start, until, load in spans]
        yield Series({"__name__": name, **labels}, phases)
