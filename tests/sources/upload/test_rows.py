"""What rows mean, and what happens to the invalid ones."""

import json
from itertools import permutations

import pytest

from tests.sources.upload.sheets import (
    GIB,
    NODES,
    SMALL,
    SMALL_JSON,
    WORKLOADS,
    accepted,
    assert_is_small,
    places,
    pods,
    read,
    warnings,
)
from tonnage.model.errors import InvalidUploadError
from tonnage.model.inventory import Node

HEADER = "[workloads]\nnamespace,name,kind,cpu_request,memory_request\n"


def test_every_node_column_reaches_the_node_and_the_missing_stay_unknown():
    inventory = accepted(
        "[nodes]\nname,pool,capacity_type,provider_id,gpus,gpu_model,cpu_usage,memory_usage_gib,"
        "cpu_allocatable,memory_allocatable_gib\n"
        "a,ml,SPOT,aws:///z/i-1,2,A10G,1.5,3,3920m,14\nb,ML,On-Demand,,,,,,,\n" + HEADER
    )
    assert inventory.nodes == [
        Node(
            name="a",
            pool="ml",
            capacity_type="spot",
            provider_id="aws:///z/i-1",
            gpus=2,
            gpu_model="A10G",
            cpu_usage=1.5,
            memory_usage_bytes=3 * GIB,
            cpu_allocatable=3.92,
            memory_allocatable_bytes=14 * GIB,
        ),
        Node(name="b", pool="ml", capacity_type="on_demand"),
    ]
    assert list(warnings(inventory)) == ["no_workloads"]


def test_a_workload_needs_only_its_names():
    inventory = accepted("[workloads]\nnamespace,name,cpu_request,memory_request\nshop,web,,\n")
    assert pods(inventory) == [("shop/Deployment/web", None, 1, 0, 0, None, None)]
    assert list(warnings(inventory)) == ["no_nodes"]


def test_rows_with_equal_labels_share_them():
    first, second, third = accepted(
        "[workloads]\nnamespace,name,cpu_request,memory_request,gpu_request,Label: x/costCenter\n"
        "a,a,,,1,Ops\na,b,,,,Ops\na,c,,,,\n"
    ).placements
    assert (first.gpu_request, first.labels) == (1, {"x/costCenter": "Ops"})
    assert second.labels is first.labels
    assert third.labels is None


@pytest.mark.parametrize(
    ("spellings", "shown"),
    [(["CAFÉ", "Café", "cafe\u0301"], "café"), (["WEB", "Web"], "Web"), (["ｗｅｂ", "web"], "web")],
)
def test_a_names_spelling_does_not_depend_on_row_order(spellings, shown):
    for order in permutations(spellings):
        (workload,) = accepted(HEADER + "".join(f"{s},{s},{s},,\n" for s in order)).workloads
        assert (workload.namespace, workload.kind, workload.name) == (shown, shown, shown)


def test_built_in_kinds_are_respelled_and_custom_ones_kept():
    kinds = ["daemon set", "ds", "DAEMONSETS", "daemonset.apps", "Rollout"]
    inventory = accepted(HEADER + "".join(f"a,b,{kind},,\n" for kind in kinds))
    assert [workload.kind for workload in inventory.workloads] == ["DaemonSet", "Rollout"]
    assert "similar_names" not in warnings(inventory)


def test_a_likely_slip_in_a_kind_or_namespace_gets_a_warning():
    message = warnings(accepted(HEADER + "shop.,b,DeamonSet,,\n"))["similar_names"]
    assert 'namespace "shop.", kind "DeamonSet" (DaemonSet?)' in message


def test_a_workload_scaled_to_zero_is_listed_but_occupies_no_node():
    inventory = accepted(SMALL + "shop,old,Deployment,c,0,1,1,,\n")
    assert inventory.workloads[-1].name == "old"
    assert pods(inventory) == pods(accepted(SMALL))


def test_all_errors_come_at_once_in_line_order():
    upload = read(WORKLOADS + "shop,,Job,z,1.5,-1,1,,\n" + NODES + "A,m5.large,,,,\n")
    assert places(upload) == [
        (8, "name"),
        (8, "replicas"),
        (8, "cpu_request"),
        (8, "node"),
        (14, "name"),
    ]
    assert 'node "z" is not in the file' in upload.errors[3].message
    assert "named twice, first on line 11" in upload.errors[4].message
    with pytest.raises(InvalidUploadError) as caught:
        upload.accepted(skip_invalid=False)
    assert (caught.value.code, caught.value.errors) == ("invalid_rows", upload.errors)
    inventory = upload.accepted(skip_invalid=True)
    assert_is_small(inventory)
    assert "Skipped 2 rows" in warnings(inventory)["rows_skipped"]


