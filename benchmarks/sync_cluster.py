"""A day of an invented cluster's metrics, as Prometheus blocks that are kept under build/.

Every second workload is rolled out once, at a random time.
"""

import hashlib
import random
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Final

from tests.support import cluster as builder
from tests.support.cluster import CPU, MEMORY, Cluster, Container, Usage
from tests.support.prometheus import Series, backfill

END: Final = 1_750_000_000
REPLICAS: Final = 3
_PODS_A_NODE: Final = 30
_WORKLOADS_A_NAMESPACE: Final = 20
_BUILD: Final = Path(__file__).parents[1] / "build"
# A sync reads only the newest sample of the other metrics, and writing them takes minutes.
_READ_ALL_DAY: Final = (CPU, MEMORY, "_owner", "kube_node_info")
_LAST_HOUR: Final = 12


def blocks(workloads: int) -> Path:
    """The folder, which is written again whenever the code that fills it changes."""
    code = Path(__file__).read_bytes() + Path(builder.__file__).read_bytes()
    kind = f"prometheus-{workloads}"
    folder = _BUILD / f"{kind}-{hashlib.sha256(code).hexdigest()[:8]}"
    if not folder.exists():
        print(f"writing a day of {workloads * REPLICAS:,} pods, once", flush=True)
        for stale in _BUILD.glob(f"{kind}-*"):
            shutil.rmtree(stale)
        unfinished = folder.with_suffix(".unfinished")
        unfinished.mkdir(parents=True)
        backfill(map(_trimmed, _series(workloads)), unfinished)
        unfinished.rename(folder)
    return folder


def _series(workloads: int) -> Iterator[Series]:
    chance = random.Random(1)
    cluster = Cluster(END)
    nodes = [f"node-{number}" for number in range(workloads * REPLICAS // _PODS_A_NODE)]

    def around(mean: float, digits: int) -> Usage:
        return lambda _: round(mean * chance.uniform(0.5, 1.5) * 2**digits) / 2**digits

    for node in nodes:
        cluster.node(node, "m5.8xlarge", cpu=32, memory=128)
        cluster.cgroup(around(12, 10), around(40, 18), id="/", node=node)
    for number in range(workloads):
        cpu, memory = chance.uniform(0.02, 0.6), chance.uniform(0.1, 1.3)
        container = Container(cpu_used=around(cpu, 10), memory_used=around(memory, 18))
        namespace = f"team-{number // _WORKLOADS_A_NAMESPACE}"
        deploy = partial(cluster.deployment, namespace, f"app-{number}")
        if number % 2:
            ago = chance.uniform(0.1, 23.9)
            deploy(chance.sample(nodes, REPLICAS), container, life=(24, ago), revision="old")
            deploy(chance.sample(nodes, REPLICAS), container, life=(ago, 0))
        else:
            deploy(chance.sample(nodes, REPLICAS), container)
        yield from cluster.series
        cluster.series.clear()


def _trimmed(series: Series) -> Series:
    if series.name.endswith(_READ_ALL_DAY):
        return series
    return series._replace(samples=series.samples[-_LAST_HOUR:])
