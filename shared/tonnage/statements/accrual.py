"""From what ran on a day to what it cost, and who pays."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from msgspec.structs import replace

from tonnage.allocation.engine import cost_cluster
from tonnage.allocation.methods import split_by_requests
from tonnage.allocation.node_rows import bill_nodes
from tonnage.allocation.totals import round_total
from tonnage.allocation.warnings import gap_warnings, method_warnings
from tonnage.model.allocation import Costing, OverheadMode, Policy, Share
from tonnage.model.clouds import Cloud, cloud_of_day
from tonnage.model.days import (
    AccruedDay,
    ControlPlaneCharge,
    DayFacts,
    LoadBalancerCharge,
    NodeCharge,
    Payer,
    ShareCharge,
    Terms,
    Volume,
    VolumeCharge,
)
from tonnage.model.inventory import Inventory, Placement, label_key
from tonnage.model.notices import Notice, bounded
from tonnage.model.prices import Market
from tonnage.model.units import GIB, HOURS_PER_MONTH
from tonnage.pricing import cluster_resources as rates
from tonnage.pricing.built_in import outside
from tonnage.statements.micros import divide, to_micros

# A source's warnings that it lacks some pods, or some of their hours.
_PODS_LEFT_OUT: Final = frozenset(("hours_without_pods", "missing_phases"))


class _Payers:
    """Who a day's charges go to. Each has one position in `all`, and the labels for its team."""

    def __init__(self, inventory: Inventory) -> None:
        self.all: list[Payer] = []
        self._inventory = inventory
        self._positions: dict[object, int] = {}
        self._pod_hours: defaultdict[int, dict[int, float]] = defaultdict(dict)

    def of_pods(self, placement: Placement) -> int:
        payer = self._of_workload(placement.workload, placement.labels or {})
        hours = self._pod_hours[placement.workload]
        hours[payer] = hours.get(payer, 0.0) + placement.pods * placement.hours
        return payer

    def of_workload(self, workload: int) -> dict[int, float]:
        """The part of its pods' hours that each payer has, among those that `of_pods` has seen."""
        hours = self._pod_hours.get(workload) or {self._of_workload(workload, {}): 1.0}
        whole = sum(hours.values())
        return {payer: part / whole for payer, part in hours.items()}

    def of_object(self, namespace: str, kind: str, name: str, *nearer: Mapping[str, str]) -> int:
        levels = (self._inventory.namespace_labels.get(namespace, {}), *nearer)
        # Prometheus cannot tell an empty label from none.
        labels = {label_key(k): value for level in levels for k, value in level.items() if value}
        key = (namespace, kind, name, frozenset(labels.items()))
        position = self._positions.setdefault(key, len(self.all))
        if position == len(self.all):
            self.all.append(Payer(namespace, kind, name, dict(sorted(labels.items()))))
        return position

    def _of_workload(self, position: int, pod_labels: Mapping[str, str]) -> int:
        owner = self._inventory.workloads[position]
        return self.of_object(owner.namespace, owner.kind, owner.name, owner.labels, pod_labels)


def price_day(
    facts: DayFacts,
    terms: Terms,
    *,
    cluster_id: str,
    cluster_name: str,
    market: Market | None = None,
) -> AccruedDay:
    costing = cost_cluster(facts.inventory, terms.policy, terms.prices, market)
    payers = _Payers(costing.inventory)
    control_plane = _charge_control_plane(facts, bool(terms.extended_support))
    fee = control_plane.micros if control_plane else 0
    nodes, shares = _charge_compute(costing, payers, terms.policy.overhead, fee)
    if control_plane:
        control_plane.unallocated_micros -= sum(share.control_plane_micros for share in shares)
    warnings = [
        *facts.inventory.warnings,
        # A type that autoscaling does not run every day is no misspelling.
        *(notice for notice in costing.warnings if notice.code != "unused_cluster_price"),
        *_blind_spots(costing, terms.policy),
        *_resource_warnings(facts, terms.extended_support),
    ]
    return AccruedDay(
        cluster_id=cluster_id,
        cluster_name=cluster_name,
        facts=replace(facts, inventory=costing.inventory),
        terms=terms,
        provisional=False,
        nodes=nodes,
        shares=shares,
        volumes=list(_charge_volumes(facts, payers)),
        load_balancers=list(_charge_load_balancers(facts, payers)),
        control_plane=control_plane,
        payers=payers.all,
        warnings=bounded(warnings),
    )


