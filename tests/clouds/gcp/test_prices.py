import json
from datetime import date

import pytest

from tests.support.google import PROJECT, error, gcp_account, key_file
from tests.support.money_google import (
    JOB,
    TABLE,
    answer_catalog,
    answer_query,
    charge,
    results,
    sku,
)
from tonnage.clouds.gcp.access import GoogleAccess
from tonnage.clouds.gcp.billing_export import bill_rows
from tonnage.clouds.gcp.prices import unit_prices
from tonnage.model.billing import Period
from tonnage.model.errors import SourceError, TransientError
from tonnage.pricing.catalog import machine_price

CORE, RAM = "N2 Instance Core running in EMEA", "N2 Instance Ram running in EMEA"
UNFINISHED = {"jobComplete": False, "jobReference": JOB}


def access():
    return GoogleAccess(gcp_account(), key_file())


def read_bill(table=TABLE):
    return bill_rows(access(), PROJECT, table, Period(date(2026, 7, 1), date(2026, 7, 15)))


def rates(google, *rows):
    answer_query(google, results(*rows))
    return {row.key.instance_type: row.cost / row.hours for row in read_bill()}


def test_an_unfinished_query_is_polled_and_every_page_is_read(google):
    answer_query(
        google,
        UNFINISHED,
        UNFINISHED,
        results(charge(CORE, 3.6), pageToken="2"),
        {"jobComplete": True, "pageToken": "3"},
        results(charge(RAM, 1.2)),
    )
    [row] = read_bill()
    assert (row.day, row.cost, row.hours) == (date(2026, 7, 1), pytest.approx(4.8), 24)
    query, *polls = google.asked("/queries")
    sent = json.loads(query.body)
    assert (sent["useLegacySql"], sent["maximumBytesBilled"]) == (False, str(100 * 2**30))
    assert f"`{TABLE}`" in sent["query"]
    dates = [parameter["parameterValue"]["value"] for parameter in sent["queryParameters"]]
    assert dates == ["2026-07-01", "2026-07-15"]
    assert [poll.query.get("pageToken") for poll in polls] == [None, None, "2", "3"]
    assert {poll.query["location"] for poll in polls} == {"EU"}


def test_a_query_that_never_finishes_is_a_failure_and_not_an_empty_bill(google):
    answer_query(google, UNFINISHED)
    with pytest.raises(TransientError, match="did not finish"):
        read_bill()


def test_a_table_name_that_is_more_than_a_name_is_never_sent(google):
    with pytest.raises(SourceError, match="billing_export_table"):
        read_bill("a.b.c` x")
    assert google.requests == []


def test_a_commitments_fee_is_spread_back_over_the_machines_that_it_covered(google):
    found = rates(
        google,
        charge(CORE, 0, by_resource=3),
        charge(RAM, 1.2),
        charge(CORE, 3, "n2-standard-8", cores=8, by_resource=3),
        charge(RAM, 0.4, "n2-standard-8", cores=8, by_spend=2),
        charge("Commitment v1: N2 Cpu in EMEA for 1 Year", 3.6, None),
        charge("Commitment v1: N2 Cpu in Americas for 1 Year", 50, None, region="us-central1"),
        charge("Commitment v1: E2 Cpu in EMEA for 1 Year", 50, None),
        charge("Commitment - dollar based v1: GCE for 1 year", 1.44, None, region=None),
    )
    expected = {"n2-standard-4": (1.8 + 1.2) / 24, "n2-standard-8": (3 + 1.8 + 0.4 + 1.44) / 24}
    assert found == pytest.approx(expected)


def test_a_credit_without_its_fee_never_makes_a_machine_look_free(google):
    answer_query(google, results(charge(CORE, 0, by_resource=3), charge(RAM, 0, by_resource=1.8)))
    [row] = read_bill()
    assert (row.cost, row.is_estimated) == (pytest.approx(4.8), True)


def test_a_machine_with_no_hours_or_a_missing_part_has_no_rate(google):
    assert not rates(
        google,
        charge(CORE, 1, hours=0),
        charge(RAM, 1, hours=0),
        charge(CORE, 1, "n2-standard-8"),
        charge("G2 Instance Core running in EMEA", 1, "g2-standard-4"),
        charge("G2 Instance Ram running in EMEA", 1, "g2-standard-4"),
    )


