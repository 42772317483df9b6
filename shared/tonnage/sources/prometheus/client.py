"""Asks Prometheus, or a server that speaks its API, and decodes its replies. It cannot write."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from math import isfinite
from operator import itemgetter
from threading import BoundedSemaphore, Lock
from typing import Final, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from tonnage.model.errors import SourceError
from tonnage.model.notices import Notice
from tonnage.sources.http.connection import Connection, HttpRefusal
from tonnage.sources.prometheus.promql import (
    Labels,
    Query,
    Request,
    Scope,
    Span,
    by_label,
    by_time,
    duration,
    parse_selector,
)

Data = TypeVar("Data")
Points = list[tuple[float, float]]

_TOO_LARGE: Final = "query_too_large"
# How Prometheus, Thanos, Mimir and VictoriaMetrics say that a smaller query might do.
_LIMIT: Final = re.compile(
    r"too many (samples|series|points|chunks)|exceed|not enough memory|cannot select more than"
    r"|err-mimir-max-|limit .*violated|ResourceExhausted",
    re.IGNORECASE,
)
_TIMEOUT: Final = re.compile(r"timed out|timeout|deadline exceeded", re.IGNORECASE)
_LONGEST_REASON: Final = 300
_AT_A_TIME: Final = 4
# A server that is too slow for a sixteenth of a query is not short of time because of its size.
_MOST_TIMEOUTS: Final = 4
_SPLITTABLE: Final = frozenset({_TOO_LARGE, "reply_too_large", "source_timeout"})
# Thanos and VictoriaMetrics must not answer from part of their storage, and the latter moves a
# range query's steps to suit its cache.
_OPTIONS: Final = {"partial_response": "false", "deny_partial_response": "1", "nocache": "1"}


class _Series(Struct, Generic[Labels], gc=False):
    metric: Labels
    value: tuple[float, float] | None = None
    values: list[tuple[float, float]] = []


class _Result(Struct, Generic[Labels]):
    result: list[_Series[Labels]] | None


class Reply(Struct, Generic[Data]):
    status: str
    data: Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = field(default=False, name="isPartial")


class PrometheusClient:
    """Safe to share between threads. Values that are not finite are left out of every answer.

    Each read takes further `matchers`, which go on every metric as the selector does.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        selector: str | None = None,
        on_query: Callable[[str, str], None] | None = None,
    ) -> None:
        self._connection = connection
        self._selector = parse_selector(selector)
        self._on_query = on_query
        self._slots, self._line = BoundedSemaphore(_AT_A_TIME), Lock()
        self._options: Mapping[str, str] = _OPTIONS
        self._warnings: set[str] = set()

    @property
    def warnings(self) -> list[Notice]:
        """What the server has warned of so far."""
        said = sorted(self._warnings)
        return [Notice("source_warning", f"Prometheus warned: {text[:300]}") for text in said]

    @contextmanager
    def pool(self) -> Iterator[Executor]:
        """Runs reads a few at a time. After a failure, those that have not begun never do."""
        executor = ThreadPoolExecutor(_AT_A_TIME)
        try:
            yield executor
        finally:
            executor.shutdown(cancel_futures=True)

    def instant(
        self, query: Query[Labels], span: Span, matchers: Sequence[str] = ()
    ) -> list[tuple[Labels, float]]:
        """Each series' value at the end of the span."""
        found = self._read(query, Request(span, tuple(matchers)), divisible=bool(query.merge))
        rows = [(s.metric, s.value[1]) for s in found if s.value and isfinite(s.value[1])]
        if query.merge is None:
            return rows
        merged: dict[bytes, tuple[Labels, float]] = {}
        for labels, value in rows:
            key = fingerprint(labels)
            merged[key] = labels, query.merge(merged[key][1], value) if key in merged else value
        return list(merged.values())

    def instants(
        self, queries: Sequence[Query[Labels]], span: Span, matchers: Sequence[str] = ()
    ) -> list[list[tuple[Labels, float]]]:
        with self.pool() as pool:
            return list(pool.map(lambda query: self.instant(query, span, matchers), queries))

    def range(
        self, query: Query[Labels], span: Span, step: float, matchers: Sequence[str] = ()
    ) -> list[tuple[Labels, Points]]:
        """Each series' value at the end of every whole step, counted back from the span's end."""
        request = Request(span, tuple(matchers), step)
        found = self._read(query, request, divisible=True)
        moved = ((span.end - at + 0.5) % step > 1 for each in found for at, _ in each.values[:1])
        if any(moved):
            # Thanos's and Mimir's front ends can move steps to suit their cache, but no instant.
            ends = [span.end - number * step for number in range(request.steps)]
            found = [
                _Series(series.metric, values=[series.value])
                for end in ends
                for series in self._read(query, Request(Span(end - step, end), request.matchers))
                if series.value
            ]
        return _joined(found)

    def samples(
        self, query: Query[Labels], span: Span, matchers: Sequence[str] = ()
    ) -> list[tuple[Labels, Points]]:
        """Raw samples, for a query of the form `metric[window]`. Equal labels share one list."""
        return _joined(self._read(query, Request(span, tuple(matchers)), divisible=True))

    def _read(
        self, query: Query[Labels], request: Request, *, divisible: bool = False, timeouts: int = 0
    ) -> list[_Series[Labels]]:
        scope = Scope(request.span, (*self._selector, *request.matchers))
        try:
            return self._evaluate(query, request, query.text(scope))
        except SourceError as error:
            timeouts += error.code == "source_timeout"
            if error.code not in _SPLITTABLE or timeouts > _MOST_TIMEOUTS:
                raise
            halves = by_label(request, query.split_by, partial(self._values, scope))
            halves = halves or (by_time(request) if divisible else [])
            if not halves:
                raise
        read = partial(self._read, query, divisible=divisible, timeouts=timeouts)
        return [series for half in halves for series in read(half)]

    def _evaluate(self, query: Query[Labels], request: Request, text: str) -> list[_Series[Labels]]:
        if self._on_query:
            self._on_query(query.name, text)
        end = request.span.end
        path, times = "/api/v1/query", {"time": f"{end:.3f}"}
        if request.step:
            start = end - (request.steps - 1) * request.step
            path = "/api/v1/query_range"
            times = {"start": f"{start:.3f}", "end": f"{end:.3f}", "step": duration(request.step)}
        data = _Result[query.labels]  # type: ignore[name-defined]
        return self._ask(query.name, "POST", path, {"query": text, **times}, data).result or []

    def _values(self, scope: Scope, label: str) -> list[str]:
        """They only say where to cut, so a server that will not list them is no failure."""
        path = f"/api/v1/label/{label}/values"
        times = {"start": f"{scope.span.start:.3f}", "end": f"{scope.span.end:.3f}"}
        ask = partial(self._ask, label, "GET", path, data=list[str])
        with suppress(SourceError):
            lists = [ask(times | {"match[]": selector}) for selector in set(scope.selectors)]
            return list(set().union(*lists))
        # A limit on series can refuse that too. This lists more values than are needed.
        with suppress(SourceError):
            return ask(times)
        return []

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A semaphore alone lets a thread take back its slot, and the slowest query can go last."""
        with self._line:
            self._slots.acquire()
        try:
            yield
        finally:
            self._slots.release()

    def _ask(
        self,
        name: str,
        method: Literal["GET", "POST"],
        path: str,
        params: Mapping[str, str],
        data: type[Data],
    ) -> Data:
        options = self._options
        try:
            with self._turn():
                body = self._connection.request(method, path, {**params, **options})
        except HttpRefusal as error:
            if error.status != 400 or not any(option.encode() in error.body for option in options):
                raise _refusal(name, error) from error
            # A server that refuses parameters it does not know has no use for these.
            self._options = {}
            return self._ask(name, method, path, params, data)
        found, warnings = _decode(body, data, name)
        self._warnings.update(warnings)
        return found


def fingerprint(labels: object) -> bytes:
    """The same for equal labels, in whatever order they came."""
    return msgspec.msgpack.encode(labels, order="deterministic")


def _joined(found: Sequence[_Series[Labels]]) -> list[tuple[Labels, Points]]:
    joined: dict[bytes, tuple[Labels, Points]] = {}
    for series in found:
        points = series.values
        # One value that is not finite spoils the sum, which is far quicker than testing each.
        if not isfinite(sum(map(itemgetter(1), points))):
            points = [point for point in points if isfinite(point[1])]
        if points:
            joined.setdefault(fingerprint(series.metric), (series.metric, []))[1].extend(points)
    for _, points in joined.values():
        points.sort()
    return list(joined.values())


def _decode(body: bytes, data: type[Data], name: str) -> tuple[Data, list[str]]:
    """The reply's data and warnings."""
    try:
        # Values come as strings, and this is the one that msgspec cannot read as a number.
        readable = body.replace(b'"+Inf"', b'"inf"')
        reply = msgspec.json.decode(readable, type=Reply[data], strict=False)  # type: ignore[valid-type]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _unreadable(body, name, error) from error
    if reply.status != "success" or reply.data is None:
        raise _failure(name, reply.error or "it sent no data")
    if reply.is_partial:
        raise SourceError(
            "partial_answer",
            f"Prometheus answered the query {name} from only part of its storage, which would make "
            "the costs wrong; try again when all of its storage nodes are up",
        )
    return reply.data, reply.warnings or []


