"""Chooses the reader that a source needs, for a snapshot or for a day."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING

from tonnage.model.errors import SourceError, TransientError
from tonnage.model.notices import Check
from tonnage.model.sources import Source
from tonnage.sources.http.connection import Connection
from tonnage.sources.reader import Reader

if TYPE_CHECKING:
    from tonnage.sources.opencost.day import OpenCostHistory
    from tonnage.sources.prometheus.day import PrometheusHistory

# PART: Chooses the reader that a source needs.


def reader_for(
    connection: Connection,
    source: Source,
    at: datetime,
    on_query: Callable[[str, str], None] | None = None,
) -> Reader:
    """`on_query` is given the name and text of each query, perhaps from several threads."""
    if source.type == "prometheus":
        from tonnage.sources.prometheus.snapshot import PrometheusReader

        return PrometheusReader(connection, source, at, on_query)
    from tonnage.sources.opencost.snapshot import OpenCostReader

    return OpenCostReader(connection, source, at, on_query)


# PART: Chooses the code that a source's history needs.


def history_for(
    connection: Connection, source: Source, on_query: Callable[[str, str], None] | None = None
) -> "PrometheusHistory | OpenCostHistory":
    """A `HistoryReader`. `on_query` is given each query's name and text, from several threads."""
    from tonnage.sources.opencost.day import OpenCostHistory
    from tonnage.sources.prometheus.day import PrometheusHistory

    reader = PrometheusHistory if source.type == "prometheus" else OpenCostHistory
    return reader(connection, source, on_query)


def label_checks(
    connection: Connection, source: Source, at: datetime, keys: Iterable[str]
) -> list[Check]:
    """For each key, whether the source has that label, and how to make it export it."""
    wanted = list(dict.fromkeys(keys))
    try:
        return history_for(connection, source).label_checks(at, wanted) if wanted else []
    except (SourceError, TransientError) as error:
        return [Check("labels", "failed", error.message)]
