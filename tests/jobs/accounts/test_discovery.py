import json
from datetime import timedelta

import boto3
import pytest

from tests.support.aws_clouds import EXTERNAL_ID, LINKED_ACCOUNT, role_arn, watched_aws
from tests.support.google import PROJECT, error, google_cloud, key_file
from tests.support.portal import SMALL
from tests.support.prometheus import running
from tests.support.shop import END, at_the_end, shop
from tests.support.stack import Template

OTHER_ACCOUNT = "444455556666"
REGIONS = ["us-east-1", "eu-west-1"]


@pytest.fixture
def cloud(aws):
    with watched_aws() as watched:
        yield watched


@pytest.fixture
def google():
    with google_cloud() as server:
        yield server


def link(portal, **body):
    reply = portal.http.post("/v1/accounts", json=body)
    assert reply.status_code == 201, reply.text
    return reply.json()


def link_aws(portal, account=LINKED_ACCOUNT, **more):
    settings = {"role_arn": role_arn(account), "external_id": EXTERNAL_ID, "regions": REGIONS}
    return link(portal, cloud="aws", **settings | more)


def link_gcp(portal, **more):
    return link(portal, cloud="gcp", project_id=PROJECT, service_account_key=key_file(), **more)


def scan(portal, **body):
    return portal.ended(portal.http.post("/v1/discoveries", json=body).headers["Location"])


def clusters(portal):
    return {(each["name"], each["region"]): each for each in portal.items("/v1/clusters")}


def test_a_scan_registers_the_clusters_of_both_clouds_inactive_and_without_cost(aws, cloud, google):
    eks = cloud.cluster("shop")
    eks.node_group("web", instanceTypes=["m5.large"])
    eks.run_in_group("web", 2, "m5.large")
    cloud.cluster("shop", "eu-west-1")
    google.pool(google.cluster("data"), "batch", "e2-standard-4", {"us-central1-a": 3}, spot=True)
    link_aws(aws)
    link_gcp(aws)

    job = scan(aws)

    assert [child["status"] for child in job["children"]] == ["succeeded"] * 2
    found = clusters(aws)
    assert set(found) == {("shop", "us-east-1"), ("shop", "eu-west-1"), ("data", "us-central1")}
    assert {(each["active"], each["cost"]) for each in found.values()} == {(False, None)}
    counts = {
        (
            each["provider"],
            each["account"],
            pool["name"],
            pool["on_demand_nodes"],
            pool["spot_nodes"],
        )
        for each in found.values()
        for pool in each["pools"]
    }
    assert counts == {("eks", LINKED_ACCOUNT, "web", 2, 0), ("gke", PROJECT, "batch", 0, 3)}
    assert aws.get(f"/v1/accounts/{LINKED_ACCOUNT}")["clusters"] == 2


def test_a_second_scan_keeps_what_a_user_set(local, google):
    cluster = google.cluster("data")
    link_gcp(local)
    scan(local)
    [before] = local.items("/v1/clusters")
    settings = {"name": "Analytics", "active": True, "prices": {"e2-small": 1.0}}
    local.http.patch(f"/v1/clusters/{before['id']}", json=settings)

    cluster["currentMasterVersion"] = "1.34.0-gke.1"
    scan(local)
    [after] = local.items("/v1/clusters")
    assert after.items() >= (settings | {"id": before["id"]}).items()
    assert after["version"].startswith("1.34")


def test_only_a_complete_listing_marks_a_cluster_gone_and_its_history_stays(local, google):
    cluster = google.cluster("data", "us-central1-a")
    link_gcp(local)
    scan(local)
    path = f"/v1/clusters/{local.items('/v1/clusters')[0]['id']}"
    local.http.patch(path, json={"active": True})
    local.upload(path, SMALL)

    google.clusters[PROJECT], google.missing_zones = [], ["us-central1-a"]
    scan(local)
    assert not local.get(path)["gone"]
    assert [each["code"] for each in local.get(f"/v1/accounts/{PROJECT}")["errors"]] == [
        "missing_zone"
    ]

    google.missing_zones = []
    scan(local)
    assert (local.get(path)["gone"], local.get(path)["cost"]) == (True, 575.24)
    assert local.items("/v1/findings") == []

    google.clusters[PROJECT] = [cluster]
    scan(local)
    assert not local.get(path)["gone"]


