"""Rewrite the shipped price table from the vendors' price APIs, with this machine's credentials.

    python -m tools.refresh_list_prices

Only prices change: a new type needs a row with its shape first, and `null` for its price. A row
that a vendor does not answer for keeps the price it has. The table's date moves only when both
vendors answered. Exits 1 when one did not.
"""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final

from tonnage.clouds.aws.access import AwsAccess
from tonnage.clouds.aws.prices import list_prices
from tonnage.clouds.gcp.access import GoogleAccess
from tonnage.clouds.gcp.prices import unit_prices
from tonnage.model.billing import Offer, Prices, unit_prices_key
from tonnage.model.clouds import CLOUDS
from tonnage.model.errors import TonnageError
from tonnage.pricing import catalog
from tonnage.pricing.catalog import machine_price

TABLE: Final = Path(catalog.__file__).with_name("list_prices.json")


def _aws(_names: Sequence[str]) -> Prices:
    return list_prices(AwsAccess(None), Offer(CLOUDS["aws"].priced_region, "linux"))


def _gcp(names: Sequence[str]) -> Prices:
    key = unit_prices_key(CLOUDS["gcp"].priced_region, "on_demand")
    units = unit_prices(GoogleAccess(None)).get(key, {})
    return {name: price for name in names if (price := machine_price(name, units))}


VENDORS: Final[dict[str, Callable[[Sequence[str]], Prices]]] = {"aws": _aws, "gcp": _gcp}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--table", type=Path, default=TABLE, help="the file to rewrite")
    path: Path = parser.parse_args(arguments).table
    table = json.loads(path.read_text(encoding="utf-8"))
    answered = [_refresh(table, cloud) for cloud in VENDORS]
    if all(answered):
        table["as_of"] = f"{datetime.now(UTC):%Y-%m}"
    draft = path.with_suffix(".new")
    draft.write_text(_one_row_a_line(table), encoding="utf-8")
    draft.replace(path)
    return 0 if all(answered) else 1


def _refresh(table: dict[str, Any], cloud: str) -> bool:
    cloud_at, price_at = map(table["columns"].index, ("cloud", "hourly_price"))
    rows = {name: row for name, row in table["types"].items() if row[cloud_at] == cloud}
    try:
        prices = VENDORS[cloud](list(rows))
    except TonnageError as error:
        print(f"{cloud}: every price is kept: {error}", file=sys.stderr)
        return False
    for name, row in rows.items():
        if (price := prices.get(name, row[price_at])) != row[price_at]:
            print(f"{name}: {row[price_at]} -> {price}")
            row[price_at] = price
    if kept := [name for name in rows if name not in prices]:
        print(f"{cloud}: no answer for, and so kept: {', '.join(kept)}", file=sys.stderr)
    return len(kept) < len(rows)


def _one_row_a_line(table: dict[str, Any]) -> str:
    head = "".join(f'"{key}": {json.dumps(table[key])},\n' for key in table if key != "types")
    rows = ",\n".join(f'"{name}": {json.dumps(row)}' for name, row in table["types"].items())
    return f'{{\n{head}"types": {{\n{rows}\n}}\n}}\n'


if __name__ == "__main__":
    sys.exit(main())
