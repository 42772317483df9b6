"""How long what was read stays fit to use, and what to say when it could not be read."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Final, TypeVar

from tonnage.model.billing import DataKind, PriceSourceStatus, Reading
from tonnage.model.notices import Notice

T = TypeVar("T")

_DAY: Final = timedelta(days=1)
# What runs changes by the hour, a two-week mean slowly, and a price list seldom.
_USABLE_FOR: Final[dict[DataKind, timedelta]] = {
    "instances": _DAY,
    "credit_modes": _DAY,
    "spot_prices": _DAY,
    "reservations": 7 * _DAY,
    "savings_plans": 7 * _DAY,
    "plan_utilization": 7 * _DAY,
    "bill": 7 * _DAY,
    "list_prices": 30 * _DAY,
}


def is_usable(source: PriceSourceStatus, now: datetime) -> bool:
    limit = _USABLE_FOR.get(source.kind, timedelta.max)
    return source.as_of is not None and now - source.as_of <= limit


def usable(readings: Iterable[Reading[T]], now: datetime) -> Iterator[tuple[Reading[T], T]]:
    for reading in readings:
        if reading.value is not None and is_usable(reading, now):
            yield reading, reading.value


def notices(rung: str, sources: Sequence[PriceSourceStatus], now: datetime) -> Iterator[Notice]:
    """One for all that is missing, and one for all that is kept from before a failure."""
    missing = [source for source in sources if not is_usable(source, now)]
    kept = [source for source in sources if source.error and is_usable(source, now)]
    if missing:
        yield Notice(f"{rung}_unavailable", describe(missing, now))
    if kept:
        yield Notice(f"{rung}_outdated", describe(kept, now))


def describe(sources: Sequence[PriceSourceStatus], now: datetime) -> str:
    """The first in full. Times are stated, not ages, so the text stays true when stored."""
    first = sources[0]
    what = f"the {first.kind.replace('_', ' ')} of {first.account_id}"
    what += f" in {first.region}" if first.region else ""
    cause = first.error.message if first.error else "start a price refresh"
    if first.as_of is None:
        text = f"Could not read {what}: {cause}"
    else:
        fate = "is used" if is_usable(first, now) else "is too old to use"
        text = f"The copy of {what} from {first.as_of:%Y-%m-%d %H:%M} UTC {fate}: {cause}"
    more = f" GET /v1/price-sources has {len(sources) - 1:,} more." if len(sources) > 1 else ""
    return f"{text.rstrip('.')}.{more}"
