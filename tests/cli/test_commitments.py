import json
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "commitments.json"
ROW = {"id": "a", "on_demand_rate": 1}
RESERVATION = {"id": "r", "instance_type": "m5.large", "region": "us-east-1", "hourly_rate": 1}


@pytest.fixture
def commitments(request):
    run = request.getfixturevalue("tonnage")
    return lambda *arguments, **more: run("commitments", *arguments, **more)


def test_the_example_is_priced_as_by_hand(commitments):
    # The proposed plan takes 2 search and 2 web instances, and 0.766 is left for Fargate.
    on_demand = (40 - (2.5 - 2 * 0.726 - 2 * 0.141) / 0.032) * 0.04
    totals = json.loads(commitments(EXAMPLE, "--output", "json").out)["totals"]
    assert totals["on_demand_cost"] == pytest.approx(on_demand)
    assert totals["hourly_bill"] == pytest.approx(on_demand + 1.3 + 0.484 + 1.27 + 2.5)
    assert "Hourly bill     $6.20" in commitments(EXAMPLE).out
    assert commitments(EXAMPLE, "-o", "csv").out.splitlines()[1].startswith("batch,3.4")


def test_a_bill_of_less_than_a_cent_is_not_shown_as_nothing(commitments):
    scenario = {"usage": [{**ROW, "on_demand_rate": 0.0042}]}
    assert "Hourly bill     $0.0042" in commitments("-", stdin=json.dumps(scenario)).out


def test_usage_that_misses_a_zonal_reservation_for_want_of_a_zone_is_named(commitments):
    usage = {**ROW, "instance_type": "m5.large", "region": "us-east-1"}
    scenario = {"usage": [usage], "reservations": [{**RESERVATION, "zone": "us-east-1a"}]}
    said = commitments("-", stdin=json.dumps(scenario)).out
    assert 'No zonal reservation can cover usage "a"' in said


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(commitments, tmp_path, encoding):
    (path := tmp_path / "plan.json").write_text(EXAMPLE.read_text(), encoding=encoding)
    assert commitments(path).out == commitments(EXAMPLE).out


@pytest.mark.parametrize(
    ("scenario", "said"),
    [
        ({}, "missing required field `usage`"),
        ({"usage": [ROW, ROW]}, 'usage has the id "a" twice'),
        ({"usage": [{**ROW, "quantity": -1}]}, "usage[0].quantity"),
        ({"usage": [{**ROW, "spot_rte": 1}]}, "usage[0]: Object contains unknown field `spot_rte`"),
        ({"usage": [], "reservations": [{**RESERVATION, "hourly_rate": 0}]}, "never free"),
        ({"usage": [], "reservations": [{**RESERVATION, "count": 1, "quantity": 2}]}, "differ"),
        (
            {"usage": [], "savings_plans": [{"id": "p", "type": "ec2_instance", "commitment": 1}]},
            "savings_plans[0]: an ec2_instance plan needs a region and a family",
        ),
        ({"usage": [{**ROW, "on_demand_rate": float("nan")}]}, "is not JSON"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(commitments, scenario, said):
    done = commitments("-", stdin=json.dumps(scenario))
    assert (done.status, done.out) == (2, "")
    assert said in done.err
