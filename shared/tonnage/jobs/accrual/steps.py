"""The steps that accrue days, close months and build exports."""

from collections.abc import Mapping
from typing import Final

from tonnage.jobs.accrual.days import accrue_daily, accrue_day, plan_accrual
from tonnage.jobs.engine.attempts import StepHandler
from tonnage.jobs.snapshots import sync
from tonnage.jobs.statements.closing import close_month
from tonnage.jobs.statements.exports import build_export
from tonnage.model.jobs import Step

__all__ = ["STEPS", "accrue_daily"]

STEPS: Final[Mapping[Step, StepHandler]] = {
    "plan_accrual": StepHandler(plan_accrual),
    "accrue_day": StepHandler(accrue_day, sync.tidy),
    "close_month": StepHandler(close_month),
    "export": StepHandler(build_export),
}
