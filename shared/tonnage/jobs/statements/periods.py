"""What a statement of some days is made from. A day in a closed month is always the closed one."""

from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import Literal

from msgspec.structs import replace

from tonnage.jobs.accrual.stores import days_of, months_of
from tonnage.jobs.engine.services import Services, in_parallel
from tonnage.model.clusters import Cluster
from tonnage.model.errors import InvalidInputError, NotFoundError
from tonnage.statements.document import Basis
from tonnage.statements.periods import (
    DAY,
    ClusterDays,
    Part,
    Period,
    Span,
    month_of,
    without_repeats,
)
from tonnage.storage.clusters import no_such_cluster
from tonnage.storage.statements import Teams, Version


def basis_for(
    services: Services, span: Span, version: int | Literal["draft"] | None = None
) -> Basis:
    """`draft` is a month as closing it now would leave it, but for pricing it again."""
    is_month = span == month_of(span.start)
    if version and not is_month:
        message = "only a month has versions; give its first day and the next month's"
        raise InvalidInputError("invalid_period", message)
    versions = months_of(services).versions(span.month) if is_month else []
    if isinstance(version, int) or (versions and version is None):
        return _closed(services, span, versions, version or len(versions))
    ended = span.until(services.now().date())
    return Basis(
        period=open_period(services, span) if is_month else period_of(services, span),
        previous=period_of(services, ended.before()),
        corrects=_numbered(services, versions[-1]) if versions else None,
    )


def period_of(services: Services, span: Span) -> Period:
    months = months_of(services)

    def part(days: Span) -> Part:
        if versions := months.versions(days.month):
            return months.frozen(versions[-1]).period.parts[0].within(days)
        return _open_part(services, days)

    return Period(span, [part(days) for days in span.until(services.now().date()).by_month()])


def open_period(services: Services, month: Span) -> Period:
    """The days and rules as they are now, whether or not the month is closed."""
    ended = month.until(services.now().date())
    return Period(month, [_open_part(services, days) for days in ended.by_month()])


def of_one_cluster(services: Services, basis: Basis, cluster: str) -> Basis:
    """`cluster` is an id or a name."""
    known = [each for part in basis.period.parts for each in part.clusters]
    ids = {each.id for each in known if cluster in (each.id, each.name)}
    ids |= {each.id for each in services.clusters.all() if cluster in (each.id, each.name)}
    if not ids:
        raise no_such_cluster(cluster)
    return replace(
        basis,
        period=basis.period.of_clusters(ids),
        previous=basis.previous.of_clusters(ids) if basis.previous else None,
        corrects=basis.corrects and (basis.corrects[0], basis.corrects[1].of_clusters(ids)),
    )


def _closed(services: Services, month: Span, versions: Sequence[Version], number: int) -> Basis:
    if number > len(versions):
        raise NotFoundError(
            "version_not_found",
            f"{month.month} has no version {number}; "
            f"GET /v1/statements/{month.month}/versions lists them",
        )
    frozen = months_of(services).frozen(versions[number - 1])
    return Basis(
        period=frozen.period,
        previous=frozen.previous,
        closed=versions[number - 1].closing,
        corrects=_numbered(services, versions[number - 2]) if number > 1 else None,
    )


def _numbered(services: Services, version: Version) -> tuple[int, Period]:
    return version.closing.version, months_of(services).frozen(version).period


def _open_part(services: Services, span: Span) -> Part:
    clusters = [*services.clusters.all(), *services.clusters.deleted()]
    found = in_parallel(partial(_cluster_days, services, span), clusters)
    left_out = [
        cluster.name
        for cluster, days in zip(clusters, found, strict=True)
        if days is None and not cluster.deleted_at and span.start < _end_of(cluster)
    ]
    deleted = sorted((c for c in clusters if c.deleted_at), key=lambda c: c.deleted_at or 0)
    counted = without_repeats(list(filter(None, found)), [cluster.id for cluster in deleted])
    rules = Teams(services.records).get().rules
    return Part(span=span, rules=rules, clusters=counted, left_out=left_out)


def _cluster_days(services: Services, span: Span, cluster: Cluster) -> ClusterDays | None:
    """A cluster is older than Tonnage's record of it, so no day is too early to be missing."""
    days = days_of(services)
    held, start = days.within(cluster.id, span), span.start
    if cluster.deleted_at or not (cluster.active or cluster.source):
        # Nobody means to accrue these, so they count only from a day that was accrued.
        if (first := days.first(cluster.id)) is None:
            return None
        start = max(start, first)
    dates = {ref.date for ref in held}
    expected = Span(start, min(span.end, _end_of(cluster))).dates()
    missing = [day for day in expected if day not in dates]
    return ClusterDays(id=cluster.id, name=cluster.name, days=held, missing=missing)


def _end_of(cluster: Cluster) -> date:
    """Exclusive. It ran for part of the day on which it went, so that day is expected too."""
    ends = (at.date() + DAY for at in (cluster.gone_at, cluster.deleted_at) if at)
    return min(ends, default=date.max)
