"""A Google Cloud project on loopback.

Firestore and Pub/Sub are Google's emulators. Cloud Storage, Secret Manager, Cloud Tasks and signing
have none, so a server here stands for them, and holds each function to `infra/gcp/grants.yaml`.
"""

import base64
import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import get_args
from unittest import mock

import httpx
import yaml
from flask import Flask, abort, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.support.gcp_emulators import emulators
from tests.support.gcp_routing import routed, signed_in
from tests.support.gcp_secrets import SecretManager
from tests.support.gcp_storage import Bucket, signature
from tonnage.model.jobs import Topic
from tonnage.wiring import gcp_host

GRANTS = yaml.safe_load((Path(__file__).parents[2] / "infra" / "gcp" / "grants.yaml").read_text())
TOPICS = [topic.replace("_", "-") for topic in get_args(Topic)]


class Project:
    def __init__(self, http):
        self.id, self._http = f"test-{uuid.uuid4().hex[:12]}", http
        self._pubsub = f"http://{emulators()['PUBSUB_EMULATOR_HOST']}"
        self.tasks, self.denied, self.slack_posts = [], [], []
        # Each service that is down, with the status that it answers.
        self.outages = {}
        self.bucket = Bucket(f"{self.id}-data", self._allow, self.announce)
        self.secrets = SecretManager(self._allow)
        self.app = Flask(__name__)
        self.app.url_map.merge_slashes = False
        self.app.register_blueprint(self.bucket.routes)
        self.app.register_blueprint(self.secrets.routes)
        self.app.post("/cloudtasks/v2/<path:queue>/tasks")(self._create_task)
        self.app.post("/iamcredentials/v1/projects/-/serviceAccounts/<who>:signBlob")(self._sign)
        self.app.post("/slack")(self._receive_slack)
        self.app.before_request(self._fail_if_down)
        self.app.register_error_handler(HTTPException, _google_error)
        for topic in TOPICS:
            self.pubsub("PUT", f"topics/tonnage-{topic}")
            self.pubsub("PUT", f"topics/tonnage-{topic}-dead-letters")
            self.subscribe(f"{topic}-dead-letters")

    def environment(self, function):
        return emulators() | {
            "TONNAGE_PROJECT": self.id,
            "TONNAGE_REGION": "europe-west1",
            "TONNAGE_NAME": "tonnage",
            "TONNAGE_BUCKET": self.bucket.name,
            "TONNAGE_SERVICE_ACCOUNT": f"{function}@{self.id}.iam.gserviceaccount.com",
            "DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA": "true",
        }

    def pubsub(self, method, path, **body):
        url = f"{self._pubsub}/v1/projects/{self.id}/{path}"
        return self._http.request(method, url, json=body).raise_for_status().json()

    def subscribe(self, topic, **options):
        name = f"projects/{self.id}/topics/tonnage-{topic}"
        self.pubsub("PUT", f"subscriptions/{topic}", topic=name, ackDeadlineSeconds=600, **options)

    def pull(self, topic):
        """The waiting messages, as a push would carry them."""
        reply = self.pubsub(
            "POST", f"subscriptions/{topic}:pull", maxMessages=100, returnImmediately=True
        )
        return [each["message"] for each in reply.get("receivedMessages", [])]

    def announce(self, **attributes):
        self.pubsub("POST", "topics/tonnage-sync:publish", messages=[{"attributes": attributes}])

    def run_tasks(self, ahead=timedelta()):
        """Make the request of each task that is due."""
        for task in [each for each in self.tasks if each["due"] <= datetime.now(UTC) + ahead]:
            self.tasks.remove(task)
            url = routed(task["url"], self._pubsub).replace("/pubsub/", "/", 1)
            body = base64.b64decode(task["body"])
            self._http.post(url, content=body, headers=task["headers"]).raise_for_status()

    def follow(self, method, url, data=None):
        """Use a signed URL."""
        return self._http.request(method, routed(url, self.url), content=data)

    def _allow(self, action, name, caller=None):
        function = (caller or request.authorization.token).partition("@")[0]
        if function == "owner":
            return
        prefixes = GRANTS[function].get(action, [])
        if action.endswith("_secrets"):
            prefixes = [f"tonnage/{each}".replace("/", "__") for each in prefixes]
        if not name.startswith(tuple(prefixes)):
            self.denied.append((function, action, name))
            abort(403, f"{function} may not {action} {name}")

    def _create_task(self, queue):
        assert queue == f"projects/{self.id}/locations/europe-west1/queues/tonnage-waiting"
        task = request.json["task"]
        assert (
            task["httpRequest"]["oauthToken"]["serviceAccountEmail"] == request.authorization.token
        )
        self.tasks.append(
            task["httpRequest"] | {"due": datetime.fromisoformat(task["scheduleTime"])}
        )
        return task

    def _sign(self, who):
        if who != request.authorization.token:
            abort(403, "an account may sign only as itself")
        signed = signature(who, base64.b64decode(request.json["payload"]))
        return {"keyId": "1", "signedBlob": base64.b64encode(signed).decode()}

    def _receive_slack(self):
        self.slack_posts.append(request.get_json(force=True))
        return "ok"

    def _fail_if_down(self):
        if status := self.outages.get(request.path.split("/")[1]):
            abort(status)


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


def _google_error(error):
    return {"error": {"code": error.code, "message": error.description}}, error.code


@contextmanager
def gcp_project():
    """Yields a `Project` whose `host` has the real adapters, signed in as its owner."""
    with httpx.Client(timeout=60, trust_env=False) as http:
        project = Project(http)
        server = make_server("127.0.0.1", 0, project.app, threaded=True, request_handler=_Quiet)
        project.url = f"http://127.0.0.1:{server.port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        settings = project.environment("owner")
        try:
            with (
                mock.patch.dict("os.environ", settings),
                signed_in(settings["TONNAGE_SERVICE_ACCOUNT"], project.url),
            ):
                project.host = gcp_host()
                yield project
        finally:
            server.shutdown()
            thread.join()
