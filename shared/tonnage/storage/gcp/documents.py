"""Documents in Firestore, at `partitions/HASH/items/HASH`.

An id cannot hold a slash, or be `..` or `__x__`, so ids are hashes. The order comes from the field
`key`, the only one with an index. It holds bytes, which give every prefix an upper bound.
"""

import hashlib
import random
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Final

from google.api_core.exceptions import AlreadyExists, FailedPrecondition, NotFound
from google.cloud.firestore import Client, FieldFilter, Query

from tonnage.model.errors import TransientError
from tonnage.storage.gcp.clients import PASSING, REPEATABLE, RETRY, TIMEOUT_SECONDS, google_errors
from tonnage.storage.ports import Document, check_documents, is_storable

COLLECTION: Final = "items"
# A request takes 10 MiB. Smaller ones end well inside their timeout.
BATCH_BYTES: Final = 3_000_000
BATCH_ITEMS: Final = 500
PUT_TRIES: Final = 5
_QUERY_SECONDS: Final = 25
# The client would resume a broken stream for ever, and with its whole limit again.
_NO_RESUMING: Final = RETRY.with_predicate(lambda _: False)
# No UTF-8 text holds this byte, so it sorts after every continuation of a prefix.
_PAST_ANY_TEXT: Final = b"\xff"

_Change = tuple[str, Document | None]


class FirestoreDocuments:
    def __init__(self, project: str, database: str) -> None:
        self._project = project
        self._database = database
        self._name = f"the Firestore database {database}"

    @cached_property
    def _client(self) -> Any:
        return Client(project=self._project, database=self._database)

    def get(self, partition: str, key: str) -> Document | None:
        if not is_storable(partition, key):
            return None
        with google_errors(self._name):
            fields = self._item(partition, key).get(**REPEATABLE).to_dict()
        return _document(fields) if fields else None

    def put(self, partition: str, document: Document) -> bool:
        """Firestore's only condition is on the time of the last write, so this reads first."""
        check_documents(partition, [document])
        write_id, unconfirmed = uuid.uuid4().hex, False
        with google_errors(self._name):
            item = self._item(partition, document.key)
            for attempt in range(PUT_TRIES):
                seen = item.get(["revision", "write_id"], **REPEATABLE)
                stored = seen.to_dict() or {"revision": 0}
                if stored.get("write_id") == write_id:
                    return True
                if unconfirmed and stored["revision"] > document.revision:
                    break
                if stored["revision"] != document.revision - 1:
                    return False
                try:
                    self._write_over(seen, _fields(partition, document) | {"write_id": write_id})
                except (AlreadyExists, FailedPrecondition, NotFound):
                    continue
                except PASSING:
                    unconfirmed = True
                    time.sleep(0.1 * 2**attempt * random.uniform(0.5, 1))
                else:
                    return True
        message = f"{self._name} did not confirm a write; try again"
        raise TransientError("storage_unavailable", message)

    def put_many(self, partition: str, documents: Sequence[Document]) -> None:
        check_documents(partition, documents)
        self._apply(partition, {document.key: document for document in documents})

    def query(
        self,
        partition: str,
        *,
        prefix: str = "",
        after: str | None = None,
        descending: bool = False,
        limit: int | None = None,
    ) -> list[Document]:
        start, end = prefix.encode(), prefix.encode() + _PAST_ANY_TEXT
        if after is not None and descending:
            end = min(end, after.encode())
        elif after is not None:
            start = max(start, after.encode() + b"\0")
        if limit == 0 or start >= end or not is_storable(partition, prefix or partition):
            return []
        with google_errors(self._name):
            query = (
                self._items(partition)
                .where(filter=FieldFilter("key", ">=", start))
                .where(filter=FieldFilter("key", "<", end))
                .order_by("key", Query.DESCENDING if descending else Query.ASCENDING)
            )
            query = query if limit is None else query.limit(limit)
            found = RETRY(query.get)(retry=_NO_RESUMING, timeout=_QUERY_SECONDS)
        return [_document(each.to_dict()) for each in found]

    def delete(self, partition: str, keys: Sequence[str]) -> None:
        self._apply(partition, {key: None for key in keys if is_storable(partition, key)})

    def _items(self, partition: str) -> Any:
        return self._client.collection("partitions", _id(partition), COLLECTION)

    def _item(self, partition: str, key: str) -> Any:
        return self._items(partition).document(_id(key))

    def _write_over(self, seen: Any, fields: Mapping[str, object]) -> None:
        once = {"retry": None, "timeout": TIMEOUT_SECONDS}
        if seen.exists:
            unchanged = self._client.write_option(last_update_time=seen.update_time)
            seen.reference.update(fields, unchanged, **once)
        else:
            seen.reference.create(fields, **once)

    def _apply(self, partition: str, changes: Mapping[str, Document | None]) -> None:
        with google_errors(self._name):
            for part in _batches(changes):
                batch = self._client.batch()
                for key, document in part:
                    if document is None:
                        batch.delete(self._item(partition, key))
                    else:
                        batch.set(self._item(partition, key), _fields(partition, document))
                batch.commit(**REPEATABLE)


def _id(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


def _fields(partition: str, document: Document) -> dict[str, object]:
    """`partition` is for someone who browses the database."""
    return {
        "partition": partition,
        "key": document.key.encode(),
        "body": document.body,
        "format": document.format,
        "revision": document.revision,
    }


def _document(fields: Mapping[str, Any]) -> Document:
    return Document(fields["key"].decode(), fields["body"], fields["format"], fields["revision"])


def _batches(changes: Mapping[str, Document | None]) -> Iterator[list[_Change]]:
    batch: list[_Change] = []
    size_bytes = 0
    for key, document in changes.items():
        batch.append((key, document))
        size_bytes += len(document.body) if document else 0
        if len(batch) == BATCH_ITEMS or size_bytes >= BATCH_BYTES:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch
