"""Findings across clusters: published with when each was first seen, and merged when read."""

import heapq
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from tonnage.jobs.engine.services import Services, in_parallel
from tonnage.model.clusters import Cluster
from tonnage.model.errors import ConflictError
from tonnage.model.findings import Finding
from tonnage.model.jobs import Job
from tonnage.model.snapshots import FINDINGS, ListedFinding, TrackedFinding
from tonnage.storage.clusters import no_such_cluster
from tonnage.storage.layout import partition

# Findings that are not a snapshot's: a cluster's GPU scan or volumes, and the price book's.
Feed = Literal["gpu", "volumes", "prices"]


# PART: Findings with the time that each was first seen, wherever they were made.


class _Head(Struct):
    at: datetime
    pages: str
    # Kept for one more round, for the cursors that started on it.
    previous: str | None


def publish_findings(services: Services, job: Job, feed: Feed, findings: Sequence[Finding]) -> None:
    """Replace a feed of the job's cluster, or of none, unless a newer job already has."""
    heads = partition(job.cluster_id, "feeds")
    old = services.records.get(heads, feed, _Head)
    pages = partition(job.cluster_id, f"feeds/{feed}/{job.id}/{job.attempt}")
    earlier = old.value.pages if old else None
    tracked = track(services, findings, earlier, cluster_id=job.cluster_id, at=job.at)
    services.pages.write(pages, FINDINGS, tracked)
    unused: list[str | None] = []

    def advance(head: _Head | None) -> _Head:
        if head and head.pages == pages:
            return head
        if head and head.at > job.at:
            unused[:] = [pages]
            return head
        unused[:] = [head.previous if head else None]
        return _Head(job.at, pages, head.pages if head else None)

    services.records.update(heads, feed, _Head, advance)
    for name in filter(None, unused):
        services.records.drop(name)


def feed_pages(services: Services, cluster_id: str | None) -> list[str]:
    return [
        head.value.pages for head in services.records.query(partition(cluster_id, "feeds"), _Head)
    ]


def track(
    services: Services,
    findings: Sequence[Finding],
    earlier_pages: str | None,
    *,
    cluster_id: str | None,
    at: datetime,
    snapshot_id: str | None = None,
) -> list[TrackedFinding]:
    earlier = services.pages.stream(earlier_pages, FINDINGS, None) if earlier_pages else ()
    first_seen = {finding.id: finding.first_seen for finding in earlier}
    return [
        TrackedFinding(
            **asdict(finding),
            cluster_id=cluster_id,
            snapshot_id=snapshot_id,
            at=at,
            first_seen=first_seen.get(finding.id, at),
        )
        for finding in sorted(findings, key=largest_first)
    ]


def largest_first(finding: Finding) -> float:
    return 1.0 if finding.monthly_saving is None else -finding.monthly_saving


# PART: Findings across clusters: merged, filtered and suppressed when they are read.


class FeedCursor(Struct, array_like=True):
    """Where the next finding of one snapshot or scan is."""

    cluster_id: str | None
    pages: Annotated[str, Meta(max_length=200)]
    offset: Annotated[int, Meta(ge=0, lt=10**9)]


def list_findings(
    services: Services,
    *,
    limit: int,
    cluster: str | None = None,
    kind: str | None = None,
    suppressed: bool = False,
    pins: list[FeedCursor] | None = None,
) -> tuple[list[ListedFinding], list[FeedCursor]]:
    """The largest savings first, and the pins to go on from. `cluster` is an id or a name."""
    clusters = {each.id: each for each in _chosen(services, cluster) if each.has_findings}
    today = services.now().date()
    rules = [rule for rule in services.suppressions.all() if not rule.expired(today)]
    resumed = pins is not None
    # Commitments belong to no cluster.
    owners = [*clusters, None] if cluster is None else [*clusters]
    if pins is None:
        pins = [pin for some in in_parallel(partial(_latest, services), owners) for pin in some]
    # Maps each feed that has findings left to the pin of the next one.
    left = {index: pin for index, pin in enumerate(pins) if _may_read(pin, owners)}
    feeds = [_feed(services, left, index, kind, limit, resumed) for index in left]

    found: list[ListedFinding] = []
    for finding in heapq.merge(*feeds, key=largest_first):
        rule = next((rule.id for rule in rules if rule.matches(finding.id)), None)
        if suppressed != (rule is not None):
            continue
        if len(found) == limit:
            return found, list(left.values())
        name = clusters[finding.cluster_id].name if finding.cluster_id else None
        found.append(ListedFinding(**asdict(finding), cluster_name=name, suppressed_by=rule))
    return found, []


def _chosen(services: Services, cluster: str | None) -> list[Cluster]:
    clusters = services.clusters.all()
    if cluster is None:
        return clusters
    chosen = [each for each in clusters if cluster in (each.id, each.name)]
    if not chosen:
        raise no_such_cluster(cluster)
    return chosen


def _latest(services: Services, cluster_id: str | None) -> list[FeedCursor]:
    manifest = services.snapshots.latest(cluster_id) if cluster_id else None
    partitions = [*([manifest.pages] if manifest else []), *feed_pages(services, cluster_id)]
    return [FeedCursor(cluster_id, pages, 0) for pages in partitions]


def _may_read(pin: FeedCursor, owners: Sequence[str | None]) -> bool:
    return pin.cluster_id in owners and pin.pages.startswith(partition(pin.cluster_id, ""))


def _feed(
    services: Services,
    left: dict[int, FeedCursor],
    index: int,
    kind: str | None,
    limit: int,
    resumed: bool,
) -> Iterator[TrackedFinding]:
    start = left[index]
    rows = services.pages.stream(start.pages, FINDINGS, kind, start.offset, max(limit + 1, 100))
    empty = True
    for offset, finding in enumerate(rows, start.offset):
        left[index], empty = FeedCursor(start.cluster_id, start.pages, offset), False
        yield finding
    if empty and resumed:
        raise ConflictError("cursor_expired", "a snapshot in this list was removed; start again")
    del left[index]