def test_a_types_own_gpus_count_and_attached_ones_do_not(google):
    found = rates(
        google,
        charge("G2 Instance Core running in EMEA", 2.4, "g2-standard-4"),
        charge("G2 Instance Ram running in EMEA", 1.2, "g2-standard-4"),
        charge("Nvidia L4 GPU running in EMEA", 14.4, "g2-standard-4"),
        charge("N1 Predefined Instance Core running in EMEA", 3.6, "n1-standard-4"),
        charge("N1 Predefined Instance Ram running in EMEA", 1.2, "n1-standard-4"),
        charge("Nvidia Tesla T4 GPU running in EMEA", 8.4, "n1-standard-4"),
        charge("E2 Instance Core running in EMEA", 0.24, "e2-small", cores=0.5),
        charge("E2 Instance Ram running in EMEA", 0.24, "e2-small", cores=0.5),
    )
    assert found == pytest.approx({"g2-standard-4": 0.75, "n1-standard-4": 0.2, "e2-small": 0.02})


def test_spot_is_kept_apart(google):
    spot = [charge(f"Spot Preemptible {name}", 0.6) for name in (CORE, RAM)]
    answer_query(google, results(*spot, charge(CORE, 3.6), charge(RAM, 1.2)))
    found = {row.key.capacity_type: row.cost / row.hours for row in read_bill()}
    assert found == pytest.approx({"spot": 0.05, "on_demand": 0.2})


def test_machines_are_priced_from_the_parts_on_every_page_of_the_catalog(google):
    answer_catalog(
        google,
        [sku(CORE, 0.03), sku("N2 Custom Instance Core running in EMEA", 0.04)],
        [],
        [
            sku(RAM, 0.004),
            sku("N2 Custom Instance Ram running in EMEA", 0.005),
            sku("N2 Custom Extended Instance Ram running in EMEA", 0.01),
            sku("N2 Sole Tenancy Instance Core running in EMEA", 9),
            sku("Commitment v1: N2 Cpu in EMEA for 1 Year", 0.02, "Commit1Yr"),
            sku(f"Spot Preemptible {CORE}", 0.01, "Preemptible"),
            sku(f"Spot Preemptible {RAM}", 0.001, "Preemptible"),
            sku("Compute optimized Core running in EMEA", 0.05),
            sku("Compute optimized Instance Ram running in EMEA", 0.01),
            sku("A2 Instance Core running in EMEA", 0.03),
            sku("A2 Instance Ram running in EMEA", 0.004),
            sku("Nvidia Tesla A100 GPU running in EMEA", 2.9),
            sku("Nvidia Tesla A100 80GB GPU running in EMEA", 3.9),
            sku("N2D AMD Instance Core running in EMEA", 0.02),
            sku("N2D AMD Instance Ram running in EMEA", 0),
        ],
    )
    tables = unit_prices(access())
    expected = {
        "n2-standard-4": 0.184,
        "n2-custom-2-4096": 0.1,
        "c2-standard-4": 0.36,
        "a2-highgpu-1g": 0.36 + 0.34 + 2.9,
        "a2-ultragpu-1g": None,
        "n2d-standard-4": None,
        "n2-custom-2-40960-ext": None,
    }
    units = tables["europe-west1/on_demand"]
    assert {name: machine_price(name, units) for name in expected} == pytest.approx(expected)
    assert machine_price("n2-standard-4", tables["europe-west1/spot"]) == 0.056


@pytest.mark.parametrize(
    ("path", "read"), [("/queries", read_bill), ("/skus", lambda: unit_prices(access()))]
)
def test_throttling_is_waited_out_and_denial_is_reported(google, path, read):
    answer_query(google, results(charge(CORE, 1), charge(RAM, 1)))
    answer_catalog(google, [sku(CORE, 0.03)])
    google.fail(path, error(403, "slow down", legacy_reason="rateLimitExceeded"), times=2)
    assert len(read()) == 1
    google.fail(path, error(429, "slow down"))
    with pytest.raises(TransientError, match="throttling"):
        read()
    google.fail(path, error(403, "lacks a permission"))
    with pytest.raises(SourceError, match="lacks a permission"):
        read()