def _charge_compute(
    costing: Costing, payers: _Payers, overhead: OverheadMode, control_plane_micros: int
) -> tuple[list[NodeCharge], list[ShareCharge]]:
    """The engine's split as whole amounts, with overhead and the control plane passed on."""
    allocation = costing.allocation
    shares = [*(share for node in allocation.nodes for share in node.shares), *allocation.unplaced]
    costs = [to_micros(node.cost) for node in allocation.nodes]
    parts = [
        *(share.cost for share in shares),
        *(part for node in allocation.nodes for part in (node.idle_cost, node.unallocated_cost)),
    ]
    micros = iter(divide(sum(costs), parts))
    charges = [_charge(share, payers, next(micros)) for share in shares]
    nodes = [
        NodeCharge(price, cost, next(micros), next(micros))
        for price, cost in zip(costing.prices, costs, strict=True)
    ]
    if overhead == "share":
        serves = [allocation.workloads[share.placement.workload].is_overhead for share in shares]
        _pass_on(
            [charge for charge, flag in zip(charges, serves, strict=True) if flag],
            [(s, c) for s, c, flag in zip(shares, charges, serves, strict=True) if not flag],
            control_plane_micros,
        )
    return nodes, charges


def _charge(share: Share, payers: _Payers, micros: int) -> ShareCharge:
    pods = share.placement
    hours = pods.pods * pods.hours
    return ShareCharge(
        payers.of_pods(pods),
        pods.node,
        hours,
        pods.cpu_request * hours,
        pods.memory_request_bytes / GIB * hours,
        pods.gpu_request * hours,
        None if pods.cpu_usage is None else pods.cpu_usage * hours,
        None if pods.memory_usage_bytes is None else pods.memory_usage_bytes / GIB * hours,
        micros,
    )


def _pass_on(
    overhead: Sequence[ShareCharge],
    served: Sequence[tuple[Share, ShareCharge]],
    control_plane_micros: int,
) -> None:
    """The engine's rule, share by share: one workload's pods may belong to several teams."""
    if not served:
        return
    weights = [share.cost for share, _ in served]
    if not any(weights):
        weights = [part.cost for part in split_by_requests(1.0, [s.placement for s, _ in served])]
    passed = divide(sum(charge.direct_micros for charge in overhead), weights)
    control_plane = divide(control_plane_micros, weights)
    for (_, charge), micros, fee in zip(served, passed, control_plane, strict=True):
        charge.overhead_micros, charge.control_plane_micros = micros, fee
    for charge in overhead:
        charge.overhead_micros = -charge.direct_micros


def _charge_volumes(facts: DayFacts, payers: _Payers) -> Iterator[VolumeCharge]:
    for position, volume in enumerate(facts.volumes):
        size = None if volume.size_bytes is None else volume.size_bytes / GIB * volume.hours
        price = None if size is None else rates.gib_month_price(volume)
        parts = _users(volume, payers)
        cost = to_micros((size or 0.0) * (price or 0.0) / HOURS_PER_MONTH)
        for payer, micros in zip(parts, divide(cost, list(parts.values())), strict=True):
            yield VolumeCharge(position, payer, size and size * parts[payer], price, micros)


def _charge_load_balancers(facts: DayFacts, payers: _Payers) -> Iterator[LoadBalancerCharge]:
    prices = rates.load_balancer_prices(facts.load_balancers, _cloud(facts))
    for position, (service, price) in enumerate(zip(facts.load_balancers, prices, strict=True)):
        payer = payers.of_object(service.namespace, "Service", service.name)
        yield LoadBalancerCharge(position, payer, price, to_micros((price or 0.0) * service.hours))


