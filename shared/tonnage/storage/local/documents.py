"""Documents in a SQLite table."""

from collections.abc import Sequence
from pathlib import Path

from tonnage.storage.local.disk import HAS_PREFIX, Database, prefix_range
from tonnage.storage.ports import Document, check_documents, check_keys

_SCHEMA = """
CREATE TABLE IF NOT EXISTS documents (
    partition TEXT NOT NULL,
    key TEXT NOT NULL,
    format INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (partition, key)
);
"""
_SELECT = "SELECT key, body, format, revision FROM documents WHERE partition = :partition"
_WRITE = "INSERT OR REPLACE INTO documents VALUES (?, ?, ?, ?, ?)"


class SqliteDocuments:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, _SCHEMA)

    def get(self, partition: str, key: str) -> Document | None:
        with self._database.reading() as connection:
            row = connection.execute(
                f"{_SELECT} AND key = :key", {"partition": partition, "key": key}
            ).fetchone()
        return Document(*row) if row else None

    def put(self, partition: str, document: Document) -> bool:
        check_documents(partition, [document])
        with self._database.writing() as connection:
            stored = connection.execute(
                "SELECT revision FROM documents WHERE partition = ? AND key = ?",
                (partition, document.key),
            ).fetchone()
            if (stored[0] if stored else 0) != document.revision - 1:
                return False
            connection.execute(_WRITE, _row(partition, document))
        return True

    def put_many(self, partition: str, documents: Sequence[Document]) -> None:
        check_documents(partition, documents)
        with self._database.writing() as connection:
            connection.executemany(_WRITE, (_row(partition, document) for document in documents))

    def query(
        self,
        partition: str,
        *,
        prefix: str = "",
        after: str | None = None,
        descending: bool = False,
        limit: int | None = None,
    ) -> list[Document]:
        if after:
            check_keys(after)
        beyond, order = ("<", "DESC") if descending else (">", "ASC")
        cursor = "" if after is None else f"AND key {beyond} :after"
        statement = f"{_SELECT} AND {HAS_PREFIX} {cursor} ORDER BY key {order} LIMIT :limit"
        values = {"partition": partition, "after": after, "limit": -1 if limit is None else limit}
        with self._database.reading() as connection:
            rows = connection.execute(statement, prefix_range(prefix) | values)
            return [Document(*row) for row in rows]

    def delete(self, partition: str, keys: Sequence[str]) -> None:
        with self._database.writing() as connection:
            connection.executemany(
                "DELETE FROM documents WHERE partition = ? AND key = ?",
                ((partition, key) for key in keys),
            )


def _row(partition: str, document: Document) -> tuple[str, str, int, int, bytes]:
    return partition, document.key, document.format, document.revision, document.body
