"""Asks the allocation and assets APIs."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Final
from urllib.parse import urlencode

import msgspec

from tonnage.model.errors import SourceError
from tonnage.model.notices import Notice
from tonnage.model.sources import SourceType
from tonnage.sources.http.connection import Connection, HttpRefusal
from tonnage.sources.opencost.replies import Allocation, AnyItem, Asset, Data, Outcome
from tonnage.sources.opencost.windows import Window

# About 20 MB of Kubecost's rows. OpenCost ignores the limit and sends everything.
PAGE_ROWS: Final = 5000

_ALLOCATION: Final = {
    # Down to the container, because a row that sums several loses its peaks.
    "aggregate": "cluster,node,namespace,controllerKind,controller,pod,container",
    "accumulate": "true",
    "idle": "false",
    "includeIdle": "false",
    "shareTenancyCosts": "false",
    "includeAggregatedMetadata": "true",
}
_ASSETS: Final = {"accumulate": "true"}
# What a wrong path gets from a server that also has a web interface.
_WRONG_PATH: Final = {"source_login_page", "source_redirect", "invalid_reply"}
_PROBE_LENGTH: Final = timedelta(minutes=15)
_LONGEST_MESSAGE: Final = 300
_MOVED: Final = Notice(
    "rows_moved",
    "Rows changed places between the source's pages, so some may be missing. Sync again.",
)


class Api:
    """Collects in `warnings` what the replies give reason to doubt."""

    def __init__(
        self, connection: Connection, prefix: str, on_query: Callable[[str, str], None]
    ) -> None:
        self._connection = connection
        self._prefix = prefix
        self._on_query = on_query
        self.warnings: set[Notice] = set()

    def allocations(self, window: Window) -> Iterator[tuple[str, Allocation]]:
        return self._pages("/allocation", {**_ALLOCATION, "window": str(window)}, Allocation)

    def assets(self, window: Window) -> Iterator[tuple[str, Asset]]:
        return self._pages("/assets", {**_ASSETS, "window": str(window)}, Asset)

    def probe(self, window: Window) -> None:
        self._page("/allocation", {**_ALLOCATION, "window": str(window), "limit": "1"}, Allocation)

    def _pages(
        self, path: str, params: Mapping[str, str], kind: type[AnyItem]
    ) -> Iterator[tuple[str, AnyItem]]:
        seen: set[tuple[str, datetime | None]] = set()
        offset = 0
        while True:
            page = self._page(
                path, {**params, "offset": str(offset), "limit": str(PAGE_ROWS)}, kind
            )
            new = [(key, item) for key, item in page if (key, item.start) not in seen]
            seen.update((key, item.start) for key, item in new)
            yield from new
            # The same full page again is a server that does not page.
            if len(new) < len(page) and (new or len(page) != PAGE_ROWS):
                self.warnings.add(_MOVED)
            if len(page) != PAGE_ROWS or not new:
                return
            offset += PAGE_ROWS

    def _page(
        self, path: str, params: Mapping[str, str], kind: type[AnyItem]
    ) -> list[tuple[str, AnyItem]]:
        name, path = path.lstrip("/"), self._prefix + path
        self._on_query(name, f"{path}?{urlencode(params, safe=',:')}")
        body = self._connection.request("GET", path, params)
        try:
            self._check(path, msgspec.json.decode(body, type=Outcome))
            return msgspec.json.decode(body, type=Data[kind]).items()  # type: ignore[valid-type]
        except (msgspec.DecodeError, UnicodeError) as error:
            raise SourceError(
                "invalid_reply",
                f"the reply to {path} is cut off, or is not OpenCost's or Kubecost's ({error}); "
                "check the URL and the port, which is 9003 on OpenCost and 9090 on Kubecost",
            ) from error

    def _check(self, path: str, outcome: Outcome) -> None:
        if outcome.code not in (None, 200):
            raise SourceError(
                "source_failed",
                f"{path} failed with code {outcome.code} ({_short(outcome.message)}); "
                "the server's own log says more",
            )
        if outcome.warning:
            self.warnings.add(
                Notice("source_warning", f"The source says: {_short(outcome.warning)}")
            )


def find_prefix(
    connection: Connection,
    source_type: SourceType,
    at: datetime,
    on_query: Callable[[str, str], None],
) -> str:
    """The path under which the allocation API answers."""
    prefixes = ("/model", "") if source_type == "kubecost" else ("", "/model")
    window = Window(at - _PROBE_LENGTH, at)
    faults = []
    for prefix in prefixes:
        try:
            Api(connection, prefix, on_query).probe(window)
        except SourceError as error:
            if not (_is_missing(error) or error.code in _WRONG_PATH):
                raise
            faults.append(error)
        else:
            return prefix
    raise next(
        (fault for fault in faults if not _is_missing(fault)),
        SourceError(
            "no_allocation_api",
            "the server has neither /allocation nor /model/allocation (HTTP 404); give the URL of "
            "OpenCost's API, on port 9003, or of Kubecost, on port 9090",
        ),
    )


def _is_missing(error: SourceError) -> bool:
    return isinstance(error, HttpRefusal) and error.status == 404


def _short(text: str | None) -> str:
    return " ".join((text or "no reason given").split())[:_LONGEST_MESSAGE]
