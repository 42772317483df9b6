"""The client against a real kube-apiserver."""

from base64 import b64encode

import pytest
import yaml
from msgspec import Struct

from tests.support.kube import SERVER_NAME, shared_kube
from tonnage.jobs.source_access import managed_config
from tonnage.model.errors import SourceError, TransientError
from tonnage.sources.http.connection import Limits
from tonnage.sources.kubernetes.client import KubeApiMissingError, KubeForbiddenError, open_kube
from tonnage.sources.kubernetes.config import in_cluster
from tonnage.sources.kubernetes.kubeconfig import from_kubeconfig

PODS = "/api/v1/namespaces/client-test/pods"
MANIFESTS = """
{apiVersion: v1, kind: Namespace, metadata: {name: client-test}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader, namespace: client-test}}
---
apiVersion: v1
kind: Service
metadata: {name: metrics, namespace: client-test}
spec: {ports: [{port: 9090}]}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: metrics, namespace: client-test}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: client-test}
rules:
  - {apiGroups: ["", example.test, absent.test], resources: [pods, geese], verbs: [get, list]}
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["metrics:9090", "absent:9090"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: client-test}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: client-test}
subjects:
  - {kind: ServiceAccount, name: reader, namespace: client-test}
  - {kind: User, name: certified}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: geese.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Goose, plural: geese}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: example.test/v1, kind: Goose, metadata: {name: grey, namespace: client-test}}
"""


class Metadata(Struct):
    name: str


class Status(Struct):
    phase: str


class Thing(Struct):
    metadata: Metadata
    status: Status | None = None


@pytest.fixture(scope="module")
def kube():
    kube = shared_kube()
    kube.apply(MANIFESTS)
    for number in range(7):
        labels = {"odd": str(number % 2)}
        kube.create(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": f"p{number}", "namespace": "client-test", "labels": labels},
                "spec": {"containers": [{"name": "app", "image": "app"}]},
                "status": {"phase": "Running"},
            }
        )
    return kube


@pytest.fixture(scope="module")
def token(kube):
    token = kube.token("client-test", "reader")
    kube.wait_until_allowed(token, PODS)
    return token


@pytest.fixture
def client(kube, token):
    limits = Limits(pause_seconds=())
    with open_kube(kube.config(token), allow_loopback=True, limits=limits) as client:
        yield client


def count_pods(config):
    with open_kube(config, allow_loopback=True) as client:
        return len(client.list(PODS, Thing))


def kubeconfig(tmp_path, kube, user, **cluster):
    cluster = {"server": kube.url, "certificate-authority": str(kube.ca_file), **cluster}
    document = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }
    (tmp_path / "config").write_text(yaml.safe_dump(document))
    return from_kubeconfig(tmp_path / "config")


def test_a_list_of_several_pages_has_every_item_once(client):
    pods = client.list(PODS, Thing, params={"limit": "3"})
    assert pods == [Thing(Metadata(f"p{number}"), Status("Running")) for number in range(7)]


def test_a_selector_holds_on_every_page(client):
    pods = client.list(PODS, Thing, params={"limit": "1", "labelSelector": "odd in (1)"})
    assert [pod.metadata.name for pod in pods] == ["p1", "p3", "p5"]


def test_an_object_that_does_not_exist_is_none(client):
    assert client.get(f"{PODS}/p0", Thing).metadata.name == "p0"
    assert client.get(f"{PODS}/gone", Thing) is None


def test_a_forbidden_list_gives_the_rule_that_allows_it(client):
    with pytest.raises(KubeForbiddenError) as caught:
        client.list("/apis/apps/v1/deployments", Thing)
    assert caught.value.resource == "deployments.apps"
    assert '{apiGroups: ["apps"], resources: ["deployments"], verbs: ["list"]}' in str(caught.value)


