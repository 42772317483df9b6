from pathlib import Path

import pytest
import yaml

from tests.support.api_server import PROXY, service
from tests.support.kube import shared_kube

MANIFESTS = Path(__file__).parents[3] / "infra" / "kubernetes"


@pytest.fixture(scope="module")
def kube():
    server = shared_kube()
    for name in ("monitoring", "tonnage"):
        restricted = {"pod-security.kubernetes.io/warn": "restricted"}
        metadata = {"name": name, "labels": restricted}
        server.apply(yaml.dump({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
    return server


@pytest.fixture(scope="module")
def token(kube):
    """For a service account that holds only the shipped roles."""
    account = {"kind": "ServiceAccount", "name": "proxy-user", "namespace": "tonnage"}
    metadata = {"name": "proxy-user", "namespace": "tonnage"}
    objects = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}]
    for each in yaml.safe_load_all((MANIFESTS / "service-proxy-rbac.yaml").read_text()):
        objects.append(each | {"subjects": [account]} if "subjects" in each else each)
    objects += [service("prometheus-operated", 9090), service("billing", 9090)]
    # What the controller manager, which does not run here, makes for a Service with no pods.
    empty = {"namespace": "monitoring", "name": "prometheus-operated"}
    objects.append({"apiVersion": "v1", "kind": "Endpoints", "metadata": empty})
    kube.apply(yaml.dump_all(objects))
    secret = kube.token("tonnage", "proxy-user")
    for path in ("/api/v1/services", f"{PROXY}/"):
        kube.wait_until_allowed(secret, path)
    return secret


def test_the_shipped_role_opens_one_service_to_get_and_nothing_else(kube, token):
    def status(method, path):
        headers = {"Authorization": f"Bearer {token}"}
        return kube.admin.request(method, path, headers=headers).status_code

    # Kubernetes refuses endpoints on loopback, so 503 for having none is as far as it goes.
    assert status("GET", f"{PROXY}/api/v1/query") == 503
    assert status("POST", f"{PROXY}/api/v1/admin/tsdb/delete_series") == 403
    assert status("GET", PROXY.replace("prometheus-operated", "billing")) == 403
    assert status("GET", "/api/v1/namespaces/monitoring/secrets") == 403


@pytest.mark.parametrize(
    ("name", "said"), [("prometheus-operated", "no endpoints"), ("billing", "services/proxy")]
)
def test_the_products_path_is_the_one_that_the_role_names(
    tonnage, kube, token, tmp_path, name, said
):
    (tmp_path / "token").write_text(token)
    api = [
        "--kube-api",
        kube.url,
        "--kube-ca-file",
        kube.ca_file,
        "--kube-token-file",
        tmp_path / "token",
    ]
    run = tonnage("allocate", "--prometheus", f"service/monitoring/{name}:9090", *api)
    assert run.status == 2
    assert said in run.err


@pytest.mark.parametrize("path", sorted(MANIFESTS.glob("*.yaml")), ids=lambda path: path.name)
def test_the_server_accepts_each_manifest_without_a_warning(kube, path):
    for body in yaml.safe_load_all(path.read_text()):
        reply = kube.dry_run(body)
        assert reply.is_success, reply.text
        assert "Warning" not in reply.headers, reply.headers["Warning"]


def test_the_cronjob_is_locked_down_and_its_arguments_are_the_commands(tonnage):
    *_, cronjob = yaml.safe_load_all((MANIFESTS / "collector.yaml").read_text())
    pod = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    offered = tonnage("collect", "--help").out.split()
    assert all(argument.partition("=")[0] in offered for argument in container["args"][1:])
