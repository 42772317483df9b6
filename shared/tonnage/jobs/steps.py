"""What runs at each step of a job, and when each timer fires."""

from collections.abc import Callable, Mapping
from typing import Final, Literal

from tonnage.jobs.accounts import discovery
from tonnage.jobs.accrual import steps as accrual
from tonnage.jobs.clusters import purge
from tonnage.jobs.collector.payloads import await_collected, judge_gpus, store_day, tidy_gpus
from tonnage.jobs.engine import children
from tonnage.jobs.engine.attempts import StepHandler
from tonnage.jobs.engine.services import Services
from tonnage.jobs.gpu import scans as gpu
from tonnage.jobs.prices import steps as prices
from tonnage.jobs.slack import answer as slack
from tonnage.jobs.snapshots import allocate, sync
from tonnage.jobs.snapshots.uploads import read_object
from tonnage.model.jobs import Job, Step

Timer = Literal["discover", "prices", "accrue"]

STEPS: Final[Mapping[Step, StepHandler]] = {
    "read_upload": StepHandler(read_object),
    "allocate": StepHandler(allocate.make_snapshot, allocate.tidy),
    "preview": StepHandler(allocate.make_preview, allocate.tidy),
    "purge": StepHandler(purge.purge_cluster),
    "sync": StepHandler(sync.read_source, sync.tidy),
    "await_syncs": StepHandler(children.await_children),
    "slack": StepHandler(slack.answer, slack.tidy),
    "discover": StepHandler(discovery.scan_all),
    "scan_account": StepHandler(discovery.scan_one),
    "await_collected": StepHandler(await_collected),
    "judge_gpus": StepHandler(judge_gpus, tidy_gpus),
    "store_day": StepHandler(store_day, sync.tidy),
    **prices.STEPS,
    **gpu.STEPS,
    **accrual.STEPS,
}


def _with_accounts(start: Callable[[Services], Job]) -> Callable[[Services], object]:
    return lambda services: services.accounts.all() and start(services)


# Each timer's message comes on the queue of the same name.
TIMERS: Final[Mapping[Timer, Callable[[Services], object]]] = {
    "discover": _with_accounts(discovery.start_discovery),
    "prices": _with_accounts(prices.start_refresh),
    "accrue": accrual.accrue_daily,
}
