"""The `tonnage` command, run in the test's own process."""

import io
import sys
from types import SimpleNamespace

import pytest

from tonnage.cli.main import main


@pytest.fixture
def tonnage(capsys, monkeypatch):
    """Run the command in this process and give its status and both streams."""
    monkeypatch.setenv("COLUMNS", "100")
    for name in ("FORCE_COLOR", "TONNAGE_DEBUG"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def small(pytestconfig):
    return pytestconfig.rootpath / "examples" / "small.csv"
