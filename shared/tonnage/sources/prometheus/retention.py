"""How far back a store's data goes, and how long it is set to keep it."""

import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Final

import msgspec

from tonnage.model.errors import SourceError
from tonnage.sources.http.connection import Connection
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient, Reply
from tonnage.sources.prometheus.labels import AnyLabels
from tonnage.sources.prometheus.promql import Query, Span, duration
from tonnage.sources.reader import DAY, FURTHEST_DAYS, HOUR, date_of

_DAYS: Final = {"y": 365, "w": 7, "d": 1, "h": 1 / 24, "m": 1 / 1440, "s": 1 / DAY}
# VictoriaMetrics counts a bare number in months of 31 days.
_MONTH_DAYS: Final = 31
_VICTORIA_FLAG: Final = re.compile(rb'^flag\{name="retentionPeriod", ?value="([^"]*)"', re.M)


class _Runtime(msgspec.Struct, rename="camel"):
    storage_retention: str = ""


def oldest_day(client: PrometheusClient, now: datetime) -> date | None:
    """Looks at a twelfth of the past, since some stores bill by the sample, and then closer."""
    present = int(now.timestamp())
    rough = Span(present - FURTHEST_DAYS * DAY, present // (3 * HOUR) * 3 * HOUR)
    found = _first(client, _nodes(HOUR / 4), rough, 3 * HOUR)
    end = found or present // HOUR * HOUR
    if first := _first(client, _nodes(HOUR), Span(end - 2 * DAY, end), HOUR):
        return date_of(first - HOUR)
    newest = Span(end, present)
    return date_of(end) if present > end and client.instant(_nodes(present - end), newest) else None


def hours_kept(client: PrometheusClient, now: float) -> float:
    """Looks for nodes at every midnight, and then at every hour of the day before the first."""
    earliest = now
    for step, steps in ((DAY, FURTHEST_DAYS), (HOUR, 24)):
        end = earliest // step * step
        query = metrics.node_scrapes("retention", "[1h]")
        earliest = _first(client, query, Span(end - steps * step, end), step) or earliest
    return (now - earliest) / HOUR


def _first(
    client: PrometheusClient, query: Query[AnyLabels], span: Span, step: float
) -> float | None:
    return min((points[0][0] for _, points in client.range(query, span, step)), default=None)


def _nodes(reach: float) -> Query[AnyLabels]:
    return metrics.node_scrapes("oldest day", f"[{duration(reach)}] offset 1ms")


def retention_days(connection: Connection, on_query: Callable[[str, str], None]) -> float | None:
    """Only a single Prometheus or VictoriaMetrics says, and a proxy may not let it."""
    for path, parse in (("/api/v1/status/runtimeinfo", _prometheus), ("/metrics", _victoria)):
        on_query("retention", path)
        try:
            if (setting := parse(connection.request("GET", path, {}))) is not None:
                return _in_days(setting)
        except SourceError as error:
            if error.code == "source_unauthorized":
                raise
    return None


def _prometheus(body: bytes) -> str | None:
    try:
        runtime = msgspec.json.decode(body, type=Reply[_Runtime]).data
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    # Such as `15d`, `512MiB`, or `15d or 512MiB`.
    return runtime.storage_retention.partition(" ")[0] or None if runtime else None


def _victoria(body: bytes) -> str | None:
    found = _VICTORIA_FLAG.search(body)
    return found[1].decode(errors="replace") if found else None


def _in_days(setting: str) -> float | None:
    part = r"(\d+(?:\.\d+)?)([ywdhms]?)"
    if not re.fullmatch(r"\d+(\.\d+)?|(\d+(\.\d+)?[ywdhms])+", setting, re.ASCII):
        return None
    days = sum(float(n) * _DAYS.get(unit, _MONTH_DAYS) for n, unit in re.findall(part, setting))
    return days or None
