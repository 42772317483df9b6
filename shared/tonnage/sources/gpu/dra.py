"""GPUs that are handed out by dynamic resource allocation."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Final, Literal

from msgspec import field

from tonnage.model.accelerators import DRA_CLASSES, DRA_DRIVERS
from tonnage.model.gpu_facts import ClaimedDevice
from tonnage.sources.kubernetes.client import BestEffortReader
from tonnage.sources.kubernetes.objects import Object, Part, PodObject

_VERSIONS: Final = ("v1", "v1beta2", "v1beta1")
CLAIMS: Final = [f"/apis/resource.k8s.io/{version}/resourceclaims" for version in _VERSIONS]
SLICES: Final = [f"/apis/resource.k8s.io/{version}/resourceslices" for version in _VERSIONS]


class _Result(Part):
    driver: str = ""
    pool: str = ""
    device: str = ""
    # Monitoring, which leaves the device free for others.
    admin_access: bool | None = None


class _Request(Part):
    device_class_name: str = ""
    exactly: "_Request | None" = None
    first_available: "list[_Request]" = field(default_factory=list)

    @property
    def is_for_gpus(self) -> bool:
        choices = filter(None, (self, self.exactly, *self.first_available))
        return any(each.device_class_name in DRA_CLASSES for each in choices)


class _Devices(Part):
    requests: list[_Request] = field(default_factory=list)
    results: list[_Result] = field(default_factory=list)


class _WithDevices(Part):
    devices: _Devices = field(default_factory=_Devices)


class _Consumer(Part):
    resource: str = ""
    name: str = ""
    uid: str = ""


class _ClaimStatus(Part):
    allocation: _WithDevices | None = None
    reserved_for: list[_Consumer] = field(default_factory=list)


class _Claim(Object):
    spec: _WithDevices = field(default_factory=_WithDevices)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


class _Named(Part):
    name: str = ""


class _SliceSpec(Part):
    driver: str = ""
    node_name: str | None = None
    pool: _Named = field(default_factory=_Named)
    devices: list[_Named] | None = None


class _Slice(Part):
    spec: _SliceSpec


class Claims:
    def __init__(self, reader: BestEffortReader, pods: Sequence[PodObject]) -> None:
        loss = "Pods with DRA claims, and their nodes, were not judged"
        is_used = any(pod.spec.resource_claims for pod in pods)
        claims = reader.items(CLAIMS, _Claim, loss) if is_used else []
        self._is_readable = claims is not None
        self._held: dict[tuple[str, str], list[tuple[str, ClaimedDevice]]] = defaultdict(list)
        self._waiting: set[tuple[str, str]] = set()
        for claim in claims or ():
            self._add(claim)

    def _add(self, claim: _Claim) -> None:
        namespace, allocation = claim.metadata.namespace, claim.status.allocation
        if allocation is None:
            if any(request.is_for_gpus for request in claim.spec.devices.requests):
                self._waiting.add((namespace, claim.metadata.name))
            return
        devices = [
            ClaimedDevice(each.driver, each.pool, each.device)
            for each in allocation.devices.results
            if each.driver in DRA_DRIVERS and not each.admin_access
        ]
        for consumer in claim.status.reserved_for:
            if consumer.resource == "pods":
                self._held[namespace, consumer.name] += [(consumer.uid, each) for each in devices]

    def held_by(self, pod: PodObject) -> list[ClaimedDevice]:
        held = self._held.get((pod.metadata.namespace, pod.metadata.name), [])
        return list(dict.fromkeys(device for uid, device in held if uid == pod.metadata.uid))

    def open_for(self, pod: PodObject) -> Literal["unreadable", "pending"] | None:
        if pod.spec.resource_claims and not self._is_readable:
            return "unreadable"
        uses = (*pod.spec.resource_claims, *pod.status.resource_claim_statuses)
        names = {(pod.metadata.namespace, use.resource_claim_name) for use in uses}
        return "pending" if names & self._waiting else None


def read_offered(reader: BestEffortReader) -> dict[str, list[ClaimedDevice]]:
    """The GPUs that drivers publish, by node."""
    offered: dict[str, list[ClaimedDevice]] = defaultdict(list)
    loss = "GPUs that only a DRA driver offers may be missing from the census"
    for spec in (each.spec for each in reader.items(SLICES, _Slice, loss) or ()):
        if spec.driver in DRA_DRIVERS and spec.node_name:
            offered[spec.node_name] += [
                ClaimedDevice(spec.driver, spec.pool.name, each.name) for each in spec.devices or ()
            ]
    return dict(offered)
