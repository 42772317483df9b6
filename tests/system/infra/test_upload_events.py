import json

from aws_lambda_powertools.utilities.data_classes import S3Event, SQSEvent

from tests.support.stack import deployed_stack
from tonnage.storage.aws.blobs import S3Blobs


def test_only_an_object_under_uploads_reaches_the_sync_function():
    with deployed_stack() as stack:
        blobs = S3Blobs(stack.bucket)
        blobs.put("uploads/c1/my file.csv", b"first", "text/csv")
        blobs.put("results/c1/my file.csv", b"outcome", "application/json")
        greeting, upload = (
            json.loads(record.body)
            for event in stack.sqs_events("sync")
            for record in SQSEvent(event).records
        )
        assert greeting["Event"] == "s3:TestEvent"
        event = S3Event(upload)
        assert event.object_key == "uploads/c1/my file.csv"
        assert (
            blobs.get(event.object_key, version=event.record.s3.get_object.version_id) == b"first"
        )
        assert stack.sqs_events("allocate") == []
        assert stack.handlers["sync"] == "functions.sync.handler.handler"
