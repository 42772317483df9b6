"""The worked examples in AWS's Savings Plans and EC2 user guides, and the rules around them."""

import msgspec
import pytest

from tonnage.model.commitments import Scenario
from tonnage.model.money import to_cents
from tonnage.pricing.commitments.engine import simulate


def run(usage, reservations=(), plans=()):
    given = {"usage": usage, "reservations": reservations, "savings_plans": plans}
    reply = msgspec.to_builtins(simulate(msgspec.convert(given, Scenario)))
    for name in ("usage", "reservations", "savings_plans"):
        reply[name] = {row["id"]: row for row in reply[name]}
    return reply


def ec2(name, instance_type, quantity=1, rate=1.0, **more):
    place = {"account": "A", "region": "us-east-1", "zone": "us-east-1a"}
    given = {"id": name, "instance_type": instance_type, "quantity": quantity}
    return {**given, **place, "on_demand_rate": rate, **more}


def reserved(instance_type, count=1, rate=0.5, **more):
    given = {"id": instance_type, "account": "A", "region": "us-east-1", "hourly_rate": rate}
    return {**given, "instance_type": instance_type, "count": count, **more}


def compute(commitment, **more):
    return {"id": "compute", "account": "A", "type": "compute", "commitment": commitment, **more}


def for_family(family, commitment):
    return compute(commitment, id=family, type="ec2_instance", family=family, region="us-east-1")


def other(name, service, quantity, rate, plan_rate):
    rates = {"on_demand_rate": rate, "compute_plan_rate": plan_rate}
    return {"id": name, "account": "A", "service": service, "quantity": quantity, **rates}


def shares(reply, field="reserved_fraction"):
    return {name: row[field] for name, row in reply["usage"].items()}


WINDOWS = {"platform": "windows", "tenancy": "dedicated"}
AN_HOUR = [
    ec2("r5", "r5.4xlarge", 4, 1.0, compute_plan_rate=0.7, instance_plan_rate=0.6),
    ec2("m5", "m5.24xlarge", 1, 10.0, compute_plan_rate=8.2, instance_plan_rate=7.8, **WINDOWS),
    other("vcpu", "fargate", 400, 0.04, 0.03),
    other("gb", "fargate", 1600, 0.004, 0.003),
    other("duration", "lambda", 1_500_000, 0.000015, 0.00001275),
    other("requests", "lambda", 1, 0.2, 0.2),
]


@pytest.mark.parametrize(
    ("reservations", "plans", "on_demand_cents", "bill_cents"),
    [
        ([], [], 5910, 5910),
        ([], [compute(50)], 0, 5000),
        ([], [compute(2)], 5624, 5824),
        ([], [compute(19.6)], 3270, 5230),
        ([reserved("r5.4xlarge", 2, 0.55)], [compute(18.2)], 3270, 5200),
        ([], [for_family("r5", 3), compute(16.8)], 3270, 5250),
    ],
)
def test_the_savings_plans_scenarios_come_out_to_the_cent(
    reservations, plans, on_demand_cents, bill_cents
):
    totals = run(AN_HOUR, reservations, plans)["totals"]
    assert to_cents(totals["on_demand_cost"]) == on_demand_cents
    assert to_cents(totals["hourly_bill"]) == bill_cents


def test_a_plan_larger_than_all_usage_uses_47_13_and_the_rest_is_still_paid():
    plan = run(AN_HOUR, plans=[compute(50)])["savings_plans"]["compute"]
    assert (plan["used"], plan["unused"]) == pytest.approx((47.125, 2.875))


def test_equal_savings_go_to_the_lower_plan_rate_first():
    covered = shares(run(AN_HOUR, plans=[compute(2.8 + 4.8 + 6)]), "savings_plan_fraction")
    assert covered == {
        "r5": 1,
        "gb": 1,
        "vcpu": pytest.approx(0.5),
        "m5": 0,
        "duration": 0,
        "requests": 0,
    }


def test_an_instance_plan_goes_first_and_keeps_to_its_family():
    reply = run(AN_HOUR, plans=[compute(16.8), for_family("r5", 3)])
    assert reply["usage"]["r5"]["effective_cost"] == pytest.approx(2.4)
    assert reply["savings_plans"]["r5"]["unused"] == pytest.approx(0.6)
    assert reply["usage"]["m5"]["savings_plan_fraction"] == 0


def test_a_partly_covered_instance_pays_both_rates():
    row = run([ec2("a", "m5.large", compute_plan_rate=0.72)], plans=[compute(0.5)])["usage"]["a"]
    assert row["effective_cost"] == pytest.approx(0.8056, abs=5e-5)
    assert row["savings_plan_fraction"] == pytest.approx(0.5 / 0.72)


def test_a_plan_serves_its_owner_before_a_better_saving_elsewhere():
    usage = [
        ec2("own", "m5.large", compute_plan_rate=0.9),
        ec2("theirs", "r5.large", compute_plan_rate=0.5, account="B"),
    ]
    covered = shares(run(usage, plans=[compute(1)]), "savings_plan_fraction")
    assert covered == pytest.approx({"own": 1, "theirs": 0.2})


