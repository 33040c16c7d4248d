"""Each threshold of a judgement against eager, on an oracle whose spread is known."""

import math
from types import SimpleNamespace

import pytest
import torch

from samebits.verify.checking.eager.judging import GRADIENT_OF, Leniency, judge

UNIT = 1e-3


def judged(got, expected, spread=UNIT, eager=None, leniency=None, name="y", far=None):
    """With `far`, eager quantises, and that is the spread of its runs with larger errors."""
    oracle = SimpleNamespace(
        expected={name: expected},
        samples=[{name: expected + spread}, {name: expected - spread}],
        sample=lambda count: None,
        quantises=far is not None,
        far_samples=lambda: [{name: expected + far}, {name: expected}],
    )
    return judge(oracle, name, got, expected.to(got.dtype) if eager is None else eager, leniency)


def ones(count=10_000, first=0.0, each=0.0):
    """With errors in units, in the first element and in each."""
    x = torch.full((count,), 1 + each * UNIT, dtype=torch.float64)
    x[0] += first * UNIT
    return x


def test_one_element_may_be_off_by_eight_units():
    assert judged(ones(first=7.9), ones()).mismatch is None
    found = judged(ones(first=-8.1), ones())
    assert found.excess == pytest.approx(8.1 / 8) == found.mismatch.excess.max()
    assert found.mismatch.bound[0] == pytest.approx(8 * UNIT)
    assert judged(ones(first=math.nan), ones()).excess == math.inf


@pytest.mark.parametrize(("count", "limit"), [(1, 8), (4, 5), (36, 3), (10_000, 2.06)])
def test_all_elements_together_may_be_off_by_less(count, limit):
    passed, failed = (judged(ones(count, each=limit * k), ones(count)) for k in (0.99, 1.01))
    assert passed.mismatch is None and failed.mismatch.bound[0] == pytest.approx(limit * UNIT)
    assert (passed.excess, passed.judged) == (pytest.approx(0.99), count)
    assert (passed.caught, passed.unit) == pytest.approx((math.sqrt(2) * limit * UNIT, UNIT))


def test_a_result_with_no_spread_still_has_its_last_rounding():
    passed, failed = (ones(first=n * 2.0**-23 / UNIT).float() for n in (2, 3))
    assert judged(passed, ones(), spread=0).mismatch is None
    assert judged(failed, ones(), spread=0).excess == 1.5


def test_a_kernel_may_be_as_far_off_as_eager_is():
    eager = ones(first=20)
    assert [judged(ones(first=n), ones(), eager=eager).excess > 1 for n in (79, 81)] == [0, 1]
    eager = ones(36, each=1.5)
    assert [judged(ones(36, each=n), ones(36), eager=eager).excess > 1 for n in (4.4, 4.6)] == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("leniency", "unit"), [(None, 5), (Leniency(0), 90), (Leniency(200 * UNIT), 200)]
)
def test_the_least_unit_of_a_tensor(leniency, unit):
    spread = torch.arange(101, dtype=torch.float64) * UNIT
    found = judged(ones(101, first=4 * unit), ones(101), spread, leniency=leniency)
    assert found.excess == pytest.approx(0.5)


def test_exact_zeros_neither_lower_the_least_unit_nor_dilute_a_bias():
    expected = torch.cat([ones(36), torch.zeros(1000)])
    got = expected * (1 + 3.1 * UNIT)
    got[-1] = UNIT
    assert judged(got, expected, expected * UNIT).excess == pytest.approx(3.1 / 3)
    assert judged(expected[36:], expected[36:]).caught is None


def test_nothing_is_judged_if_eager_overflows_or_there_are_no_elements():
    assert judged(ones(), ones(), eager=ones(first=math.inf))[:4] == (0, 0, math.inf, 0)
    assert judged(ones()[:0], ones()[:0])[:3] == (0, 0, None)


def test_an_infinite_result_must_match_and_an_infinite_gradient_is_not_judged():
    masked = ones(4, first=-math.inf)
    assert judged(masked, masked)[:2] == (0, 4)
    assert judged(ones(4), masked).excess == math.inf
    assert judged(ones(4), masked, name=f"{GRADIENT_OF} x")[:2] == (0, 3)


def test_a_result_that_is_mostly_unknown_catches_nothing():
    expected = torch.tensor([1, math.nan, math.nan], dtype=torch.float64)
    assert judged(expected, expected)[1:3] == (1, math.inf)


def test_the_error_that_would_be_caught_is_the_median_elements():
    expected = torch.tensor([1, 2, 4, 4e-3], dtype=torch.float64)
    assert judged(expected, expected).caught == pytest.approx(math.sqrt(2) * 5 * UNIT / 2)


def test_an_element_whose_spread_is_unknown_is_not_judged():
    spread = torch.tensor([math.nan, UNIT])
    assert judged(ones(2, first=1000), ones(2), spread)[:2] == (0, 1)


def test_behind_a_quantiser_a_float_may_be_as_far_off_as_the_far_runs():
    assert [judged(ones(first=n), ones(), far=70 * UNIT).excess > 1 for n in (79, 81)] == [0, 1]


@pytest.mark.parametrize(("dtype", "far"), [(torch.int64, None), (torch.int8, 0)])
def test_integers_count_only_where_rounding_cannot_change_them(dtype, far):
    def with_spread(got, *spread):
        expected = torch.full((4,), 5, dtype=dtype)
        return judged(torch.tensor(got, dtype=dtype), expected, torch.tensor(spread), far=far)

    assert with_spread([6, 4, 5, 5], 1, 1, 0, 0)[:3] == (0, 2, 0)
    for unsure, caught in ((4, 0), (5, math.inf)):
        expected, spread = torch.full((8,), 5, dtype=dtype), (torch.arange(8) < unsure).long()
        assert judged(expected, expected, spread, far=far).caught == caught
    for wrong in (4, 6):
        found = with_spread([5, 5, 5, wrong], 1, 1, 0, 0)
        assert found[:4] == (math.inf, 2, 0, 0) and found.mismatch.worst == (3,)


def test_a_code_must_lie_between_those_that_the_runs_gave():
    expected = torch.tensor([5], dtype=torch.int8)
    passes = [judged(expected + n, expected, 1, far=2).excess == 0 for n in range(-2, 4)]
    assert passes == [False, True, True, True, True, False]
