"""Routes for a collector, and for the tokens that let one in."""

from datetime import date
from typing import Annotated, Final

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from tonnage.api.endpoints import Call, Routes
from tonnage.api.paging import Page, Paging, keyed_page, read_key
from tonnage.jobs.accrual.days import wanted_days
from tonnage.jobs.collector.tokens import CollectorToken, issue_token, list_tokens, revoke_token
from tonnage.jobs.snapshots.uploads import COLLECTED, UploadUrl, job_for_upload, make_upload_url
from tonnage.model.collected import COLLECTOR_FORMAT, Wanted
from tonnage.model.jobs import JobReport, report_of

routes = Routes("collector")

_TOKENS: Final = "/v1/clusters/{cluster_id}/collector-tokens"
_OWN: Final = "/collector/v1/clusters/{cluster_id}"


class NewToken(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(max_length=253)] | None = None


class IssuedToken(CollectorToken, kw_only=True):
    """`token` is shown only this once."""

    token: str


class History(Struct):
    oldest_day: Annotated[date, Meta(description="The first day that the source has.")] | None = (
        None
    )
    before: Annotated[date, Meta(description="The day it is read on, if not today.")] | None = None


@routes.add("POST", _TOKENS, "admin", status=201)
def create_collector_token(call: Call, cluster_id: str, body: NewToken) -> IssuedToken:
    """Make a token that can upload to this cluster and do nothing else."""
    token, secret = issue_token(call.services, cluster_id, body.name)
    return IssuedToken(**asdict(token), token=secret)


@routes.add("GET", _TOKENS, "read")
def list_collector_tokens(call: Call, cluster_id: str, query: Paging) -> Page[CollectorToken]:
    """List a cluster's collector tokens, without their secrets."""
    tokens = list_tokens(call.services, cluster_id, read_key(call.services, query), query.limit + 1)
    return keyed_page(call.services, query, [(token.id, token) for token in tokens])


@routes.add("DELETE", _TOKENS + "/{token_id}", "admin", status=204)
def revoke_collector_token(call: Call, cluster_id: str, token_id: str) -> None:
    """Revoke a collector token."""
    revoke_token(call.services, cluster_id, token_id)


@routes.add("GET", _OWN, "collector")
def read_wanted(call: Call, cluster_id: str, query: History) -> Wanted:
    """Ask which formats the server reads, and which days from `oldest_day` on it lacks."""
    cluster = call.services.clusters.get(cluster_id)
    oldest = query.oldest_day
    days = wanted_days(call.services, cluster.id, oldest, query.before) if oldest else []
    return Wanted(cluster_id=cluster.id, newest_format=COLLECTOR_FORMAT, days=days)


@routes.add("POST", _OWN + "/upload-urls", "collector", status=201)
def create_collector_upload_url(call: Call, cluster_id: str) -> UploadUrl:
    """Get a presigned URL for one payload."""
    link = make_upload_url(call.services, cluster_id, COLLECTED)
    return replace(link, status_url=f"/collector{link.status_url}")


@routes.add("GET", _OWN + "/uploads/{upload_id}", "collector")
def get_collector_upload(call: Call, cluster_id: str, upload_id: str) -> JobReport:
    """Find the job that a payload started."""
    return report_of(job_for_upload(call.services, cluster_id, upload_id, [COLLECTED]))
