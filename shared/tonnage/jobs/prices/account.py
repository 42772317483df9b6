"""Reading one account: what runs in it, what it has committed to, and its bill."""

from datetime import datetime
from typing import Final

from tonnage.clouds.readings import ReadingCache
from tonnage.jobs.accounts.linking import reader_of
from tonnage.jobs.engine.attempts import Attempt
from tonnage.jobs.engine.submit import failed, succeeded
from tonnage.model.billing import Readings
from tonnage.model.grouping import grouped
from tonnage.model.jobs import Job, Progress
from tonnage.pricing.book.rates import bill_rates
from tonnage.storage.prices import PriceStore

_BILL_DAYS: Final = 14


def read_account(attempt: Attempt) -> Job:
    """It fails only when nothing of the account could be read."""
    services, job = attempt.services, attempt.job
    account = services.accounts.get(job.subject or "-")
    store = PriceStore(services.blobs)
    old = store.account(account.id).get()
    cache = reading_cache(attempt, old)
    billed = cache.billed_days(_BILL_DAYS)
    reader_of(services, account).read_account(cache, billed, services.accounts.all)
    readings = cache.readings()
    if readings != old:
        store.account(account.id).put(readings)
    if not cache.is_finished:
        return attempt.handed_to("read_prices", Progress("reading", 0, 1))
    _keep_days(store, readings, job.at)
    errors = [reading.error for reading in readings]
    if errors and all(errors) and errors[0]:
        return failed(services, job, errors[0])
    return succeeded(services, job)


def reading_cache(attempt: Attempt, old: Readings | None) -> ReadingCache:
    minutes = attempt.services.tuning.instance_refresh_minutes
    return ReadingCache(old, attempt.job.at, minutes, attempt.should_hand_over)


def _keep_days(store: PriceStore, readings: Readings, at: datetime) -> None:
    """Only from a bill that was read whole, so that a stored day lacks no region."""
    parts = [reading for reading in readings if reading.kind == "bill"]
    if any(part.error for part in parts) or not any(part.as_of == at for part in parts):
        return
    rows = (row for bill in readings.bill for row in bill.value or ())
    for day, alike in grouped(rows, lambda row: row.day).items():
        store.day(parts[0].cloud, day).put(bill_rates(alike))
