import base64
import json
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest
import trustme
from msgspec.structs import replace

from tests.support.api_server import api_server, service
from tests.support.aws_clouds import LINKED_ACCOUNT, aws_cloud, role_arn
from tests.support.google import PROJECT, google_cloud, key_file
from tests.support.gpu_demo import demo_servers
from tests.support.loopback import Reply, serve
from tests.support.shop import END, at_the_end
from tonnage.sources.kubernetes.client import open_kube
from tonnage.sources.kubernetes.config import KubeConfig
from tonnage.sources.kubernetes.service_proxy import find_sources

SERVICE = {
    "type": "prometheus",
    "namespace": "monitoring",
    "service": "prometheus-operated",
    "port": 9090,
}
ADDRESS = "service/monitoring/prometheus-operated:9090"


def sync(portal, cluster):
    return portal.ended(portal.http.post(f"{cluster}/syncs").headers["Location"])


def test_a_kubeconfig_reaches_a_service_and_gives_the_same_result(
    tonnage, kube_api, shop_prometheus, tmp_path
):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": kube_api.url}}],
        "users": [{"name": "u", "user": {"token": "t0ken"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    options = ("--at", END.isoformat(), "-o", "json")

    proxied = tonnage(
        "allocate", "--prometheus", ADDRESS, "--kubeconfig", tmp_path / "config", *options
    )

    assert json.loads(proxied.out)["totals"]["cost"] == 140.16
    assert proxied.out == tonnage("allocate", "--prometheus", shop_prometheus, *options).out
    assert {(r.method, r.headers["Authorization"]) for r in kube_api.requests} == {
        ("GET", "Bearer t0ken")
    }


def test_a_stored_cluster_syncs_through_its_kubernetes_api(portal, kube_api):
    api = {"url": kube_api.url, "bearer_token": "t0ken"}
    cluster = at_the_end(portal).cluster(source=SERVICE, kube_api=api)
    assert sync(portal, cluster)["status"] == "succeeded"
    assert portal.get(cluster)["cost"] == 140.16
    assert {request.headers["Authorization"] for request in kube_api.requests} == {"Bearer t0ken"}


def test_discovery_offers_a_source_that_then_syncs_as_the_linked_account(local, shop_prometheus):
    authority = trustme.CA()
    local.services.tuning = replace(local.services.tuning, look_for_sources=True)
    with (
        google_cloud() as google,
        api_server(shop_prometheus, authority.issue_cert("127.0.0.1")) as api,
    ):
        pem = base64.b64encode(authority.cert_pem.bytes()).decode()
        google.cluster(
            "data", endpoint=f"127.0.0.1:{api.port}", masterAuth={"clusterCaCertificate": pem}
        )
        account = {"cloud": "gcp", "project_id": PROJECT, "service_account_key": key_file()}
        at_the_end(local).http.post("/v1/accounts", json=account)
        local.ended(local.http.post("/v1/discoveries").headers["Location"])

        [found] = local.items("/v1/clusters")
        [offer] = found["source_search"]["offers"]
        assert (found["source"], offer.items() >= SERVICE.items()) == (None, True)
        cluster = f"/v1/clusters/{found['id']}"
        assert local.http.patch(cluster, json={"source": offer}).status_code == 200
        sync(local, cluster)

    assert local.get(cluster)["cost"] == 140.16
    assert all(request.headers["Authorization"].startswith("Bearer ") for request in api.requests)


def test_an_eks_cluster_is_signed_in_to_as_its_linked_role(local, shop_prometheus):
    authority = trustme.CA()
    with (
        aws_cloud() as cloud,
        api_server(shop_prometheus, authority.issue_cert("127.0.0.1")) as api,
    ):
        described = cloud.cluster("prod").eks.describe_cluster(name="prod")["cluster"]
        pem = base64.b64encode(authority.cert_pem.bytes()).decode()
        described |= {"endpoint": api.url, "certificateAuthority": {"data": pem}}
        cloud.on("eks:DescribeCluster", lambda _: {"cluster": described})
        account = {"cloud": "aws", "role_arn": role_arn(LINKED_ACCOUNT), "regions": ["us-east-1"]}
        at_the_end(local).http.post("/v1/accounts", json=account)
        local.ended(local.http.post("/v1/discoveries").headers["Location"])
        [found] = local.items("/v1/clusters")
        cluster = f"/v1/clusters/{found['id']}"
        local.http.patch(cluster, json={"source": SERVICE})

        assert sync(local, cluster)["error"] is None

        token = api.requests[-1].headers["Authorization"].removeprefix("Bearer k8s-aws-v1.")
        url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
        signed = {name: value for name, [value] in parse_qs(url.query).items()}
        key = signed["X-Amz-Credential"].partition("/")[0]
        sts = boto3.client("sts", aws_access_key_id=key, aws_secret_access_key="-")
        assert f"{LINKED_ACCOUNT}:assumed-role/tonnage-read/" in sts.get_caller_identity()["Arn"]
    assert url.hostname == "sts.us-east-1.amazonaws.com"
    assert signed["X-Amz-SignedHeaders"] == "host;x-k8s-aws-id"
    assert local.get(cluster)["cost"] == 140.16


def test_a_day_is_accrued_through_the_kubernetes_api(local, kube_api):
    cluster = at_the_end(local).cluster(source=SERVICE, kube_api={"url": kube_api.url})
    days = {"from": "2026-03-09", "to": "2026-03-10"}
    local.ended(local.http.post(f"{cluster}/accruals", json=days).headers["Location"])
    # An m5.xlarge from 06:00, give or take a five-minute step.
    cost = local.get("/v1/statements", **days)["totals"]["cost"]
    assert cost == pytest.approx(18 * 0.192, abs=0.021)


def test_gpus_are_scanned_through_the_kubernetes_api_as_they_are_directly(local):
    def findings(**settings):
        cluster = local.cluster(**settings)
        local.ended(local.http.post(f"{cluster}/gpu-scans").headers["Location"])
        found = local.get(f"{cluster}/gpu-scans/latest")["findings"]
        return [(entry["name"], entry["gpus"], round(entry["cost"])) for entry in found]

    local.services.now = lambda: END
    with demo_servers(END) as (kube, prometheus), api_server(prometheus, objects_url=kube) as api:
        direct = findings(source={"type": "prometheus", "url": prometheus}, kube_api={"url": kube})
        assert findings(source=SERVICE, kube_api={"url": api.url}) == direct != []


def test_a_pod_that_the_control_plane_cannot_reach_names_the_firewall(tonnage):
    said = "error trying to reach service: dial tcp 10.0.3.7:9090: i/o timeout"
    # A long wait is asked for so that the client does not try again here.
    reply = Reply({"kind": "Status", "message": said, "code": 503}, 503, {"Retry-After": 600})
    with serve(lambda _: reply) as api:
        run = tonnage("allocate", "--prometheus", ADDRESS, "--kube-api", api.url)
    assert run.status == 2
    assert "firewall" in run.err
    assert "tonnage collect" in run.err


def test_the_usual_charts_servers_are_offered_best_first_and_their_helpers_are_not():
    services = [
        service("opencost", 9003, 9090, namespace="opencost"),
        service("kps-kube-prometheus-stack-prometheus", 9090, 8080),
        service("kps-kube-prometheus-stack-alertmanager", 9093),
        service("kps-kube-prometheus-stack-operator", 443),
        service("kps-prometheus-node-exporter", 9100),
        service("prometheus-pushgateway", 9090, app="prometheus"),
        service("prometheus-operated", 9090),
        service("kps-grafana", 80),
        service("vmselect-main", 8481),
        service("kubecost-cost-analyzer", 9003, 9090, namespace="kubecost"),
    ]
    with (
        serve(lambda _: Reply({"items": services})) as api,
        open_kube(KubeConfig(server=api.url), allow_loopback=True) as kube,
    ):
        offers = [(each.type, each.address) for each in find_sources(kube)]
    assert offers == [
        ("prometheus", "service/monitoring/kps-kube-prometheus-stack-prometheus:9090"),
        ("prometheus", ADDRESS),
        ("prometheus", "service/monitoring/vmselect-main:8481/select/0/prometheus"),
        ("opencost", "service/opencost/opencost:9003"),
        ("kubecost", "service/kubecost/kubecost-cost-analyzer:9090"),
    ]


def test_a_service_displaces_a_url_and_its_credential(local):
    url = {"type": "prometheus", "url": "https://prometheus.example", "bearer_token": "t"}
    cluster = local.cluster(source=url)
    source = local.http.patch(cluster, json={"source": SERVICE}).json()["source"]
    assert (source["url"], source["has_credentials"]) == (None, False)
    assert sync(local, cluster)["error"]["code"] == "no_kube_api"
    assert local.http.patch(cluster, json={"source": url}).json()["source"]["service"] is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"port": None}, "all of"),
        ({"url": "https://prometheus.example"}, "not both"),
        ({"service": "../secrets"}, "as Kubernetes spells"),
        ({"port": 70000}, "as Kubernetes spells"),
        ({"path": "/../../secrets"}, "`path`"),
        ({"bearer_token": "t"}, "passes no credentials"),
    ],
)
def test_a_service_that_cannot_work_is_refused(local, change, cause):
    reply = local.http.post("/v1/clusters", json={"name": "a", "source": SERVICE | change})
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]


