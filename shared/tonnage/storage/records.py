"""Typed, versioned records on the document store, and values as blobs that name their format."""

import gzip
import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Final, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from tonnage.model.errors import TonnageError, TransientError
from tonnage.storage.ports import Blobs, Document, Documents

T = TypeVar("T")
# Raise it only with a migration: what any release stored must keep opening.
FORMAT: Final = 1
# Lists every other partition, because the store cannot be scanned.
REGISTRY: Final = "registry"
_BATCH: Final = 100
_UPDATE_TRIES: Final = 20


class Stored(msgspec.Struct, Generic[T]):
    key: str
    value: T
    revision: int


def time_key(at: datetime) -> str:
    """Spell a time so that keys sort by it."""
    return at.astimezone(UTC).strftime("%Y%m%dT%H%M%S%fZ")


def digest(*parts: str) -> str:
    """A short, fixed-length key for text of any length."""
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:24]


def check_format(found: int, what: str) -> None:
    if found > FORMAT:
        raise TonnageError(
            "newer_format",
            f"{what} has format {found}, and this release reads up to {FORMAT}; upgrade Tonnage",
        )


class Records:
    def __init__(self, documents: Documents) -> None:
        self._documents = documents

    def get(self, partition: str, key: str, kind: type[T]) -> Stored[T] | None:
        document = self._documents.get(partition, key)
        return None if document is None else _decode(document, kind)

    def find(self, partition: str, key: str, kind: type[T]) -> T | None:
        """The value alone, for a reader that will not replace it."""
        stored = self.get(partition, key, kind)
        return stored.value if stored else None

    def create(self, partition: str, key: str, value: object) -> bool:
        """Write the record unless its key is taken."""
        self._register(partition)
        return self._documents.put(partition, _encode(key, value))

    def replace(self, partition: str, old: Stored[T], value: T) -> Stored[T] | None:
        """Write over `old`, unless someone else has changed it since it was read."""
        revision = old.revision + 1
        if self._documents.put(partition, _encode(old.key, value, revision)):
            return Stored(old.key, value, revision)
        return None

    def update(self, partition: str, key: str, kind: type[T], change: Callable[[T | None], T]) -> T:
        """Apply `change` to the present value, again if another writer comes between."""
        for _ in range(_UPDATE_TRIES):
            old = self.get(partition, key, kind)
            value = change(old.value if old else None)
            if old and value == old.value:
                return value
            if self.replace(partition, old, value) if old else self.create(partition, key, value):
                return value
        raise TransientError("write_conflict", "too many changes at once; try again")

    def create_many(self, partition: str, values: Sequence[tuple[str, object]]) -> None:
        self._register(partition)
        for start in range(0, len(values), _BATCH):
            batch = values[start : start + _BATCH]
            self._documents.put_many(partition, [_encode(key, value) for key, value in batch])

    def query(
        self,
        partition: str,
        kind: type[T],
        *,
        prefix: str = "",
        after: str | None = None,
        descending: bool = False,
        limit: int | None = None,
    ) -> list[Stored[T]]:
        documents = self._documents.query(
            partition, prefix=prefix, after=after, descending=descending, limit=limit
        )
        return [_decode(document, kind) for document in documents]

    def delete(self, partition: str, keys: Sequence[str]) -> None:
        self._documents.delete(partition, keys)

    def partitions(self, prefix: str = "") -> Iterator[str]:
        return (document.key for document in self._documents.query(REGISTRY, prefix=prefix))

    def drop(self, partition: str) -> None:
        while documents := self._documents.query(partition, limit=_BATCH):
            self.delete(partition, [document.key for document in documents])
        self.delete(REGISTRY, [partition])

    def _register(self, partition: str) -> None:
        self._documents.put(REGISTRY, _encode(partition, None))


def _encode(key: str, value: object, revision: int = 1) -> Document:
    return Document(key, zlib.compress(msgspec.json.encode(value), 3), FORMAT, revision)


def _decode(document: Document, kind: type[T]) -> Stored[T]:
    check_format(document.format, f"the stored record {document.key}")
    value = msgspec.json.decode(zlib.decompress(document.body), type=kind)
    return Stored(document.key, value, document.revision)


class Versioned(Struct):
    """A blob's content, of which the format is checked before the value is decoded."""

    format: int
    value: Raw


def pack(value: object) -> bytes:
    """Gzipped JSON that says which format it has."""
    return gzip.compress(msgspec.json.encode({"format": FORMAT, "value": value}), 3, mtime=0)


def unpack(data: bytes, kind: type[T], key: str) -> T:
    envelope = msgspec.json.decode(gzip.decompress(data), type=Versioned)
    check_format(envelope.format, key)
    return msgspec.json.decode(envelope.value, type=kind)


def put_packed(blobs: Blobs, key: str, value: object) -> None:
    blobs.put(key, pack(value), "application/gzip")


def get_packed(blobs: Blobs, key: str, kind: type[T]) -> T | None:
    data = blobs.get(key)
    return None if data is None else unpack(data, kind, key)
