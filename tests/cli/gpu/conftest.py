import os
import socket
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.gpu_demo import demo_servers
from tonnage.cli.gpu.demo import serving_objects
from tools.gpu_demo.record import prometheus_with
from tools.gpu_demo.story import demo_objects, demo_series

# On the hour, so that every run of zeros in the demo's story is a whole number of hours.
AT = datetime(2026, 7, 1, 9, tzinfo=UTC)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """No suppressions, and no kubeconfig of whoever runs the tests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.devnull)


@pytest.fixture(autouse=True)
def compiled_once(tmp_path_factory, monkeypatch):
    """Where bytecode is not kept, each command in a new process would compile everything again."""
    if os.environ.get("PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


@pytest.fixture(scope="session")
def demo():
    """The URLs of the demo's cluster and of a real Prometheus that has its samples."""
    with demo_servers(AT, days=22) as urls:
        yield urls


@pytest.fixture
def where(demo):
    """The options that scan the demo."""
    return ["--kube-api", demo[0], "--prometheus", demo[1], "--at", AT.isoformat()]


@pytest.fixture
def altered(demo):
    """Serve the demo with other objects or series, and yield the options that scan it."""

    @contextmanager
    def serve(objects=lambda _: None, keep=None, silent_for=0):
        served, prometheus = demo_objects(AT), demo[1]
        objects(served)
        with ExitStack() as stack:
            if keep or silent_for:
                series = [s for s in demo_series(AT.timestamp()) if not keep or keep(s.labels)]
                span = AT - timedelta(days=14.5), AT - timedelta(hours=silent_for)
                prometheus = stack.enter_context(prometheus_with(series, *span))
            kube = stack.enter_context(serving_objects(served))
            yield ["--kube-api", kube, "--prometheus", prometheus, "--at", AT.isoformat()]

    return serve


@pytest.fixture
def nobody():
    """The URL of a port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
