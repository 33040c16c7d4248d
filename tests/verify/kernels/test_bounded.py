"""Each rule of the arithmetic of error bounds, against its formula in docs/internals/bounds.md."""

import math

import numpy as np
import pytest
from numpy import inf, nan

from samebits.verify.kernels.bounded import (
    ANY_FINITE,
    Bounded,
    Products,
    bounding,
    likely_roundings,
    overflow_in_storage,
    scalar,
)
from samebits.verify.kernels.families.elementwise import _kept, _may_overflow
from samebits.verify.kernels.faults import Fault
from samebits.verify.kernels.precision import Precision

U, HALF = 2.0**-24, 2.0**-11
SINGLE, IN_HALF = Precision("float32", "float32"), Precision("float16", "float32")


@pytest.fixture(autouse=True)
def in_float32():
    with bounding(SINGLE):
        yield


def errors(x, unit=U):
    return pytest.approx((x.error / unit).ravel().tolist(), rel=2e-3, abs=0, nan_ok=True)


def test_the_roundings_of_each_step():
    a, b = Bounded(3), Bounded(-5)
    assert errors(a + b) == [2 * 8] == errors(a - b)
    assert errors(a * b) == [2 * 15] and errors(a / b) == [4 * 0.6]
    assert errors(a * 2) == [2 * 6] and errors(a * 2.0) == [3 * 6] and errors(scalar(3)) == [3]
    assert errors(a.exp()) == [(2 * 3 + 8) * math.exp(3)]
    assert (1 - a).value == -2


def test_the_errors_that_a_step_passes_on():
    a, b = Bounded(3, 0.5), Bounded(-5, 1)
    assert errors(a + b, 1) == [1.5] and errors(a * b, 1) == [3.5 * 6 - 15]
    assert errors(a / b, 1) == [3.5 / 4 - 0.6]
    assert errors(Bounded(4, 9).sqrt(), 1) == [2]
    assert errors(Bounded([1, 2], 3).where(np.array([True, False])), 1) == [3, 0]


def test_a_divisor_that_may_be_zero_allows_any_finite_quotient():
    quotients = Bounded(1) / Bounded([2, 0, inf, 2], np.array([2, 0, 0, nan]))
    assert errors(quotients, 1) == [ANY_FINITE, 0, 0, nan]


def test_a_value_that_is_stored_in_16_bits_may_round_underflow_and_overflow():
    assert errors(Bounded(3).stored()) == [0] == overflow_in_storage(1e39)
    with bounding(IN_HALF):
        assert errors(Bounded([3, 65504, 65505]).stored(2), HALF) == [6, 2 * 65504, nan]
        assert errors(Bounded(0).stored(3)) == [3] and errors(Bounded(0).flushed()) == [1]
        assert errors(Bounded([4e4, -4e4]).sum_in_storage((0,))) == [nan]
        assert errors(Bounded([[1], [2], [3]]).unbroadcast((1,)), HALF) == [3 * 6]
        assert errors(_may_overflow(Bounded([58_900, 59_000]))) == [0, nan]
    with bounding(Precision("float16", "float32", stays_finite=True)):
        assert overflow_in_storage(65505) == ANY_FINITE


def test_a_sum_rounds_once_for_each_term_that_counts():
    assert errors(Bounded([0.5, -1.5, 0]).sum(0)) == [(2 + 2) * 2]
    assert errors(Bounded([0.5, *[U / 8] * 8]).sum(0)) == [(1 + 2 + 2) * 0.5]
    assert errors(Bounded([2, -2, 0]).mean(0)) == [3 * 4 / 3]
    assert errors(Bounded([0.5, 0.5]).sum_in_storage((0,), whole=10)) == [12]


def test_a_sum_of_integers_is_exact_while_it_fits():
    assert errors(Bounded([2**23, 2**23 - 1]).sum(0)) == [0]
    assert errors(Bounded([2**23, 2**23]).sum(0), 1) == [4]
    assert errors(Bounded([1, 1], U).sum(0)) == [2 + 4 * 2]


