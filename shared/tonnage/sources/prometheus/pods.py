"""Joins the rows about pods into the pods that hold part of a node."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct, field

from tonnage.sources.kubernetes.requests import Requests, record
from tonnage.sources.prometheus.labels import PodKey, PodRow
from tonnage.sources.prometheus.owners import Owner, controller
from tonnage.sources.prometheus.pod_facts import PodFacts, Rows
from tonnage.sources.prometheus.timing import current

_HOLDING: Final = frozenset({"Pending", "Running"})
_FINISHED: Final = frozenset({"Succeeded", "Failed"})


class Pod(Struct):
    key: PodKey
    node: str
    seen: float
    created_by: Owner
    phases: set[str] = set()
    requests: Requests = field(default_factory=Requests)
    labels: dict[str, str] = {}
    provisioned: str | None = None

    @property
    def holds_resources(self) -> bool:
        """Exporters can disagree for a moment, and a pod that has finished never starts again."""
        return bool(self.phases & _HOLDING) and not self.phases & _FINISHED


class PodIndex:
    def __init__(self, pods: Sequence[Pod]) -> None:
        self._by_name: dict[tuple[str, str], list[Pod]] = defaultdict(list)
        for pod in pods:
            self._by_name[pod.key[:2]].append(pod)

    def find(self, key: PodKey) -> list[Pod]:
        """By namespace and name alone where either side has no uid."""
        namesakes = self._by_name.get(key[:2], ())
        return [pod for pod in namesakes if not key[2] or pod.key[2] in ("", key[2])]

    def join(self, rows: Rows) -> Iterator[tuple[Pod, PodRow, float]]:
        return ((pod, row, value) for row, value in rows for pod in self.find(row.key))


def scheduled_pods(sightings: Rows, interval: float, since: Mapping[str, float]) -> list[Pod]:
    """The present pods that have a node. `since` says when each node's name changed machine."""
    # Such an exporter lends its own node to every pod that has none.
    renaming = {(row.job, row.instance) for row, _ in sightings if row.exported_node}
    dated = [((row, seen), (row.job, row.instance), seen) for row, seen in sightings]
    by_name = defaultdict(list)
    for row, seen in current(dated, interval):
        node = row.exported_node if (row.job, row.instance) in renaming else row.node
        if row.pod and not (node and seen <= since.get(node, 0.0)):
            owner = controller(row.created_by_kind, row.created_by_name)
            by_name[row.namespace, row.pod].append(Pod(row.key, node, seen, owner))
    return [pod for name in sorted(by_name) for pod in _newest(by_name[name]) if pod.node]


def _newest(namesakes: list[Pod]) -> list[Pod]:
    """A pod that has just been replaced by one of the same name is gone."""
    if len(namesakes) == 1:
        return namesakes
    namesakes.sort(key=lambda pod: (pod.seen, pod.key, pod.node, pod.created_by))
    latest = [pod for pod in namesakes if pod.seen == namesakes[-1].seen]
    identified = [pod for pod in latest if pod.key[2]]
    return list({pod.key[2] or pod.node: pod for pod in identified or latest}.values())


def add_facts(pods: Sequence[Pod], facts: PodFacts) -> None:
    index = PodIndex(pods)
    for pod, row, _ in index.join(facts.phases):
        pod.phases.add(row.phase)
    for pod, row, _ in index.join(facts.fargate_sizes):
        pod.provisioned = row.annotation_capacity_provisioned
    for key, labels in facts.labels:
        for pod in index.find(key):
            pod.labels |= labels
    _add_requests(index, facts)


def _add_requests(index: PodIndex, facts: PodFacts) -> None:
    for pod, row, value in index.join(facts.requests):
        record(pod.requests.apps.setdefault(row.container, {}), row.resource, value)
    for pod, row, value in index.join(facts.init_requests):
        record(pod.requests.inits.setdefault(row.container, {}), row.resource, value)
    for pod, row, _ in index.join(facts.init_containers):
        pod.requests.inits.setdefault(row.container, {})
        if row.restart_policy == "Always":
            pod.requests.sidecars.add(row.container)
    for resource, rows in (("cpu", facts.cpu_overheads), ("memory", facts.memory_overheads)):
        for pod, _, value in index.join(rows):
            record(pod.requests.overhead, resource, value)
    for pod, row, value in index.join(facts.scheduled):
        if row.node in ("", pod.node):
            record(pod.requests.scheduled, row.resource, value)