def test_only_the_first_thousand_errors_are_kept():
    upload = read(WORKLOADS + "a,b,Job,z,1,-1,1,,\n" * 3000 + NODES)
    assert upload.error_count == 6000
    assert [error.line for error in upload.errors] == sorted([*range(8, 508)] * 2)


@pytest.mark.parametrize("bad_node", ["a,m5.xlarge,us-east-1,-4,16,", "a,m5.xlarge,x,4,16,0,5"])
def test_workloads_on_an_invalid_node_are_skipped_with_it(bad_node):
    upload = read(SMALL.replace("a,m5.xlarge,us-east-1,4,16,", bad_node))
    inventory = upload.accepted(skip_invalid=True)
    assert [error.line for error in upload.errors] == [3]
    assert [row[:2] for row in pods(inventory)] == [
        ("data/CronJob/report", None),
        ("data/Job/etl", "b"),
    ]
    assert len(inventory.workloads) == 2
    assert "Skipped 4 rows" in warnings(inventory)["rows_skipped"]
    assert '"a"' in warnings(inventory)["invalid_nodes"]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (SMALL + "shop,x,Job,a,1,0,5,1,1,1\n", 14, "beyond the 9 columns"),
        (SMALL + "shop,x,Job,a,1,25", 14, "looks cut off"),
        (SMALL + "Total,,,,6,,31,4.4,21.5\n", 14, "looks like totals"),
        (NODES + "Total,,,14,56,0.5\n" + WORKLOADS, 6, "looks like totals"),
        (NODES + "d;m5.large;us-east-1;2;8;\n" + WORKLOADS, 6, "is all one cell"),
        (NODES + "#REF!,m5.large,,,,\n" + WORKLOADS, 6, "spreadsheet error"),
        (SMALL.replace("[nodes]", "[nodes]\nd,m5.large,x,2,8,"), 2, "above the header"),
        (SMALL + 'shop,"two\nlines",Job,a,1,1,1,,\n', 14, "line break"),
        (SMALL + "caf\ufffd,x,Job,a,1,1,1,,\n", 14, "lost in decoding"),
        ((SMALL + "магазин,x,Job,a,1,1,1,,\n").encode("cp1251"), 14, "save the file as UTF-8"),
        (f"é\n{SMALL}".encode() + b"caf\xe9,x,Job,a,1,1,1,,\n", 15, "lost in decoding"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_malformed_row_is_an_error_and_leaves_the_others_as_they_are(text, line, cause):
    upload = read(text)
    (error,) = upload.errors
    assert error.line == line
    assert cause in error.message
    assert_is_small(upload.accepted(skip_invalid=True))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"name": "d", "cpu": 1, "cpu": 2}', 'repeats the column "cpu"'),
        ('{"name": "d", "cpu": [1]}', "holds a list or an object"),
        ('{"name": "d", "cpu": true}', "not a number"),
        ('{"name": "d", "cpu": NaN}', "not a finite number"),
        ('{"name": "d", "memory_mib": "1,024"}', "ambiguous"),
        ('{"name": "\\ud800"}', "lost in decoding"),
        ("{}", "is empty"),
        ('"d"', "not an object"),
    ],
)
def test_a_json_error_gives_the_rows_place_in_its_list(row, cause):
    upload = read(SMALL_JSON.replace('"memory_gib": 8}', f'"memory_gib": 8}}, {row}'))
    (error,) = upload.errors
    assert error.line == 4
    assert cause in error.message
    assert error.message.encode().endswith(b'(in "nodes")')
    assert_is_small(upload.inventory)


def test_line_numbers_hold_through_a_long_file_with_notes_that_span_lines():
    rows = "".join(f'n{number},1,"first\nsecond, third"\n' for number in range(5000))
    upload = read(f"[nodes]\nname,cpu,notes\n{rows}last,-1,\n")
    assert len(upload.inventory.nodes) == 5000
    assert places(upload) == [(10_003, "cpu")]


def test_json_longer_than_the_readers_window_loses_no_row():
    nodes = [{"name": f"n{number}", "cpu": number, "note": "x" * 900} for number in range(4000)]
    inventory = accepted(json.dumps({"nodes": nodes}, indent=1))
    assert [node.cpu for node in inventory.nodes] == list(range(4000))


def test_a_long_value_is_cut_short_in_its_message():
    (error,) = read(f"[nodes]\nname,cpu\na,{'x' * 4000}\n").errors
    assert len(error.message) < 200
