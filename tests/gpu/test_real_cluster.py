"""A scan of a real kube-apiserver over TLS, as a service account with only the shipped RBAC."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from tests.support.gpu_cluster import Cluster, container, crashing, node, pod, thing
from tests.support.gpu_scan import prometheus_client, report_of
from tests.support.gpu_series import busy, gpu
from tests.support.kube import start_kube
from tests.support.prometheus import running
from tonnage.sources.gpu.doctor import diagnose
from tonnage.sources.gpu.facts import read_facts
from tonnage.sources.kubernetes.client import KubeForbiddenError, open_kube

RBAC = (Path(__file__).parents[2] / "infra/kubernetes/gpu-scan-rbac.yaml").read_text()
PAGE = 5
STATUS = "autoscalerStatus: Running\nnodeGroups:\n- {name: eks-spare-1, health: {minSize: 1}}"


def a_cluster():
    labels = {"matchLabels": {"app": "web"}}
    template = {
        "metadata": {"labels": labels["matchLabels"]},
        "spec": {"containers": [container()]},
    }
    spec = {"selector": labels, "template": template}
    web = thing("Deployment", "web", spec=spec)
    owners = [thing("ReplicaSet", "web-1", owner=web, spec=spec), web]
    uses = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "claim"}]}
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    result = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": "d", "device": "gpu-0"}
    return Cluster(
        thing("Namespace", "ml", namespace=None, api_version="v1", meta={"labels": {"team": "ai"}}),
        # Pods come in pages, by name, so those that matter are on the first and the last.
        node("cpu", *(pod(f"m{n}") for n in range(2 * PAGE + 1)), capacity={}, pool="cpu"),
        node(
            "a",
            pod("web-1-x", gpu(), owners=owners),
            pod("train", busy()),
            pod("crash", gpu(), state={"containerStatuses": [crashing(99)]}),
        ),
        node("b", gpu(), pod("zz-bare")),
        node("c", gpu(), pool="spare"),
        node("d", pod("dra", gpu(), spec=uses | {"containers": [container()]}), capacity={}),
        thing(
            "ResourceClaim",
            "claim",
            api_version="resource.k8s.io/v1",
            spec={"devices": {"requests": [request]}},
            status={
                "allocation": {"devices": {"results": [result]}},
                "reservedFor": [{"resource": "pods", "name": "dra", "uid": "Pod-dra"}],
            },
        ),
        thing(
            "ConfigMap",
            "cluster-autoscaler-status",
            namespace="kube-system",
            api_version="v1",
            data={"status": STATUS},
        ),
    )


def create(kube, objects):
    """The server makes its own uids, which references must then use."""
    uids = {}
    for body in objects:
        users = body.get("status", {}).get("reservedFor", [])
        for reference in (*body["metadata"].get("ownerReferences", []), *users):
            reference["uid"] = uids[reference["uid"]]
        if body.get("spec", {}).get("nodeName") == "cpu":
            del body["status"]
        written = body["metadata"].pop("uid")
        uids[written] = kube.create(body)["metadata"]["uid"]


def test_the_shipped_rbac_is_enough_for_a_scan_and_allows_little_else(monkeypatch):
    monkeypatch.setattr("tonnage.sources.kubernetes.client._PAGE_ITEMS", PAGE)
    # The server dates nodes itself, so the scan looks back from three days hence.
    at = datetime.now(UTC).replace(microsecond=0) + timedelta(days=3)
    cluster = a_cluster()
    with start_kube() as server, running("prometheus", cluster.series(at)) as url:
        server.apply(RBAC)
        create(server, cluster.objects(at))
        token = server.token("tonnage", "tonnage-gpu-scan")
        with (
            open_kube(server.config(token), allow_loopback=True) as kube,
            prometheus_client(url) as prometheus,
        ):
            report = report_of(read_facts(kube, prometheus, at=at, window=timedelta(hours=48)))
            checks = {check.name: check.status for check in diagnose(kube, prometheus, at)}
            for path in ("/api/v1/secrets", "/api/v1/namespaces/kube-system/configmaps"):
                with pytest.raises(KubeForbiddenError):
                    kube.list(path, dict)

    assert {each.id: (each.owner, each.command) for each in report.findings} == {
        "idle_pod:ml/deployment/web": ("ai", "kubectl scale deployment web -n ml --replicas=0"),
        "idle_pod:ml/pod/dra": ("ai", "kubectl delete pod dra -n ml"),
        "stuck_pod:ml/pod/crash": ("ai", "kubectl logs crash -n ml -c main --previous"),
        "unused_node:gpu": ("gpu", "kubectl describe pod zz-bare -n ml"),
    }
    assert ([each.name for each in report.reserved], report.warnings) == (["spare"], [])
    assert checks["GPU scan permissions"] == "ok"


def test_the_shipped_rbac_only_reads():
    rules = [rule for body in yaml.safe_load_all(RBAC) for rule in body.get("rules", [])]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list"}
