"""Every way a request can fail ends with its own code."""

import gzip
import socket
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from tests.support.loopback import Reply, in_turn, serve
from tonnage.model.errors import SourceError, TransientError
from tonnage.model.sources import Source
from tonnage.sources.http.connection import HttpRefusal, Limits, connect

GZIP = {"Content-Encoding": "gzip"}
NUMBERS = str(list(range(5000))).encode()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("tonnage.sources.http.client.time.sleep", taken.append)
    return taken


def get(url, **limits):
    source = Source(type="prometheus", url=url)
    with connect(source, allow_loopback=True, limits=Limits(**limits)) as connection:
        return connection.request("GET", "/", {})


def ask(*replies, **limits):
    with serve(in_turn(*replies)) as server:
        return get(server.url, **limits)


@pytest.mark.parametrize(
    ("reply", "code", "cause"),
    [
        (Reply(b"", 401), "source_unauthorized", "wants credentials"),
        (Reply(b"no org id", 401), "source_unauthorized", "X-Scope-OrgID"),
        (Reply(b"", 403), "source_forbidden", "HTTP 403"),
        (Reply(b"\n<!DOCTYPE html><form>"), "source_login_page", "login page"),
        (Reply(b"", 302, {"Location": "https://sso.test/?s=1"}), "source_redirect", "sso.test,"),
        (Reply(b"<h1>Gateway Time-out</h1>", 504), "source_timeout", "gateway"),
        (Reply(b'{"da', headers={"Content-Length": 99}), "reply_truncated", "cut off"),
        (Reply(gzip.compress(NUMBERS)[:-9], headers=GZIP), "reply_truncated", "cut off"),
        (Reply(b"not gzip", headers=GZIP), "reply_truncated", "damaged"),
        (None, "source_unreachable", "closed the connection"),
    ],
)
def test_a_failure_names_its_cause_at_once(reply, code, cause, pauses):
    with pytest.raises(SourceError, match=cause) as caught:
        ask(reply)
    assert (caught.value.code, pauses) == (code, [])


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, "parse error"),
        (422, "query processing would load too many samples into memory"),
        (503, "query timed out in expression evaluation"),
        (504, "context deadline exceeded"),
    ],
)
def test_a_refused_query_is_handed_to_the_caller_without_a_retry(status, error, pauses):
    body = f'{{"status":"error","error":"{error}"}}'.encode()
    with pytest.raises(HttpRefusal, match=error) as caught:
        ask(Reply(body, status))
    assert (caught.value.status, caught.value.body, pauses) == (status, body, [])


def test_a_passing_outage_is_waited_out(pauses):
    proxy = Reply(b"upstream connect error, reset reason: connection timeout", 503)
    assert ask(Reply(b"", 429, {"Retry-After": "3"}), proxy, Reply(b"[1]")) == b"[1]"
    assert pauses == [3, 1]


def test_a_lasting_outage_is_left_to_the_queue(pauses):
    with pytest.raises(TransientError, match="HTTP 429") as caught:
        ask(Reply(b"slow down", 429, {"Retry-After": "2"}))
    assert (caught.value.retry_after_seconds, pauses) == (2, [2, 2, 2])


def test_a_long_wait_is_not_slept_through(pauses):
    later = format_datetime(datetime.now(UTC) + timedelta(minutes=10), usegmt=True)
    with pytest.raises(TransientError) as caught:
        ask(Reply(b"", 503, {"Retry-After": later}))
    assert (caught.value.retry_after_seconds, pauses) == (pytest.approx(600, abs=60), [])


def test_a_connection_dropped_once_is_dialled_again():
    assert ask(None, Reply(b"[1]")) == b"[1]"


def test_the_cap_counts_bytes_after_decompression():
    reply = Reply(gzip.compress(b" " * 3_000_000), headers=GZIP)
    assert len(ask(reply, reply_bytes=3_000_000)) == 3_000_000
    with pytest.raises(SourceError) as caught:
        ask(reply, reply_bytes=2_999_999)
    assert caught.value.code == "reply_too_large"


def test_gzip_in_several_members_is_read_whole():
    assert ask(Reply(gzip.compress(b"[1,") + gzip.compress(b"2]"), headers=GZIP)) == b"[1,2]"


@pytest.mark.parametrize("drip", [b"", b" "])
def test_a_reply_that_stalls_or_trickles_times_out(drip):
    done = threading.Event()

    def pieces():
        while not done.wait(0.01):
            yield drip

    with pytest.raises(SourceError) as caught:
        ask(Reply(pieces(), headers={"Content-Length": 10**6}), reply_seconds=0.2)
    done.set()
    assert caught.value.code == "source_timeout"


def test_once_a_connections_time_is_up_nothing_is_sent_or_waited_for(pauses):
    done = threading.Event()
    with serve(lambda _: done.wait() and None) as server:
        source, limits = Source(type="prometheus", url=server.url), Limits(total_seconds=1)
        with connect(source, allow_loopback=True, limits=limits) as connection:
            for _ in range(3):
                with pytest.raises(TransientError, match="more than the 1 s that a worker has"):
                    connection.request("GET", "/", {})
        done.set()
    assert (len(server.requests), pauses) == (1, [])


def test_a_port_that_nothing_listens_on_is_unreachable():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(SourceError, match="refused") as caught:
            get(f"http://127.0.0.1:{reserved.getsockname()[1]}")
    assert caught.value.code == "source_unreachable"


def test_https_to_a_plain_server_suggests_http():
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as peer:
                peer.recv(65536)
                peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        thread = threading.Thread(target=answer)
        thread.start()
        with pytest.raises(SourceError, match="plain http://"):
            get(f"https://127.0.0.1:{listener.getsockname()[1]}")
        thread.join()
