"""The messages that SQS set aside, and what a worker will do with one that comes back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final, NamedTuple

import msgspec

from tonnage.jobs.engine.services import Services
from tonnage.jobs.messages import Envelope
from tonnage.storage.aws.clients import aws_errors

if TYPE_CHECKING:
    from mypy_boto3_sqs import SQSClient

# Without a wait, SQS asks only some of its servers and can miss messages.
WAIT_SECONDS: Final = 2
_HOLD_SECONDS: Final = 300


class Letter(NamedTuple):
    id: str
    body: str
    receipt: str


class DeadLetters:
    def __init__(self, sqs: "SQSClient", topic: str, queue_url: str) -> None:
        self._sqs = sqs
        self._name = f"the dead-letter queue of {topic}"
        self._held: dict[str, Letter] = {}
        with aws_errors(self._name):
            reply = self._sqs.get_queue_attributes(
                QueueUrl=queue_url, AttributeNames=["RedrivePolicy"]
            )
            arn = msgspec.json.decode(reply["Attributes"]["RedrivePolicy"])["deadLetterTargetArn"]
            self._url = self._sqs.get_queue_url(QueueName=arn.rpartition(":")[2])["QueueUrl"]

    @contextmanager
    def held(self) -> Iterator[Iterator[Letter]]:
        """Each letter once. Those that were not deleted show again afterwards."""
        with aws_errors(self._name):
            try:
                yield self._receive()
            finally:
                for letter in self._held.values():
                    self._sqs.change_message_visibility(
                        QueueUrl=self._url, ReceiptHandle=letter.receipt, VisibilityTimeout=0
                    )

    def delete(self, letter: Letter) -> None:
        self._sqs.delete_message(QueueUrl=self._url, ReceiptHandle=letter.receipt)
        del self._held[letter.id]

    def _receive(self) -> Iterator[Letter]:
        while messages := self._sqs.receive_message(
            QueueUrl=self._url,
            MaxNumberOfMessages=10,
            WaitTimeSeconds=WAIT_SECONDS,
            VisibilityTimeout=_HOLD_SECONDS,
        ).get("Messages"):
            letters = [Letter(m["MessageId"], m["Body"], m["ReceiptHandle"]) for m in messages]
            new = [letter for letter in letters if letter.id not in self._held]
            self._held |= {letter.id: letter for letter in letters}
            yield from new


def fate_of(services: Services, body: str) -> str | None:
    """`None` for a message that no worker could read."""
    try:
        envelope = msgspec.json.decode(body, type=Envelope)
    except msgspec.DecodeError:
        return None
    if envelope.job_id:
        return _fate_of_job(services, envelope.job_id)
    if envelope.timer:
        return f"the {envelope.timer} timer fires again"
    if keys := ", ".join(record.s3.object.key for record in envelope.records):
        return f"{keys} is read, unless it has a job past its deadline; see results/"
    return "a message that asks for nothing is dropped"


def _fate_of_job(services: Services, job_id: str) -> str:
    stored = services.jobs.find(job_id)
    if stored is None:
        return f"job {job_id} no longer exists; nothing runs"
    job = stored.value
    name = f"{job.kind} job {job.id}" + (f" of cluster {job.cluster_id}" if job.cluster_id else "")
    if job.finished:
        return f"{name} has already {job.status}; nothing runs again"
    if services.now() >= job.deadline:
        return (
            f"{name} passed its deadline at {job.deadline:%Y-%m-%d %H:%M} UTC; "
            "it is closed without running, so start it again"
        )
    return f"{name} goes on from where it stopped"
