"""Routes for hiding findings."""

from datetime import date, datetime
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from tonnage.api.endpoints import Call, Routes
from tonnage.api.paging import Page, Paging, keyed_page, read_key
from tonnage.jobs.engine.submit import new_id
from tonnage.model.findings import Suppression
from tonnage.storage.records import digest

routes = Routes("suppressions")

Text = Annotated[str, Meta(max_length=1000, pattern=r"\S")]


class NewSuppression(Struct, kw_only=True, forbid_unknown_fields=True):
    """`finding_id` is an id or a glob. `until` is the last UTC day on which it applies."""

    finding_id: Text
    reason: Text
    until: date | None = None


class SuppressionView(Struct, kw_only=True):
    id: str
    finding_id: str
    reason: str
    until: date | None
    created_at: datetime
    expired: bool


@routes.add("POST", "/v1/suppressions", "admin", status=201)
def create_suppression(call: Call, body: NewSuppression) -> SuppressionView:
    """Hide the findings whose ids match."""
    key = call.idempotency_key
    suppression = Suppression(
        id=digest(key, repr(body)) if key else new_id(),
        finding_id=body.finding_id.strip(),
        reason=body.reason,
        until=body.until,
        created_at=call.services.now(),
    )
    call.services.suppressions.add(suppression)
    return get_suppression(call, suppression.id)


@routes.add("GET", "/v1/suppressions", "read")
def list_suppressions(call: Call, query: Paging) -> Page[SuppressionView]:
    """List suppressions, expired ones included."""
    services = call.services
    found = services.suppressions.all(after=read_key(services, query), limit=query.limit + 1)
    return keyed_page(services, query, [(each.id, _view(call, each)) for each in found])


@routes.add("GET", "/v1/suppressions/{suppression_id}", "read")
def get_suppression(call: Call, suppression_id: str) -> SuppressionView:
    """Read a suppression."""
    return _view(call, call.services.suppressions.get(suppression_id))


@routes.add("DELETE", "/v1/suppressions/{suppression_id}", "admin", status=204)
def remove_suppression(call: Call, suppression_id: str) -> None:
    """Show its findings again."""
    call.services.suppressions.remove(suppression_id)


def _view(call: Call, suppression: Suppression) -> SuppressionView:
    expired = suppression.expired(call.services.now().date())
    return SuppressionView(**asdict(suppression), expired=expired)
