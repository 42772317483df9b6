"""A user's view of a deployment: an HTTP client, and a way to let the workers catch up."""

import base64
import hashlib
import importlib
import json
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import get_args
from unittest import mock

import boto3
import httpx
import requests
from msgspec.structs import replace

from tests.support.roles import Roles
from tests.support.stack import deployed_stack
from tonnage.hosts import aws
from tonnage.hosts.local.server import local_api
from tonnage.hosts.local.site import BASE_URL, Access, Site
from tonnage.jobs.messages import deliver
from tonnage.model.jobs import Topic
from tonnage.wiring import local_host

SMALL = (Path(__file__).parents[2] / "examples" / "small.csv").read_bytes()
LAMBDA_PAYLOAD_BYTES = 6 * 1024**2
CONTEXT = SimpleNamespace(
    function_name="tonnage",
    memory_limit_in_mb=1024,
    invoked_function_arn="arn:aws:lambda:us-east-1:123456789012:function:tonnage",
    aws_request_id="00000000-0000-0000-0000-000000000000",
)


class Clock:
    """The real time, plus whatever a test adds."""

    def __init__(self):
        self.ahead = timedelta()

    def __call__(self):
        return datetime.now(UTC) + self.ahead

    def advance(self, **time):
        self.ahead += timedelta(**time)


