"""Trying an HTTP request again: how long to wait, and when to give up.

Which failures may pass is each client's own knowledge, since servers differ: Google throttles with
403, and Prometheus answers 503 to a query that would be as heavy the next time.
"""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Final, TypeVar

from tonnage.model.errors import TransientError

T = TypeVar("T")
_LONGEST_RETRY_AFTER_SECONDS: Final = 3600.0


def with_retries(
    attempt: Callable[[], T],
    pauses_seconds: Iterable[float],
    longest_wait_seconds: Callable[[], float],
) -> T:
    """Calls `attempt` again after each pause, for as long as it raises `TransientError`.

    A pause grows to what the server asked for. If that is more than the caller can wait by then,
    the error is raised at once: a queue serves a long wait better than a function that sleeps.
    """
    for pause in pauses_seconds:
        try:
            return attempt()
        except TransientError as error:
            wait = max(pause, error.retry_after_seconds or 0)
            if wait > longest_wait_seconds():
                raise
        time.sleep(wait)
    return attempt()


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    """What a reply's `Retry-After` asks for, in seconds or as a date, and at most an hour."""
    header = headers.get("Retry-After", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        seconds = float(header)
    else:
        try:
            moment = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return None
        seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return min(max(seconds, 0.0), _LONGEST_RETRY_AFTER_SECONDS)
