"""`tonnage gpu demo`."""

import signal
import time
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from typer import Option

from tonnage.cli.failures import tell
from tonnage.cli.gpu.options import ReportFormatOption, ScanFlags, TopOption, print_report
from tonnage.cli.options import DEFAULT_TOP, time_from
from tonnage.cli.source_flags import KubeFlags, SourceFlags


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
    from tonnage.cli.gpu.demo.servers import demo_servers

    now = time_from(flags.at)
    with demo_servers(now) as (kube_url, prometheus_url):
        if serve:
            moment = f" --at {now.isoformat()}" if flags.at else ""
            _stay_up(f"--kube-api {kube_url} --prometheus {prometheus_url}{moment}")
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
