"""Reading again only what is stale, and keeping the last good copy when that fails."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Final, TypeVar, cast

from msgspec import DecodeError
from msgspec.structs import replace

from tonnage.model.billing import DataKind, Period, Reading, Readings
from tonnage.model.clouds import Account, Cloud
from tonnage.model.errors import TonnageError
from tonnage.model.jobs import Failure

T = TypeVar("T")

# A timer that fires a little early must not find everything fresh and wait another round.
_TIMER_SLACK: Final = timedelta(minutes=2)
# The clouds go on adding to a day's bill for about this long.
_BILL_LAG: Final = timedelta(days=2)
# Fields of `Readings` that users know by another kind.
_KINDS: Final = {"bill_index": "bill", "unit_prices": "list_prices"}
# A field of `Readings`, a region, a subject and a cloud.
_Place = tuple[str, str | None, str | None, Cloud]


class ReadingCache:
    """Thread-safe. What `read` is not asked for again is left out of `readings`.

    Once `is_out_of_time` says so nothing more is fetched, and `is_finished` is false.
    """

    def __init__(
        self,
        old: Readings | None,
        at: datetime,
        instance_refresh_minutes: float,
        is_out_of_time: Callable[[], bool],
    ) -> None:
        self.at = at
        self.today = at.replace(hour=0, minute=0, second=0, microsecond=0)
        self.instances_since = self.ago(minutes=instance_refresh_minutes)
        self.is_finished = True
        self._is_out_of_time = is_out_of_time
        self._old: dict[_Place, Reading[Any]] = {
            (field, reading.region, reading.subject, reading.cloud): reading
            for field in Readings.__struct_fields__
            for reading in getattr(old, field, ())
        }
        self._new: dict[_Place, Reading[Any]] = {}

    def ago(self, **time: float) -> datetime:
        return self.at - timedelta(**time) + _TIMER_SLACK

    def billed_days(self, count: int) -> Period:
        end = self.at.date() - _BILL_LAG
        return Period(end - timedelta(days=count), end)

    def kept(self, account: Account, field: str, subject: str) -> Any:
        old = self._old.get((field, None, subject, account.cloud))
        return old and old.value

    def read(
        self,
        account: Account,
        field: str,
        fetch: Callable[[], T | None],
        since: datetime,
        region: str | None = None,
        subject: str | None = None,
    ) -> Reading[T]:
        """Fetch unless there is a good copy from `since` or later, or this job has tried."""
        place = field, region, subject, account.cloud
        kind = cast(DataKind, _KINDS.get(field, field))
        blank: Reading[T] = Reading(
            account_id=account.id,
            cloud=account.cloud,
            kind=kind,
            region=region,
            subject=subject,
            tried_at=self.at,
        )
        old = self._old.get(place)
        is_fresh = old and not old.error and old.as_of and old.as_of >= since
        if old and (is_fresh or old.tried_at >= self.at):
            self._new[place] = old
        elif self._is_out_of_time():
            self.is_finished = False
        else:
            self._new[place] = _fetched(blank, old or blank, fetch)
        return self._new.get(place) or old or blank

    def readings(self) -> Readings:
        found = self._new if self.is_finished else self._old | self._new
        readings = Readings()
        for (field, *_), reading in sorted(found.items(), key=lambda item: str(item[0])):
            getattr(readings, field).append(reading)
        return readings


def _fetched(blank: Reading[T], old: Reading[T], fetch: Callable[[], T | None]) -> Reading[T]:
    try:
        return replace(blank, value=fetch(), as_of=blank.tried_at)
    except TonnageError as error:
        failure = Failure(error.code, error.message)
    except (KeyError, ValueError, DecodeError) as error:
        failure = Failure("invalid_reply", f"the reply cannot be read: {error!r}")
    return replace(blank, value=old.value, as_of=old.as_of, error=failure)
