"""Stored clusters, with the machines found in each and the inventories waiting to be priced."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from msgspec.structs import replace

from tonnage.model.clusters import Cluster
from tonnage.model.discovery import Instance
from tonnage.model.errors import NotFoundError
from tonnage.model.inventory import Inventory
from tonnage.storage.layout import CLUSTERS, INSTANCES, INVENTORIES
from tonnage.storage.ports import Blobs
from tonnage.storage.records import Records, pack, unpack

T = TypeVar("T")


# PART: Stored clusters. A deleted one is a tombstone that reads as absent.


class Clusters:
    def __init__(self, records: Records) -> None:
        self._records = records

    def add(self, cluster: Cluster) -> bool:
        return self._records.create(CLUSTERS, cluster.id, cluster)

    def find(self, cluster_id: str) -> Cluster | None:
        stored = self._records.get(CLUSTERS, cluster_id, Cluster)
        return stored.value if stored and not stored.value.deleted_at else None

    def get(self, cluster_id: str) -> Cluster:
        return _present(cluster_id, self.find(cluster_id))

    def all(self) -> list[Cluster]:
        stored = self._records.query(CLUSTERS, Cluster)
        clusters = [each.value for each in stored if not each.value.deleted_at]
        return sorted(clusters, key=lambda cluster: (cluster.name, cluster.id))

    def update(self, cluster_id: str, change: Callable[[Cluster], Cluster]) -> Cluster:
        return self._records.update(
            CLUSTERS, cluster_id, Cluster, lambda old: change(_present(cluster_id, old))
        )

    def change_if_present(self, cluster_id: str, change: Callable[[Cluster], Cluster]) -> None:
        with suppress(NotFoundError):
            self.update(cluster_id, change)

    def buried(self) -> list[Cluster]:
        stored = self._records.query(CLUSTERS, Cluster)
        return [each.value for each in stored if each.value.deleted_at]

    def bury(self, cluster_id: str, now: datetime) -> None:
        self.update(cluster_id, lambda cluster: replace(cluster, deleted_at=now))


def no_such_cluster(cluster_id: str) -> NotFoundError:
    return NotFoundError(
        "cluster_not_found",
        f'no cluster has the id "{cluster_id[:80]}"; GET /v1/clusters lists the ids',
    )


def _present(cluster_id: str, cluster: Cluster | None) -> Cluster:
    if cluster is None or cluster.deleted_at:
        raise no_such_cluster(cluster_id)
    return cluster


# PART: The machines that the last scan found in each cluster. Too many for the cluster's own
# PART: record.


class Instances:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def put(self, cluster_id: str, instances: Sequence[Instance], *, whole: bool) -> None:
        """A list that may be missing some adds to the last one instead of replacing it."""
        old = self.get(cluster_id)
        by_id = {each.resource_id: each for each in [*([] if whole else old), *instances]}
        new = [by_id[key] for key in sorted(by_id)]
        if new != old:
            self._blobs.put(_key(cluster_id), pack(new), "application/gzip")

    def get(self, cluster_id: str) -> list[Instance]:
        data = self._blobs.get(_key(cluster_id))
        return unpack(data, list[Instance], _key(cluster_id)) if data else []


def _key(cluster_id: str) -> str:
    return f"{INSTANCES}{cluster_id}/instances.json.gz"


# PART: Inventories, kept as blobs between the worker that reads one and the worker that prices it.


class Inventories:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def put(self, cluster_id: str, job_id: str, inventory: Inventory) -> None:
        self._write(f"{_folder(cluster_id, job_id)}inventory", inventory)

    def get(self, cluster_id: str, job_id: str) -> Inventory:
        return self._read(f"{_folder(cluster_id, job_id)}inventory", Inventory)

    def put_part(self, cluster_id: str, job_id: str, name: str, value: object) -> None:
        """Keep a piece of a long read until the whole is stored."""
        self._write(f"{_folder(cluster_id, job_id)}parts/{name}", value)

    def get_part(self, cluster_id: str, job_id: str, name: str, kind: type[T]) -> T:
        return self._read(f"{_folder(cluster_id, job_id)}parts/{name}", kind)

    def remove_parts(self, cluster_id: str, job_id: str) -> None:
        self._blobs.delete(f"{_folder(cluster_id, job_id)}parts/")

    def remove(self, cluster_id: str, job_id: str) -> None:
        self._blobs.delete(_folder(cluster_id, job_id))

    def _write(self, stem: str, value: object) -> None:
        self._blobs.put(f"{stem}.json.gz", pack(value), "application/gzip")

    def _read(self, stem: str, kind: type[T]) -> T:
        key = f"{stem}.json.gz"
        data = self._blobs.get(key)
        if data is None:
            raise NotFoundError("inventory_missing", f"{key} was removed; start the job again")
        return unpack(data, kind, key)


def _folder(cluster_id: str, job_id: str) -> str:
    return f"{INVENTORIES}{cluster_id}/{job_id}/"
