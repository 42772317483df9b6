"""A stand-in for the Kubernetes API server's service proxy."""

from contextlib import contextmanager

import httpx
import pytest

from tests.support.loopback import Reply, serve

PROXY = "/api/v1/namespaces/monitoring/services/prometheus-operated:9090/proxy"


def service(name, *ports, namespace="monitoring", **labels):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "spec": {"ports": [{"name": f"p{port}", "port": port} for port in ports]},
    }


@contextmanager
def api_server(prometheus_url, certificate=None, objects_url=None):
    """Answers as an API server does: a list of Services, and GETs passed on to one of them."""

    def passed_on(url):
        reply = http.get(url)
        return Reply(reply.content, reply.status_code)

    def answer(request):
        if request.path == "/api/v1/services":
            return Reply({"items": [service("prometheus-operated", 9090), service("grafana", 80)]})
        if request.method == "GET" and request.path.startswith(PROXY):
            return passed_on(prometheus_url + request.target.removeprefix(PROXY))
        if request.method == "GET" and objects_url:
            return passed_on(objects_url + request.target)
        return Reply({"kind": "Status", "code": 404}, 404)

    with httpx.Client(trust_env=False, timeout=60) as http, serve(answer, certificate) as server:
        yield server


@pytest.fixture
def kube_api(shop_prometheus):
    with api_server(shop_prometheus) as server:
        yield server
