import subprocess
import sys

import pytest

from infra import build


def test_a_dependency_that_only_this_machine_has_fails_the_check(tmp_path):
    (tmp_path / "entry.py").write_text("import msgspec\ndef handler(event, context): ...\n")
    with pytest.raises(build.BuildError, match="No module named 'msgspec'"):
        build.check_imports(tmp_path, sys.executable, ["entry.handler"])
    (tmp_path / "msgspec.py").touch()
    build.check_imports(tmp_path, sys.executable, ["entry.handler"])
    with pytest.raises(build.BuildError, match="no attribute 'misspelt'"):
        build.check_imports(tmp_path, sys.executable, ["entry.misspelt"])


def test_bytecode_is_used_whatever_becomes_of_the_source_file(tmp_path):
    (tmp_path / "entry.py").write_text("print('compiled')")
    build.compile_bytecode(tmp_path, sys.executable)
    (tmp_path / "entry.py").write_text("print('read from the source')")
    printed = subprocess.check_output([sys.executable, "-c", "import entry"], cwd=tmp_path)
    assert printed == b"compiled\n"


def test_an_artifact_over_the_limit_of_lambda_is_refused(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(262_144_001)
    with pytest.raises(build.BuildError, match="Lambda allows 250 MB"):
        build.check_size(tmp_path)


def test_without_the_python_of_lambda_the_build_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(build, "PYTHON_VERSION", "3.99")
    with pytest.raises(build.BuildError, match=r"uv python install 3\.99"):
        build.find_python()
