import json

import pytest

from tests.cli.gpu.conftest import AT
from tests.support.loopback import Reply, serve
from tests.support.prometheus import Series, running


def doctor(tonnage, *options):
    run = tonnage("doctor", *options, "-o", "json")
    return run.status, {check["name"]: check["status"] for check in json.loads(run.out)["checks"]}


def test_gpu_checks_only_what_a_scan_needs(tonnage, where):
    status, checks = doctor(tonnage, "--gpu", *where)

    assert (status, set(checks.values())) == (0, {"ok"})
    assert {"Kubernetes API", "GPU metrics", "GPU holders"} <= set(checks)
    assert "kube_node_info" not in checks


def test_kubernetes_options_alone_are_enough(tonnage, where, nobody):
    status, checks = doctor(tonnage, *where[:2])
    assert (status, checks["Kubernetes API"], checks["GPU metrics"]) == (0, "ok", "note")

    status, checks = doctor(tonnage, "--kube-api", nobody)
    assert (status, checks["Kubernetes API"]) == (2, "failed")


def test_options_that_only_reach_a_service_do_not_ask_for_the_scans_permissions(tonnage):
    def only_the_proxy(request):
        nothing = {"status": "success", "data": {"result": []}}
        return Reply(nothing) if "/proxy/" in request.path else Reply(status=403)

    with serve(only_the_proxy) as kube:
        options = ["--kube-api", kube.url, "--prometheus", "service/monitoring/prometheus:9090"]
        (_, unasked), (_, asked) = doctor(tonnage, *options), doctor(tonnage, *options, "--gpu")

    assert (unasked["connection"], unasked.get("Kubernetes API")) == ("ok", None)
    assert asked["Kubernetes API"] == "failed"


def test_gpu_with_nothing_to_check_is_no_pass(tonnage):
    run = tonnage("doctor", "--gpu")

    assert (run.status, run.out) == (2, "")
    assert "--prometheus URL" in run.err


@pytest.fixture(scope="module")
def no_exporter():
    times = [AT.timestamp() - 60 * number for number in range(30, -1, -1)]
    series = [
        Series(
            "kube_node_status_capacity",
            {"cluster": cluster, "node": "n", "resource": "nvidia_com_gpu"},
            [(time, gpus) for time in times],
        )
        for cluster, gpus in (("ml", 8), ("web", 0))
    ]
    with running("prometheus", series) as url:
        yield ["--prometheus", url, "--at", AT.isoformat(), "--selector"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (['cluster="web"'], None),
        (['cluster="ml"'], "warning"),
        (['cluster="ml"', "--gpu"], "failed"),
    ],
)
def test_gpu_nodes_without_an_exporter_are_noticed_unasked(tonnage, no_exporter, options, expected):
    assert doctor(tonnage, *no_exporter, *options)[1].get("GPU metrics") == expected