def _charge_control_plane(facts: DayFacts, extended_support: bool) -> ControlPlaneCharge | None:
    """It is unallocated until it is passed on."""
    if facts.provider is None:
        return None
    hours = 24 * facts.coverage
    price = rates.EXTENDED_SUPPORT_HOURLY if extended_support else rates.CONTROL_PLANE_HOURLY
    return ControlPlaneCharge(hours, price, to_micros(price * hours), to_micros(price * hours))


def _resource_warnings(facts: DayFacts, extended_support: bool | None) -> Iterator[Notice]:
    yield from _volume_warnings(facts)
    yield from _load_balancer_warnings(facts)
    cloud = _cloud(facts)
    elsewhere = cloud and any(outside(node, cloud) for node in facts.inventory.nodes)
    if elsewhere and (facts.volumes or facts.load_balancers):
        message = "Volumes and load balancers are at their list rates in us-east-1 or us-central1."
        yield Notice("estimated_region_rates", message)
    if facts.provider and extended_support is None:
        message = (
            "The control plane is at its standard rate. Extended support costs six times that; "
            "link the cluster's account to find out which applies."
        )
        yield Notice("unknown_support_tier", message)


def _users(volume: Volume, payers: _Payers) -> dict[int | None, float]:
    """Each payer's part of a volume. Whoever mounts it at all pays for all of its hours."""
    parts: defaultdict[int | None, float] = defaultdict(float)
    mounted_hours = sum(mount.hours for mount in volume.mounts)
    for mount in volume.mounts if mounted_hours else ():
        for payer, part in payers.of_workload(mount.workload).items():
            parts[payer] += part * mount.hours / mounted_hours
    if parts or volume.namespace is None:
        return parts or {None: 1.0}
    claim = volume.claim or volume.name
    return {payers.of_object(volume.namespace, "PersistentVolumeClaim", claim): 1.0}


def _cloud(facts: DayFacts) -> Cloud | None:
    cloud = cloud_of_day(facts)
    return cloud.id if cloud else None


def _volume_warnings(facts: DayFacts) -> Iterator[Notice]:
    if not facts.has_volume_metrics:
        message = "The source has no metrics of persistent volumes, so any there are cost extra."
        yield Notice("no_volume_metrics", message)
    unpriced = [
        v for v in facts.volumes if v.size_bytes is None or rates.gib_month_price(v) is None
    ]
    if classes := sorted({volume.storage_class or "none" for volume in unpriced}):
        message = (
            "The total leaves out volumes whose disk type or size is unknown, of the storage class "
            f"{', '.join(classes[:5])}. A class is priced if its name has the type, such as gp3."
        )
        yield Notice("unpriced_volumes", message)


def _load_balancer_warnings(facts: DayFacts) -> Iterator[Notice]:
    if not facts.has_service_metrics:
        message = "The source has no metrics of Services, so any load balancers cost extra."
        yield Notice("no_service_metrics", message)
    if all(service.kind for service in facts.load_balancers):
        return
    cloud = cloud_of_day(facts)
    if not (cloud and cloud.default_load_balancer):
        message = "The total leaves out load balancers that are not known to be AWS's or Google's."
        yield Notice("unpriced_load_balancers", message)
    elif len(cloud.load_balancers) > 1:
        message = "Load balancers of unknown kind are priced as classic; other kinds cost 10% less."
        yield Notice("estimated_load_balancer_price", message)


def _blind_spots(costing: Costing, policy: Policy) -> Iterator[Notice]:
    inventory, allocation = costing.inventory, costing.allocation
    nodes = bill_nodes(costing, round_total(allocation).nodes)
    for notice in method_warnings(nodes, inventory.workloads, allocation, policy):
        # The amounts in them are for the inventory's hours.
        yield Notice(notice.code, notice.message.replace(" a month)", " that day)"))
    yield from gap_warnings(nodes, costing, policy)
    lacks_pods = any(notice.code in _PODS_LEFT_OUT for notice in inventory.warnings)
    if lacks_pods and any(node.billed_by_pod for node in allocation.nodes):
        message = (
            "The source lacks hours of pods that pay their own bill, so the total may be too low."
        )
        yield Notice("billed_pods_missing", message)
