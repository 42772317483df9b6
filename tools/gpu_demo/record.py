"""Records what a real Prometheus, filled with the story's samples, answers to the GPU scan.

make record-gpu-demo
"""

import gzip
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import datetime, timedelta
from math import ceil

import httpx
from msgspec import Raw, json

from tests.support import prometheus
from tonnage.cli.app import app_with
from tonnage.cli.failures import FAILED
from tonnage.cli.gpu.demo import RECORDED_AT, RECORDED_DAYS, RECORDING, Recording, replaying
from tools.gpu_demo.story import Series, demo_objects, demo_series
from tools.programs import find, need_of, remedy


@contextmanager
def prometheus_with(series: Iterable[Series], start: datetime, end: datetime) -> Iterator[str]:
    """Yields the URL of a real Prometheus that has the samples between two times."""
    span = start.timestamp(), end.timestamp()
    scraped = (
        prometheus.Series(
            each.labels["__name__"],
            {name: value for name, value in each.labels.items() if name != "__name__"},
            list(zip(*each.samples(*span), strict=True)),
        )
        for each in series
    )
    with prometheus.running("prometheus", scraped) as url:
        yield url


class _Replies(dict[str, Raw]):
    """Fetches each reply when it is first wanted."""

    def __init__(self, fetch: Callable[[str], Raw]) -> None:
        self._fetch = fetch

    def __missing__(self, request: str) -> Raw:
        return self.setdefault(request, self._fetch(request))


def record(fetch: Callable[[str], Raw]) -> Recording:
    """Runs every command that the demo must answer, and keeps what `fetch` gives each request."""
    recording = Recording(demo_objects(RECORDED_AT), _Replies(fetch))
    app = app_with(["gpu", "doctor"])
    for hour in range(max(map(_hours_in_a_step, RECORDED_DAYS))):
        now = RECORDED_AT + timedelta(hours=hour)
        commands = [["doctor", "--gpu"]] + [
            ["gpu", "scan", "--window", f"{days}d"]
            for days in RECORDED_DAYS
            if hour < _hours_in_a_step(days)
        ]
        with replaying(recording, now) as (kube_url, prometheus_url):
            where = ["--kube-api", kube_url, "--prometheus", prometheus_url]
            for command in commands:
                with redirect_stdout(io.TextIOWrapper(io.BytesIO())):
                    options = [*where, "--at", now.isoformat(), "--output", "json"]
                    status = app([*command, *options], standalone_mode=False)
                if status == FAILED:
                    raise RuntimeError(f"tonnage {' '.join(command)} failed at {now}")
    return Recording(recording.objects, dict(recording.replies))


def _hours_in_a_step(days: int) -> int:
    """A scan counts samples in steps of this length, and asks differently in each hour of one."""
    return 6 * ceil(days / 14)


def main() -> None:
    if not (find("prometheus") and find("promtool")):
        sys.exit(f"Prometheus is missing. To get it: {remedy(need_of('prometheus'))}")
    start = RECORDED_AT - timedelta(days=max(RECORDED_DAYS) + 1)
    with (
        prometheus_with(demo_series(RECORDED_AT.timestamp()), start, RECORDED_AT) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as http,
    ):

        def fetch(request: str) -> Raw:
            data = http.get(request).raise_for_status().json()["data"]
            # Prometheus gives a vector's series in no particular order.
            data["result"].sort(key=lambda series: sorted(series["metric"].items()))
            return Raw(json.encode(data))

        recording = record(fetch)
    RECORDING.write_bytes(gzip.compress(json.encode(recording, order="deterministic"), mtime=0))
    print(f"{RECORDING}: {len(recording.replies)} replies in {RECORDING.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
