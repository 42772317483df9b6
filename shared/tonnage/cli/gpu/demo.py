"""`tonnage gpu demo`: the real scan, on replies that were recorded from a real Prometheus.

The story is in tools/gpu_demo, and `make record-gpu-demo` writes demo.json.gz from it. It is
recorded for one moment, and served for another by moving every time in it. A scan's steps end on
the hour, so the move must be by whole hours for the scan to ask what was recorded.
"""

import gzip
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Final
from urllib.parse import parse_qsl, urlencode

from msgspec import Raw, Struct, json
from typer import Option

from tonnage.cli.failures import tell
from tonnage.cli.gpu.options import ReportFormatOption, ScanFlags, TopOption, print_report
from tonnage.cli.options import DEFAULT_TOP, time_from
from tonnage.cli.source_flags import KubeFlags, SourceFlags
from tonnage.model.units import parse_window

# From a path and its parameters to a status and a body.
Answer = Callable[[str, dict[str, str]], tuple[int, object]]

RECORDING: Final = Path(__file__).with_name("demo.json.gz")
RECORDED_AT: Final = datetime(2026, 7, 1, 9, tzinfo=UTC)
# A scan of less than a day asks what one of a day does.
RECORDED_DAYS: Final = (*range(1, 15), 21, 28, 30)
_WINDOWS: Final = "up to 1d, whole days up to 14d, 21d, 28d or 30d"
_TIMESTAMP: Final = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}\+00:00")


class Recording(Struct):
    """Kubernetes' objects by their path, and Prometheus' `data` by the path and query string."""

    objects: dict[str, Any]
    replies: dict[str, Raw]


def run_demo(
    *,
    flags: ScanFlags,
    output: ReportFormatOption = "table",
    top: TopOption = DEFAULT_TOP,
    serve: Annotated[
        bool, Option("--serve", help="Keep its servers up for the other commands instead.")
    ] = False,
) -> None:
    """Scan an imaginary cluster on loopback with the real code."""
    asked = time_from(flags.at)
    now = asked.replace(minute=0, second=0, microsecond=0)
    days = max(parse_window(flags.window) / timedelta(days=1), 1)
    if not serve and days not in RECORDED_DAYS:
        flags = replace(flags, window=f"{min(RECORDED_DAYS, key=lambda each: abs(each - days))}d")
        tell(f"The demo is recorded for windows of {_WINDOWS}, so it scans {flags.window}.")
    if flags.at and now != asked:
        tell(f"The demo is recorded by the hour, so it describes {now.isoformat()}.")
    with replaying(read_recording(), now) as (kube_url, prometheus_url):
        if serve:
            _stay_up(f"--kube-api {kube_url} --prometheus {prometheus_url} --at {now.isoformat()}")
            return
        kube, source = KubeFlags(kube_api=kube_url), SourceFlags(prometheus=prometheus_url)
        report = replace(flags, at=now.isoformat()).scan(kube, source, [])
    print_report(report, output, cluster="an imaginary cluster", top=top)
    if output == "table":
        tell(
            "",
            "Rightly not found: media/transcoder only encodes, risk/fraud-scorer works for",
            "two minutes in 20 hours, and search/reranker keeps a model warm.",
            "",
            "One finding:   tonnage gpu demo -o json | tonnage gpu explain notebook --from -",
            "Your cluster:  tonnage gpu scan --prometheus URL",
        )


def _stay_up(options: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        tell("Serving an imaginary cluster until Ctrl-C. Try:")
        for command in ("gpu scan", "gpu explain notebook", "doctor --gpu"):
            print(f"tonnage {command} {options}", flush=True)
        while True:
            time.sleep(3600)


def read_recording() -> Recording:
    return json.decode(gzip.decompress(RECORDING.read_bytes()), type=Recording)


@contextmanager
def replaying(recording: Recording, now: datetime) -> Iterator[tuple[str, str]]:
    """Yields two URLs, Kubernetes' first. `now` is on the hour, and is the story's present."""
    objects = _TIMESTAMP.sub(
        lambda found: (datetime.fromisoformat(found[0]) + (now - RECORDED_AT)).isoformat(),
        json.encode(recording.objects).decode(),
    )
    with (
        serving_objects(json.decode(objects)) as kube_url,
        _serving(partial(_replay, recording.replies, now)) as prometheus_url,
    ):
        yield kube_url, prometheus_url


@contextmanager
def serving_objects(objects: dict[str, Any]) -> Iterator[str]:
    """Yields the URL of a Kubernetes API that has these objects, by their paths."""
    missing = {"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}
    with _serving(
        lambda path, _: (200, objects[path]) if path in objects else (404, missing)
    ) as url:
        yield url


def _replay(
    replies: dict[str, Raw], now: datetime, path: str, params: dict[str, str]
) -> tuple[int, object]:
    later = (now - RECORDED_AT).total_seconds()
    asked: dict[str, str] = {name: params[name] for name in ("query", "step") if name in params}
    try:
        for name in ("time", "start", "end"):
            if name in params:
                asked[name] = f"{float(params[name]) - later:.3f}"
        data = json.decode(replies[f"{path}?{urlencode(asked)}"])
    except (KeyError, ValueError):
        message = (
            "the demo answers only the queries that were recorded for the commands it prints; "
            f"give --at {now.isoformat()}, no --selector, and a --window of {_WINDOWS}"
        )
        return 400, {"status": "error", "errorType": "bad_data", "error": message}
    # The scan has one query whose values are times too: when each device last worked.
    gives_times = "time()" in asked["query"]
    for series in data["result"]:
        for point in series.get("values") or [series["value"]]:
            point[0] += later
            if gives_times:
                point[1] = str(float(point[1]) + later)
    return 200, {"status": "success", "data": data}


@contextmanager
def _serving(answer: Answer) -> Iterator[str]:
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            status, document = answer(path, dict(parse_qsl(form or query)))
            body = json.encode(document)
            # A scan that was interrupted has hung up.
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def do_POST(self) -> None:
            self.do_GET()

        def log_message(self, *_: object) -> None:
            """Standard error is for the scan's own progress."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
