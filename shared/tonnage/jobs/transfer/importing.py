"""Filling an empty host from an archive. Nothing is written before what it points to."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import PurePosixPath
from typing import Final, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from tonnage.jobs.engine.services import Services
from tonnage.jobs.engine.submit import as_of_now, failed
from tonnage.jobs.snapshots.exports import CSV
from tonnage.jobs.transfer.archive import IMPORT, Archive, Entry, Role, role_of
from tonnage.model.errors import ConflictError
from tonnage.model.jobs import Failure, Job
from tonnage.storage.layout import INVENTORIES, RESULTS, TEMPORARY, UPLOADS
from tonnage.storage.ports import is_storable
from tonnage.storage.records import digest

_KEY: Final = "progress"
_STEPS_PER_CHECKPOINT: Final = 25
_JOBS_PER_READ: Final = 500
_INTERRUPTED: Final = Failure(
    "interrupted", "the job had not ended when its data was exported; start it again"
)
_CONTENT_TYPES: Final = {
    ".csv": CSV,
    ".gz": "application/gzip",
    ".json": "application/json",
    ".msgpack": "application/vnd.msgpack",
}

Outcome = Literal["imported", "resumed", "unchanged"]


class _Progress(Struct, frozen=True):
    archive_id: str
    steps_done: int = 0
    finished: bool = False


def import_all(services: Services, archive: Archive) -> Outcome:
    progress, is_new = _claim(services, archive)
    if progress.finished:
        return "unchanged"

    def record(new: _Progress) -> None:
        services.records.update(IMPORT, _KEY, _Progress, lambda _: new)

    for done, step in enumerate(_steps(services, archive), 1):
        if done > progress.steps_done:
            step()
            if done % _STEPS_PER_CHECKPOINT == 0:
                record(replace(progress, steps_done=done))
    record(replace(progress, finished=True))
    return "imported" if is_new else "resumed"


def _claim(services: Services, archive: Archive) -> tuple[_Progress, bool]:
    fresh = _Progress(archive.id)
    if _is_empty(services) and services.records.create(IMPORT, _KEY, fresh):
        return fresh, True
    earlier = services.records.get(IMPORT, _KEY, _Progress)
    if earlier and earlier.value.archive_id == archive.id:
        return earlier.value, False
    held = "part of another archive" if earlier and not earlier.value.finished else "data"
    message = f"the target already holds {held}; import into a new stack or an empty folder"
    raise ConflictError("target_not_empty", message)


def _is_empty(services: Services) -> bool:
    documents = services.documents
    if any(documents.query(name, limit=1) for name in services.records.partitions()):
        return False
    return all(key.startswith(TEMPORARY) for key in services.blobs.keys(""))


def _steps(services: Services, archive: Archive) -> list[Callable[[], None]]:
    """Each can be repeated. Clusters and accounts come last, so no timer acts on half a store."""
    entries = archive.index.entries
    write = partial(_write, services, archive)
    steps: list[Callable[[], None]] = [partial(write, e) for e in entries if e.kind != "documents"]
    for role in get_args(Role):
        own = [e for e in entries if e.kind == "documents" and role_of(e.name) == role]
        steps += [partial(write, entry) for entry in own]
        if role == "jobs":
            names = sorted({entry.name for entry in own})
            steps += [partial(_end_jobs, services, name, archive.index.at) for name in names]
    return steps


def _write(services: Services, archive: Archive, entry: Entry) -> None:
    if entry.kind == "documents":
        # Writing no records puts the partition in the registry.
        services.records.create_many(entry.name, [])
        services.documents.put_many(entry.name, archive.documents(entry))
    elif entry.kind == "blob":
        services.blobs.put(_resting_place(entry.name), archive.read(entry), _type_of(entry.name))
    elif services.secrets.get(entry.name) is None:
        services.secrets.put(entry.name, archive.read(entry).decode())


def _resting_place(key: str) -> str:
    """An object under `uploads/` would start a job. This folder, too, goes with its cluster."""
    if not key.startswith(UPLOADS):
        return key
    cluster_id, _, name = key.removeprefix(UPLOADS).partition("/")
    moved = f"{INVENTORIES}{cluster_id}/{UPLOADS}{name}"
    return moved if is_storable(moved) else f"{moved[:200]}-{digest(key)}"


def _type_of(key: str) -> str:
    # An outcome is JSON under its upload's name.
    suffix = ".json" if key.startswith(RESULTS) else PurePosixPath(key).suffix
    return _CONTENT_TYPES.get(suffix, "application/octet-stream")


def _end_jobs(services: Services, name: str, exported_at: datetime) -> None:
    """Their messages stayed behind, and a new request must not wait on them."""
    after = None
    while batch := services.records.query(name, Job, after=after, limit=_JOBS_PER_READ):
        for stored in (each for each in batch if each.value.step):
            was_late = stored.value.deadline <= exported_at
            job = as_of_now(services, stored.value) if was_late else stored.value
            ended = job if job.finished else failed(services, job, _INTERRUPTED)
            services.jobs.replace(stored, replace(ended, step=None))
        after = batch[-1].key
