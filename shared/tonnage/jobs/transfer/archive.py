"""The archive: a zip of numbered members with an index, and the order in which they are copied."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import BinaryIO, Final, Literal, get_args

import msgspec
from msgspec import Struct

from tonnage.model.errors import InvalidInputError
from tonnage.storage.layout import ACCOUNTS, CLUSTERS, ManifestKind, partition
from tonnage.storage.ports import Document, check_documents, check_keys, check_secret
from tonnage.storage.records import FORMAT, check_format

# Raise it only with a reader for every earlier one.
ARCHIVE_FORMAT: Final = 1
_INDEX: Final = "index.json"
Kind = Literal["documents", "blob", "secret"]
# Says which archive a host was filled from. It belongs to that host, and is never exported.
IMPORT: Final = partition(None, "import")
# Each may point only to blobs and to those before it.
Role = Literal["pages", "manifests", "records", "jobs", "roots"]
_OWNER: Final = r"(global|cluster/[^/]+)/"
_ROLES: Final[dict[Role, str]] = {
    "pages": _OWNER + "(pages|feeds)/.+",
    "manifests": _OWNER + f"({'|'.join(get_args(ManifestKind))})",
    "jobs": _OWNER + "jobs",
    "roots": f"{ACCOUNTS}|{CLUSTERS}",
}


class Entry(Struct, frozen=True):
    """`name` is the documents' partition, the blob's key or the secret's name."""

    kind: Kind
    name: str
    member: str
    sha256: str
    count: int


class _Formats(Struct):
    archive_format: int
    # That of the release that exported, which nothing inside is newer than.
    stored_format: int


class Index(_Formats):
    at: datetime
    entries: list[Entry]
    secrets_left_out: int

    def count(self, kind: Kind) -> int:
        return sum(entry.count for entry in self.entries if entry.kind == kind)


class Writer:
    def __init__(self, members: zipfile.ZipFile) -> None:
        self._members = members
        self._entries: list[Entry] = []

    def add(self, kind: Kind, name: str, data: bytes, count: int = 1) -> None:
        member = f"{kind}/{len(self._entries):08}"
        self._members.writestr(member, data)
        self._entries.append(Entry(kind, name, member, hashlib.sha256(data).hexdigest(), count))

    def add_documents(self, partition: str, documents: list[Document]) -> None:
        if documents:
            self.add("documents", partition, msgspec.json.encode(documents), len(documents))

    def finish(self, at: datetime, secrets_left_out: int) -> Index:
        index = Index(ARCHIVE_FORMAT, FORMAT, at, self._entries, secrets_left_out)
        self._members.writestr(_INDEX, msgspec.json.encode(index))
        return index


class Archive:
    """Opening one checks all of it, so that an import never starts on what it cannot finish."""

    def __init__(self, file: BinaryIO) -> None:
        with _reading():
            self._members = zipfile.ZipFile(file)
            data = self._members.read(_INDEX)
            _check_formats(msgspec.json.decode(data, type=_Formats))
            self.index = msgspec.json.decode(data, type=Index)
            self.id = hashlib.sha256(data).hexdigest()
            for entry in self.index.entries:
                self._check(entry)

    def read(self, entry: Entry) -> bytes:
        with _reading():
            data = self._members.read(entry.member)
        if hashlib.sha256(data).hexdigest() != entry.sha256:
            raise _damaged(f"{entry.name} does not match its checksum")
        return data

    def documents(self, entry: Entry) -> list[Document]:
        return msgspec.json.decode(self.read(entry), type=list[Document])

    def _check(self, entry: Entry) -> None:
        check_keys(entry.name)
        if entry.kind == "documents":
            documents = self.documents(entry)
            check_documents(entry.name, documents)
            for document in documents:
                check_format(document.format, f"the archive's record {document.key}")
        elif entry.kind == "secret":
            check_secret(self.read(entry).decode())
        else:
            self.read(entry)


def _check_formats(found: _Formats) -> None:
    if found.archive_format > ARCHIVE_FORMAT:
        raise InvalidInputError(
            "newer_format",
            f"the archive has format {found.archive_format}, and this release reads up to "
            f"{ARCHIVE_FORMAT}; upgrade Tonnage",
        )
    check_format(found.stored_format, "the data in the archive")


@contextmanager
def _reading() -> Iterator[None]:
    # zipfile meets a damaged header with any of these.
    faults = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)
    try:
        yield
    except (*faults, msgspec.DecodeError) as error:
        raise _damaged(str(error)[:200]) from error


def _damaged(fault: str) -> InvalidInputError:
    message = f"the file is damaged, or is not from `tonnage export` ({fault}); use another copy"
    return InvalidInputError("damaged_archive", message)


def role_of(name: str) -> Role:
    """What a partition is to the others, which decides when it is copied."""
    return next((role for role, form in _ROLES.items() if re.fullmatch(form, name)), "records")
