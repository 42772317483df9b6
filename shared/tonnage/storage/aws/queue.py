"""One SQS queue for each topic."""

import math
from collections.abc import Mapping
from typing import Final

import boto3

from tonnage.model.jobs import Topic
from tonnage.storage.aws.clients import CONFIG, LazyClient, aws_errors

MAX_DELAY_SECONDS: Final = 900
# SQS allows 12 hours from the receive, and a worker may have used 15 minutes of them.
MAX_POSTPONE_SECONDS: Final = 12 * 3600 - 900


class SqsQueue:
    """A wait longer than SQS allows is cut to its limit, so its message comes early."""

    def __init__(self, urls: Mapping[str, str]) -> None:
        self._urls = dict(urls)
        self._client = LazyClient(lambda: boto3.Session().client("sqs", config=CONFIG))

    def send(self, topic: Topic, body: str, *, delay_seconds: int = 0) -> None:
        with aws_errors(f"the {topic} queue"):
            self._client().send_message(
                QueueUrl=self._urls[topic],
                MessageBody=body,
                DelaySeconds=_whole_seconds(delay_seconds, MAX_DELAY_SECONDS),
            )

    def postpone(self, topic: Topic, receipt_handle: str, seconds: float) -> None:
        """Have a received message come back after `seconds`, unless it is deleted first."""
        with aws_errors(f"the {topic} queue"):
            self._client().change_message_visibility(
                QueueUrl=self._urls[topic],
                ReceiptHandle=receipt_handle,
                VisibilityTimeout=_whole_seconds(seconds, MAX_POSTPONE_SECONDS),
            )


def _whole_seconds(seconds: float, most: int) -> int:
    return math.ceil(min(max(seconds, 0), most))
