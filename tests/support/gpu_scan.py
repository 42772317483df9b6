"""Scans objects served by a stand-in for the Kubernetes API, and series in a real server."""

from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import unquote

import msgspec
import pytest

from tests.support.gpu_cluster import AT, Cluster
from tests.support.loopback import Reply, serve
from tonnage.gpu.report import judge
from tonnage.model.gpu_facts import GpuFacts
from tonnage.model.sources import Source
from tonnage.pricing.ladder import price_nodes
from tonnage.sources.gpu.facts import read_facts
from tonnage.sources.http.connection import Limits, connect
from tonnage.sources.kubernetes.client import open_kube
from tonnage.sources.kubernetes.config import from_url
from tonnage.sources.prometheus.client import PrometheusClient

_ALWAYS_SERVED = ("/api/v1/nodes", "/api/v1/pods", "/api/v1/namespaces")
_NO_RETRIES = Limits(pause_seconds=())


def kube_answers(objects, forbidden=()):
    """Lists, objects and discovery. `forbidden` names resources, such as `nodepools`."""
    replies = {path: {"items": []} for path in _ALWAYS_SERVED}
    for body in objects:
        version, metadata = body["apiVersion"], body["metadata"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        plural, namespace = f"{body['kind'].lower()}s", metadata.get("namespace")
        resource = {"name": plural, "kind": body["kind"], "namespaced": bool(namespace)}
        if resource not in replies.setdefault(root, {"resources": []})["resources"]:
            replies[root]["resources"].append(resource)
        replies.setdefault(f"{root}/{plural}", {"items": []})["items"].append(body)
        scope = f"/namespaces/{namespace}" if namespace else ""
        replies[f"{root}{scope}/{plural}/{metadata['name']}"] = body

    def answer(request):
        path = unquote(request.path)
        parts = path.split("/")
        if parts[-1] in forbidden or parts[-2] in forbidden:
            return Reply({"kind": "Status", "reason": "Forbidden"}, 403)
        return Reply(replies[path]) if path in replies else Reply(status=404)

    return answer


@contextmanager
def prometheus_client(url, selector=None, on_query=None):
    source = Source(type="prometheus", url=url)
    with connect(source, allow_loopback=True, limits=_NO_RETRIES) as connection:
        yield PrometheusClient(connection, selector=selector, on_query=on_query)


@contextmanager
def kube_client(cluster, forbidden=()):
    """Yields the client, and the requests that it makes."""
    with (
        serve(kube_answers(cluster.objects(), forbidden)) as server,
        open_kube(from_url(server.url), allow_loopback=True, limits=_NO_RETRIES) as kube,
    ):
        yield kube, server.requests


def facts_of(cluster, url, forbidden=(), on_query=None):
    """As a server gets them from a collector: through JSON."""
    with (
        kube_client(cluster, forbidden) as (kube, _),
        prometheus_client(url, f'scenario="{cluster.scenario}"', on_query) as prometheus,
    ):
        facts = read_facts(kube, prometheus, at=AT, window=timedelta(hours=cluster.hours))
    return msgspec.json.decode(msgspec.json.encode(facts), type=GpuFacts)


def report_of(facts, prices=None, **options):
    """Every report of every test must add up."""
    options = {"gpu_prices": {}, "suppressions": [], "cluster_id": None} | options
    report = judge(facts, node_prices=price_nodes(facts.nodes, prices or {})[0], **options)
    census, hours = report.census, msgspec.structs.asdict(report.hours)
    assert census.analysed + census.excluded == pytest.approx(census.observed)
    assert census.excluded == pytest.approx(sum(each.gpus for each in report.not_analysed))
    entries = [*report.findings, *report.held, *report.reserved, *report.suppressed]
    assert sum(entry.gpus for entry in entries) <= census.analysed + 1e-9
    assert len({entry.id for entry in entries}) == len(entries)
    assert min(hours.values()) >= 0
    assert hours.pop("paid") == pytest.approx(sum(hours.values()))
    return report


def names(entries):
    return sorted(entry.name for entry in entries)


def codes(report):
    return sorted(warning.code for warning in report.warnings)


def exclusions(report):
    return sorted((each.reason, round(each.gpus, 3)) for each in report.not_analysed)


def given(*parts, **options):
    """Give a test its `cluster`."""
    return pytest.mark.parametrize("cluster", [Cluster(*parts, **options)], ids=[""])


def cases(**cases):
    """Give a test each `cluster`, with what is `expected` of it."""
    return pytest.mark.parametrize(("cluster", "expected"), cases.values(), ids=list(cases))