def test_a_denied_account_is_reported_and_stops_nothing_else(aws, cloud):
    cloud.cluster("shop")
    cloud.cluster("blog", account=OTHER_ACCOUNT)
    link_aws(aws)
    link_aws(aws, OTHER_ACCOUNT)
    scan(aws)

    cloud.fail("sts:AssumeRole", "AccessDenied", RoleArn=role_arn(OTHER_ACCOUNT))
    cloud.cluster("new")
    job = scan(aws)

    statuses = {child["subject"]: child["status"] for child in job["children"]}
    assert (job["status"], statuses) == (
        "succeeded",
        {LINKED_ACCOUNT: "succeeded", OTHER_ACCOUNT: "failed"},
    )
    assert aws.get(f"/v1/accounts/{OTHER_ACCOUNT}")["errors"][0]["code"] == "access_denied"
    assert {name: each["gone"] for (name, _), each in clusters(aws).items()} == dict.fromkeys(
        ["blog", "new", "shop"], False
    )


def test_a_scan_in_which_nothing_could_be_read_fails(local, google):
    google.fail("/clusters", error(403, "Permission denied"))
    link_gcp(local)
    assert scan(local)["error"]["code"] == "access_denied"


def test_an_organisations_members_are_linked_and_followed(aws, cloud):
    members = [{"Id": OTHER_ACCOUNT, "Name": "blog", "State": "ACTIVE"}]
    cloud.on("organizations:ListAccounts", lambda call: {"Accounts": members})
    cloud.cluster("blog", account=OTHER_ACCOUNT)
    link_aws(aws, organization=True)
    scan(aws, account=LINKED_ACCOUNT)
    assert aws.get(f"/v1/accounts/{OTHER_ACCOUNT}")["linked_by"] == LINKED_ACCOUNT
    assert clusters(aws)["blog", "us-east-1"]["account"] == OTHER_ACCOUNT

    cloud.fail("organizations:ListAccounts", "AccessDeniedException")
    scan(aws)
    assert [len(each["errors"]) for each in aws.items("/v1/accounts", limit=1)] == [1, 0]

    cloud.on("organizations:ListAccounts", lambda call: {"Accounts": []})
    scan(aws)
    assert [each["id"] for each in aws.items("/v1/accounts")] == [LINKED_ACCOUNT]
    assert not clusters(aws)["blog", "us-east-1"]["gone"]


def test_the_timers_message_starts_a_scan(aws, cloud):
    cloud.cluster("shop")
    link_aws(aws)
    [target] = Template().resources("AWS::Events::Rule")["DiscoverTimer"]["Targets"]
    queue_url = aws.stack.queue_urls["discover"]
    boto3.client("sqs").send_message(QueueUrl=queue_url, MessageBody=target["Input"])
    aws.drain()
    assert set(clusters(aws)) == {("shop", "us-east-1")}
    assert "DiscoverTimer" not in Template(DiscoverySchedule="").resources("AWS::Events::Rule")


def test_a_deleted_cluster_that_still_exists_comes_back_empty(local, google):
    google.cluster("data")
    link_gcp(local)
    scan(local)
    path = f"/v1/clusters/{local.items('/v1/clusters')[0]['id']}"
    local.upload(path)
    local.http.delete(path)
    for _ in range(2):
        scan(local)
    assert [each["cost"] for each in local.items("/v1/clusters")] == [None]


def test_a_node_without_labels_gets_its_type_and_its_history_from_the_cloud(aws, cloud):
    eks = cloud.cluster("shop")
    eks.node_group("web", instanceTypes=["m5.4xlarge"])
    [instance] = eks.run_in_group("web", 1, "m5.4xlarge")
    dimensions = [{"Name": "InstanceId", "Value": instance}]
    samples = [
        {
            "MetricName": "CPUUtilization",
            "Dimensions": dimensions,
            "Timestamp": END - timedelta(minutes=30 + 60 * hour),
            "Value": 15,
        }
        for hour in range(72)
    ]
    cloud.client("cloudwatch").put_metric_data(Namespace="AWS/EC2", MetricData=samples)
    link_aws(aws)
    scan(aws)
    series = shop(None, cpu=16, memory=64, provider_id=f"aws:///us-east-1a/{instance}").series
    unmeasured = [each for each in series if not each[0].startswith("container_")]

    with running("prometheus", unmeasured) as url:
        cluster = at_the_end(aws).cluster(source={"type": "prometheus", "url": url})
        aws.ended(aws.http.post(f"{cluster}/syncs").headers["Location"])

    [node] = aws.items(f"{cluster}/snapshots/latest/nodes")
    assert (node["instance_type"], node["pool"], node["cost"]) == ("m5.4xlarge", "web", 560.64)
    assert node["cpu_utilization"] == 0.15
    warnings = aws.get(f"{cluster}/snapshots/latest")["warnings"]
    assert not any("unpriced" in each["message"] for each in warnings), warnings


