"""The route for findings."""

from typing import Annotated

from msgspec import Meta

from tonnage.api.endpoints import Call, Routes
from tonnage.api.paging import Page, Paging, read_cursor, write_cursor
from tonnage.api.replies import BadRequestError
from tonnage.jobs.findings import FeedCursor, list_findings
from tonnage.model.findings import FINDING_KINDS
from tonnage.model.snapshots import ListedFinding
from tonnage.storage.records import digest

routes = Routes("findings")


class FindingsQuery(Paging, kw_only=True):
    cluster: Annotated[str, Meta(description="Only this cluster's, by id or name.")] = ""
    kind: Annotated[str, Meta(description="Only findings of this kind.")] = ""
    suppressed: Annotated[bool, Meta(description="List the hidden findings instead.")] = False


@routes.add("GET", "/v1/findings", "read", name="list_findings")
def findings(call: Call, query: FindingsQuery) -> Page[ListedFinding]:
    """List the findings of active clusters, largest saving first.

    Savings of different kinds overlap: do not add them together.
    """
    if query.kind and query.kind.casefold() not in FINDING_KINDS:
        kinds = ", ".join(FINDING_KINDS)
        message = f'kind: there is no "{query.kind[:80]}"; the kinds are {kinds}'
        raise BadRequestError("invalid_query", message)
    listing = digest(query.cluster, query.kind, str(query.suppressed))[:8]
    cursor = read_cursor(call.services, query, tuple[str, list[FeedCursor]])
    listed, start = cursor or (listing, None)
    if listed != listing:
        raise BadRequestError("invalid_cursor", "the cursor belongs to other filters")
    items, pins = list_findings(
        call.services,
        limit=query.limit,
        cluster=query.cluster or None,
        kind=query.kind or None,
        suppressed=query.suppressed,
        pins=start,
    )
    return Page(items, write_cursor(call.services, (listing, pins)) if pins else None)
