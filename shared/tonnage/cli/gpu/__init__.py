"""`tonnage gpu`."""

from typer import Typer

from tonnage.cli.app import with_groups
from tonnage.cli.gpu.demo import run_demo
from tonnage.cli.gpu.scan import run_checks, run_explain, run_scan
from tonnage.cli.gpu.suppressions import run_ignore

__all__ = ["gpu"]

gpu = Typer(
    help="Find the GPUs that were paid for and did nothing.\n\nStart with `tonnage gpu demo`.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
gpu.command("scan")(with_groups(run_scan))
gpu.command("explain")(with_groups(run_explain))
gpu.command("checks")(with_groups(run_checks))
gpu.command("ignore")(with_groups(run_ignore))
gpu.command("demo")(with_groups(run_demo))
