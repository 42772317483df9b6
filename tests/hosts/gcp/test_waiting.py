"""Pub/Sub cannot make a message wait, and jobs must."""

import base64
from datetime import UTC, datetime, timedelta
from unittest import mock

import msgspec
import pytest
from msgspec.structs import replace

from tests.support.gcp import gcp_project
from tests.support.portal import Clock
from tonnage.hosts.gcp.push import Pushed, consume
from tonnage.jobs.engine.submit import draft, send
from tonnage.jobs.steps import TIMERS
from tonnage.model.errors import TransientError


@pytest.fixture
def project():
    with gcp_project() as project:
        project.subscribe("discover")
        project.host.services.now = Clock()
        yield project


def next_message(project):
    project.run_tasks(ahead=timedelta(days=1))
    [message] = project.pull("discover")
    return msgspec.convert(message, Pushed)


def seconds_to_wait(project):
    [task] = project.tasks
    return (task["due"] - datetime.now(UTC)).total_seconds()


def queued(project, **fields):
    services = project.host.services
    job = services.jobs.add(replace(draft(services, "discovery", None, "discover"), **fields))
    send(services, job)
    return job


def in_minutes(minutes):
    return datetime.now(UTC) + timedelta(minutes=minutes)


def test_a_job_that_resumes_later_is_published_then_and_not_before(project):
    job = queued(project, resume_at=in_minutes(40))
    assert project.pull("discover") == []
    assert seconds_to_wait(project) == pytest.approx(2400, abs=30)
    consume(project.host, "discover", next_message(project))
    assert project.host.services.jobs.find(job.id).value.attempt == 1


def test_a_message_waits_for_a_held_job_however_often_and_then_runs_it(project):
    job = queued(project, lease_until=in_minutes(10))
    for _ in range(25):
        consume(project.host, "discover", next_message(project))
        assert seconds_to_wait(project) == pytest.approx(120, abs=30)
    project.host.services.now.advance(minutes=11)
    consume(project.host, "discover", next_message(project))
    assert project.host.services.jobs.find(job.id).value.attempt == 1
    assert project.pull("discover-dead-letters") == []


def test_a_wait_of_nothing_is_still_a_second(project):
    project.host.queue.send("discover", '{"timer": "discover"}')
    message, before = next_message(project), datetime.now(UTC)
    with mock.patch.dict(TIMERS, discover=mock.Mock(side_effect=TransientError("busy", "busy", 0))):
        consume(project.host, "discover", message)
    assert project.tasks[0]["due"] - before >= timedelta(seconds=1)


def test_a_message_that_nothing_can_handle_is_set_aside_whole_at_its_twentieth_delivery(project):
    project.host.queue.send("discover", "not JSON")
    for _ in range(20):
        assert project.pull("discover-dead-letters") == []
        consume(project.host, "discover", next_message(project))
    [letter] = project.pull("discover-dead-letters")
    assert (base64.b64decode(letter["data"]), project.tasks) == (b"not JSON", [])


def test_a_message_that_cannot_be_copied_for_later_is_not_acknowledged(project):
    queued(project, lease_until=in_minutes(10))
    project.outages["cloudtasks"] = 403
    with pytest.raises(TransientError, match=r"access to the Cloud Tasks queue .* was denied"):
        consume(project.host, "discover", next_message(project))
