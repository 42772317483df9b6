"""Google's own Firestore and Pub/Sub emulators, started once for all of a process's tests."""

import atexit
import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from functools import cache

from tests.support.programs import require

_LAUNCHERS = {
    "FIRESTORE_EMULATOR_HOST": "cloud_firestore_emulator",
    "PUBSUB_EMULATOR_HOST": "cloud-pubsub-emulator",
}
# They start sooner without the optimising compiler.
_JAVA = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}


@cache
def emulators():
    """The variables that send Google's clients to them."""
    launchers = {name: require(program) for name, program in _LAUNCHERS.items()}
    require("java")
    started = {}
    for name, launcher in launchers.items():
        port = free_port()
        process = subprocess.Popen(
            [launcher, "--host=127.0.0.1", f"--port={port}"],
            env=os.environ | _JAVA,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        atexit.register(stop, process)
        started[name] = process, port
    for process, port in started.values():
        await_port(process, port)
    return {name: f"127.0.0.1:{port}" for name, (_, port) in started.items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def await_port(process, port):
    deadline = time.monotonic() + 120
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert process.poll() is None, f"{process.args} ended"
        assert time.monotonic() < deadline, f"{process.args} did not start"
        time.sleep(0.05)


def stop(process):
    """A launcher and gunicorn both have children, so each was started as a group."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait(60)
