"""The derivative and uncertainty that gradcheck takes from a function's values."""

import ml_dtypes
import numpy as np
import pytest

from samebits.verify.gradients import differences
from samebits.verify.gradients.function import ROUNDINGS, CheckedFunction

T = np.linspace(-1, 1, 17)
BASIS = np.column_stack([np.vander(T, 5, increasing=True), np.abs(T)])
# What no fit explains, scaled to a residual of 1 on the 11 degrees of freedom that are left.
NOISE = np.linalg.qr(BASIS, mode="complete")[0][:, -1:] * 11**0.5
SLOPE_ERROR = np.linalg.inv(BASIS.T @ BASIS)[1, 1] ** 0.5


def test_a_fit_has_the_slope_the_kink_and_ten_standard_errors():
    changes = BASIS @ [[0], [600], [5], [4], [3], [8]] + NOISE
    for rounding, error in (0.5, 1), (3, 3):
        fit = differences._fitted(T, changes, rounding, width=4)
        found = *fit.derivative, fit.kink, fit.residual, fit.noise
        assert found == pytest.approx((150, 2, 1, 10 * error * SLOPE_ERROR / 4))


def test_a_fit_may_leave_eight_roundings_or_a_fiftieth_of_the_changes():
    line = T[:, None] / differences.rms(T)
    for size, rounding, is_kept in (0, 0.126, 1), (0, 0.124, 0), (50.1, 0, 1), (49.9, 0, 0):
        assert bool(differences._fitted(T, size * line + NOISE, rounding, 1)) == is_kept


def test_windows_go_down_from_each_scale_and_then_up():
    powers = np.log2(differences._widths(np.float32(2**-40), typical=2**39)) / 2
    downs = [*range(18, 10, -1), *range(-22, -30, -1), *range(-2, -10, -1)]
    assert powers.tolist() == [*downs, 19, -21, -1, 20, -20, 0, 21, -19, 1]


def sampled(function, x, rounding):
    def probe(point):
        points.append(float(point))
        return np.array([function(float(point)) - function(x)]), rounding

    points, rng = [], np.random.default_rng(0)
    return list(differences.fits(probe, np.float32(x), x, rng)), np.reshape(points, (-1, 16))


def test_a_window_has_eight_uneven_points_on_each_side():
    (fit, *_), (points, *_) = sampled(np.exp, 1.0, rounding=1e-7)
    eighths = (points - 1) / fit.width * 8
    assert eighths[:8] == pytest.approx(-eighths[:7:-1], abs=1e-4)
    assert all(0.3 <= part <= 1 for part in eighths[8:] - np.arange(8))
    assert fit.gap(np.e) < fit.uncertainty < 1e-3


def test_narrower_windows_are_tried_only_while_the_residual_exceeds_two_roundings():
    def wavy(x):
        return x + 1e-7 * np.sin(1e9 * x)

    residual = sampled(wavy, 1.0, rounding=1)[0][0].residual
    for rounding, next_width in (residual / 1.99, 1 / 4), (residual / 2.01, 1 / 64):
        assert [fit.width for fit in sampled(wavy, 1.0, rounding)[0][:2]] == [1 / 16, next_width]


def test_no_window_is_narrower_than_64_ulps():
    _, points = sampled(lambda x: np.sin(1e9 * x), 1.0, rounding=0)
    assert 48 < np.abs(points - 1).max(axis=1).min() / 2**-23 <= 128


@pytest.mark.parametrize("dtype", ROUNDINGS, ids=str)
def test_a_rounding_is_a_quarter_of_an_ulp_and_the_least_subnormal(dtype):
    limits = ml_dtypes.finfo(dtype)
    quarter, least = float(limits.eps) / 4, float(limits.smallest_subnormal)
    for value in (0, 3):
        inputs, rng = [np.float32([1])], np.random.default_rng(0)
        checked = CheckedFunction(lambda x, y=value: np.full(4, y, dtype), np.add, inputs, rng)
        assert checked.probe(0, 0)(np.float32(2))[1] == 2 * (value * quarter + least)


def test_each_finite_result_has_weights_of_both_signs_that_are_near_one():
    x = np.float32([np.inf, *range(999)])
    checked = CheckedFunction(np.copy, lambda g, x: g, [x], np.random.default_rng(0))
    infinite, *weights = checked.claimed()[0]
    sizes, signs = np.abs(weights), np.sign(weights)
    assert not infinite.any() and sizes.shape == (999, 3)
    assert (sizes.min(), sizes.max()) == pytest.approx((0.5, 1.5), abs=0.01)
    assert (signs[:, 0] == -signs[:, 1]).all() and abs(signs[:, 2] @ signs[:, 0]) < 200
