"""Durable files and a shared SQLite database, with the disk's failures as `TransientError`."""

import os
import shutil
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Final

from tonnage.model.errors import TransientError
from tonnage.storage.records import FORMAT, check_format

_DENIED = ("SQLITE_PERM", "SQLITE_READONLY")
BUSY_SECONDS: Final = 30
# A range, unlike LIKE, uses the index and has no wildcards.
HAS_PREFIX: Final = "key >= :prefix AND key < CAST(:past_prefix AS TEXT)"
# Switching a new file to WAL fails at once, without waiting, if another connection is doing it.
_OPENING = threading.Lock()


@contextmanager
def disk_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        sqlite_name = getattr(error, "sqlite_errorname", "")
        if isinstance(error, PermissionError) or sqlite_name.startswith(_DENIED):
            raise TransientError(
                "storage_denied", f"access to {path} was denied ({error}); check its permissions"
            ) from error
        raise TransientError("storage_unavailable", f"cannot use {path}: {error}") from error


def _make_folder(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


def write_atomically(path: Path, stream: BinaryIO) -> None:
    """Leave all of `stream` at `path`, readable by its owner alone, or change nothing."""
    _make_folder(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            shutil.copyfileobj(stream, file)
            file.flush()
            os.fsync(file.fileno())
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    """A rename survives a power cut only once its folder is flushed."""
    if os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def prefix_range(prefix: str) -> dict[str, object]:
    """The parameters of `HAS_PREFIX`. No UTF-8 text holds the byte 0xFF."""
    return {"prefix": prefix, "past_prefix": prefix.encode() + b"\xff"}


class Database:
    """A SQLite file that threads, and several adapters, can share."""

    def __init__(self, path: Path, schema: str) -> None:
        self._path = path
        self._schema = schema
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, disk_errors(self._path):
            if self._connection is None:
                self._connection = self._connect()
            yield self._connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which holds the file's write lock from its start."""
        with self.reading() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def _connect(self) -> sqlite3.Connection:
        _make_folder(self._path.parent)
        connection = sqlite3.connect(
            self._path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        close = weakref.finalize(self, connection.close)
        # At exit a daemon thread may still be inside a call on this connection.
        close.atexit = False
        try:
            with _OPENING:
                [found] = connection.execute("PRAGMA user_version").fetchone()
                check_format(found, str(self._path))
                stamp = "" if found else f"PRAGMA user_version = {FORMAT};"
                connection.executescript(
                    f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {self._schema} {stamp}"
                )
        except Exception:
            close()
            raise
        return connection
