"""Joins the windows of a day."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from msgspec.structs import replace

from tonnage.model.clouds import Provider, disk_type, load_balancer_kind, provider_of
from tonnage.model.days import DayFacts, LoadBalancer, Mount, Volume
from tonnage.model.errors import SourceError
from tonnage.model.grouping import grouped
from tonnage.model.inventory import Inventory, Node, Origin, Workload
from tonnage.model.notices import Notice, listed
from tonnage.sources.kubernetes.node_labels import node_from_labels
from tonnage.sources.opencost.caveats import unknown_amounts
from tonnage.sources.opencost.day_assets import Assets, Sighting, Thing
from tonnage.sources.opencost.day_pods import Host, placements, spans_of
from tonnage.sources.opencost.day_spans import Span, hours, joined, shared, weighted
from tonnage.sources.opencost.rows import Day, Row

# By volume and then by workload, the hours of the pods that mounted it.
Mounts = dict[str, dict[int, float]]


def assemble(day: date, origin: Origin, assets: Assets, read: Day) -> DayFacts:
    """`assets` has nodes."""
    covered = joined(sighting.span for sighting in assets.nodes)
    extent = joined(sighting.extent for sighting in assets.nodes)
    nodes, hosts = _nodes(assets.nodes)
    hosts[""] = [Host(None, extent, hours(covered))]
    unlisted = _add_unlisted(read.rows, nodes, hosts)
    inventory = Inventory(
        origin=origin,
        nodes=nodes,
        workloads=[],
        placements=[],
        namespace_labels=dict(sorted(read.namespace_labels.items())),
        warnings=sorted({*read.warnings, *_caveats(read.rows, unlisted)}),
    )
    mounts = _add_pods(inventory, read, hosts)
    if not inventory.placements:
        raise SourceError(
            "no_pods",
            f"the assets API has nodes for {day} and the allocation API no pods on them; "
            "check that the source can reach its own Prometheus",
        )
    provider = provider_of(nodes)
    return DayFacts(
        date=day,
        coverage=hours(covered) / 24,
        inventory=inventory,
        volumes=[v for v in _volumes(assets.volumes, extent, mounts, provider) if v.hours],
        load_balancers=[b for b in _balancers(assets.load_balancers, extent, provider) if b.hours],
        provider=provider,
        has_volume_metrics=True,
        has_service_metrics=True,
    )


def _nodes(sightings: Sequence[Sighting[Node]]) -> tuple[list[Node], dict[str, list[Host]]]:
    machines = grouped(
        sorted(sightings, key=lambda each: (each.thing.name, each.span)),
        lambda each: (each.thing.name, each.thing.provider_id, each.thing.instance_type),
    )
    nodes: list[Node] = []
    hosts: dict[str, list[Host]] = {}
    for its in machines.values():
        price = weighted((each.thing.source_hourly_price, hours([each.span])) for each in its)
        lasted = hours(joined(each.span for each in its))
        node = replace(its[-1].thing, hours=lasted, source_hourly_price=price)
        host = Host(len(nodes), joined(each.extent for each in its), lasted)
        hosts.setdefault(node.name, []).append(host)
        nodes.append(node)
    return nodes, hosts


def _add_unlisted(rows: Sequence[Row], nodes: list[Node], hosts: dict[str, list[Host]]) -> set[str]:
    """A node that only its pods name is listed bare, so that the cost shows as incomplete."""
    strays = grouped((row for row in rows if row.pod.node not in hosts), lambda row: row.pod.node)
    for name, its in sorted(strays.items()):
        if spans := shared(spans_of(its), hosts[""][0].spans):
            hosts[name] = [Host(len(nodes), spans, hours(spans))]
            nodes.append(replace(node_from_labels(name, {}), hours=hours(spans)))
    return strays.keys() & hosts.keys()


def _add_pods(inventory: Inventory, read: Day, hosts: Mapping[str, Sequence[Host]]) -> Mounts:
    labels = dict(read.pod_labels)
    mounts: Mounts = defaultdict(lambda: defaultdict(float))
    for owner, rows in sorted(grouped(read.rows, lambda row: row.owner).items()):
        position, before = len(inventory.workloads), len(inventory.placements)
        for pod, its in sorted(grouped(rows, lambda row: row.pod).items()):
            for placement in placements(position, its, hosts.get(pod.node, ()), labels.get(pod)):
                inventory.placements.append(placement)
                for volume in {volume for row in its for volume in row.volumes}:
                    mounts[volume][position] += placement.hours
        if len(inventory.placements) > before:
            inventory.workloads.append(Workload(owner.namespace, owner.kind, owner.name))
    return mounts


def _volumes(
    sightings: Sequence[Sighting[Volume]],
    covered: Sequence[Span],
    mounts: Mounts,
    provider: Provider | None,
) -> Iterator[Volume]:
    for name, its in sorted(grouped(sightings, lambda each: each.thing.name).items()):
        volume = max(its, key=lambda each: (bool(each.thing.claim), each.span)).thing
        users = tuple(Mount(*each) for each in mounts.get(name, {}).items())
        yield replace(
            volume,
            hours=_hours(its, covered),
            size_bytes=weighted((each.thing.size_bytes, hours([each.span])) for each in its),
            disk_type=disk_type(volume.storage_class, provider),
            mounts=users,
            unmounted_for_week=False if users else None,
        )


def _balancers(
    sightings: Sequence[Sighting[LoadBalancer]], covered: Sequence[Span], provider: Provider | None
) -> Iterator[LoadBalancer]:
    for _, its in sorted(grouped(sightings, lambda s: (s.thing.namespace, s.thing.name)).items()):
        kind = load_balancer_kind((), provider)
        yield replace(its[0].thing, hours=_hours(its, covered), kind=kind)


def _hours(sightings: Sequence[Sighting[Thing]], covered: Sequence[Span]) -> float:
    return hours(shared(joined(each.span for each in sightings), covered))


def _caveats(rows: Sequence[Row], unlisted: set[str]) -> Iterator[Notice]:
    if unlisted:
        yield Notice(
            "nodes_not_in_assets",
            f"Pods ran on {listed(unlisted, 3)}, of which the assets API says nothing, so that is "
            "not priced. Read the source's Prometheus directly.",
        )
    yield from unknown_amounts([(row.owner, row.cpu, row.memory) for row in rows])
