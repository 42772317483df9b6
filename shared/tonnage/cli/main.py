"""The entry point, and the list of commands."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword
from typing import TYPE_CHECKING, Final

from tonnage.cli.failures import plain_failures

if TYPE_CHECKING:
    from typer import Typer

# Each is the function, or Typer app, of that name in the module of that name. A keyword gains `_`.
COMMANDS: Final = (
    "demo",
    "allocate",
    "statement",
    "gpu",
    "doctor",
    "serve",
    "collect",
    "discover",
    "commitments",
    "export",
    "import",
    "redrive",
)


def main(arguments: Sequence[str] | None = None) -> None:
    with plain_failures():
        _run(list(sys.argv[1:] if arguments is None else arguments))


def _run(arguments: list[str]) -> None:
    # Commands make millions of objects and few cycles, and collecting every 700 takes a third of a
    # large sync. A server keeps the default: a refused upload's traceback holds the whole file.
    if not {"serve", "--serve"} & set(arguments):
        gc.set_threshold(2_000_000)
        atexit.register(gc.freeze)
    # Loading only the command asked for keeps start-up the same however many there are.
    app = app_with([name for name in arguments[:1] if name in COMMANDS] or COMMANDS)
    app(arguments or ["--help"], prog_name="tonnage")


def app_with(names: Sequence[str]) -> "Typer":
    # Imported here so that Ctrl-C during start-up is an ordinary failure too.
    from typer import Typer

    from tonnage.cli.app import new_app
    from tonnage.cli.options import with_groups

    app = new_app()
    for name in names:
        own = f"{name}_" if iskeyword(name) else name
        command = getattr(import_module(f"tonnage.cli.{own}"), own)
        if isinstance(command, Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(with_groups(command))
    return app
