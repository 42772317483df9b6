"""Deleting a cluster: a tombstone at once, its data afterwards."""

from msgspec.structs import replace

from tonnage.jobs.engine.attempts import Attempt
from tonnage.jobs.engine.services import Services
from tonnage.jobs.engine.submit import draft, send, succeeded
from tonnage.model.jobs import Job
from tonnage.storage.clusters import no_such_cluster
from tonnage.storage.layout import CLUSTER_FOLDERS, partition


def delete_cluster(services: Services, cluster_id: str) -> None:
    """Repeating it after a failure finishes the work."""
    label = f"purge/{cluster_id}"
    if services.clusters.find(cluster_id):
        services.jobs.mark(_add_purge(services, cluster_id), label)
        services.clusters.mark_deleted(cluster_id, services.now())
    job = services.jobs.marked(None, label)
    if job is None or job.status == "succeeded":
        raise no_such_cluster(cluster_id)
    if not job.is_open(services.now()):
        job = _add_purge(services, cluster_id)
        services.jobs.mark(job, label)
    send(services, job)


def purge_again_if_deleted(services: Services, job: Job) -> None:
    """For a worker whose job went from under it: it may have written after the purge had passed."""
    if job.cluster_id and not services.clusters.find(job.cluster_id):
        send(services, _add_purge(services, job.cluster_id))


def purge_cluster(attempt: Attempt) -> Job:
    services, cluster_id = attempt.services, attempt.job.subject
    assert cluster_id
    cluster = next(each for each in services.clusters.deleted() if each.id == cluster_id)
    for secret in cluster.secret_names.values():
        services.secrets.delete(secret)
    services.jobs.remove_all(cluster_id)
    for name in services.records.partitions(partition(cluster_id, "")):
        services.records.drop(name)
    for folder in CLUSTER_FOLDERS:
        services.blobs.delete(f"{folder}{cluster_id}/")
    return succeeded(services, attempt.job)


def _add_purge(services: Services, cluster_id: str) -> Job:
    return services.jobs.add(replace(draft(services, "purge", None, "purge"), subject=cluster_id))