@pytest.fixture
def no_dns():
    with mock.patch("socket.getaddrinfo", side_effect=OSError):
        yield


@pytest.mark.usefixtures("no_dns")
@pytest.mark.parametrize(
    ("url", "advice"),
    [
        (
            "http://prom.monitoring.svc:9090",
            ['"service": "prom", "port": 9090', "VPC would not work"],
        ),
        (
            "https://vm.monitoring.svc/select/0/prometheus/",
            ['"port": 443, "scheme": "https", "path": "/select/0/prometheus"'],
        ),
        ("http://prom-0.prom.monitoring.svc.cluster.local:9090", ["VPC would not work"]),
        ("http://prom.corp.example", ["Kubernetes API would work if", "SubnetIds"]),
    ],
)
def test_an_unreachable_source_says_which_ways_would_work(local, url, advice):
    local.services.tuning = replace(local.services.tuning, in_private_network=False)
    error = sync(local, local.cluster(source={"type": "prometheus", "url": url}))["error"]
    assert error["code"] == "source_unreachable"
    for part in [*advice, "tonnage collect"]:
        assert part in error["message"]


@pytest.mark.usefixtures("no_dns")
@pytest.mark.parametrize("command", ["allocate", "doctor"])
def test_the_command_line_names_the_option_to_use(tonnage, command):
    run = tonnage(command, "--prometheus", "http://prom.monitoring.svc:9090", "-o", "json")
    assert run.status == 2
    assert "--prometheus service/monitoring/prom:9090" in run.err + run.out


@pytest.mark.usefixtures("no_dns")
def test_the_kubernetes_api_is_not_advised_for_a_source_that_needs_credentials(local, tonnage):
    url = "https://mimir.monitoring.svc"
    cluster = local.cluster(source={"type": "prometheus", "url": url, "bearer_token": "t0ken"})
    run = tonnage("allocate", "--prometheus", url, "--header", "X-Scope-OrgID: shop")
    for said in (sync(local, cluster)["error"]["message"], run.err):
        assert "the Kubernetes API would not work" in said


def test_doctor_tries_the_services_that_it_finds(tonnage, kube_api):
    at = ("--at", END.isoformat(), "-o", "json")
    found = json.loads(tonnage("doctor", "--kube-api", kube_api.url, *at).out)["checks"]
    assert f"this would work: --prometheus {ADDRESS}" in [check["detail"] for check in found]
    assert tonnage("doctor", "--kube-api", kube_api.url, "--prometheus", ADDRESS, *at).status == 0
