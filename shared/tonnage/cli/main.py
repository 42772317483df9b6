"""The entry point. It imports little, so that Ctrl-C during start-up is an ordinary failure."""

import atexit
import gc
import sys
from collections.abc import Sequence

from tonnage.cli.failures import plain_failures


def main(arguments: Sequence[str] | None = None) -> None:
    with plain_failures():
        _run(list(sys.argv[1:] if arguments is None else arguments))


def _run(arguments: list[str]) -> None:
    from tonnage.cli.app import COMMANDS, app_with

    # Commands make millions of objects and few cycles, and collecting every 700 takes a third of a
    # large sync. A server keeps the default: a refused upload's traceback holds the whole file.
    if not {"serve", "--serve"} & set(arguments):
        gc.set_threshold(2_000_000)
        atexit.register(gc.freeze)
    # Loading only the command asked for keeps start-up the same however many there are.
    app = app_with([name for name in arguments[:1] if name in COMMANDS] or COMMANDS)
    app(arguments or ["--help"], prog_name="tonnage")
