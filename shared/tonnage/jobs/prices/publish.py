"""Publishing the price book. It is calculated again only when what it rests on has changed."""

import hashlib
from collections.abc import Mapping, Sequence

from msgspec import json
from msgspec.structs import replace

from tonnage.jobs.engine.services import Services
from tonnage.jobs.findings import publish_findings
from tonnage.model.billing import Readings
from tonnage.model.clouds import Account
from tonnage.model.grouping import grouped
from tonnage.model.jobs import Job
from tonnage.model.price_book import Book
from tonnage.pricing.book.calculation import calculate, commitment_findings
from tonnage.pricing.book.inputs import BookInputs, ClusterNode, book_inputs
from tonnage.pricing.book.rates import effective_prices, rates_of
from tonnage.render.metrics import deflated_series, instance_samples
from tonnage.storage.prices import PriceStore


def publish(
    services: Services,
    job: Job,
    accounts: Sequence[Account],
    readings: Readings,
    seats: Mapping[str, ClusterNode],
) -> None:
    store, now = PriceStore(services.blobs), services.now()
    estate = book_inputs(
        readings,
        now,
        aws_accounts={a.id: a.name for a in accounts if a.cloud == "aws"},
        seats=seats,
        plan_rate_fallback=services.tuning.plan_rate_fallback,
    )
    fingerprint = hashlib.sha256(json.encode(estate, order="deterministic")).hexdigest()
    old = book = store.book.get()
    if book is None or book.fingerprint != fingerprint:
        if old:
            # Should this attempt stop halfway, no later one may take the blobs for up to date.
            store.book.put(replace(old, fingerprint=""))
        book = _calculated(services, estate, fingerprint)
    findings = list(commitment_findings(book.commitments, now, is_complete=not estate.gaps))
    if findings != (old.findings if old else []):
        publish_findings(services, job, "prices", findings)
    rates = rates_of(readings, book.warnings, now)
    store.rates.put(rates)
    store.book.put(replace(book, findings=findings, sources=rates.sources))


def _calculated(services: Services, estate: BookInputs, fingerprint: str) -> Book:
    store = PriceStore(services.blobs)
    instances, commitments, totals, warnings = calculate(estate)
    store.instances.put(instances)
    store.effective.put(effective_prices(instances))
    by_account = grouped(instances, lambda row: row.account_id)
    store.instance_series.put(
        {account: deflated_series(instance_samples(rows)) for account, rows in by_account.items()}
    )
    return Book(
        calculated_at=services.now(),
        fingerprint=fingerprint,
        accuracy="estimated" if warnings else "accurate" if estate.has_instances else None,
        totals=totals if estate.has_instances else None,
        commitments=commitments,
        warnings=warnings,
    )
