"""A worker function: SQS records in, the ones that must come again out."""

from collections.abc import Callable

from aws_lambda_powertools.metrics import MetricUnit, single_metric
from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.batch.types import PartialItemFailureResponse
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from tonnage.hosts.aws import Event, host, logger
from tonnage.hosts.logs import correlated
from tonnage.jobs.messages import deliver
from tonnage.model.errors import TransientError
from tonnage.model.jobs import Job, Topic


def worker(topic: Topic) -> Callable[[Event, LambdaContext], PartialItemFailureResponse]:
    """The handler of the function that works this queue."""

    def handle(record: SQSRecord) -> None:
        # Work that a timer or an object starts has no request to be named after.
        with correlated(record.message_id):
            wait = deliver(host().services, topic, record.body, _measure)
        if wait is not None:
            # Left alone, the message would stay hidden for the queue's whole visibility timeout.
            host().queue.postpone(topic, record.receipt_handle, wait)
            raise TransientError("postponed", f"the message comes again in {wait:.0f} s")

    @logger().inject_lambda_context
    def handler(event: Event, context: LambdaContext) -> PartialItemFailureResponse:
        processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
        return process_partial_response(event, handle, processor, context)

    return handler


def _measure(job: Job) -> None:
    """Each combination of dimensions is billed as a metric, so none names a cluster."""
    _emit("JobsEnded", MetricUnit.Count, 1, kind=job.kind, status=job.status)
    if job.status == "failed":
        # An alarm watches one metric, and cannot add up a dimension.
        _emit("JobsFailed", MetricUnit.Count, 1)
    elif job.started_at and job.finished_at:
        seconds = (job.finished_at - job.started_at).total_seconds()
        _emit("JobDuration", MetricUnit.Seconds, max(seconds, 0), kind=job.kind)


def _emit(name: str, unit: MetricUnit, value: float, **dimensions: str) -> None:
    with single_metric(name, unit, value) as metric:
        for dimension, text in dimensions.items():
            metric.add_dimension(dimension, text)
