"""List prices and plan rates, which are read only for what runs in some account or cluster."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Final

from tonnage.clouds.aws.prices import list_prices, plan_rates
from tonnage.clouds.gcp.prices import unit_prices
from tonnage.jobs.engine.services import Services, in_parallel
from tonnage.jobs.prices.refresher import Refresher
from tonnage.jobs.prices.sign_in import AwsSignIn, google_access
from tonnage.model.billing import HeldPlan, Offer, Readings, plan_rate_key
from tonnage.model.clouds import Account, Cloud
from tonnage.model.grouping import grouped
from tonnage.model.prices import RateKey
from tonnage.pricing.book.inputs import active_plans, running_instances
from tonnage.pricing.book.rates import cloud_of
from tonnage.pricing.commitments.lots import family_of

# A plan's rates are fixed when it is bought.
_EVER: Final = datetime.min.replace(tzinfo=UTC)


class SharedReader:
    def __init__(
        self,
        services: Services,
        refresher: Refresher,
        accounts: Sequence[Account],
        readings: Readings,
    ) -> None:
        self._services, self._refresher, self._readings = services, refresher, readings
        self._accounts = {account.id: account for account in accounts}
        self._access = {account.id: AwsSignIn(account) for account in accounts}
        self._daily = refresher.ago(hours=24)

    def read(self, node_keys: set[RateKey]) -> None:
        now = self._services.now()
        hourly = [i for i in running_instances(self._readings, now) if i.is_billed_hourly]
        offers = {instance.offer for instance in hourly}
        offers |= {
            Offer(k.region, k.platform, "default") for k in node_keys if cloud_of(k) == "aws"
        }
        if account := self._reader_for("aws"):
            in_parallel(lambda offer: self._list_prices(account, offer), sorted(offers))
        if project := self._reader_for("gcp"):
            self._refresher.read(
                project,
                "unit_prices",
                lambda: unit_prices(google_access(self._services, project)),
                self._daily,
            )
        machines = {(i.offer, i.instance_type) for i in hourly if i.lifecycle == "on_demand"}
        plans = active_plans(self._readings, now)
        in_parallel(lambda plan: self._plan_rates(plan, sorted(machines)), plans)

    def _reader_for(self, cloud: Cloud) -> Account | None:
        """List prices are the same for all, so ask as an account that is known to work."""
        working = {reading.account_id for reading in self._readings if not reading.error}
        linked = [account for account in self._accounts.values() if account.cloud == cloud]
        return max(linked, key=lambda a: (a.id in working, a.primary), default=None)

    def _list_prices(self, account: Account, offer: Offer) -> None:
        self._refresher.read(
            account,
            "list_prices",
            lambda: list_prices(self._access[account.id](), offer),
            self._daily,
            offer.region,
            f"{offer.platform}/{offer.tenancy}",
        )

    def _plan_rates(self, plan: HeldPlan, machines: Sequence[tuple[Offer, str]]) -> None:
        known: Mapping[str, float | None] = self._refresher.kept("plan_rates", plan.id) or {}
        missing = [
            (offer, name)
            for offer, name in machines
            if plan.type == "compute"
            or (plan.region, plan.family) == (offer.region, family_of(name))
            if plan_rate_key(offer, name) not in known
        ]

        def fetch() -> dict[str, float | None]:
            rates = dict(known)
            for offer, alike in grouped(missing, lambda machine: machine[0]).items():
                types = [name for _, name in alike]
                rates |= plan_rates(self._access[plan.account](), plan.id, offer, types)
            return rates

        since = self._refresher.at if missing else _EVER
        self._refresher.read(
            self._accounts[plan.account], "plan_rates", fetch, since, None, plan.id
        )
