"""Routes that start syncs."""

from tonnage.api.endpoints import Call, Routes
from tonnage.api.replies import Reply
from tonnage.api.routes.jobs import ACCEPTED, accepted
from tonnage.jobs.snapshots.sync import start_every_sync, start_sync

routes = Routes("syncs")


@routes.add("POST", "/v1/clusters/{cluster_id}/syncs", "sync", ACCEPTED)
def sync_cluster(call: Call, cluster_id: str) -> Reply:
    """Read the cluster's source now. A sync of it that has not ended is joined."""
    cluster = call.services.clusters.get(cluster_id)
    return accepted(call, start_sync(call.services, cluster, call.idempotency_key))


@routes.add("POST", "/v1/syncs", "sync", ACCEPTED)
def sync_every_cluster(call: Call) -> Reply:
    """Sync every cluster that has a source. The job's `children` are their jobs."""
    return accepted(call, start_every_sync(call.services, call.idempotency_key))
