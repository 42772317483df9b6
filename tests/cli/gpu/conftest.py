import os
import socket
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cache
from unittest import mock

import pytest

from tonnage.cli.gpu.demo import servers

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
    """The demo's two URLs. Most tests ask the same queries, so each is evaluated once."""
    evaluate = servers._prometheus
    once = cache(lambda store, path, pairs: evaluate(store, path, dict(pairs)))

    def remembered(store, path, params):
        return once(store, path, tuple(params.items()))

    with ExitStack() as stack:
        with mock.patch.object(servers, "_prometheus", remembered):
            urls = stack.enter_context(servers.demo_servers(AT))
        yield urls


@pytest.fixture
def where(demo):
    """The options that scan the demo."""
    return ["--kube-api", demo[0], "--prometheus", demo[1], "--at", AT.isoformat()]


def ended(series, time):
    return series._replace(
        phases=[each._replace(end=min(each.end, time)) for each in series.phases]
    )


@pytest.fixture
def altered(monkeypatch):
    """Serve the demo with other objects or series, and yield the options that scan it."""

    @contextmanager
    def serve(objects=lambda _: None, keep=lambda _: True, silent_for=None):
        served, series = servers.demo_objects(AT), servers.demo_series(AT.timestamp())
        objects(served)
        if silent_for:
            series = [ended(each, AT.timestamp() - silent_for * 3600) for each in series]
        monkeypatch.setattr(servers, "demo_objects", lambda _: served)
        monkeypatch.setattr(servers, "demo_series", lambda _: [s for s in series if keep(s.labels)])
        with servers.demo_servers(AT) as (kube, prometheus):
            yield ["--kube-api", kube, "--prometheus", prometheus, "--at", AT.isoformat()]

    return serve


@pytest.fixture
def nobody():
    """The URL of a port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
