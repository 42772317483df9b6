"""The two worked examples, from the file to the document."""

import pytest

from tests.allocation.clusters import AT, column, node, pods, result_of
from tonnage.allocation.document import build_result
from tonnage.sources.upload.reader import read_upload

SHOP = b"""[nodes]
name,instance_type,region,cpu,memory_gib,hourly_cost
a,m5.xlarge,us-east-1,4,16,
b,custom.box,us-east-1,8,32,0.50
c,m5.large,us-east-1,2,8,

[workloads]
namespace,name,kind,node,replicas,cpu_request,memory_request_gib,cpu_usage,memory_usage_gib
shop,web,Deployment,a,2,1,2,0.1,1.5
shop,db,StatefulSet,a,1,1,8,0.8,6
kube-system,dns,Deployment,a,1,1,4,0.5,2
data,etl,Job,b,1,4,16,3,12
data,report,CronJob,,1,500m,1,,
"""


@pytest.fixture(scope="module")
def shop():
    return build_result(read_upload(SHOP).accepted(False), at=AT, cluster_id="prod")


def test_the_shop_example_comes_out_to_the_cent_in_order_of_cost_then_name(shop):
    assert [(w.name, w.direct_cost, w.overhead_cost, w.cost) for w in shop.workloads] == [
        ("etl", 365.00, 23.67, 388.67),
        ("report", 70.08, 4.55, 74.63),
        ("db", 52.56, 3.41, 55.97),
        ("web", 52.56, 3.41, 55.97),
        ("dns", 35.04, -35.04, 0),
    ]
    assert column(shop.namespaces) == {"data": 463.30, "shop": 111.94, "kube-system": 0}
    assert [(n.name, n.cost) for n in shop.nodes] == [("b", 365), ("a", 140.16), ("c", 70.08)]


def test_the_shop_example_has_complete_totals_and_nothing_to_warn_of(shop):
    totals = shop.totals
    assert (totals.cost, totals.overhead_cost) == (575.24, 35.04)
    assert (totals.unallocated_cost, totals.idle_cost) == (0, 0)
    assert totals.cost_by_price_source == {"built_in": 210.24, "upload": 365}
    assert (totals.priced, totals.complete) == (True, True)
    assert (totals.cpu_efficiency, totals.memory_efficiency) == (4.5 / 8, 23 / 32)
    assert shop.warnings == []


def test_in_the_shop_example_only_the_cpu_of_web_is_worth_changing(shop):
    [row] = shop.rightsizing
    assert (row.name, row.monthly_saving, row.basis, row.command) == ("web", 30.66, "upload", None)
    assert (row.recommended_cpu_request, row.recommended_memory_request_gib) == (0.125, None)
    assert "only once a node goes" in row.note
    assert shop.idle_nodes == []
    [finding] = shop.findings
    assert finding.id == "prod:overprovisioned_workload:shop/deployment/web"
    assert finding.summary == "A pod requests 1 core of CPU and uses 100m; 125m is enough."


def test_the_split_cost_example_of_aws_gives_its_published_hourly_figures():
    rows = [
        pods("one", "a", (1, 4), (0.1, 3)),
        pods("two", "a", (1, 4), (1.9, 6)),
        pods("three", "a", (1, 2), (0.5, 2)),
        pods("four", "a", (1, 2), (0.5, 2)),
    ]
    shared = result_of([node("a", 730)], rows, method="capacity", idle="share")
    hourly = {name: round(cost / 730, 2) for name, cost in column(shared.workloads).items()}
    assert hourly == {"one": 0.23, "two": 0.40, "three": 0.19, "four": 0.19}
    assert (shared.totals.cost, shared.totals.idle_cost) == (730, 0)

    # CPU is oversubscribed, and 2 GiB of a weight of 4 × 9 + 16 are free.
    apart = result_of([node("a", 730)], rows, method="capacity")
    assert apart.totals.idle_cost == round(730 * 2 / 52, 2)
