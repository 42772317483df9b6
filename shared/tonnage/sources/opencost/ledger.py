"""Folds the days together, one at a time, and says what exists at their end."""

from collections import defaultdict

from tonnage.model.notices import Notice
from tonnage.sources.opencost.rows import PRESENT_WITHIN_SECONDS, Day, Machine, Owner, Pod
from tonnage.sources.opencost.tracks import ContainerTrack, WorkloadTrack


class Ledger:
    def __init__(self) -> None:
        self._containers: dict[tuple[Pod, str], ContainerTrack] = {}
        self.workloads: defaultdict[Owner, WorkloadTrack] = defaultdict(WorkloadTrack)
        # By namespace and pod. The source can lose a pod's controller for a day.
        self._controllers: dict[tuple[str, str], Owner] = {}
        self.pod_labels: dict[Pod, dict[str, str]] = {}
        self.namespace_labels: dict[str, dict[str, str]] = {}
        # By name: two machines can have one name only in turn, and the later one is the node.
        self.machines: dict[str, Machine] = {}
        self.clusters: set[str] = set()
        self.warnings: set[Notice] = set()

    def add(self, day: Day) -> None:
        """Days come newest first, so the first labels seen are the present ones."""
        for row in day.rows:
            self._containers.setdefault((row.pod, row.container), ContainerTrack(row)).add(row)
            self.workloads[row.owner].add(row)
            if row.owner.kind != "Pod":
                self._controllers.setdefault((row.pod.namespace, row.pod.name), row.owner)
        self._join_to_controllers()
        self.pod_labels = dict(day.pod_labels) | self.pod_labels
        self.namespace_labels = day.namespace_labels | self.namespace_labels
        for machine in day.machines:
            if machine.end > self.machines.setdefault(machine.node.name, machine).end:
                self.machines[machine.node.name] = machine
        self.clusters |= day.clusters
        self.warnings.update(day.warnings)

    def _join_to_controllers(self) -> None:
        for owner in list(self.workloads):
            if (controller := self.known_as(owner)) != owner:
                self.workloads[controller].absorb(self.workloads.pop(owner))

    def known_as(self, owner: Owner) -> Owner:
        """A pod's controller, if any of its rows names one."""
        if owner.kind != "Pod":
            return owner
        return self._controllers.get((owner.namespace, owner.name), owner)

    @property
    def pods_end(self) -> float | None:
        return max((track.latest.end for track in self._containers.values()), default=None)

    @property
    def machines_end(self) -> float | None:
        return max((machine.end for machine in self.machines.values()), default=None)

    def present_pods(self) -> dict[Pod, list[ContainerTrack]]:
        since = (self.pods_end or 0.0) - PRESENT_WITHIN_SECONDS
        pods: defaultdict[Pod, list[ContainerTrack]] = defaultdict(list)
        for (pod, _), track in sorted(self._containers.items(), key=lambda entry: entry[0]):
            if track.latest.end >= since:
                pods[pod].append(track)
        # A StatefulSet's pod that has just moved has a row on each node, and is one pod.
        ends = {pod: max(track.latest.end for track in tracks) for pod, tracks in pods.items()}
        last = {(pod.namespace, pod.name): ends[pod] for pod in sorted(ends, key=ends.__getitem__)}
        return {pod: pods[pod] for pod in pods if ends[pod] == last[pod.namespace, pod.name]}

    def present_machines(self) -> set[str]:
        since = (self.machines_end or 0.0) - PRESENT_WITHIN_SECONDS
        return {name for name, machine in self.machines.items() if machine.end >= since}
