"""What is published for pricing nodes."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from math import fsum

from tonnage.model.billing import BillRow, Readings
from tonnage.model.grouping import grouped
from tonnage.model.notices import Notice
from tonnage.model.price_book import BillRates, EffectivePrice, InstancePrice, Rates
from tonnage.model.prices import Rate
from tonnage.pricing.book.freshness import status_of, usable, with_value


def rates_of(readings: Readings, book_warnings: Sequence[Notice], now: datetime) -> Rates:
    return Rates(
        bills=[with_value(bill, bill_rates(bill.value or ())) for bill in readings.bill],
        list_prices=readings.list_prices,
        unit_prices=readings.unit_prices,
        sources=[status_of(reading) for reading in readings],
        bill_warnings=[
            Notice(
                "primary_not_payer",
                f"The primary account, {reading.account_id}, is not the one that pays, so its bill "
                f"has only its own usage. Link {payer} and make it primary.",
            )
            for reading, payer in usable(readings.payer, now)
            if payer != reading.account_id
        ],
        book_warnings=[w for w in book_warnings if w.code != "unpriced_instances"],
    )


def bill_rates(rows: Iterable[BillRow]) -> BillRates:
    """Cost ÷ hours, so that a busy day weighs more than a quiet one."""
    return [(key, _rate(alike)) for key, alike in grouped(rows, lambda row: row.key).items()]


def effective_prices(rows: Iterable[InstancePrice]) -> dict[str, EffectivePrice]:
    return {
        row.id: EffectivePrice(
            row.account_id,
            row.region,
            None if _is_only_built_in(row) else row.effective_price,
            row.price_accuracy,
            row.credit_mode,
            row.lifecycle == "spot",
            row.platform,
            row.tenancy,
        )
        for row in rows
    }


def _rate(rows: Sequence[BillRow]) -> Rate:
    price = fsum(row.cost for row in rows) / fsum(row.hours for row in rows)
    return Rate(price, "estimated" if any(row.is_estimated for row in rows) else "accurate")


def _is_only_built_in(row: InstancePrice) -> bool:
    """A node must not call the shipped table's price `effective`."""
    is_covered = row.lifecycle == "spot" or row.reserved_fraction or row.savings_plan_fraction
    return row.shelf_price_source == "built_in" and not is_covered