def test_a_node_is_known_as_spot_or_auto_mode_from_its_instance(aws, cloud):
    eks = cloud.cluster("shop")
    [spot] = eks.run(1, "m5.large", {"kubernetes.io/cluster/shop": "owned"}, spot=True)
    tags = {"eks:eks-cluster-name": "shop", "eks:kubernetes-node-pool-name": "system"}
    [auto] = eks.run(1, "m5.large", tags)
    link_aws(aws)
    scan(aws)
    metrics = shop("m5.large", provider_id=f"aws:///us-east-1a/{spot}")
    metrics.node("auto", None, provider_id=f"aws:///us-east-1a/{auto}")

    with running("prometheus", metrics.series) as url:
        cluster = at_the_end(aws).cluster(source={"type": "prometheus", "url": url})
        aws.ended(aws.http.post(f"{cluster}/syncs").headers["Location"])

    nodes = {each["resource_id"]: each for each in aws.items(f"{cluster}/snapshots/latest/nodes")}
    assert (nodes[spot]["capacity_type"], nodes[spot]["price_accuracy"]) == ("spot", "estimated")
    assert nodes[auto]["hourly_price"] == pytest.approx(0.096 * 1.12)


@pytest.fixture
def organization(aws, cloud):
    members = [{"Id": OTHER_ACCOUNT, "Name": "blog", "State": "ACTIVE"}]
    cloud.on("organizations:ListAccounts", lambda call: {"Accounts": members})
    link_aws(aws, organization=True)
    scan(aws)
    assert len(aws.items("/v1/accounts")) == 2
    return aws


def test_an_account_that_is_no_longer_an_organisation_lets_its_members_go(organization):
    organization.http.patch(f"/v1/accounts/{LINKED_ACCOUNT}", json={"organization": False})
    assert [each["id"] for each in organization.items("/v1/accounts")] == [LINKED_ACCOUNT]


def test_a_member_linked_in_its_own_right_keeps_the_id_that_its_role_trusts(organization):
    member = link(organization, cloud="aws", role_arn=role_arn(OTHER_ACCOUNT))
    assert (member["external_id"], member["linked_by"]) == (EXTERNAL_ID, None)


def test_a_key_is_write_only_and_goes_with_its_account(portal):
    account = link_gcp(portal, primary=True)
    assert account["has_service_account_key"]
    assert "PRIVATE KEY" not in json.dumps([account, portal.items("/v1/accounts")])
    assert portal.http.delete(f"/v1/accounts/{PROJECT}").status_code == 204
    assert portal.services.secrets.get(f"accounts/{PROJECT}") is None


def test_each_cloud_has_one_primary_account_and_aws_is_given_an_external_id(local):
    link_gcp(local, primary=True)
    first = link(local, cloud="aws", role_arn=role_arn(LINKED_ACCOUNT), primary=True)
    link_aws(local, OTHER_ACCOUNT)
    local.http.patch(f"/v1/accounts/{OTHER_ACCOUNT}", json={"primary": True})
    assert len(first["external_id"]) == 32
    assert {a["id"] for a in local.items("/v1/accounts") if a["primary"]} == {
        PROJECT,
        OTHER_ACCOUNT,
    }


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ({"cloud": "aws"}, 422, "role_arn"),
        ({"cloud": "aws", "role_arn": "tonnage-read"}, 422, "role_arn"),
        (
            {"cloud": "aws", "role_arn": role_arn(OTHER_ACCOUNT), "regions": ["Ohio"]},
            422,
            "regions",
        ),
        ({"cloud": "gcp", "project_id": "my-project", "regions": []}, 422, "only aws"),
        ({"cloud": "gcp", "project_id": "my-project", "service_account_key": "{}"}, 422, "key"),
        ({"cloud": "aws", "role_arn": role_arn(LINKED_ACCOUNT)}, 409, "linked already"),
    ],
)
def test_a_bad_account_is_refused_by_name(local, body, status, named):
    link_aws(local)
    reply = local.http.post("/v1/accounts", json=body)
    assert reply.status_code == status
    assert named in reply.json()["detail"]
    assert len(local.items("/v1/accounts")) == 1


def test_a_scan_needs_an_account(local):
    assert local.http.post("/v1/discoveries").json()["code"] == "no_accounts"
    assert local.http.post("/v1/discoveries", json={"account": "x"}).status_code == 404
