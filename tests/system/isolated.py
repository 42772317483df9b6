"""The `tonnage` command in a process that can reach only loopback."""

from contextlib import contextmanager
from pathlib import Path

from tests.support.server import running_server

GUARD = Path(__file__).with_name("guard")


def guarded(**settings):
    """The environment in which Python starts by running guard/sitecustomize.py."""
    return {"PYTHONPATH": str(GUARD), "AWS_EC2_METADATA_DISABLED": "true", **settings}


@contextmanager
def serving(folder, *, workers=True):
    with running_server("--data", folder, **guarded(GUARD_WORKERS=str(workers))) as server:
        yield server
