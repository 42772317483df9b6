"""Refreshing prices: a job for each account, and then one calculation across them all.

Every function imports this module, so each step imports what it needs only when it runs.
"""

from tonnage.jobs.engine.attempts import Attempt
from tonnage.jobs.engine.children import keep_waiting, start_children
from tonnage.jobs.engine.services import Services
from tonnage.jobs.engine.submit import draft, submit_or_join
from tonnage.model.jobs import Job, Progress


def start_refresh(services: Services, idempotency_key: str | None = None) -> Job:
    job = draft(services, "price_refresh", None, "plan_prices")
    return submit_or_join(services, job, "price_refresh", idempotency_key)


def plan_prices(attempt: Attempt) -> Job:
    services = attempt.services
    drafts = {
        account.id: draft(services, "account_prices", None, "read_prices")
        for account in services.accounts.all()
    }
    start_children(attempt, drafts)
    return attempt.handed_to("publish_prices", Progress("waiting", 0, len(drafts)))


def read_prices(attempt: Attempt) -> Job:
    from tonnage.jobs.prices.account import read_account

    return read_account(attempt)


def publish_prices(attempt: Attempt) -> Job:
    from tonnage.jobs.prices.book import publish_book

    return keep_waiting(attempt) or publish_book(attempt)
