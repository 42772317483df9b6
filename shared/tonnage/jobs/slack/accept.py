"""Queuing a Slack command. It imports little, because Slack waits three seconds."""

from typing import Final
from urllib.parse import urlsplit

from msgspec.structs import replace

from tonnage.jobs.engine.services import Services
from tonnage.jobs.engine.submit import draft, submit
from tonnage.model.errors import InvalidInputError
from tonnage.storage.records import digest

_SLACK_HOSTS: Final = ("hooks.slack.com", "hooks.slack-gov.com")
_MAX_COMMAND_LENGTH: Final = 600


def accept_command(services: Services, text: str, response_url: str) -> None:
    """Each use of a command has its own `response_url`, so a replayed request runs once."""
    _check(response_url)
    job = replace(draft(services, "slack", None, "slack"), subject=text[:_MAX_COMMAND_LENGTH])
    submit(
        services,
        job,
        fingerprint=digest(response_url, text),
        idempotency_key=digest(response_url, text),
        prepare=lambda job: services.secrets.put(reply_secret(job.id), response_url),
    )


def reply_secret(job_id: str) -> str:
    """Whoever has a `response_url` can post in the channel, so it is kept like a password."""
    return f"slack/replies/{job_id}"


def _check(url: str) -> None:
    try:
        address = urlsplit(url)
        if address.scheme == "https" and address.netloc in _SLACK_HOSTS and url.isprintable():
            return
    except ValueError:
        pass
    message = f"response_url must be an https address on {' or '.join(_SLACK_HOSTS)}"
    raise InvalidInputError("invalid_response_url", message)
