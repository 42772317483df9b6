import pytest

from tests.support.portal import SMALL

NO_PRICES = b"[workloads]\nnamespace,name,cpu_request,memory_request_gib\nshop,web,1,2\n"


def test_a_new_cluster_is_active_and_has_no_cost(portal):
    cluster = portal.cluster("prod")
    view = portal.get(cluster)
    assert (view["name"], view["active"], view["method"]) == ("prod", True, "requests")
    assert (view["cost"], view["last_synced_at"], view["last_error"]) == (None, None, None)
    assert portal.http.get(f"{cluster}/snapshots/latest").json()["code"] == "snapshot_not_found"


def test_a_snapshot_without_prices_is_not_a_cost_of_zero(local):
    cluster = local.cluster()
    job = local.upload(cluster, NO_PRICES)
    view = local.get(cluster)
    assert (view["cost"], view["totals"]["priced"]) == (None, False)
    assert view["last_synced_at"] == job["at"]


def test_settings_apply_to_the_next_snapshot_and_leave_the_last_alone(local):
    cluster = local.cluster()
    local.upload(cluster)
    changes = {"prices": {"m5.large": 1.0}, "system_namespaces": []}
    assert local.http.patch(cluster, json=changes).json()["cost"] == 575.24

    local.upload(cluster)
    totals = local.get(f"{cluster}/snapshots/latest")["totals"]
    assert (totals["cost"], totals["overhead_cost"]) == (1235.16, 0)  # 140.16 + 365 + 730
    assert local.get(cluster)["name"] == "prod"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_saved_on_windows_is_read(local, encoding):
    reply = local.http.post("/v1/clusters", content='{"name": "größe"}'.encode(encoding))
    assert (reply.status_code, reply.json()["name"]) == (201, "größe")


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ("{}", 422, "name"),
        ('{"name": " "}', 422, "name"),
        ('{"name": "a", "prices": {"m5.large": -1}}', 422, "prices"),
        ('{"name": "a", "prices": {"m5.large": 1, "M5.Large": 2}}', 422, "twice"),
        ('{"name": "a", "method": "vibes"}', 422, "method"),
        ('{"name": "a", "activ": false}', 422, "activ"),
        ("name=a", 400, "not JSON"),
        (b'{"name": "\xff"}', 400, "UTF-8"),
        ('{"name": "%s"}' % ("a" * 300_000), 413, "256 KB"),
    ],
    ids=range(9),
)
def test_a_bad_cluster_is_refused_by_name_and_not_saved(local, body, status, named):
    reply = local.http.post("/v1/clusters", content=body)
    assert reply.status_code == reply.json()["status"] == status
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert named in reply.json()["detail"]
    assert local.items("/v1/clusters") == []


def test_clusters_are_paged_by_name(local):
    for name in "cabb":
        local.cluster(name)
    assert [each["name"] for each in local.items("/v1/clusters", limit=1)] == list("abbc")


def test_a_repeated_request_makes_one_cluster(local):
    for _ in range(2):
        local.http.post("/v1/clusters", json={"name": "a"}, headers={"Idempotency-Key": "k"})
    other = {"name": "a", "method": "capacity"}
    reply = local.http.post("/v1/clusters", json=other, headers={"Idempotency-Key": "k"})
    assert reply.json()["code"] == "idempotency_key_reused"
    assert len(local.items("/v1/clusters")) == 1


def test_deleting_a_cluster_hides_it_at_once_and_purges_only_its_data(portal):
    kept, gone = portal.cluster("kept"), portal.cluster("gone")
    portal.upload(kept)
    job = portal.upload(gone)
    portal.follow("PUT", portal.http.post(f"{gone}/upload-urls").json()["url"], SMALL)
    portal.drain()
    portal.send(gone)

    assert portal.http.delete(gone).status_code == 204
    for path in (gone, f"{gone}/snapshots/latest", f"/v1/jobs/{job['id']}"):
        assert portal.http.get(path).status_code == 404
    assert {each["cluster_name"] for each in portal.items("/v1/findings")} == {"kept"}

    portal.drain()
    stored = [*portal.services.records.partitions(), *portal.services.blobs.keys("")]
    assert [name for name in stored if job["cluster_id"] in name] == []
    assert [each["cost"] for each in portal.items("/v1/clusters")] == [575.24]
    assert portal.http.delete(gone).status_code == 404


def test_snapshots_expire_only_under_a_retention(local):
    cluster = local.cluster()
    for _ in range(3):
        local.upload(cluster)
        local.clock.advance(days=20)
    assert len(local.items(f"{cluster}/snapshots")) == 3

    local.http.patch(cluster, json={"retention_days": 30})
    local.upload(cluster)
    assert len(local.items(f"{cluster}/snapshots")) == 2
    assert len(list(local.services.blobs.keys("inventories/"))) == 2


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v1/nothing", 404, "route_not_found"),
        ("PUT", "/v1/clusters", 405, "method_not_allowed"),
        ("GET", "/v1/clusters/" + "x" * 3000, 404, "cluster_not_found"),
        ("GET", "/v1/jobs/%00", 404, "job_not_found"),
        ("GET", "/v1/clusters?limit=1001", 400, "invalid_query"),
        ("GET", "/v1/clusters?limit=0", 400, "invalid_query"),
        ("GET", "/v1/clusters?cursor=abc", 400, "invalid_cursor"),
        ("GET", "/v1/findings?cursor=~abc", 400, "invalid_cursor"),
        ("GET", "/v1/findings?cluster=nowhere", 404, "cluster_not_found"),
    ],
    ids=range(9),
)
def test_a_wrong_request_gets_a_stable_code(local, method, path, status, code):
    reply = local.http.request(method, path)
    assert (reply.status_code, reply.json()["code"]) == (status, code)