def _refusal(name: str, error: HttpRefusal) -> SourceError:
    """The server's own reason, where it gave one."""
    try:
        reason = msgspec.json.decode(error.body, type=Reply[None]).error
    except (msgspec.DecodeError, UnicodeDecodeError):
        reason = error.message if error.status in (413, 422) else ""
    return _failure(name, reason) if reason else SourceError(error.code, error.message)


def _failure(name: str, reason: str) -> SourceError:
    # VictoriaMetrics quotes the whole query first, and gives the cause last.
    shown = reason if len(reason) <= _LONGEST_REASON else f"…{reason[-_LONGEST_REASON:]}"
    if _TIMEOUT.search(shown):
        return SourceError("source_timeout", f"Prometheus ran out of time for {name}: {shown}")
    if _LIMIT.search(shown):
        return SourceError(
            _TOO_LARGE,
            f"The query {name} is over a limit of Prometheus, even in small parts; raise the limit "
            f"or shorten the window. It said: {shown}",
        )
    return SourceError("query_refused", f"Prometheus refused the query {name}: {shown}")


def _unreadable(body: bytes, name: str, error: Exception) -> SourceError:
    start = body[:200].lstrip()
    if start.startswith(b"<"):
        return SourceError(
            "not_prometheus",
            "The source sent a web page (HTML), probably a login page, in place of an answer; "
            "give the address of the Prometheus API and credentials that it accepts",
        )
    if not start or (start.startswith(b"{") and not isinstance(error, msgspec.ValidationError)):
        return SourceError(
            "truncated_reply",
            f"The reply to the query {name} is truncated or damaged, at {len(body):,} bytes; "
            "check the size and time limits of any proxy in front of Prometheus",
        )
    return SourceError(
        "not_prometheus",
        "The source's reply is not that of a Prometheus query API; check the URL and its path",
    )
