"""Routes for reports."""

from typing import Final

from tonnage.api.endpoints import Answer, Call, Routes
from tonnage.api.replies import Reply
from tonnage.api.routes.snapshots import find_manifest
from tonnage.jobs.snapshots.exports import snapshot_report
from tonnage.render.html.pages import HTML

routes = Routes("reports")

# A report holds users' text and is served from the API's own origin, so it may do nothing there.
_POLICY: Final = (
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; sandbox"
)


def report_reply(page: bytes, filename: str) -> Reply:
    headers = {
        "Content-Type": HTML,
        "Content-Disposition": f'inline; filename="{filename}"',
        "Content-Security-Policy": _POLICY,
    }
    return Reply(200, page, headers)


@routes.add(
    "GET",
    "/v1/clusters/{cluster_id}/snapshots/{snapshot_id}/report",
    "read",
    Answer(200, str, "text/html"),
)
def get_snapshot_report(call: Call, cluster_id: str, snapshot_id: str) -> Reply:
    """Read a snapshot as one HTML page with charts. The id `latest` names the newest."""
    cluster = call.services.clusters.get(cluster_id)
    manifest = find_manifest(call, cluster, snapshot_id)
    page = snapshot_report(call.services, cluster, manifest)
    return report_reply(page, f"report-{manifest.snapshot.at:%Y-%m-%d}.html")
