from unittest import mock

import pytest

from tests.support.portal import SMALL, big_csv
from tonnage.allocation import document
from tonnage.jobs.snapshots import allocate
from tonnage.jobs.steps import WORKER
from tonnage.model.errors import TransientError
from tonnage.storage.ports import Document

OUTAGE = TransientError("storage_unavailable", "the store is down")


class Killed(BaseException):
    pass


def before(target, name, action):
    """Run `action` just before the next call of a method."""
    real, pending = getattr(target, name), [action]

    def call(*arguments, **options):
        if pending:
            pending.pop()()
        return real(*arguments, **options)

    return mock.patch.object(target, name, call)


def pages(portal):
    return [name for name in portal.services.records.partitions() if "/pages/" in name]


@pytest.mark.parametrize("headers", [None, {"Idempotency-Key": "k"}])
def test_when_the_send_fails_repeating_the_request_sends_the_same_job(local, headers):
    cluster = local.cluster()
    with mock.patch.object(local.services.queue, "send", side_effect=OUTAGE):
        reply = local.send(cluster, headers=headers)
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "2")

    job = local.upload(cluster, headers=headers)
    assert local.items(f"{cluster}/jobs") == [job]
    assert local.get(cluster)["cost"] == 575.24


def test_a_delete_whose_send_failed_can_be_repeated(local):
    cluster = local.cluster()
    local.upload(cluster)
    with mock.patch.object(local.services.queue, "send", side_effect=OUTAGE):
        assert local.http.delete(cluster).status_code == 503
    assert local.http.delete(cluster).status_code == 204
    local.drain()
    assert pages(local) == []


def test_a_passing_failure_is_tried_again_no_sooner_than_the_service_asks(local):
    cluster = local.cluster()
    job_path = local.send(cluster).headers["Location"]
    busy = TransientError("storage_unavailable", "slow down", retry_after_seconds=90)
    with mock.patch.object(local.services.blobs, "get", side_effect=busy):
        assert local.work_once("allocate") == 90
    assert local.get(job_path)["error"] is None
    assert local.ended(job_path)["status"] == "succeeded"


@pytest.mark.parametrize(
    ("fault", "code"), [(OUTAGE, "storage_unavailable"), (KeyError("x"), "internal_error")]
)
def test_a_lasting_failure_ends_the_job_and_leaves_the_last_snapshot(local, fault, code):
    cluster = local.cluster()
    local.upload(cluster)
    with mock.patch.object(local.services.snapshots, "publish", side_effect=fault):
        job = local.upload(cluster, big_csv(10))

    assert (job["status"], job["error"]["code"], job["attempt"]) == ("failed", code, 5)
    view = local.get(cluster)
    assert (view["cost"], view["last_error"]["code"]) == (575.24, code)
    assert len(pages(local)) == 1
    local.upload(cluster)
    assert local.get(cluster)["last_error"] is None


def test_a_job_that_kills_its_workers_does_not_run_for_ever(local):
    job_path = local.send(local.cluster()).headers["Location"]
    for _ in range(5):
        with mock.patch.object(document, "build_result", side_effect=Killed), pytest.raises(Killed):
            local.drain()
        local.clock.advance(minutes=10, seconds=1)
    assert local.ended(job_path)["error"]["code"] == "worker_lost"


def test_a_job_past_its_deadline_reads_as_failed_and_stays_so(local):
    cluster = local.cluster()
    job_path = local.send(cluster).headers["Location"]
    local.clock.advance(hours=2)
    assert local.get(job_path)["error"]["code"] == "deadline_exceeded"
    assert local.ended(job_path)["error"]["code"] == "deadline_exceeded"
    assert local.items(f"{cluster}/snapshots") == []


def test_a_job_whose_snapshot_is_out_has_succeeded_even_if_its_worker_died(local):
    job_path = local.send(local.cluster()).headers["Location"]
    with mock.patch.object(allocate, "succeeded", side_effect=Killed), pytest.raises(Killed):
        local.drain()
    local.clock.advance(hours=2)
    assert local.get(job_path)["status"] == "succeeded"


@pytest.mark.parametrize(("part", "method"), [("pages", "write"), ("snapshots", "publish")])
def test_a_slow_attempt_that_is_overtaken_leaves_nothing_of_its_own(local, part, method):
    cluster = local.cluster()
    job_id = local.send(cluster).json()["id"]

    def overtake():
        local.clock.advance(minutes=11)
        local.http.patch(cluster, json={"prices": {"m5.large": 1}})
        WORKER.work(local.services, "allocate", job_id)

    with before(getattr(local.services, part), method, overtake):
        local.drain()

    [snapshot] = local.items(f"{cluster}/snapshots")
    rows = local.items(f"{cluster}/snapshots/latest/workloads")
    assert round(sum(row["cost"] for row in rows), 2) == snapshot["totals"]["cost"] == 1235.16
    assert len(pages(local)) == 1


def test_a_late_job_does_not_hide_a_newer_snapshot(local):
    cluster = local.cluster()
    ids = [local.send(cluster, data).json()["id"] for data in (big_csv(10), SMALL)]
    for job_id in reversed(ids):
        WORKER.work(local.services, "allocate", job_id)
    assert [each["totals"]["cost"] for each in local.items(f"{cluster}/snapshots")] == [575.24, 730]


def test_a_worker_leaves_nothing_behind_in_a_cluster_deleted_under_it(local):
    cluster = local.cluster()
    local.send(cluster, big_csv(20_000))

    def delete():
        local.http.delete(cluster)
        local.work_once("allocate")

    with before(local.services.pages, "write", delete):
        local.drain()
    assert pages(local) == list(local.services.blobs.keys("")) == []


def test_a_record_from_a_newer_release_is_refused_and_not_misread(local):
    local.services.documents.put("clusters", Document("new", b"?", format=2))
    assert local.http.get("/v1/clusters/new").json()["code"] == "newer_format"
