import time

import httpx
import pytest

from tonnage.cli.collector import Server
from tonnage.model.errors import TransientError
from tonnage.sources.http.retry import retry_after_seconds


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("1.5", 1.5),
        ("86400", 3600),
        ("Wed, 21 Oct 2015 07:28:00 GMT", 0),
        ("-1", None),
        ("soon", None),
    ],
)
def test_retry_after_is_seconds_or_a_date_and_at_most_an_hour(header, seconds):
    assert retry_after_seconds(httpx.Headers({"retry-after": header})) == seconds


@pytest.mark.parametrize(
    ("headers", "pauses"),
    [({}, [1, 4, 15]), ({"Retry-After": "10"}, [10, 10, 15]), ({"Retry-After": "900"}, [])],
)
def test_the_collector_waits_as_long_as_a_busy_server_asks(headers, pauses, monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    busy = httpx.MockTransport(lambda _: httpx.Response(503, headers=headers))
    server = Server(httpx.Client(transport=busy), "http://127.0.0.1", "prod", None)

    with pytest.raises(TransientError, match=r"127.0.0.1 did not answer \(HTTP 503\)"):
        server.wanted()

    assert slept == pauses
