"""A worker function: Pub/Sub pushes one message, and any 2xx answer acknowledges it.

Refusing a message slows its whole subscription, counts towards the dead-letter topic and cannot say
when to come back. So one that must wait is copied for later and acknowledged. Only when that fails
too is it refused.
"""

import logging
from datetime import datetime
from typing import Final

import msgspec
from flask import Request
from msgspec import Struct

from tonnage.api.replies import BadRequestError, Reply
from tonnage.hosts.gcp.auth import require_google_token
from tonnage.hosts.gcp.runtime import host
from tonnage.hosts.logs import correlated
from tonnage.hosts.wsgi import headers_of
from tonnage.jobs.engine.services import Services
from tonnage.jobs.engine.submit import send
from tonnage.jobs.messages import Envelope, deliver
from tonnage.jobs.snapshots.uploads import receive
from tonnage.model.jobs import Topic
from tonnage.storage.gcp.queue import POSTPONED
from tonnage.wiring import GcpHost

logger = logging.getLogger(__name__)

# For a message that no unfinished job accounts for. It is what the AWS queues allow.
MAX_DELIVERIES: Final = 20
MIN_WAIT_SECONDS: Final = 1.0


class Pushed(Struct, rename="camel"):
    message_id: str
    data: bytes = b""
    attributes: dict[str, str] = {}


class _Push(Struct):
    message: Pushed


class _ObjectEvent(Struct, rename="camel"):
    """The attributes of a Cloud Storage notification."""

    event_type: str
    bucket_id: str
    object_id: str
    object_generation: str
    event_time: datetime


def answer_push(topic: Topic, request: Request) -> Reply:
    require_google_token(headers_of(request.environ))
    try:
        message = msgspec.json.decode(request.get_data(), type=_Push).message
    except msgspec.DecodeError as error:
        raise BadRequestError("invalid_body", f"this is not a Pub/Sub push: {error}") from error
    # Work that a timer or an object starts has no request to be named after.
    with correlated(message.message_id):
        consume(host(), topic, message)
    return Reply(204)


def consume(gcp: GcpHost, topic: Topic, message: Pushed) -> None:
    """Raises when Pub/Sub must send the message again."""
    if "objectId" in message.attributes:
        _receive_object(gcp, msgspec.convert(message.attributes, _ObjectEvent))
        return
    body = message.data.decode(errors="replace")
    wait = deliver(gcp.services, topic, body)
    if wait is None:
        return
    failures = int(message.attributes.get(POSTPONED, 0)) + 1
    deliveries = 0 if _is_under_way(gcp.services, message) else failures
    if deliveries < MAX_DELIVERIES:
        gcp.queue.postpone(topic, body, max(wait, MIN_WAIT_SECONDS), times=deliveries)
    else:
        gcp.queue.set_aside(topic, body)
        logger.error("a message on the %s queue failed %d times; set aside", topic, deliveries)


def _receive_object(gcp: GcpHost, event: _ObjectEvent) -> None:
    if (event.event_type, event.bucket_id) != ("OBJECT_FINALIZE", gcp.settings.bucket):
        return
    job = receive(gcp.services, event.object_id, event.object_generation, event.event_time)
    if job:
        send(gcp.services, job)


def _is_under_way(services: Services, message: Pushed) -> bool:
    """Such a job's message is only waiting, and the job's deadline bounds that."""
    try:
        job_id = msgspec.json.decode(message.data, type=Envelope).job_id
    except (msgspec.DecodeError, UnicodeError):
        return False
    stored = services.jobs.find(job_id) if job_id else None
    return bool(stored and stored.value.is_open(services.now()))
