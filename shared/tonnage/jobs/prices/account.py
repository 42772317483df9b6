"""Reading one account: what runs in it, what it has committed to, and its bill."""

from functools import partial
from typing import Final, get_args

from tonnage.clouds.aws import cost_explorer
from tonnage.clouds.aws.discovery import enabled_regions
from tonnage.clouds.aws.prices import (
    credit_modes,
    is_burstable,
    reservations,
    running_instances,
    savings_plans,
    spot_prices,
)
from tonnage.clouds.gcp.billing_export import bill_rows
from tonnage.jobs.engine.services import Services, in_parallel
from tonnage.jobs.prices.refresher import Refresher
from tonnage.jobs.prices.sign_in import AwsSignIn, google_access
from tonnage.model.billing import BillIndex, BillRow, HeldPlan
from tonnage.model.clouds import Account
from tonnage.model.prices import Platform

_BILL_DAYS: Final = 14
_UTILIZATION_DAYS: Final = 7


def read_gcp_project(services: Services, refresher: Refresher, account: Account) -> None:
    # The export covers a whole billing account, so a second project's would count it twice.
    exporting = [other for other in services.accounts.all() if other.billing_export_table]
    chosen = max(exporting, key=lambda other: other.primary, default=None)
    if chosen and chosen.id == account.id and (table := account.billing_export_table):

        def fetch() -> list[BillRow]:
            period = refresher.billed_days(_BILL_DAYS)
            return bill_rows(google_access(services, account), account.id, table, period)

        refresher.read(account, "bill", fetch, refresher.today, None, table)


class AwsReader:
    def __init__(self, services: Services, refresher: Refresher, account: Account) -> None:
        self._id, self._account, self._refresher = account.id, account, refresher
        self._access = AwsSignIn(account)
        self._instances_since = refresher.ago(minutes=services.tuning.instance_refresh_minutes)
        self._hourly = refresher.ago(hours=1)

    def read(self) -> None:
        in_parallel(self._region, self._regions())
        plans = self._refresher.read(
            self._account,
            "savings_plans",
            lambda: savings_plans(self._access(), self._id),
            self._hourly,
        )
        for plan in plans.value or ():
            self._utilization(plan)
        if self._account.primary:
            self._bill()

    def _regions(self) -> list[str]:
        if self._account.regions:
            return sorted(set(self._account.regions))
        since = self._refresher.ago(hours=24)
        found = self._refresher.read(
            self._account, "regions", lambda: enabled_regions(self._access()), since
        )
        return found.value or []

    def _region(self, region: str) -> None:
        read, account, access = self._refresher.read, self._account, self._access
        read(
            account,
            "reservations",
            lambda: reservations(access(), self._id, region),
            self._hourly,
            region,
        )
        running = read(
            account,
            "instances",
            lambda: running_instances(access(), self._id, region),
            self._instances_since,
            region,
        )
        if running.value is None or running.as_of is None:
            return
        if burstable := list(filter(is_burstable, running.value)):
            read(
                account,
                "credit_modes",
                lambda: credit_modes(access(), region, burstable),
                running.as_of,
                region,
            )
        if spot := [instance for instance in running.value if instance.lifecycle == "spot"]:
            read(
                account,
                "spot_prices",
                lambda: spot_prices(access(), region, spot, self._refresher.at),
                running.as_of,
                region,
            )

    def _utilization(self, plan: HeldPlan) -> None:
        period = self._refresher.billed_days(_UTILIZATION_DAYS)
        self._refresher.read(
            self._account,
            "plan_utilization",
            lambda: cost_explorer.plan_utilization(self._access(), plan.arn, period),
            self._refresher.today,
            subject=plan.id,
        )

    def _bill(self) -> None:
        read, account, today = self._refresher.read, self._account, self._refresher.today
        period = self._refresher.billed_days(_BILL_DAYS)

        def rows(index: BillIndex, region: str, platform: Platform) -> list[BillRow]:
            return cost_explorer.bill_rows(self._access(), index, region, platform, period)

        read(account, "payer", lambda: cost_explorer.payer_of(self._access(), self._id), today)
        index = read(
            account, "bill_index", lambda: cost_explorer.bill_index(self._access(), period), today
        ).value
        if index is None:
            return
        for platform in get_args(Platform):
            for region in index.regions.get(platform, ()):
                fetch = partial(rows, index, region, platform)
                read(account, "bill", fetch, today, region, f"{platform}/default")
