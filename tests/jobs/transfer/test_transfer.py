import io
import json
import stat
import zipfile
from unittest import mock

import pytest

from tests.compatibility.store import SOURCE_TOKEN, check, folder_of, set_back, stopped_portal
from tests.support.gcp import gcp_project
from tests.support.portal import LocalPortal, big_csv
from tonnage.jobs.transfer.archive import Archive
from tonnage.jobs.transfer.exporting import export_all
from tonnage.jobs.transfer.importing import import_all
from tonnage.model.errors import TransientError
from tonnage.storage.local.blobs import FolderBlobs
from tonnage.storage.local.documents import SqliteDocuments

STORE = folder_of(1) / "store.zip"


def members_of(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def contents_of(file):
    members = members_of(file)
    entries = json.loads(members["index.json"])["entries"]
    return {(each["kind"], each["name"]): each["sha256"] for each in entries}


def test_everything_moves_from_a_machine_to_aws_and_back_and_no_job_starts(
    stack, tonnage, tmp_path
):
    first, last = tmp_path / "first", tmp_path / "last"
    up, down = tmp_path / "up.zip", tmp_path / "down.zip"
    stack.drain()

    assert tonnage("import", STORE, "--data", first).status == 0
    blobs = stopped_portal(first).services.blobs
    blobs.put("exports/c/s/1/nodes.csv", b"name\n", "text/csv")
    blobs.put("uploads/c/daily.csv", b"original", "text/csv")
    assert tonnage("export", up, "--data", first, "--secrets").status == 0
    assert tonnage("import", STORE, "--stack", "other").status == 2
    assert tonnage("import", up, "--stack", "tonnage").status == 0
    assert [topic for topic in stack.stack.queue_urls if stack.stack.sqs_events(topic)] == []
    check(set_back(stack))
    assert tonnage("export", down, "--stack", "tonnage", "--secrets").status == 0
    assert tonnage("import", down, "--data", last).status == 0

    check(stopped_portal(last))
    sent = contents_of(up)
    sent["blob", "inventories/c/uploads/daily.csv"] = sent.pop(("blob", "uploads/c/daily.csv"))
    assert contents_of(down) == sent
    assert stat.S_IMODE(down.stat().st_mode) == 0o600
    csv = stack.s3.head_object(Bucket=stack.stack.bucket, Key="exports/c/s/1/nodes.csv")
    assert csv["ContentType"].startswith("text/csv")


def test_everything_moves_to_google_cloud_and_back_and_no_job_starts(tonnage, tmp_path):
    up, down = tmp_path / "up.zip", tmp_path / "down.zip"
    tonnage("import", STORE, "--data", tmp_path / "first")
    stopped_portal(tmp_path / "first").services.blobs.put("uploads/c/a.csv", b"a", "text/csv")
    tonnage("export", up, "--data", tmp_path / "first", "--secrets")

    with gcp_project() as project:
        project.subscribe("sync")
        assert tonnage("import", up, "--gcp").status == 0
        assert (project.pull("sync"), project.tasks) == ([], [])
        assert tonnage("export", down, "--gcp", "--secrets").status == 0

    sent = contents_of(up)
    sent["blob", "inventories/c/uploads/a.csv"] = sent.pop(("blob", "uploads/c/a.csv"))
    assert contents_of(down) == sent
    assert tonnage("import", down, "--data", tmp_path / "last").status == 0
    check(stopped_portal(tmp_path / "last"))


def test_secrets_are_left_out_unless_asked_for(tonnage, tmp_path):
    data, file = tmp_path / "data", tmp_path / "plain.zip"
    tonnage("import", STORE, "--data", data)

    assert "Credentials left out: 1." in tonnage("export", file, "--data", data).err
    assert SOURCE_TOKEN.encode() in b"".join(members_of(STORE).values())
    assert SOURCE_TOKEN.encode() not in b"".join(members_of(file).values())
    assert "secret" not in {kind for kind, _ in contents_of(file)}
    assert "not in the archive: 1." in tonnage("import", file, "--data", tmp_path / "new").err


def changed_index(**fields):
    def change(members):
        members["index.json"] = json.dumps(json.loads(members["index.json"]) | fields)

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda members: members.update({max(members): b"other"}), "does not match its checksum"),
        (lambda members: members.pop(min(members)), "damaged"),
        (lambda members: members.pop("index.json"), "not from `tonnage export`"),
        (changed_index(archive_format=2, entries="unknown"), "archive has format 2"),
        (changed_index(stored_format=2), "upgrade Tonnage"),
    ],
)
def test_a_damaged_or_newer_archive_is_refused_before_anything_is_written(
    tonnage, tmp_path, change, cause
):
    members = members_of(STORE)
    change(members)
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)

    result = tonnage("import", tmp_path / "bad.zip", "--data", tmp_path / "data")
    assert (result.status, cause in result.err) == (2, True), result.err
    assert not (tmp_path / "data").exists()