def test_a_forbidden_object_is_not_taken_for_an_absent_one(client):
    with pytest.raises(KubeForbiddenError, match="get configmaps in the namespace kube-system"):
        client.get("/api/v1/namespaces/kube-system/configmaps/status", Thing)


def test_a_missing_api_group_is_not_an_empty_list(client):
    with pytest.raises(KubeApiMissingError, match=r"geese\.absent\.test in absent\.test/v1"):
        client.list("/apis/absent.test/v1/geese", Thing)


@pytest.mark.parametrize(
    ("api_version", "kind", "path"),
    [
        ("apps/v1", "ReplicaSet", "/apis/apps/v1/namespaces/shop/replicasets/x"),
        ("v1", "Node", "/api/v1/nodes/x"),
        ("batch/v1beta1", "CronJob", "/apis/batch/v1/namespaces/shop/cronjobs/x"),
    ],
)
def test_an_owner_reference_leads_to_its_path(client, api_version, kind, path):
    assert client.resource_path(api_version, kind, "shop", "x") == path


def test_a_custom_owner_is_found_under_its_own_plural(client):
    path = client.resource_path("example.test/v1", "Goose", "client-test", "grey")
    assert client.get(path, Thing).metadata.name == "grey"


def test_an_owner_of_an_unknown_kind_is_named(client):
    with pytest.raises(KubeApiMissingError, match=r"Rollout in absent\.test/v1"):
        client.resource_path("absent.test/v1", "Rollout", "shop", "x")


def test_get_on_one_services_proxy_is_enough_for_a_posted_query(client):
    # The Service has no endpoints, so this is as far as a request that RBAC allows can go.
    with pytest.raises(TransientError, match="no endpoints available"):
        client.service_connection("client-test", "metrics", 9090).request("POST", "/query", {})


def test_a_forbidden_service_gives_a_rule_for_that_service_alone(client):
    with pytest.raises(KubeForbiddenError) as caught:
        client.service_connection("client-test", "other", "web").request("GET", "/query", {})
    assert '["services/proxy"], resourceNames: ["other:web"], verbs: ["get"]' in str(caught.value)


def test_a_service_that_does_not_exist_is_named(client):
    with pytest.raises(SourceError, match="client-test has no Service absent:9090"):
        client.service_connection("client-test", "absent", 9090).request("GET", "/query", {})


def test_a_wrong_token_is_refused_without_being_repeated(kube):
    with pytest.raises(SourceError, match="refused the credentials") as caught:
        count_pods(kube.config("wrong-secret"))
    assert "wrong-secret" not in str(caught.value)


def test_a_client_certificate_signs_in(tmp_path, kube, token):
    issued = kube.authority.issue_cert("client.test", common_name="certified")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    certificate = b64encode(issued.cert_chain_pems[0].bytes()).decode()
    user = {"client-certificate-data": certificate, "client-key": "key.pem"}
    assert count_pods(kubeconfig(tmp_path, kube, user)) == 7


def test_the_certificate_is_checked_against_tls_server_name(tmp_path, kube, token):
    user = {"token": token}
    assert count_pods(kubeconfig(tmp_path, kube, user, **{"tls-server-name": SERVER_NAME})) == 7
    with pytest.raises(SourceError, match="certificate was not accepted"):
        count_pods(kubeconfig(tmp_path, kube, user, **{"tls-server-name": "other.test"}))


def test_a_pod_signs_in_as_its_service_account(tmp_path, monkeypatch, kube, token):
    (tmp_path / "token").write_text(token)
    (tmp_path / "ca.crt").write_text(kube.ca_file.read_text())
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", kube.url.rpartition(":")[2])
    assert count_pods(in_cluster(tmp_path)) == 7


def test_gke_s_bare_endpoint_and_encoded_authority_are_accepted(kube, token):
    ca = b64encode(kube.ca_file.read_bytes()).decode()
    assert count_pods(managed_config(kube.url.removeprefix("https://"), ca, lambda: token)) == 7
