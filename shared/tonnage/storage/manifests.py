"""The small records that make a job's output visible, all at once. See jobs/engine/publish.py.

Each attempt at a job writes to places of its own, so two that overlap never mix their rows.
"""

import re
from abc import ABC, abstractmethod
from datetime import datetime
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from tonnage.model.jobs import Job
from tonnage.storage.jobs import job_id_in, job_key
from tonnage.storage.layout import ManifestKind, partition
from tonnage.storage.ports import Blobs
from tonnage.storage.records import Records, time_key


class _NamesItsAttempt(Protocol):
    @property
    def attempt(self) -> int: ...


M = TypeVar("M", bound=_NamesItsAttempt)


def pages_of(job: Job) -> str:
    """The partition for the rows that this attempt writes."""
    return f"{_pages(job.cluster_id, job.id)}{job.attempt}"


class Manifests(ABC, Generic[M]):
    """A cluster's outputs of one kind, one for each job.

    Their keys are `job_key`s, which sort by the job's `at`, so a late job never hides a newer one.
    """

    _kind: ManifestKind
    _type: type[M]

    def __init__(self, records: Records, blobs: Blobs) -> None:
        self._records, self._blobs = records, blobs

    @abstractmethod
    def _folder(self, cluster_id: str, key: str) -> str:
        """Where a job's blobs are. Those of attempt 2 start there with `2/` or `2.`."""

    def publish(self, job: Job, manifest: M) -> bool:
        """False if an attempt at the job has published already."""
        return self._records.create(partition(job.cluster_id, self._kind), job_key(job), manifest)

    def find(self, cluster_id: str, key: str) -> M | None:
        return self._records.find(partition(cluster_id, self._kind), key, self._type)

    def made_by(self, job: Job) -> M | None:
        return self.find(job.cluster_id, job_key(job)) if job.cluster_id else None

    def newest(self, cluster_id: str, *, limit: int, after: str | None = None) -> list[M]:
        return list(self._newest(cluster_id, limit, after).values())

    def latest(self, cluster_id: str, *, before: str | None = None) -> M | None:
        return next(iter(self.newest(cluster_id, limit=1, after=before)), None)

    def expired(self, cluster_id: str, cutoff: datetime, *, limit: int) -> list[str]:
        """The keys of those from before `cutoff`, but never the latest."""
        oldest_kept = min([time_key(cutoff), *self._newest(cluster_id, 1, None)])
        return list(self._newest(cluster_id, limit, oldest_kept))

    def remove(self, cluster_id: str, key: str) -> None:
        """The manifest goes first, so a reader who finds it afterwards has missed no row."""
        self._records.delete(partition(cluster_id, self._kind), [key])
        self.discard_all_but(cluster_id, key, None)

    def discard(self, cluster_id: str, key: str, attempt: int) -> None:
        self._records.drop(f"{_pages(cluster_id, job_id_in(key))}{attempt}")
        for separator in "/.":
            self._blobs.delete(f"{self._folder(cluster_id, key)}{attempt}{separator}")

    def discard_all_but(self, cluster_id: str, key: str, winner: int | None) -> None:
        pages, folder = _pages(cluster_id, job_id_in(key)), self._folder(cluster_id, key)
        attempts = {_attempt_in(name, pages) for name in self._records.partitions(pages)}
        attempts |= {_attempt_in(name, folder) for name in self._blobs.keys(folder)}
        for attempt in attempts:
            if attempt is not None and attempt != winner:
                self.discard(cluster_id, key, attempt)

    def _newest(self, cluster_id: str, limit: int, after: str | None) -> dict[str, M]:
        name = partition(cluster_id, self._kind)
        stored = self._records.query(name, self._type, after=after, descending=True, limit=limit)
        return {each.key: each.value for each in stored}


class _Head(Struct):
    at: datetime
    pages: str
    # Kept for one more round, for the cursors that started on it.
    previous: str | None


class Feeds:
    """Outputs that have no history: a feed's one manifest, its head, moves to the newest pages."""

    def __init__(self, records: Records) -> None:
        self._records = records

    def pages_of(self, job: Job, feed: str) -> str:
        """The partition for the rows that this attempt writes."""
        return f"{_feed_pages(job, feed)}{job.attempt}"

    def published(self, cluster_id: str | None) -> dict[str, str]:
        """The pages of each of a cluster's feeds, or of the installation's."""
        heads = self._records.query(partition(cluster_id, "feeds"), _Head)
        return {head.key: head.value.pages for head in heads}

    def publish(self, job: Job, feed: str) -> list[str]:
        """Move the head, unless a newer job or attempt has. Returns the pages left unused."""
        pages, prefix = self.pages_of(job, feed), _feed_pages(job, feed)
        displaced: list[str] = []

        def advance(old: _Head | None) -> _Head:
            if old is None:
                return _Head(job.at, pages, None)
            if old.pages == pages:
                return old
            if old.at > job.at or (_attempt_in(old.pages, prefix) or 0) > job.attempt:
                return old
            displaced[:] = [old.previous] if old.previous else []
            return _Head(job.at, pages, old.pages)

        head = self._records.update(partition(job.cluster_id, "feeds"), feed, _Head, advance)
        return sorted({pages, *displaced} - {head.pages, head.previous})


def _pages(cluster_id: str | None, job_id: str) -> str:
    return partition(cluster_id, f"pages/{job_id}/")


def _feed_pages(job: Job, feed: str) -> str:
    return partition(job.cluster_id, f"feeds/{feed}/{job.id}/")


def _attempt_in(name: str, prefix: str) -> int | None:
    found = re.match(rf"{re.escape(prefix)}(\d+)", name)
    return int(found[1]) if found else None