def test_an_archive_that_was_cut_short_is_refused(tonnage, tmp_path):
    (tmp_path / "cut.zip").write_bytes(STORE.read_bytes()[:-100])
    assert "damaged" in tonnage("import", tmp_path / "cut.zip", "--data", tmp_path / "d").err


def test_a_host_that_holds_data_is_refused_and_a_finished_import_is_not_repeated(
    local, tonnage, tmp_path
):
    local.cluster("mine")
    assert "already holds data" in tonnage("import", STORE, "--data", tmp_path / "data").err
    assert [each["name"] for each in local.items("/v1/clusters")] == ["mine"]

    tonnage("import", STORE, "--data", tmp_path / "new")
    portal = LocalPortal(tmp_path / "new")
    portal.http.put("/v1/teams", json={"rules": []})
    assert "Nothing was changed" in tonnage("import", STORE, "--data", tmp_path / "new").err
    assert portal.get("/v1/teams")["rules"] == []


def test_an_import_that_keeps_failing_resumes_and_never_shows_part_of_a_snapshot(tonnage, tmp_path):
    data, written, real = tmp_path / "data", [], SqliteDocuments.put_many
    failing = ["/pages/", "/snapshots", "clusters"]

    def put_many(self, partition, documents):
        if failing and failing[0] in partition:
            raise TransientError("storage_unavailable", f"no room for {failing.pop(0)}")
        real(self, partition, documents)
        written.append(partition)

    with mock.patch.object(SqliteDocuments, "put_many", put_many):
        for _ in range(3):
            assert "again to resume" in tonnage("import", STORE, "--data", data).err
            assert LocalPortal(data).items("/v1/clusters") == []
        tonnage("export", tmp_path / "other.zip", "--data", data)
        assert "another archive" in tonnage("import", tmp_path / "other.zip", "--data", data).err
        assert "Finished importing" in tonnage("import", STORE, "--data", data).err

    check(stopped_portal(data))
    first_manifest = next(n for n, name in enumerate(written) if name.endswith("/snapshots"))
    pages = {name for _, name in contents_of(STORE) if "/pages/" in name}
    assert len(pages) == 2
    assert pages <= set(written[:first_manifest])


def test_an_export_under_way_leaves_out_snapshots_that_come_or_go(local, tmp_path):
    cluster, real = local.cluster(), FolderBlobs.keys
    for workloads in (10, 20):
        local.upload(cluster, big_csv(workloads))
    oldest = local.services.snapshots.newest(cluster.rpartition("/")[2], limit=2)[1]

    def keys(self, prefix):
        if not prefix:
            local.services.snapshots.remove(oldest.snapshot.cluster_id, oldest.snapshot.id)
            local.upload(cluster, big_csv(30))
        return real(self, prefix)

    with mock.patch.object(FolderBlobs, "keys", keys):
        export_all(local.services, file := io.BytesIO(), with_secrets=False)
    copy = LocalPortal(tmp_path / "copy")
    import_all(copy.services, Archive(file))

    assert [each["totals"]["cost"] for each in copy.items(f"{cluster}/snapshots")] == [2 * 730]
    assert len(copy.items(f"{cluster}/snapshots/latest/workloads")) == 20


def test_a_partition_longer_than_a_batch_is_copied_whole(local, tmp_path):
    local.services.records.create_many("long", [(f"{n:03}", n) for n in range(150)])
    export_all(local.services, file := io.BytesIO(), with_secrets=False)
    copy = LocalPortal(tmp_path / "copy").services
    import_all(copy, Archive(file))
    assert [each.value for each in copy.records.query("long", int)] == list(range(150))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["new.zip"], "name one host"),
        (["new.zip", "--data", "data", "--gcp"], "name one host"),
        (["new.zip", "--data", "typo"], "holds no Tonnage data"),
        (["new.zip", "--gcp"], "needs TONNAGE_PROJECT"),
        (["old.zip", "--data", "data"], "old.zip exists"),
    ],
)
def test_a_mistaken_export_leaves_no_file_and_replaces_none(
    local, tonnage, tmp_path, monkeypatch, arguments, cause
):
    local.cluster()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TONNAGE_PROJECT", raising=False)
    (tmp_path / "old.zip").write_text("kept")

    assert cause in tonnage("export", *arguments).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "old.zip"]
    assert (tmp_path / "old.zip").read_text() == "kept"
