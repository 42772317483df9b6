"""What must hold for any bytes given as an upload."""

import json
from datetime import UTC, datetime
from typing import get_args

import msgspec

from tonnage.allocation.document import build_result
from tonnage.model.allocation import Method, Policy
from tonnage.model.errors import InvalidInputError, TooLargeError
from tonnage.model.inventory import Inventory
from tonnage.model.result import Result
from tonnage.sources.upload.reader import read_upload

_AT = datetime(2026, 3, 10, tzinfo=UTC)


def price_or_refuse(data: bytes) -> None:
    try:
        upload = read_upload(data)
    except (InvalidInputError, TooLargeError) as error:
        msgspec.json.encode(error.message)
        return
    msgspec.json.encode(upload.errors)
    # As it is stored between one worker and the next.
    inventory = msgspec.json.decode(msgspec.json.encode(upload.valid_rows()), type=Inventory)
    for method in get_args(Method):
        result = build_result(inventory, at=_AT, policy=Policy(method=method))
        # msgspec would write NaN and infinity as null, which reads as "unknown".
        json.dumps(msgspec.to_builtins(result), allow_nan=False)
        msgspec.json.decode(msgspec.json.encode(result), type=Result)
