"""`tonnage import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from tonnage.cli.export import contents
from tonnage.cli.failures import tell
from tonnage.cli.host_flags import HostFlags
from tonnage.model.errors import InvalidInputError, TransientError


def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="An archive from `tonnage export`.")],
    host: HostFlags,
) -> None:
    """Fill an empty host from an archive. Run it again to resume."""
    from tonnage.jobs.transfer.archive import Archive
    from tonnage.jobs.transfer.importing import import_all

    try:
        stream = file.open("rb")
    except OSError as error:
        message = f"cannot read {file}: {error.strerror}"
        raise InvalidInputError("unreadable_file", message) from error
    with stream:
        archive = Archive(stream)
        try:
            outcome = import_all(host.services(), archive)
        except TransientError as error:
            message = f"{error.message}. Run the same command again to resume"
            raise TransientError(error.code, message) from error
    if outcome == "unchanged":
        tell(f"{file} has been imported here already. Nothing was changed.")
        return
    verb = "Finished importing" if outcome == "resumed" else "Imported"
    tell(f"{verb} {contents(archive.index)}, as of {archive.index.at:%Y-%m-%d %H:%M} UTC.")
    if left_out := archive.index.secrets_left_out:
        tell(f"Credentials not in the archive: {left_out:,}. Send each again through the API.")
