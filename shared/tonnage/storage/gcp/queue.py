"""One Pub/Sub topic for each of ours.

Pub/Sub cannot delay a message. One that must wait is left with Cloud Tasks, which publishes it when
it is due, so nothing of Tonnage runs meanwhile.
"""

import base64
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Final

import msgspec
from google.cloud import pubsub_v1  # type: ignore[attr-defined]

from tonnage.model.jobs import Topic
from tonnage.storage.gcp.clients import REPEATABLE, google_errors

# The attribute that counts how often a message has been put off.
POSTPONED: Final = "postponed"
MAX_WAIT_SECONDS: Final = 12 * 3600


class PubSubQueue:
    """A longer wait is cut to the limit, so its message comes early.

    Cloud Tasks publishes as `sender`, so a delay reaches no topic that a plain send could not.
    """

    def __init__(self, project: str, region: str, prefix: str, sender: str) -> None:
        self._topics = f"projects/{project}/topics/{prefix}-"
        self._waiting_room = f"projects/{project}/locations/{region}/queues/{prefix}-waiting"
        self._sender = sender

    @cached_property
    def _publisher(self) -> Any:
        return pubsub_v1.PublisherClient()

    @cached_property
    def _tasks(self) -> Any:
        from google.cloud.tasks_v2 import CloudTasksClient

        return CloudTasksClient(transport="rest")

    def send(self, topic: Topic, body: str, *, delay_seconds: int = 0) -> None:
        if delay_seconds > 0:
            self._publish_later(topic, body, delay_seconds, {})
        else:
            self._publish(self._path(topic), body)

    def postpone(self, topic: Topic, body: str, seconds: float, times: int) -> None:
        """Have a copy of a received message come after `seconds`. Then acknowledge the original."""
        self._publish_later(topic, body, seconds, {POSTPONED: str(times)})

    def set_aside(self, topic: Topic, body: str) -> None:
        self._publish(f"{self._path(topic)}-dead-letters", body)

    def _path(self, topic: Topic) -> str:
        return self._topics + topic.replace("_", "-")

    def _publish(self, path: str, body: str) -> None:
        with google_errors(f"the Pub/Sub topic {path}"):
            self._publisher.publish(path, body.encode(), **REPEATABLE).result()

    def _publish_later(
        self, topic: Topic, body: str, seconds: float, attributes: Mapping[str, str]
    ) -> None:
        message = {"data": base64.b64encode(body.encode()).decode(), "attributes": attributes}
        task = {
            "schedule_time": datetime.now(UTC) + timedelta(seconds=min(seconds, MAX_WAIT_SECONDS)),
            "http_request": {
                "http_method": "POST",
                "url": f"https://pubsub.googleapis.com/v1/{self._path(topic)}:publish",
                "headers": {"Content-Type": "application/json"},
                "body": msgspec.json.encode({"messages": [message]}),
                "oauth_token": {"service_account_email": self._sender},
            },
        }
        with google_errors(f"the Cloud Tasks queue {self._waiting_room}"):
            self._tasks.create_task(parent=self._waiting_room, task=task, **REPEATABLE)
