"""The server on one machine, with threads for what workers and timers do in a cloud."""

import logging
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, Final, NamedTuple, get_args

import msgspec
from waitress import wasyncore
from waitress.server import create_server

from tonnage.api.app import Api
from tonnage.api.auth import by_token
from tonnage.hosts.local.site import BASE_URL, Access, Site, is_loopback
from tonnage.jobs.engine.attempts import LEASE
from tonnage.jobs.engine.services import Services
from tonnage.jobs.engine.worker import revive
from tonnage.jobs.messages import Envelope, deliver
from tonnage.jobs.snapshots.uploads import accept_upload
from tonnage.jobs.steps import WORKER, Timer
from tonnage.model.clusters import Cluster
from tonnage.model.errors import ConflictError, InvalidInputError, TonnageError
from tonnage.model.jobs import Topic
from tonnage.storage.ports import Queue
from tonnage.wiring import LocalHost, local_host

logger = logging.getLogger(__name__)
# More than one source may have, so that long syncs leave a thread for Slack's replies.
_THREADS_PER_TOPIC: Final = 3
# Requests wake the workers at once; this is for messages that were postponed.
_POLL_SECONDS: Final = 0.5
_THREADS: Final = 8


class Running(NamedTuple):
    url: str
    services: Services


@contextmanager
def serving(
    folder: Path,
    port: int,
    access: Access,
    *,
    timers: Mapping[Timer, timedelta] | None = None,
    prepare: Callable[[Services], None] | None = None,
) -> Iterator[Running]:
    """Serve in the background, once `prepare` has run. Port 0 takes any free one."""
    if access.token is None and (access.public_url or not is_loopback(access.host)):
        raise InvalidInputError(
            "token_required",
            "a server that other machines can reach needs a token; "
            "set TONNAGE_TOKEN or pass --token-file",
        )
    with ExitStack() as stack:
        stack.enter_context(_owning(folder))
        listener = stack.enter_context(_listen(access.host, port))
        name = f"[{access.host}]" if ":" in access.host else access.host
        url = f"http://{name}:{listener.getsockname()[1]}"
        host = local_host(folder, lambda: BASE_URL.get(access.public_url or url))
        if prepare:
            prepare(host.services)
        workers = Workers(host)
        stack.callback(workers.stop)
        workers.start()
        stopped = threading.Event()
        stack.callback(stopped.set)
        arguments = (host.queue, timers or {}, stopped)
        threading.Thread(target=_fire_timers, args=arguments, name="timers", daemon=True).start()
        site = Site(host, local_api(host.services, access), access, workers.wake)
        stack.enter_context(_answering(site, listener))
        yield Running(url, host.services)


def local_api(services: Services, access: Access) -> Api:
    """Without a token of its own, `/metrics` is as open as the other routes."""
    return Api(services, by_token(access.token), by_token(access.metrics_token or access.token))


def load_examples(services: Services, files: Mapping[str, bytes]) -> None:
    """Fill an empty store with example clusters, by the path that any upload takes."""
    for name, data in files.items():
        services.clusters.add(Cluster(id=name, name=name, created_at=services.now()))
        job = accept_upload(services, name, data, skip_invalid=False, idempotency_key=None)
        WORKER.work(services, "allocate", job.id)


class Workers:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._stopped = False
        self._news = threading.Condition()
        self._threads = [
            threading.Thread(target=self._run, args=(topic,), name=topic, daemon=True)
            for topic in get_args(Topic)
            for _ in range(_THREADS_PER_TOPIC)
        ]

    def start(self) -> None:
        self._revive_interrupted()
        for thread in self._threads:
            thread.start()

    def wake(self) -> None:
        with self._news:
            self._news.notify_all()

    def stop(self) -> None:
        """A job that takes longer to end is left to run again at the next start."""
        self._stopped = True
        self.wake()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(_POLL_SECONDS)

    def _revive_interrupted(self) -> None:
        """One server owns the folder, so any lease in it belongs to a process that is gone."""
        queue = self._host.queue
        queue.release_all()
        for topic in get_args(Topic):
            while delivery := queue.receive(topic, LEASE.total_seconds()):
                if job_id := msgspec.json.decode(delivery.body, type=Envelope).job_id:
                    revive(self._host.services, job_id)
        queue.release_all()

    def _run(self, topic: Topic) -> None:
        while not self._stopped:
            try:
                if self._take_one(topic):
                    self.wake()
                    continue
            except TonnageError as error:
                logger.error("the %s queue failed: %s", topic, error.message)
            with self._news:
                self._news.wait(_POLL_SECONDS)

    def _take_one(self, topic: Topic) -> bool:
        queue = self._host.queue
        delivery = queue.receive(topic, LEASE.total_seconds())
        if delivery is None:
            return False
        wait = deliver(self._host.services, topic, delivery.body)
        if wait is None:
            queue.acknowledge(delivery.id)
        else:
            queue.postpone(delivery.id, wait)
        return True


def _fire_timers(
    queue: Queue, intervals: Mapping[Timer, timedelta], stopped: threading.Event
) -> None:
    """Each fires at start too, because the server may not stay up for a whole interval."""
    due = dict.fromkeys(intervals, time.monotonic())
    while due:
        timer = min(due, key=due.__getitem__)
        if stopped.wait(max(0, due[timer] - time.monotonic())):
            return
        due[timer] = time.monotonic() + intervals[timer].total_seconds()
        try:
            queue.send(timer, msgspec.json.encode(Envelope(timer=timer)).decode())
        except TonnageError as error:
            logger.error("the %s timer could not fire: %s", timer, error.message)


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    """SQLite's file lock works on every system, and ends with the process that holds it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = sqlite3.connect(folder / "server.lock", timeout=0, isolation_level=None)
    except (OSError, sqlite3.Error) as error:
        message = f"{folder} cannot hold the data: {error}; choose another with --data"
        raise InvalidInputError("data_folder_unusable", message) from error
    with closing(lock):
        try:
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            message = f"another server is using {folder}; stop it, or choose another with --data"
            raise ConflictError("data_folder_in_use", message) from error
        yield


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        message = f"cannot listen on {host} port {port}: {error.strerror}; try another --port"
        raise InvalidInputError("address_unusable", message) from error


@contextmanager
def _answering(site: Site, listener: socket.socket) -> Iterator[None]:
    channels: dict[int, Any] = {}
    server: Any = create_server(
        site, channels, sockets=[listener], threads=_THREADS, connection_limit=500, ident="tonnage"
    )
    thread = threading.Thread(target=server.run, name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.task_dispatcher.shutdown()
        # The loop ends when it has no channels, and only its own thread may close them.
        server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        thread.join()
