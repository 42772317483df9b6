"""`tonnage export`."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

from typer import Argument, Option

from tonnage.cli.failures import tell
from tonnage.cli.host_flags import HostFlags
from tonnage.model.errors import InvalidInputError

if TYPE_CHECKING:
    from tonnage.jobs.transfer.archive import Index


def export(
    file: Annotated[Path, Argument(metavar="FILE", help="The archive to make, such as all.zip.")],
    host: HostFlags,
    secrets: Annotated[
        bool, Option("--secrets", help="Include credentials, which are not encrypted.")
    ] = False,
) -> None:
    """Write everything that a host stores to one archive."""
    from tonnage.jobs.transfer.exporting import export_all

    if host.data and not (host.data / "documents.sqlite").is_file():
        message = f"{host.data} holds no Tonnage data; give the --data of `tonnage serve`"
        raise InvalidInputError("no_data", message)
    with _new_file(file) as draft:
        index = export_all(host.services(), draft, with_secrets=secrets)
    tell(f"Exported {contents(index)} to {file}.")
    if index.secrets_left_out:
        tell(f"Credentials left out: {index.secrets_left_out:,}. --secrets includes them.")


def contents(index: "Index") -> str:
    records, blobs, secrets = index.count("documents"), index.count("blob"), index.count("secret")
    return f"{records:,} records, {blobs:,} files and {secrets:,} secrets"


@contextmanager
def _new_file(file: Path) -> Iterator[BinaryIO]:
    """It appears whole or not at all, and only its owner can ever read it."""
    if os.path.lexists(file):
        raise InvalidInputError("file_exists", f"{file} exists; remove it, or choose another name")
    try:
        descriptor, name = tempfile.mkstemp(".partial", f"{file.name}.", file.parent)
    except OSError as error:
        message = f"cannot write in {file.parent}: {error.strerror}"
        raise InvalidInputError("unwritable_file", message) from error
    try:
        with os.fdopen(descriptor, "wb") as draft:
            yield draft
            draft.flush()
            os.fsync(descriptor)
        Path(name).replace(file)
    finally:
        Path(name).unlink(missing_ok=True)
