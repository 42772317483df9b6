"""Quantities, units and decimal marks."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.upload.sheets import GIB, MIB, accepted, read
from tonnage.model.units import parse_quantity


def nodes(column, *cells, delimiter=","):
    rows = [f'n{number}{delimiter}"{cell}"\n' for number, cell in enumerate(cells)]
    return f"[nodes]\nname{delimiter}{column}\n" + "".join(rows)


def value(node):
    return next((v for v in (node.cpu, node.memory_bytes, node.hourly_cost) if v is not None), None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("350m", 0.35),
        ("250000000n", 0.25),
        ("1.5Gi", 1_610_612_736),
        ("1G", 10**9),
        ("128k", 128_000),
        ("12e6", 12_000_000),
        ("1E3", 1000),
        ("1E", 10**18),
        ("1288490188800m", 1_288_490_188.8),
    ],
)
def test_a_kubernetes_quantity_is_read_exactly(text, expected):
    assert parse_quantity(text) == expected


@pytest.mark.parametrize("text", ["", "Mi", "1K", "1 Gi", "1_0", "nan", "1e999", "1e3Mi", "1,5"])
def test_what_kubernetes_would_not_write_is_not_a_quantity(text):
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        ("cpu", "350m", 0.35),
        ("cpu", "4 vCPU", 4),
        ("cpu", "1e-320", 1e-9),
        ("CPU (millicores)", "250", 0.25),
        ("memory_gib", "512Mi", 512 * MIB),
        ("memory_gib", "1G", 10**9),
        ("memory_mib", "512", 512 * MIB),
        ("memory_bytes", "512", 512),
        ("Memory (GiB)", "1.5", 1.5 * GIB),
        ("memory", "1048576", MIB),
        ("memory", "1,073,741,824", GIB),
        ("memory", "0", 0),
        ("memory", "2gi", 2 * GIB),
        ("memory", "1288490188800m", 1_288_490_188.8),
        ("hourly_cost", "0", 0),
        ("hourly_cost", "$1,234.50", 1234.5),
        ("hourly_cost", "0.5 USD", 0.5),
        ("hourly_cost", "n/a", None),
    ],
)
def test_a_cell_is_read_in_its_own_unit_or_its_columns(column, cell, expected):
    assert value(accepted(nodes(column, cell)).nodes[0]) == expected


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("memory", "512", "has no unit; write 512Mi"),
        ("memory", "1048575", "has no unit"),
        ("memory_gib", "512m", "thousandths of a byte; write 512Mi"),
        ("memory_gib", "16GB", "write Gi for powers of 1,024 or G"),
        ("memory_gib", "17179869184", "more than 1 PiB"),
        ("cpu", "500M", "not a number"),
        ("cpu", "2Gi", "not a number"),
        ("cpu", "50%", "not a number"),
        ("cpu", "$4", "not a number"),
        ("cpu", "1_000", "not a number"),
        ("cpu", "1.2.3", "not a number"),
        ("cpu", "1-2", "not a number"),
        ("cpu", "about 2", "not a number"),
        ("cpu", "-1", "negative"),
        ("cpu", "NaN", "not a finite number"),
        ("cpu", "-inf", "not a finite number"),
        ("cpu", "1e999", "more than 100,000 cores"),
        ("cpu", "#DIV/0!", "spreadsheet error"),
        ("hourly_cost", "-$0.50", "negative"),
        ("hourly_cost", "(0.50)", "not a number"),
        ("hourly_cost", "1e308", "more than $1,000,000"),
        ("hourly_cost", "0,50 €", "not in US dollars"),
        ("hourly_cost", "£0.50", "not in US dollars"),
        ("hourly_cost", "CA$0.50", "not in US dollars"),
        ("capacity_type", "cheap", "write on_demand or spot"),
    ],
)
def test_a_cell_that_cannot_be_read_names_its_line_column_and_cause(column, cell, cause):
    (error,) = read(nodes(column, cell)).errors
    assert (error.line, error.column) == (3, column)
    assert error.message.startswith(f'"{cell}" ')
    assert cause in error.message


@pytest.mark.parametrize(
    ("delimiter", "column", "cells", "expected"),
    [
        (",", "hourly_cost", ["1.006"], 1.006),
        (";", "hourly_cost", ["1,006"], 1.006),
        (";", "hourly_cost", ["1.006", "0.5"], 1.006),
        ("\t", "hourly_cost", ["1.006", "0.5"], 1.006),
        ("\t", "hourly_cost", ["1,006", "0,5"], 1.006),
        (",", "memory_mib", ["1,024", "0.5"], GIB),
        (";", "memory_mib", ["1.024", "0,5"], GIB),
        (";", "memory_mib", ["1.024,0"], GIB),
        (";", "memory_mib", ["1\u202f024"], GIB),
    ],
)
def test_the_rest_of_the_file_shows_which_mark_is_decimal(delimiter, column, cells, expected):
    for order in (1, -1):
        inventory = accepted(nodes(column, *cells[::order], delimiter=delimiter))
        assert value(inventory.nodes[::order][0]) == expected


@pytest.mark.parametrize(
    ("delimiter", "column", "cells"),
    [
        (",", "memory_mib", ["1,024"]),
        (";", "memory_mib", ["1.024"]),
        ("\t", "memory_mib", ["1,024"]),
        ("\t", "memory_mib", ["1.024"]),
        (",", "memory_mib", ["1,024", "0.5", "0,5"]),
        (";", "hourly_cost", ["1.024", "0,5"]),
        (",", "cpu", ["1,024", "0.5"]),
    ],
)
def test_a_mark_that_could_be_either_is_an_error(delimiter, column, cells):
    (error,) = read(nodes(column, *cells, delimiter=delimiter)).errors
    assert error.line == 3
    assert f"may mark thousands or decimals; write 1024 or {cells[0]}0" in error.message


@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ",")])
def test_thousands_of_distinct_quantities_are_each_read_exactly(delimiter, mark):
    cells, expected = [], []
    for number in range(1, 2001):
        cells += [f"{number}m", f"{number}{mark}25", "n/a", "0"]
        expected += [number / 1000, number + 0.25, None, 0]
    inventory = accepted(nodes("cpu", *cells, delimiter=delimiter))
    assert [node.cpu for node in inventory.nodes] == expected


@settings(max_examples=25, deadline=None)
@given(
    st.sampled_from(["cpu", "memory", "memory_gib", "hourly_cost"]),
    st.lists(st.from_regex(r"[-0-9._e٣]{0,5}(m|n|Mi|G|K|E|i|)", fullmatch=True), max_size=40),
)
def test_a_cell_reads_the_same_at_the_end_of_a_long_column_as_at_its_start(column, cells):
    filler = [f"{number}.5" + "Mi" * ("memory" in column) for number in range(1, 2500)]

    def outcomes(all_cells, start):
        upload = read(nodes(column, *all_cells))
        found = {node.name: value(node) for node in upload.inventory.nodes}
        found |= {f"n{error.line - 3}": error.message for error in upload.errors}
        return [found[f"n{start + offset}"] for offset in range(len(cells))]

    assert outcomes(filler + cells, len(filler)) == outcomes(cells + filler, 0)
