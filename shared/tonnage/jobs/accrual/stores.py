"""Where days, teams and closed months are kept."""

from collections.abc import Sequence

from tonnage.jobs.engine.services import Services, in_parallel
from tonnage.statements.ledger import Load
from tonnage.statements.periods import DayRef
from tonnage.statements.rollup import RollUp
from tonnage.storage.statements import ClosedMonths, Days


def days_of(services: Services) -> Days:
    return Days(services.records, services.blobs)


def months_of(services: Services) -> ClosedMonths:
    return ClosedMonths(services.records, services.blobs)


def roll_ups_of(services: Services) -> Load:
    def load(refs: Sequence[DayRef]) -> list[RollUp]:
        return in_parallel(days_of(services).roll_up, refs)

    return load
