"""Refreshing prices: a job for each account, and then one calculation across them all.

Every function imports this module, so only the steps that call a cloud import its SDK.
"""

from collections.abc import Mapping
from typing import Final

from tonnage.jobs.engine.attempts import Attempt, StepHandler
from tonnage.jobs.engine.children import await_children, keep_waiting, start_children
from tonnage.jobs.engine.services import Services, in_parallel
from tonnage.jobs.engine.submit import draft, failed, submit_or_join, succeeded
from tonnage.jobs.prices.clusters import Nodes, latest_nodes
from tonnage.jobs.prices.refresher import Refresher
from tonnage.model.billing import Readings
from tonnage.model.grouping import grouped
from tonnage.model.jobs import Job, Progress, Step
from tonnage.pricing.book.inputs import merged
from tonnage.pricing.book.rates import bill_rates
from tonnage.storage.prices import PriceStore


def start_refresh(services: Services, idempotency_key: str | None = None) -> Job:
    job = draft(services, "price_refresh", None, "plan_prices")
    return submit_or_join(services, job, "price_refresh", idempotency_key)


def _plan(attempt: Attempt) -> Job:
    services = attempt.services
    drafts = {
        account.id: draft(services, "account_prices", None, "read_prices")
        for account in services.accounts.all()
    }
    start_children(attempt, drafts)
    return attempt.handed_to("publish_prices", Progress("waiting", 0, len(drafts)))


def _read(attempt: Attempt) -> Job:
    """It fails only when nothing of the account could be read."""
    from tonnage.jobs.prices.account import AwsReader, read_gcp_project

    services, job = attempt.services, attempt.job
    account = services.accounts.get(job.subject or "-")
    store = PriceStore(services.blobs)
    old = store.account(account.id).get()
    refresher = Refresher(attempt, old)
    if account.cloud == "aws":
        AwsReader(services, refresher, account).read()
    else:
        read_gcp_project(services, refresher, account)
    readings = refresher.readings()
    if readings != old:
        store.account(account.id).put(readings)
    if not refresher.is_finished:
        return attempt.handed_to("read_prices", Progress("reading", 0, 1))
    _keep_days(store, readings, job)
    errors = [reading.error for reading in readings]
    if errors and all(errors) and errors[0]:
        return failed(services, job, errors[0])
    return succeeded(services, job)


def _keep_days(store: PriceStore, readings: Readings, job: Job) -> None:
    """Only from a bill that was read whole, so that a stored day lacks no region."""
    parts = [reading for reading in readings if reading.kind == "bill"]
    if any(part.error for part in parts) or not any(part.as_of == job.at for part in parts):
        return
    rows = (row for bill in readings.bill for row in bill.value or ())
    for day, alike in grouped(rows, lambda row: row.day).items():
        store.day(parts[0].cloud, day).put(bill_rates(alike))


def _publish(attempt: Attempt) -> Job:
    from tonnage.jobs.prices.publish import publish
    from tonnage.jobs.prices.shared import SharedReader

    if waiting := keep_waiting(attempt):
        return waiting
    services = attempt.services
    store, accounts = PriceStore(services.blobs), services.accounts.all()
    for unlinked in set(store.account_ids()) - {account.id for account in accounts}:
        store.account(unlinked).remove()
    read = merged(in_parallel(lambda a: store.account(a.id).get() or Readings(), accounts))
    nodes = latest_nodes(services) if accounts else Nodes(set(), {})
    old = store.shared.get()
    refresher = Refresher(attempt, old)
    SharedReader(services, refresher, accounts, read).read(nodes.keys)
    shared = refresher.readings()
    if shared != (old or Readings()):
        store.shared.put(shared)
    if not refresher.is_finished:
        return attempt.handed_to("publish_prices", attempt.job.progress)
    publish(services, attempt.job, accounts, merged([read, shared]), nodes.seats)
    return await_children(attempt)


STEPS: Final[Mapping[Step, StepHandler]] = {
    "plan_prices": StepHandler(_plan),
    "read_prices": StepHandler(_read),
    "publish_prices": StepHandler(_publish),
}
