"""Long lists of rows, stored so that any stretch of one is a single range query.

A row's position is its group and its rank there. A page's key is its last row's position, so the
first key past a position is the page that holds it. A table is stored whole, as one group, and
again grouped by its filter field. The keys are the index, which keeps manifests one size.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

import msgspec
from msgspec import Raw, Struct

from tonnage.model.snapshots import Table
from tonnage.storage.records import Records, digest

ROWS_PER_PAGE: Final = 200
# Under the document limit even if the rows do not compress.
_BYTES_PER_PAGE: Final = 350_000
_WHOLE: Final = "all"


class _Run(Struct, array_like=True):
    group: str
    first_rank: int
    rows: list[Raw]


class RowRange(Struct):
    rows: list[Any]
    more: bool


class Pages:
    def __init__(self, records: Records) -> None:
        self._records = records

    def write(self, partition: str, table: Table, rows: Sequence[Struct]) -> None:
        encoded = [Raw(msgspec.json.encode(row)) for row in rows]
        pages = _paginate(table.name, {_WHOLE: encoded})
        if table.group_by:
            groups: dict[str, list[Raw]] = defaultdict(list)
            for row, raw in zip(rows, encoded, strict=True):
                groups[getattr(row, table.group_by)].append(raw)
            hashed = {_group(name): members for name, members in groups.items()}
            pages += _paginate(f"{table.name}-grouped", hashed)
        self._records.create_many(partition, pages)

    def read(
        self, partition: str, table: Table, group: str | None, offset: int, limit: int
    ) -> RowRange:
        """Read up to `limit` rows; fewer, with `more` set, where rows are unusually large."""
        name, wanted = table.name, _WHOLE
        if group is not None:
            name, wanted = f"{table.name}-grouped", _group(group)
        page_count = limit // ROWS_PER_PAGE + 2
        pages = self._records.query(
            partition,
            list[_Run],
            prefix=f"{name}/",
            after=_key(name, wanted, offset),
            limit=page_count,
        )
        rows = [
            row
            for page in pages
            for run in page.value
            if run.group == wanted
            for row in run.rows[max(0, offset - run.first_rank) :]
        ]
        cut_short = len(pages) == page_count and pages[-1].value[-1].group == wanted
        return RowRange(
            [msgspec.json.decode(row, type=table.row_type) for row in rows[:limit]],
            more=len(rows) > limit or cut_short,
        )

    def stream(
        self, partition: str, table: Table, group: str | None, offset: int = 0, batch: int = 2000
    ) -> Iterator[Any]:
        while True:
            stretch = self.read(partition, table, group, offset, batch)
            yield from stretch.rows
            if not stretch.more:
                return
            offset += len(stretch.rows)


def _group(name: str) -> str:
    return digest(name.casefold())


def _key(name: str, group: str, rows_so_far: int) -> str:
    return f"{name}/{group}/{rows_so_far:09d}"


def _paginate(name: str, groups: Mapping[str, list[Raw]]) -> list[tuple[str, object]]:
    pages: list[list[_Run]] = []
    count = size = 0
    for group in sorted(groups):
        for rank, row in enumerate(groups[group]):
            if not pages or count == ROWS_PER_PAGE or size + len(row) > _BYTES_PER_PAGE:
                pages.append([])
                count = size = 0
            if count == 0 or rank == 0:
                pages[-1].append(_Run(group, rank, []))
            pages[-1][-1].rows.append(row)
            count, size = count + 1, size + len(row)
    return [
        (_key(name, runs[-1].group, runs[-1].first_rank + len(runs[-1].rows)), runs)
        for runs in pages
    ]
