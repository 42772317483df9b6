"""What the functions on Google Cloud write to Cloud Logging."""

import json
import logging

import pytest
from flask import Flask, request

from tonnage.api.replies import Reply
from tonnage.hosts.gcp import web
from tonnage.hosts.gcp.runtime import CloudLoggingFormatter
from tonnage.model.jobs import CORRELATION_ID

TRACE = "105445aa7843bc8bf206b12000100000"


@pytest.fixture
def serve(monkeypatch, caplog):
    monkeypatch.setattr(web, "start_logging", lambda: None)
    monkeypatch.setattr(web, "logger", logging.getLogger("captured"))
    caplog.handler.setFormatter(CloudLoggingFormatter())

    def serve(answer, trace=f"{TRACE}/1;o=1"):
        with Flask(__name__).test_request_context(headers={"X-Cloud-Trace-Context": trace}):
            return web.serve(request, answer)

    return serve


def test_an_unexpected_error_is_logged_without_what_its_message_quotes(serve, caplog):
    def fail(_):
        raise ValueError("Illegal header value 'Bearer hush'")

    reply = serve(fail)
    assert (reply.status_code, json.loads(reply.data)["code"]) == (500, "internal_error")
    line = json.loads(caplog.text.splitlines()[0])
    assert (line["correlation_id"], line["causes"][0]["type"]) == (TRACE, "ValueError")
    assert "hush" not in caplog.text + reply.data.decode()


def test_a_request_is_named_after_its_trace_only_if_that_is_one_and_only_while_it_lasts(serve):
    def own_id(_):
        return Reply(200, CORRELATION_ID.get().encode())

    before = CORRELATION_ID.get()
    assert serve(own_id).data.decode() == TRACE
    assert len(serve(own_id, "a" * 5000).data) == 32
    assert CORRELATION_ID.get() == before
