"""Joins what the shards read into a day."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import fsum

from msgspec.structs import replace

from tonnage.model.days import DayFacts, Mount, Volume
from tonnage.model.grouping import grouped
from tonnage.model.inventory import Inventory, Workload
from tonnage.sources.prometheus import day_gaps
from tonnage.sources.prometheus.day_clock import Clock
from tonnage.sources.prometheus.day_placements import Placed, place
from tonnage.sources.prometheus.day_pods import past_pods
from tonnage.sources.prometheus.day_presence import any_of
from tonnage.sources.prometheus.day_shards import Part, Rest
from tonnage.sources.prometheus.day_volumes import Disk
from tonnage.sources.prometheus.owners import Owners
from tonnage.sources.prometheus.timing import STEP
from tonnage.sources.reader import DAY, date_of


def assemble(clock: Clock, parts: Iterable[Part]) -> DayFacts:
    whole, rest = _merged(parts)
    pods = past_pods(whole.pods)
    placed = list(place(pods, rest.stays, whole.runs, clock.start))
    if not placed:
        raise day_gaps.no_pods(whole.pods, pods)

    owners = Owners(whole.pods.owners, rest.ownerships)
    by_workload = grouped(placed, lambda each: owners.of_pod(each.pod.key, each.pod.created_by))
    keys = sorted(by_workload)
    members = [(position, each) for position, key in enumerate(keys) for each in by_workload[key]]
    labels = dict(rest.labels)
    inventory = Inventory(
        origin="prometheus",
        nodes=[stay.node for stay in rest.stays],
        workloads=[Workload(*key, labels=labels.get(key, {})) for key in keys],
        placements=[one for position, each in members for one in each.placements(position)],
        namespace_labels={
            name: its for (_, kind, name), its in sorted(labels.items()) if kind == "Namespace"
        },
    )
    found = day_gaps.notices(clock, inventory, whole.pods, pods, placed, owners)
    return DayFacts(
        date=date_of(clock.start),
        coverage=len(clock.scrapes) * STEP / DAY,
        inventory=replace(inventory, warnings=sorted({*whole.warnings, *found})),
        volumes=list(_mounted(rest.disks or (), members)),
        load_balancers=rest.load_balancers or [],
        provider=rest.provider,
        has_volume_metrics=rest.disks is not None,
        has_service_metrics=rest.load_balancers is not None,
    )


def _merged(parts: Iterable[Part]) -> tuple[Part, Rest]:
    whole, rests = Part(), []
    for part in parts:
        whole.pods.extend(part.pods)
        whole.runs += part.runs
        whole.warnings += part.warnings
        rests += [part.rest] if part.rest else []
    (rest,) = rests
    return whole, rest


def _mounted(disks: Iterable[Disk], members: Sequence[tuple[int, Placed]]) -> Iterator[Volume]:
    users = defaultdict(list)
    for workload, each in members:
        mounts = grouped(each.pod.rows["mounts"], lambda row: row.labels.persistentvolumeclaim)
        for claim, rows in mounts.items():
            presence = each.presence.within(any_of(row.presence.steps for row in rows))
            users[each.pod.key[0], claim].append((workload, presence))
    for disk in disks:
        claim = disk.volume.claim or ""
        its = grouped(users.get((disk.volume.namespace or "", claim), ()), lambda user: user[0])
        hours = {w: fsum((p & disk.claimed).hours for _, p in some) for w, some in its.items()}
        yield replace(disk.volume, mounts=tuple(Mount(w, h) for w, h in hours.items() if h))
