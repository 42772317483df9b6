"""Joins the rows about pods by time: when each was scheduled and unfinished, and what it held."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from tonnage.model.grouping import grouped
from tonnage.sources.prometheus.day_pod_rows import SETTINGS, PodRows, Row, Rows
from tonnage.sources.prometheus.day_presence import Presence, any_of, stretches, union
from tonnage.sources.prometheus.day_timelines import Seen
from tonnage.sources.prometheus.labels import PodKey
from tonnage.sources.prometheus.owners import Owner, controller
from tonnage.sources.prometheus.pod_facts import PodFacts
from tonnage.sources.prometheus.pods import Pod, add_facts


class PastPod(Struct):
    """A pod on one node."""

    key: PodKey
    node: str
    created_by: Owner
    # While it was scheduled and unfinished.
    presence: Presence
    has_phase: bool
    rows: Mapping[str, Rows]

    def states(self, presence: Presence) -> Iterator[tuple[Pod, Presence]]:
        """The pod as it was in each stretch in which its requests and labels stayed the same."""
        changes = (r.presence.steps for kind in (*SETTINGS, "labels") for r in self.rows[kind])
        for steps in stretches(presence.steps, changes):
            facts: dict[str, Any] = {
                kind: [(row, float(row.amount)) for row in self._during(kind, steps)]
                for kind in SETTINGS
            }
            labels = [(row.key, row.pod_labels or {}) for row in self._during("labels", steps)]
            pod = Pod(self.key, self.node, 0.0, self.created_by)
            add_facts([pod], PodFacts(labels=labels, **facts))
            yield pod, presence.within(steps)

    def _during(self, kind: str, steps: int) -> list[Row]:
        found = [row for row in self.rows[kind] if row.presence.steps & steps]
        return [row.labels for row in sorted(found, key=lambda row: row.presence.order)]


def past_pods(read: PodRows) -> list[PastPod]:
    """Every pod that had a node, those that had already finished too."""
    named = {kind: grouped(rows, _name) for kind, rows in read.timelines.items()}
    infos = named.pop("info")
    # Such an exporter lends its own node to every pod that has none.
    renaming = {_exporter(row) for row in read.timelines["info"] if row.labels.exported_node}
    finished = {row.key for row in read.finished}
    pods = []
    for name in sorted(infos):
        placed = [r for r in infos[name] if r.labels.exported_node or _exporter(r) not in renaming]
        for info, presence in _namesakes([r for r in placed if r.labels.node and r.labels.pod]):
            rows = {kind: _its(info, found.get(name, ())) for kind, found in named.items()}
            unfinished = union(row.presence for row in rows["unfinished"])
            owner = controller(info.created_by_kind, info.created_by_name)
            has_phase = bool(unfinished or {info.key, (*name, "")} & finished)
            pods.append(PastPod(info.key, info.node, owner, presence & unfinished, has_phase, rows))
    return pods


def _namesakes(infos: Rows) -> Iterator[tuple[Row, Presence]]:
    """Each pod's latest row, and its time. A row without a uid may repeat one that has it."""
    identified = any_of(row.presence.steps for row in infos if row.labels.uid)
    by_pod = grouped(infos, lambda row: (row.labels.uid, row.labels.node))
    for (uid, _), rows in sorted(by_pod.items()):
        presence = union(row.presence for row in rows)
        latest = max(rows, key=lambda row: (row.presence.order, row.labels.created_by_name))
        yield latest.labels, presence if uid else presence.within(~identified)


def _its(info: Row, rows: Sequence[Seen[Row]]) -> Rows:
    """By name alone where either side has no uid: time then tells namesakes apart."""
    return [row for row in rows if not info.uid or row.labels.uid in ("", info.uid)]


def _name(row: Seen[Row]) -> tuple[str, str]:
    return row.labels.namespace, row.labels.pod


def _exporter(row: Seen[Row]) -> tuple[str, str]:
    return row.labels.job, row.labels.instance