class Portal:
    def __init__(self, http):
        self.http = http

    def drain(self):
        """A real server's workers need no help."""

    def get(self, path, **query):
        reply = self.http.get(path, params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def items(self, path, **query):
        page = self.get(path, **query)
        items = page["items"]
        while page["next"]:
            page = self.get(path, **query, cursor=page["next"])
            items += page["items"]
        return items

    def cluster(self, name="prod", **settings):
        """Make a cluster and return its path."""
        reply = self.http.post("/v1/clusters", json={"name": name, **settings})
        assert reply.status_code == 201, reply.text
        return f"/v1/clusters/{reply.json()['id']}"

    def send(self, cluster, data=SMALL, headers=None, **query):
        headers = {"Content-Type": "text/csv"} | (headers or {})
        return self.http.post(f"{cluster}/uploads", content=data, params=query, headers=headers)

    def upload(self, cluster, data=SMALL, **query):
        """Upload a file and return its job once that has ended."""
        reply = self.send(cluster, data, **query)
        assert reply.status_code == 202, reply.text
        return self.ended(reply.headers["Location"])

    def ended(self, job_path, seconds=60):
        deadline = time.monotonic() + seconds
        while True:
            self.drain()
            job = self.get(job_path)
            if job["status"] in ("succeeded", "failed"):
                return job
            assert time.monotonic() < deadline, job
            time.sleep(0.02)

    def follow(self, method, url, data=None):
        """Use a presigned URL."""
        return self.http.request(method, url, content=data)


class LocalPortal(Portal):
    """The one-machine host in this process, with its workers run by hand."""

    def __init__(self, folder, **access):
        self.host = local_host(folder, BASE_URL.get)
        self.services = self.host.services
        self.clock = self.services.now = Clock()
        access = Access(**access)
        site = Site(self.host, local_api(self.services, access), access, lambda: None)
        transport = httpx.WSGITransport(app=site)
        super().__init__(httpx.Client(transport=transport, base_url="http://127.0.0.1"))

    def work_once(self, topic):
        """Deliver one message. Returns how long it asked to wait, or `None`."""
        delivery = self.host.queue.receive(topic, 600)
        assert delivery, f"the {topic} queue is empty"
        return self._deliver(topic, delivery)

    def drain(self):
        """Postponed messages come back at once, one time each."""
        self.host.queue.release_all()
        while waiting := [
            (t, d) for t in get_args(Topic) if (d := self.host.queue.receive(t, 600))
        ]:
            for topic, delivery in waiting:
                self._deliver(topic, delivery)

    def _deliver(self, topic, delivery):
        wait = deliver(self.services, topic, delivery.body)
        if wait is None:
            self.host.queue.acknowledge(delivery.id)
        return wait


class AwsPortal(Portal):
    """The real handlers on moto, called with AWS's events and held to their roles."""

    def __init__(self, stack):
        self.stack = stack
        self.s3 = boto3.client("s3")
        self.services = aws.host().services
        self.clock = self.services.now = Clock()
        # The tests' sources are on loopback, which a deployed function refuses.
        self.services.tuning = replace(self.services.tuning, allow_loopback=True)
        self.roles = Roles(stack.template)
        self.authorizer = {"iam": {"userArn": "arn:aws:iam::123456789012:user/portal"}}
        transport = httpx.MockTransport(self._through_the_gateway)
        super().__init__(httpx.Client(transport=transport, base_url="https://127.0.0.1"))

    def invoke(self, topic, event):
        """Returns whether the message was dealt with, and so deleted."""
        failures = self._call(self.stack.handlers[topic], event)["batchItemFailures"]
        if not failures:
            boto3.client("sqs").delete_message(
                QueueUrl=self.stack.queue_urls[topic],
                ReceiptHandle=event["Records"][0]["receiptHandle"],
            )
        return not failures

    def drain(self):
        while events := [(t, e) for t in self.stack.handlers for e in self.stack.sqs_events(t)]:
            for topic, event in events:
                self.invoke(topic, event)

    def follow(self, method, url, data=None):
        # moto answers for `requests`, but not for httpx.
        return requests.request(method, url, data=data, timeout=10)

    def _call(self, handler, event):
        module, _, function = handler.rpartition(".")
        with self.roles.held_to(handler):
            return getattr(importlib.import_module(module), function)(event, CONTEXT)

    def _through_the_gateway(self, request):
        function = "slack" if request.url.path.startswith("/slack/") else "api"
        answer = self._call(f"functions.{function}.handler.handler", self._event(request))
        assert len(json.dumps(answer)) <= LAMBDA_PAYLOAD_BYTES
        body = answer["body"]
        content = base64.b64decode(body) if answer["isBase64Encoded"] else body.encode()
        return httpx.Response(answer["statusCode"], headers=answer["headers"], content=content)

    def _event(self, request):
        body = request.read()
        is_text = request.headers.get("content-type", "").startswith(("text/", "application/json"))
        event = {
            "version": "2.0",
            "routeKey": f"{request.method} /v1/{{proxy+}}",
            "rawPath": request.url.raw_path.decode().partition("?")[0],
            "rawQueryString": request.url.query.decode(),
            "headers": dict(request.headers),
            "requestContext": {
                "http": {"method": request.method, "path": request.url.path},
                "requestId": "JKJaXmPLvHcESHA=",
                "stage": "$default",
                "authorizer": self.authorizer,
            },
            "isBase64Encoded": bool(body) and not is_text,
        }
        if request.url.params:
            event["queryStringParameters"] = dict(request.url.params)
        if body:
            event["body"] = (body if is_text else base64.b64encode(body)).decode(errors="replace")
        return event


@contextmanager
def aws_portal(**parameters):
    with deployed_stack(**parameters) as stack, mock.patch.dict("os.environ", stack.environment):
        aws.host.cache_clear()
        aws._secret.cache_clear()
        importlib.import_module("functions.api.handler").api.cache_clear()
        yield AwsPortal(stack)


def big_csv(workloads, namespaces=7):
    """Equal workloads, ten to a $1 node, with names that do not compress."""
    nodes = "".join(f"n{i},1,10,40\n" for i in range(workloads // 10))
    rows = "".join(
        f"ns{i % namespaces},{hashlib.sha512(bytes(str(i), 'ascii')).hexdigest()},n{i // 10},1,4\n"
        for i in range(workloads)
    )
    return (
        f"[nodes]\nname,hourly_cost,cpu,memory_gib\n{nodes}"
        f"[workloads]\nnamespace,name,node,cpu_request,memory_request_gib\n{rows}"
    ).encode()