def test_spot_takes_no_commitment():
    usage = [ec2("a", "m5.large", 2, spot_rate=0.3, compute_plan_rate=0.7)]
    reply = run(usage, [reserved("m5.large")], [compute(1)])
    assert reply["usage"]["a"]["effective_cost"] == pytest.approx(0.6)
    assert reply["totals"]["hourly_bill"] == pytest.approx(0.6 + 0.5 + 1)
    assert reply["totals"]["unused_commitment_cost"] == pytest.approx(1.5)


def test_reservations_in_one_account_cover_by_zone_by_family_and_in_part():
    usage = [
        ec2("m3", "m3.large", 4),
        ec2("m4", "m4.xlarge", 2, zone="us-east-1b"),
        ec2("c4", "c4.xlarge", 1, 0.199, zone="us-east-1c"),
    ]
    held = [
        reserved("m3.large", 4, zone="us-east-1a"),
        reserved("m4.large", 4),
        reserved("c4.large", 1, 0.063),
    ]
    reply = run(usage, held)
    assert shares(reply) == {"m3": 1, "m4": 1, "c4": 0.5}
    assert reply["usage"]["c4"]["effective_cost"] == pytest.approx(0.063 + 0.199 / 2)


def test_a_flexible_reservation_covers_the_smallest_size_first():
    usage = [ec2("xlarge", "m3.xlarge", 2), ec2("large", "m3.large", 2, zone="us-east-1b")]
    assert shares(run(usage, [reserved("m3.2xlarge")])) == {"large": 1, "xlarge": 0.5}


def test_regional_reservations_serve_their_owner_before_a_linked_account():
    usage = [
        ec2("m4", "m4.xlarge", 2),
        ec2("m4-big", "m4.2xlarge", zone="us-east-1b"),
        ec2("c4", "c4.xlarge", 2),
        ec2("c4-big", "c4.2xlarge", zone="us-east-1b"),
        ec2("linked", "m4.xlarge", 2, account="B"),
    ]
    covered = shares(run(usage, [reserved("m4.xlarge", 4), reserved("c4.xlarge", 2)]))
    assert covered == {"m4": 1, "m4-big": 1, "c4": 1, "c4-big": 0, "linked": 0}


def test_another_accounts_zonal_reservation_goes_before_the_owners_regional_one():
    usage = [ec2("a", "m4.xlarge"), ec2("b", "m4.xlarge", account="B", zone="us-east-1b")]
    held = [
        reserved("m4.xlarge", rate=0.12),
        reserved("m4.xlarge", rate=0.13, id="zonal", account="C", zone="us-east-1a"),
    ]
    assert shares(run(usage, held), "effective_cost") == pytest.approx({"a": 0.13, "b": 0.12})


@pytest.mark.parametrize(
    ("bought", "running", "both", "share"),
    [
        ("t2.medium", "t2.large", {}, 0.5),
        ("t3.nano", "t3.small", {}, 0.25),
        ("i3.8xlarge", "i3.metal", {}, 0.5),
        ("c5n.9xlarge", "c5n.metal", {}, 0.5),
        ("z1d.6xlarge", "z1d.metal", {}, 0.5),
        ("m7i.12xlarge", "m7i.metal-24xl", {}, 0.5),
        ("m7i.large", "m7i-flex.large", {}, 0),
        ("g5.xlarge", "g5.2xlarge", {}, 0),
        ("g5.xlarge", "g5.xlarge", {}, 1),
        ("m5.large", "m5.xlarge", {"platform": "windows"}, 0),
        ("m5.large", "m5.large", {"platform": "windows"}, 1),
        ("m5.large", "m5.xlarge", {"tenancy": "dedicated"}, 0),
        ("m5.large", "m5.xlarge", {"zone": "us-east-1a"}, 0),
        ("M5.Large", "m5.xlarge", {"platform": "Linux/UNIX", "tenancy": "shared"}, 0.5),
    ],
)
def test_size_flexibility_has_its_limits(bought, running, both, share):
    assert shares(run([ec2("a", running, **both)], [reserved(bought, **both)])) == {"a": share}


def test_equal_instances_share_a_benefit_evenly():
    usage = [ec2(name, "m5.large", zone=f"us-east-1{name}") for name in "abcd"]
    assert set(shares(run(usage, [reserved("m5.large")])).values()) == {0.25}


def test_usage_that_no_commitment_can_be_matched_with_is_reported():
    usage = [ec2("no-rate", "m5.large"), {"id": "vague", "on_demand_rate": 1}]
    reply = run(usage, [reserved("c5.large")], [for_family("m5", 1)])
    said = {warning["code"]: warning["message"] for warning in reply["warnings"]}
    assert '"vague"' in said["unmatched_usage"]
    assert '"no-rate", for want of instance_plan_rate' in said["missing_plan_rate"]
    assert reply["totals"]["on_demand_cost"] == 2
