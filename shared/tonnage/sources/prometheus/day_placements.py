"""Puts each pod on the machine that had its node's name at the time."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, msgpack
from msgspec.structs import replace

from tonnage.model.grouping import grouped
from tonnage.model.inventory import Placement
from tonnage.sources.prometheus.assembly import placement_of
from tonnage.sources.prometheus.day_nodes import Stay
from tonnage.sources.prometheus.day_pods import PastPod
from tonnage.sources.prometheus.day_presence import Presence
from tonnage.sources.prometheus.runs import Run
from tonnage.sources.prometheus.timing import STEP
from tonnage.sources.reader import HOUR


class Placed(Struct):
    """A pod on one machine, for the time that both existed."""

    pod: PastPod
    node: int
    presence: Presence
    runs: Sequence[Run]

    def placements(self, workload: int) -> list[Placement]:
        """One for each set of requests and labels that the pod had."""
        alike: dict[bytes, Placement] = {}
        for pod, presence in self.pod.states(self.presence):
            placement = replace(placement_of(workload, self.node, pod, self.runs), hours=0.0)
            same = alike.setdefault(msgpack.encode(placement, order="deterministic"), placement)
            same.hours = round(same.hours + presence.hours, 12)
        return list(alike.values())


def place(
    pods: Sequence[PastPod], stays: Sequence[Stay], runs: Sequence[Run], start: float
) -> Iterator[Placed]:
    machines = grouped(enumerate(stays), lambda each: each[1].node.name)
    namesakes = grouped(pods, lambda pod: pod.key[:2])
    named_runs = grouped(runs, lambda run: (run.namespace, run.pod))
    for pod in pods:
        rivals = namesakes[pod.key[:2]]
        its = [r for r in named_runs.get(pod.key[:2], ()) if _is_run_of(pod, r, rivals, start)]
        left = pod.presence
        # The step in which a name changes hands goes to the machine that the pod knew longer.
        for position, stay in sorted(
            machines.get(pod.node, ()), key=lambda each: -each[1].presence.overlap(pod.presence)
        ):
            if presence := left & stay.presence:
                yield Placed(pod, position, presence, its)
                left = left.within(~presence.steps)


def _is_run_of(pod: PastPod, run: Run, namesakes: Sequence[PastPod], start: float) -> bool:
    """By uid, or else by time. A series with no uid in its path may span several pods."""
    if len(namesakes) == 1:
        return True
    if run.uid and any(run.uid == other.key[2] for other in namesakes):
        return run.uid == pod.key[2]
    steps = 0
    for since, until in run.spans:
        first, beyond = (max(round((at - start) / STEP), 0) for at in (since, until))
        steps |= (1 << max(beyond, first + 1)) - (1 << first)
    shared = pod.presence.within(steps).hours
    return shared > min(pod.presence.hours, run.seconds / HOUR) / 2
