"""Posting a message to a `response_url`, which must appear in no error or log."""

from typing import Final

import httpx
import msgspec

from tonnage.model.errors import SourceError, TransientError
from tonnage.render.slack.blocks import Message
from tonnage.sources.http.retry import retry_after_seconds

_TIMEOUT_SECONDS: Final = 10


def post(response_url: str, message: Message) -> None:
    request = httpx.Request(
        "POST",
        response_url,
        content=msgspec.json.encode(message),
        headers={"Content-Type": "application/json"},
    )
    try:
        reply = send(request)
    except httpx.HTTPError as error:
        message_text = f"Slack could not be reached: {type(error).__name__}"
        raise TransientError("slack_unreachable", message_text) from None
    if reply.status_code == 429 or reply.is_server_error:
        seconds = retry_after_seconds(reply.headers)
        raise TransientError("slack_unavailable", f"Slack answered {reply.status_code}", seconds)
    if not reply.is_success:
        raise SourceError("slack_refused", f"Slack refused the reply: {reply.text[:100]}")


def send(request: httpx.Request) -> httpx.Response:
    with httpx.Client(timeout=_TIMEOUT_SECONDS) as client:
        return client.send(request)
