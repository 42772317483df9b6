"""Routes for uploads."""

from typing import Annotated

from msgspec import Meta, Struct

from tonnage.api.endpoints import Answer, Call, Routes
from tonnage.api.replies import Reply, json_reply
from tonnage.api.routes.jobs import ACCEPTED, accepted
from tonnage.jobs.snapshots.allocate import Preview
from tonnage.jobs.snapshots.uploads import (
    DRY_RUN,
    SKIP_INVALID,
    UploadUrl,
    accept_upload,
    job_for_upload,
    make_upload_url,
    preview_upload,
)
from tonnage.model.jobs import JobReport, report_of

routes = Routes("uploads")


class UploadOptions(Struct, kw_only=True, forbid_unknown_fields=True):
    dry_run: Annotated[bool, Meta(description="Price the valid rows and save nothing.")] = False
    skip_invalid: Annotated[bool, Meta(description="Accept the rows that are valid.")] = False


@routes.add("POST", "/v1/clusters/{cluster_id}/uploads", "sync", ACCEPTED, Answer(200, Preview))
def upload(call: Call, cluster_id: str, query: UploadOptions, body: bytes) -> Reply:
    """Upload a CSV or JSON file of up to 20 MB, gzipped or not.

    Send a file that is gzipped or not UTF-8 as application/octet-stream.
    """
    if query.dry_run:
        return json_reply(preview_upload(call.services, cluster_id, body))
    job = accept_upload(
        call.services,
        cluster_id,
        body,
        skip_invalid=query.skip_invalid,
        idempotency_key=call.idempotency_key,
    )
    return accepted(call, job)


@routes.add("POST", "/v1/clusters/{cluster_id}/upload-urls", "sync", status=201)
def create_upload_url(
    call: Call, cluster_id: str, query: UploadOptions, body: UploadOptions
) -> UploadUrl:
    """Get a presigned URL for a file of up to 256 MB. Options go in the query or the body."""
    folder = SKIP_INVALID if query.skip_invalid or body.skip_invalid else ""
    folder = DRY_RUN if query.dry_run or body.dry_run else folder
    return make_upload_url(call.services, cluster_id, folder)


@routes.add("GET", "/v1/clusters/{cluster_id}/uploads/{upload_id}", "read")
def get_upload(call: Call, cluster_id: str, upload_id: str) -> JobReport:
    """Find the job that a presigned upload started."""
    return report_of(job_for_upload(call.services, cluster_id, upload_id))
