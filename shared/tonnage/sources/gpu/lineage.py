"""Walks owner references to the root, for the pods that a check may report."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Final

from tonnage.model.errors import InvalidInputError
from tonnage.model.gpu_facts import Owner, Pod
from tonnage.sources.gpu.optional import OptionalReads
from tonnage.sources.gpu.records import controller_of, owner_of, unread_owner
from tonnage.sources.kubernetes.config import KubeApiMissingError, KubeForbiddenError
from tonnage.sources.kubernetes.objects import Metadata, Object, PodObject, Reference

# Real chains have four or five links. References can form a circle.
_LONGEST_CHAIN: Final = 12


class Lineage:
    def __init__(self, reads: OptionalReads, pods: Sequence[PodObject]) -> None:
        self._reads = reads
        self._objects: dict[tuple[str, str, str, str], Metadata | None] = {}
        self._replicas: dict[tuple[str, str, str], int] = {}
        self._scheduled: dict[str, dict[str, Metadata]] = defaultdict(dict)
        for pod in pods:
            if pod.spec.node_name:
                self._scheduled[pod.metadata.namespace][pod.metadata.name] = pod.metadata

    def resolve(self, pod: Pod) -> None:
        """Fill in its whole chain, and how many pods would stop with its root."""
        pod.chain = self._chain(self._scheduled[pod.namespace][pod.name])
        root = pod.chain[-1]
        key = (pod.namespace, root.kind, root.name)
        if key not in self._replicas:
            near = (
                each for each in self._scheduled[pod.namespace].values() if _may_share(each, pod)
            )
            tops = (self._chain(each)[-1] for each in near)
            same = (not top.known or (top.kind, top.name) == key[1:] for top in tops)
            self._replicas[key] = sum(same)
        pod.replicas = self._replicas[key]

    def _chain(self, pod: Metadata) -> list[Owner]:
        chain, above = [owner_of("Pod", "", pod)], controller_of(pod)
        while above:
            link = unread_owner(above)
            found = self._read(pod.namespace, above) if len(chain) < _LONGEST_CHAIN else None
            # Another object of the same name is not this pod's owner.
            if found is None or (found.uid and above.uid and found.uid != above.uid):
                return [*chain, link]
            chain.append(owner_of(link.kind, link.group, found))
            above = controller_of(found)
        return chain

    def _read(self, namespace: str, reference: Reference) -> Metadata | None:
        key = (namespace, reference.api_version, reference.kind, reference.name)
        if key not in self._objects:
            self._objects[key] = self._fetch(namespace, reference)
        return self._objects[key]

    def _fetch(self, namespace: str, reference: Reference) -> Metadata | None:
        kube, kind = self._reads.kube, reference.kind
        try:
            path = kube.resource_path(reference.api_version, kind, namespace, reference.name)
            if found := kube.get(path, Object):
                return found.metadata
            why = f"{namespace}/{reference.name} was not found"
        except (KubeForbiddenError, KubeApiMissingError, InvalidInputError) as error:
            why = error.message
        message = f"A {kind} could not be read, so owners stop there: {why}"
        self._reads.warn("owner_unreadable", message, about=kind)
        return None


def _may_share(other: Metadata, pod: Pod) -> bool:
    """Whether it may have the same root. ReplicaSets and Jobs are named after what makes them."""
    links = {(link.kind, link.name) for link in pod.chain}
    owner = controller_of(other)
    if ("Pod", other.name) in links or owner is None:
        return ("Pod", other.name) in links
    is_cousin = len(pod.chain) > 2 and owner.name.startswith(f"{pod.chain[-1].name}-")
    return is_cousin or (owner.kind, owner.name) in links
