"""Things worth changing, and decisions to hide them."""

from datetime import date, datetime
from fnmatch import fnmatchcase
from typing import Final

from msgspec import Struct

# The kinds whose rules are too heavy for the API to import just for their names.
UNUSED_COMMITMENT: Final = "unused_commitment"
EXPIRING_COMMITMENT: Final = "expiring_commitment"
UNMOUNTED_VOLUME: Final = "unmounted_volume"
EXTENDED_SUPPORT: Final = "extended_support"


# PART: Things worth changing.


class Finding(Struct, kw_only=True):
    """`id` is the same from one snapshot to the next. `name` is the workload's or the node's."""

    id: str
    kind: str
    namespace: str | None
    name: str
    summary: str
    monthly_saving: float | None


def finding_id(cluster_id: str | None, kind: str, *subject: str) -> str:
    """Build an id that a glob can match by part: `CLUSTER:KIND:NAMESPACE/KIND/NAME`."""
    parts = [cluster_id, kind, "/".join(subject).lower()]
    return ":".join(filter(None, parts))


# PART: A decision to hide findings.


class Suppression(Struct, frozen=True, kw_only=True):
    """`finding_id` is an id or a glob. `until` is the last UTC day on which it applies."""

    id: str
    finding_id: str
    reason: str
    until: date | None
    created_at: datetime

    def expired(self, today: date) -> bool:
        return self.until is not None and self.until < today

    def matches(self, finding_id: str) -> bool:
        # An id with `[` in it is not a glob for itself.
        pattern, candidate = self.finding_id.lower(), finding_id.lower()
        return pattern == candidate or fnmatchcase(candidate, pattern)
