"""Findings across clusters: stored with when each was first seen, and merged when they are read.

A snapshot's findings are among its pages. The others are in feeds, each of which holds only its
newest list. Suppressions are applied on reading, so a new one needs no job to run again.
"""

import heapq
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from tonnage.jobs.engine.publish import publish_feed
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


def publish_findings(services: Services, job: Job, feed: Feed, findings: Sequence[Finding]) -> None:
    """Replace a feed of the job's cluster, or of none, unless a newer job already has."""
    earlier = services.feeds.published(job.cluster_id).get(feed)
    publish_feed(
        services, job, feed, lambda pages: write_findings(services, job, findings, pages, earlier)
    )


def write_findings(
    services: Services,
    job: Job,
    findings: Sequence[Finding],
    pages: str,
    earlier_pages: str | None,
    snapshot_id: str | None = None,
) -> None:
    """Store the findings, each with the `first_seen` that it has in `earlier_pages`, if any."""
    earlier = services.pages.stream(earlier_pages, FINDINGS, None) if earlier_pages else ()
    first_seen = {finding.id: finding.first_seen for finding in earlier}
    tracked = [
        TrackedFinding(
            **asdict(finding),
            cluster_id=job.cluster_id,
            snapshot_id=snapshot_id,
            at=job.at,
            first_seen=first_seen.get(finding.id, job.at),
        )
        for finding in sorted(findings, key=_largest_first)
    ]
    services.pages.write(pages, FINDINGS, tracked)


def _largest_first(finding: Finding) -> float:
    return 1.0 if finding.monthly_saving is None else -finding.monthly_saving


class FeedCursor(Struct, array_like=True):
    """Where the next finding of one snapshot or feed is."""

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
    """The largest savings first, and the cursors to go on from. `cluster` is an id or a name."""
    clusters = {each.id: each for each in _chosen(services, cluster) if each.has_findings}
    rules = services.suppressions.in_force(services.now().date())
    resumed = pins is not None
    # Commitments belong to no cluster.
    owners = [*clusters, None] if cluster is None else [*clusters]
    if pins is None:
        pins = [pin for some in in_parallel(partial(_latest, services), owners) for pin in some]
    # Maps each feed that has findings left to the cursor of the next one.
    left = {index: pin for index, pin in enumerate(pins) if _may_read(pin, owners)}
    feeds = [_feed(services, left, index, kind, limit, resumed) for index in left]

    found: list[ListedFinding] = []
    for finding in heapq.merge(*feeds, key=_largest_first):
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
    feeds = services.feeds.published(cluster_id).values()
    partitions = [manifest.pages, *feeds] if manifest else feeds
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
