from tonnage.model.money import apportion, to_cents


def test_half_a_cent_rounds_up_whatever_the_float_says():
    assert [to_cents(dollars) for dollars in (1.005, 2.675, 0.004)] == [101, 268, 0]


def test_spare_cents_go_to_the_largest_remainders():
    assert apportion(302, [1.004, 1.009, 1.007, 0.0]) == [100, 101, 101, 0]


def test_float_noise_does_not_break_a_tie():
    assert apportion(61, [0.305, 0.1 + 0.205, 0.0]) == [31, 30, 0]
    assert apportion(61, [0.1 + 0.205, 0.305, 0.0]) == [31, 30, 0]


def test_cents_that_ceilings_refuse_go_to_an_amount_with_room():
    assert apportion(102, [0.005] * 4 + [1.0], [0, 0, 0, 0, 200]) == [0, 0, 0, 0, 102]
