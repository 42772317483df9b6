"""Pricing an inventory: into a published snapshot, or into a dry run's preview."""

from datetime import datetime, timedelta
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tonnage.allocation.document import build_result
from tonnage.jobs.accounts.found_clusters import with_discovered_types
from tonnage.jobs.engine.attempts import Attempt
from tonnage.jobs.engine.services import Services
from tonnage.jobs.engine.submit import succeeded
from tonnage.jobs.findings import track
from tonnage.jobs.prices.market import market_for
from tonnage.jobs.snapshots.exports import prepare_exports
from tonnage.model.clusters import Cluster
from tonnage.model.errors import RowError, TonnageError
from tonnage.model.inventory import Inventory, Origin
from tonnage.model.jobs import Job
from tonnage.model.result import Result
from tonnage.model.snapshots import FINDINGS, TABLES, Snapshot, TrackedFinding
from tonnage.storage.clusters import no_such_cluster
from tonnage.storage.jobs import job_key
from tonnage.storage.layout import export_folder, preview_key
from tonnage.storage.records import time_key
from tonnage.storage.snapshots import Manifest, pages_of

# Keeps tidying short. A backlog shrinks with every new snapshot.
_EXPIRED_PER_JOB: Final = 20


class Preview(Struct):
    """What an upload's valid rows would cost. `truncated` is set when lists were cut to fit."""

    allocation: Result
    errors: list[RowError]
    truncated: bool = False


def preview_of(
    services: Services, cluster: Cluster, inventory: Inventory, at: datetime, errors: list[RowError]
) -> Preview:
    result = _price(services, cluster, inventory, at)
    if not cluster.active:
        result = replace(result, rightsizing=[], idle_nodes=[], findings=[])
    return Preview(result, errors)


def make_preview(attempt: Attempt) -> Job:
    services, job, cluster = attempt.services, attempt.job, attempt.cluster()
    preview = preview_of(
        services, cluster, services.inventories.get(cluster.id, job.id), job.at, job.errors
    )
    body = msgspec.json.encode(preview)
    services.blobs.put(preview_key(cluster.id, job.id), body, "application/json")
    attempt.report(job.progress)
    return replace(succeeded(services, attempt.job), warnings=preview.allocation.warnings)


def make_snapshot(attempt: Attempt) -> Job:
    services, job, cluster = attempt.services, attempt.job, attempt.cluster()
    if not services.snapshots.made_by(job):
        attempt.report(replace(job.progress, stage="allocating"))
        inventory = services.inventories.get(cluster.id, job.id)
        result = _price(services, cluster, inventory, job.at)
        _publish(attempt, _summary(cluster, job, inventory.origin, result), result)
    manifest = services.snapshots.made_by(job)
    if manifest is None:
        raise no_such_cluster(cluster.id)
    return succeeded(services, attempt.job, manifest.snapshot)


def tidy(services: Services, job: Job) -> None:
    """Remove what the job's attempts left, and snapshots past the cluster's retention."""
    assert job.cluster_id
    services.snapshots.discard_losing_attempts(job)
    if job.snapshot_id is None:
        _remove_files(services, job.cluster_id, job.id, job_key(job))
    elif cluster := services.clusters.find(job.cluster_id):
        if job.checkpoint:
            services.inventories.remove_parts(cluster.id, job.id)
        _expire(services, cluster)


def _price(services: Services, cluster: Cluster, inventory: Inventory, at: datetime) -> Result:
    inventory = with_discovered_types(services, cluster, inventory)
    market = market_for(services, inventory.nodes, prefer_effective=cluster.prefer_effective_prices)
    return build_result(
        inventory,
        at=at,
        policy=cluster.policy,
        cluster_prices=cluster.prices,
        cluster_id=cluster.id,
        market=market,
    )


def _summary(cluster: Cluster, job: Job, origin: Origin, result: Result) -> Snapshot:
    return Snapshot(
        id=job_key(job),
        cluster_id=cluster.id,
        job_id=job.id,
        at=result.at,
        origin=origin,
        schema_version=result.schema_version,
        currency=result.currency,
        method=result.method,
        idle=cluster.idle,
        overhead=cluster.overhead,
        totals=result.totals,
        warnings=result.warnings,
    )


def _publish(attempt: Attempt, snapshot: Snapshot, result: Result) -> None:
    services, job = attempt.services, attempt.job
    tables = {table: getattr(result, table.name) for table in TABLES}
    counts = {table.name: len(rows) for table, rows in tables.items()}
    manifest = Manifest(snapshot, pages_of(job), counts)
    for table, rows in tables.items():
        services.pages.write(manifest.pages, table, rows)
    services.pages.write(manifest.pages, FINDINGS, _track(services, snapshot, result))
    prepare_exports(services, manifest, tables)
    try:
        attempt.cluster()
        attempt.report(replace(job.progress, stage="publishing"))
    except TonnageError:
        services.snapshots.discard_attempt(job)
        raise
    if not services.snapshots.publish(manifest):
        winner = services.snapshots.made_by(job)
        if winner and winner.pages != manifest.pages:
            services.snapshots.discard_attempt(job)


def _track(services: Services, snapshot: Snapshot, result: Result) -> list[TrackedFinding]:
    previous = services.snapshots.latest(snapshot.cluster_id, before=snapshot.id)
    return track(
        services,
        result.findings,
        previous.pages if previous else None,
        cluster_id=snapshot.cluster_id,
        at=snapshot.at,
        snapshot_id=snapshot.id,
    )


def _expire(services: Services, cluster: Cluster) -> None:
    if cluster.retention_days is None or not (latest := services.snapshots.latest(cluster.id)):
        return
    cutoff = time_key(services.now() - timedelta(days=cluster.retention_days))
    oldest_kept = min(cutoff, latest.snapshot.id)
    for old in services.snapshots.newest(cluster.id, after=oldest_kept, limit=_EXPIRED_PER_JOB):
        services.snapshots.remove(old)
        _remove_files(services, cluster.id, old.snapshot.job_id, old.snapshot.id)


def _remove_files(services: Services, cluster_id: str, job_id: str, snapshot_id: str) -> None:
    services.inventories.remove(cluster_id, job_id)
    services.blobs.delete(export_folder(cluster_id, snapshot_id))
