"""The clouds."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Final, Literal, NamedTuple

from msgspec import Struct

from tonnage.model.inventory import Node

if TYPE_CHECKING:
    from tonnage.model.days import DayFacts

Cloud = Literal["aws", "gcp"]
# A cloud's managed Kubernetes.
Provider = Literal["eks", "gke"]
# AWS has the first three. `gcp` is a forwarding rule.
LoadBalancerKind = Literal["network", "application", "classic", "gcp"]
_AWS: Final = re.compile(r"aws://.*/(i-[0-9a-z]+)")
_GCE: Final = re.compile(r"gce://([^/]+)/([^/]+)/([^/]+)")
_AZURE: Final = re.compile(r"azure://(/subscriptions/.+)")
_DISK_IN_A_NAME: Final = re.compile(
    r"(?<![a-z0-9])(gp[23]|io[12]|st1|sc1|pd-(?:standard|balanced|ssd))(?![a-z0-9])"
)
_GKE_CLASSES: Final = {"standard-rwo": "pd-balanced", "premium-rwo": "pd-ssd"}
_NETWORK_HOST: Final = re.compile(r".+\.elb\.[a-z0-9-]+\.amazonaws\.com(\.cn)?")
# An application load balancer is named alike, but belongs to an Ingress and never to a Service.
_CLASSIC_HOST: Final = re.compile(r".+\.[a-z0-9-]+\.elb\.amazonaws\.com(\.cn)?")


# PART: The clouds, and what names and labels tell of their products.


class CloudFacts(NamedTuple):
    id: Cloud
    name: str
    # Its managed Kubernetes.
    provider: Provider
    # What its nodes' provider ids start with.
    scheme: str


CLOUDS: Final = {
    each.id: each
    for each in (
        CloudFacts("aws", "AWS", "eks", "aws"),
        CloudFacts("gcp", "Google Cloud", "gke", "gce"),
    )
}


def cloud_of_day(facts: "DayFacts") -> CloudFacts | None:
    by_hint = {hint: each for each in CLOUDS.values() for hint in (each.provider, each.scheme)}
    schemes = ((node.provider_id or "").partition(":")[0] for node in facts.inventory.nodes)
    return next((by_hint[hint] for hint in (facts.provider, *schemes) if hint in by_hint), None)


def resource_id(provider_id: str | None) -> str | None:
    """The id that the cloud's bill and metrics use, or `None` when there is no such machine."""
    text = (provider_id or "").strip()
    if match := _GCE.fullmatch(text):
        project, zone, name = match.groups()
        return f"//compute.googleapis.com/projects/{project}/zones/{zone}/instances/{name}"
    match = _AWS.fullmatch(text) or _AZURE.fullmatch(text)
    return match[1] if match else None


# PART: What names and labels tell of the cloud's products behind a cluster.


def provider_of(nodes: Iterable[Node]) -> Provider | None:
    """A provider id is not enough: a cluster that its owner runs on EC2 pays no fee."""
    for node in nodes:
        version = node.kubelet_version or ""
        if "-eks-" in version or node.compute == "fargate" or _has(node, "eks_amazonaws_com_"):
            return "eks"
        if "-gke." in version or _has(node, "cloud_google_com_gke_"):
            return "gke"
        if node.name.startswith(("gke-", "gk3-")) and (node.provider_id or "").startswith("gce:"):
            return "gke"
    return None


def disk_type(storage_class: str | None, provider: Provider | None) -> str | None:
    """No metric has a class's parameters, so only its name can tell."""
    name = (storage_class or "").lower()
    if name == "standard" and provider == "gke":
        return "pd-standard"
    named = set(_DISK_IN_A_NAME.findall(name))
    return named.pop() if len(named) == 1 else _GKE_CLASSES.get(name)


def load_balancer_kind(hosts: Iterable[str], provider: Provider | None) -> LoadBalancerKind | None:
    for host in hosts:
        if _NETWORK_HOST.fullmatch(host):
            return "network"
        if _CLASSIC_HOST.fullmatch(host):
            return "classic"
    return "gcp" if provider == "gke" else None


def _has(node: Node, label_prefix: str) -> bool:
    return any(key.startswith(label_prefix) for key in node.labels)


# PART: A linked AWS account or GCP project.


class Account(Struct, frozen=True, kw_only=True):
    # The AWS account's number, or the GCP project's id.
    id: str
    cloud: Cloud
    name: str
    created_at: datetime
    # Where its cloud's bill is read.
    primary: bool = False

    # AWS. Without a role, the host's own credentials are used.
    role_arn: str | None = None
    external_id: str | None = None
    # Empty means every enabled region.
    regions: tuple[str, ...] = ()
    # Link every member too, through a role of the same name and external id.
    organization: bool = False
    # The organisation's account, for a member that was linked through it.
    linked_by: str | None = None

    # GCP. With neither a provider nor a stored key, the host's own credentials are used.
    workload_identity_provider: str | None = None
    service_account: str | None = None
    has_service_account_key: bool = False
    # `project.dataset.table`
    billing_export_table: str | None = None
