"""Starts awslambdaric on the artifact: `python -I -S lambda_start.py RUNTIME TASK HANDLER`.

It differs from Lambda in three ways, so that the work can be done on loopback: sources there are
allowed, Slack's replies go there, and the clock stands at the end of the sources' data.
"""

import os
import runpy
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

runpy.run_path(str(Path(__file__).with_name("guard") / "sitecustomize.py"))
runtime, task, handler = sys.argv[1:]
sys.path[:0] = [task, runtime]


def adapt():
    from msgspec.structs import replace

    from tonnage.hosts.aws import host

    services, ahead = host().services, timedelta(seconds=float(os.environ["CLOCK_AHEAD"]))
    services.tuning = replace(services.tuning, allow_loopback=True)
    services.now = lambda: datetime.now(UTC) + ahead
    if handler.startswith("functions.sync."):
        from tonnage.jobs.slack import posting

        def send(request, real=posting.send):
            request.url = type(request.url)(os.environ["SLACK_URL"])
            return real(request)

        posting.send = send


adapt()
sys.argv = ["awslambdaric", handler]
runpy.run_module("awslambdaric", run_name="__main__")