def test_random_terms_lower_the_bound_of_a_long_sum():
    assert likely_roundings(1024) == 64 + 4 + 8
    with bounding(Precision("float32", "float32", has_random_terms=True)):
        assert errors(Bounded(np.full(1022, 0.5)).sum(0)) == [76 * 511]
        assert errors(Bounded([0.5, 0.5]).sum(0)) == [4]


def product(a, b, storage="float32", accumulation="float32", stored=None, **options):
    with bounding(Precision(storage, accumulation)):
        a, b = (x if isinstance(x, Bounded) else Bounded(x) for x in (a, b))
        return Products(**options).add(np.dot, a, b).total(stored)


@pytest.mark.parametrize(
    ("declared", "relative"),
    [
        ({}, 4 * U),
        ({"storage": "bfloat16"}, 3 * 4 * U),
        ({"accumulation": "tf32"}, 3 * 4 * U + 2.01 * 2.0**-10),
        ({"accumulation": "bf16"}, 3 * 4 * U + 2.01 * 2.0**-7),
        ({"accumulation": "float16"}, 4 * HALF + U),
        ({"accumulation": "fp8"}, 3 * 4 * 2.0**-14),
        ({"storage": "float16", "stored": 2}, 3 * 4 * U + 2 * HALF),
    ],
)
def test_a_product_of_two_terms(declared, relative):
    found = product([0.5, -1.5, 0], [5, 1, 7], **declared)
    assert found.value == 1 and errors(found, 4) == [relative + 2.0**-19]


def test_a_product_of_integers_is_exact_while_its_factors_and_its_sum_fit():
    def is_exact(*operands, **declared):
        return product(*operands, **declared).error == 0

    assert is_exact([2**12], [2**12 - 1]) and not is_exact([2**12], [2**12])
    assert is_exact([1023], [1], accumulation="tf32")
    assert not is_exact([1024], [1], accumulation="tf32")
    assert not is_exact([1], [1024], accumulation="tf32")
    assert not (is_exact([1], [0.5]) or is_exact([0.5], [1]) or is_exact([1], [1], are_exact=False))


def test_a_product_passes_on_the_errors_of_either_factor():
    pairs = [(0.5, 0), (0, 1), (0.5, 1)]
    found = [product(Bounded([3], a), Bounded([5], b)).error for a, b in pairs]
    assert found == pytest.approx([2.5, 3, 6], rel=1e-3)


def test_tiny_terms_of_a_product():
    tiny = [2.0**-100]
    assert errors(product(tiny, tiny), 2.0**-126) == [3]
    assert errors(product(tiny, tiny, accumulation="float16")) == [3]
    subnormal, normal = (product([x, 0], [0.5, 9], "float16") for x in (2.0**-24, 2.0**-14))
    assert subnormal.error == normal.error


def test_what_each_precision_may_keep_between_two_steps():
    found = [Precision(s, "float32") for s in ("float32", "float16", "bfloat16", "float8_e5m2")]
    assert [each.stored_unit for each in found] == [0, HALF, 2.0**-8, 2.0**-8]
    assert [each.floor for each in found] == [2.0**-126, U, 2.0**-126, 2.0**-126]
    assert IN_HALF.to_storage(np.array([1e9, -inf, 2049])).tolist() == [65504, -inf, 2048]


@pytest.mark.parametrize("side", [1, -1])
def test_dropout_must_drop_about_its_share(side):
    def kept(gap):
        return _kept(np.arange(1000) >= 250 + side * gap, {"p": 0.25})["kept"].sum()

    assert kept(116) == 750 - side * 116
    with pytest.raises(Fault, match="of 1000 elements, 117 too many or too few"):
        kept(117)


@pytest.mark.parametrize("axis", [0, 1])
def test_dropout_must_not_repeat_its_mask_along_an_axis(axis):
    rows = np.tile(np.arange(200) % 2, (200, 1))
    with pytest.raises(Fault, match=f"along axis {axis}"):
        _kept(rows.T if axis else rows, {"p": 0.5})
