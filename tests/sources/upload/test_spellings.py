"""However the example is saved, it reads the same."""

import gzip
import json
import re

import pytest

from tests.sources.upload.sheets import (
    NODES,
    SMALL,
    SMALL_JSON,
    WORKLOADS,
    accepted,
    assert_is_small,
    warnings,
)


def each_row(change, text=SMALL):
    return "".join(",".join(change(line.split(","))) + "\n" for line in text.splitlines())


def decimal_commas(delimiter):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", SMALL.replace(",", delimiter))


def below_marker(text):
    return SMALL.replace("[workloads]\n", f"[workloads]\n{text}\n")


SPELLINGS = {
    "as it is": SMALL,
    "CRLF": SMALL.replace("\n", "\r\n"),
    "CR": SMALL.replace("\n", "\r"),
    "CR CR LF": SMALL.replace("\n", "\r\r\n"),
    "no last line end": SMALL.rstrip(),
    "semicolons": SMALL.replace(",", ";"),
    "tabs": SMALL.replace(",", "\t"),
    "semicolons and decimal commas": decimal_commas(";"),
    "tabs and decimal commas": decimal_commas("\t"),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', SMALL),
    "sep line": "sep=;\n" + decimal_commas(";"),
    "sep line with a rare separator": "sep=~\n" + SMALL.replace(",", "~"),
    "all quoted": each_row(lambda cells: [f'"{cell}"' for cell in cells]),
    "quoted and spaced": each_row(lambda cells: [f' "{cell}" ' for cell in cells]),
    "spaces": each_row(lambda cells: [f"\u00a0{cell} " for cell in cells]),
    "padded to one width": each_row(lambda cells: cells + [""] * (12 - len(cells))),
    "data rows padded": re.sub(r"(?m)^(?!name)(.*,.*)$", r"\1,", SMALL),
    "starting in column B": each_row(lambda cells: ["", *cells]),
    "columns reversed": each_row(reversed),
    "sections reversed": WORKLOADS + NODES,
    "titles": "Cluster report, July\n\n" + below_marker("Pods, by team,,\n,,,"),
    "group names": below_marker("Details,,,,Values,,,,"),
    "comments": below_marker("# Exported: 2026-07-01") + "# The end\n",
    "blank rows": SMALL.replace("\n", "\n  \n,,,\n"),
    "row of dashes": SMALL.replace("shop,web", ",,,,-,,-,-,-\nshop,web"),
    "repeated header": SMALL.replace("data,etl", WORKLOADS.splitlines()[1] + "\ndata,etl"),
    "code fence": f"```csv\n{SMALL}```\n",
    "hash markers": SMALL.replace("[nodes]", "# nodes").replace("[workloads]", "## Workloads"),
    "word markers": SMALL.replace("[nodes]", "Nodes").replace("[workloads]", "WORKLOADS:,,,,,"),
    "title that is a marker": "Nodes\n" + SMALL,
    "two files joined": "\ufeff" + NODES + "\ufeff" + WORKLOADS,
    "headers as words": SMALL.replace("_gib", " (GiB)").replace("cpu_", "CPU ").replace("_", " "),
    "header with a currency": SMALL.replace("hourly_cost", "Hourly Cost ($)"),
    "kinds": SMALL.replace("StatefulSet", "stateful set").replace("CronJob", "cj"),
    "default kind": SMALL.replace("Deployment", ""),
    "capitals": SMALL.replace("m5.xlarge", "M5.XLarge").replace("shop,db", "Shop,db"),
    "node in capitals": SMALL.replace("Job,b", "Job,B"),
    "full-width letters and digits": SMALL.replace("shop,web", "ｓｈｏｐ,web").replace(
        "0.1", "０.１"
    ),
    "terminal colours and padding": SMALL.replace("web", "\x1b[32mweb\x1b[0m\0"),
    "dollars": SMALL.replace("0.50", "$0.50"),
    "empty words": SMALL.replace(",,1,500m,1,,", ",<none>,1,500m,1,N/A,-"),
    "exponents and points": SMALL.replace("a,2,1,2,0.1", "a,2.0,1.0,2e0,1.0E-01"),
    "quantities": SMALL.replace("a,2,1,2,0.1,1.5", "a,2,1000m,2048Mi,100m,1.5 GiB"),
    "JSON": SMALL_JSON,
    "JSON on one line": json.dumps(json.loads(SMALL_JSON), sort_keys=True),
    "JSON lists reversed": json.dumps(dict(reversed(json.loads(SMALL_JSON).items()))),
    "JSON numbers as text": re.sub(r": ([\d.]+)", r': "\1"', SMALL_JSON),
    "JSON null": SMALL_JSON.replace('"CronJob"', '"CronJob", "node": null, "cpu_usage": null'),
    "JSON keys in capitals": SMALL_JSON.replace('"nodes"', '"Nodes"').replace('"cpu"', '"CPU"'),
    "JSON in a code fence": f"```json\n// From the wiki\n{SMALL_JSON}```",
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_a_spelling_reads_as_the_clean_file_with_no_warning(text):
    inventory = accepted(text)
    assert_is_small(inventory)
    assert (inventory.origin, inventory.warnings) == ("upload", [])


@pytest.mark.parametrize("text", [SMALL, SMALL_JSON], ids=["CSV", "JSON"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_accents_survive_every_encoding(text, encoding):
    inventory = accepted(text.replace("shop", "größe-é").encode(encoding))
    assert inventory.workloads[0].namespace == "größe-é"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32-le"])
def test_unicode_with_a_title_or_zeros_in_its_cells_is_not_binary_data(encoding):
    assert_is_small(accepted(SMALL.replace(",", "\0\0,").encode(encoding)))


def test_gzip_in_several_members_is_one_file():
    assert_is_small(accepted(gzip.compress(NODES.encode()) + gzip.compress(WORKLOADS.encode())))


@pytest.mark.parametrize(
    ("text", "code", "example"),
    [
        (SMALL.replace("hourly_cost", "hourly_cost,regoin"), "unknown_columns", "(region?)"),
        (SMALL_JSON.replace("{", '{"by": {"a": 1},', 1), "unknown_columns", '"by"'),
        (SMALL.replace("16,\n", "16\n"), "uneven_rows", ": 3."),
        (SMALL.replace("16,\n", "16,,\n"), "uneven_rows", ": 3."),
        (SMALL.replace("[workloads]", "Our pods\n[workloads]"), "ignored_lines", ": 7."),
        (SMALL + "#data,old,Job,b,1,4,16,3,12\n", "ignored_lines", ": 14."),
    ],
)
def test_what_is_passed_over_gets_a_warning(text, code, example):
    inventory = accepted(text)
    assert_is_small(inventory)
    assert example in warnings(inventory)[code]


def test_a_column_without_a_header_gets_a_warning():
    inventory = accepted("[nodes]\n,name\n0,a\n1,b\n")
    assert [node.name for node in inventory.nodes] == ["a", "b"]
    assert "column 1 in nodes" in warnings(inventory)["unknown_columns"]


def test_a_warning_lists_only_ten_examples():
    extra = ",".join(f"x{number}" for number in range(500))
    message = warnings(accepted(f"[nodes]\nname,{extra}\na\n"))["unknown_columns"]
    assert '"x9" in nodes and more' in message
    assert "x10" not in message
