import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tonnage.model.commitments import Reservation, SavingsPlan, Scenario, Usage
from tonnage.pricing.commitments.engine import simulate

rates = st.sampled_from([0.1, 0.3, 0.7, 1.0]) | st.floats(0.001, 20)
accounts = st.sampled_from("ABC")
machines = {
    "account": accounts,
    "instance_type": st.sampled_from(["m5.large", "m5.xlarge", "m5.metal", "g5.xlarge"]),
    "region": st.just("us-east-1"),
    "zone": st.sampled_from([None, "us-east-1a", "us-east-1b"]),
    "platform": st.sampled_from(["linux", "linux", "windows"]),
}


def rows(kind, **fields):
    drawn = st.lists(st.fixed_dictionaries(fields), max_size=7)
    return drawn.map(lambda found: [kind(id=str(n), **row) for n, row in enumerate(found)])


scenarios = st.builds(
    Scenario,
    usage=rows(
        Usage,
        **machines,
        quantity=st.sampled_from([1.0, 0.1, 2.5, 7.0]),
        on_demand_rate=rates,
        compute_plan_rate=rates | st.none(),
        instance_plan_rate=rates | st.none(),
        spot_rate=st.sampled_from([None, None, None, 0.05]),
    ),
    reservations=rows(Reservation, **machines, count=st.integers(0, 5), hourly_rate=rates),
    savings_plans=rows(
        SavingsPlan,
        account=accounts,
        type=st.sampled_from(["compute", "ec2_instance"]),
        commitment=rates | st.just(0.0),
        region=st.just("us-east-1"),
        family=st.sampled_from(["m5", "g5"]),
    ),
)
quickly = settings(max_examples=120, deadline=None)


@quickly
@given(scenarios)
def test_used_and_unused_make_the_commitment_and_every_dollar_is_accounted_for(scenario):
    result = simulate(scenario)
    bought = [r.count * r.hourly_rate for r in scenario.reservations]
    bought += [plan.commitment for plan in scenario.savings_plans]
    uses = result.reservations + result.savings_plans
    assert [use.used + use.unused for use in uses] == pytest.approx(bought)
    assert all(use.used >= 0 and use.unused >= 0 for use in uses)
    paid = sum(row.effective_cost for row in result.usage) + sum(use.unused for use in uses)
    assert paid == pytest.approx(result.totals.hourly_bill)


@quickly
@given(scenarios)
def test_no_usage_is_free_or_covered_twice_or_left_out_while_a_plan_has_room(scenario):
    result = simulate(scenario)
    plans = zip(scenario.savings_plans, result.savings_plans, strict=True)
    has_room = any(plan.type == "compute" and use.unused for plan, use in plans)
    for usage, row in zip(scenario.usage, result.usage, strict=True):
        assert row.effective_cost > 0
        assert row.reserved_fraction + row.savings_plan_fraction <= 1 + 1e-12
        if has_room and usage.compute_plan_rate and usage.spot_rate is None:
            assert row.on_demand_cost == 0


@quickly
@given(scenarios, st.randoms(use_true_random=False))
def test_the_order_of_the_input_changes_nothing(scenario, chance):
    lists = {name: getattr(scenario, name) for name in Scenario.__struct_fields__}
    shuffled = {name: chance.sample(found, len(found)) for name, found in lists.items()}
    assert simulate(Scenario(**shuffled)) == simulate(scenario)
