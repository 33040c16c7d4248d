"""The windows of the pooling rules, against lists of positions that are written out one by one."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from samebits.verify.pytorch.auditing.rules import pooling_windows as windows


def positions(axis):
    pairs = zip(axis.first.ravel(), axis.taps.ravel(), strict=True)
    return [[first + tap * axis.dilation for tap in range(taps)] for first, taps in pairs]


def test_sliding_windows_leave_out_the_padding():
    for length, size, stride, pad, dilation in itertools.product(
        (1, 2, 7), (1, 2, 3), (1, 2, 3), (0, 1, 2), (1, 2, 3)
    ):
        every = [[n * stride - pad + tap * dilation for tap in range(size)] for n in range(5)]
        expected = [[p for p in window if 0 <= p < length] for window in every]
        axis = windows.sliding(length, 5, size, stride, pad, dilation)
        assert positions(axis) == expected and axis.taps.min() >= 0
        assert windows.is_empty([axis]).tolist() == [[not window for window in expected]]


@pytest.mark.parametrize(("length", "count"), [(7, 3), (3, 7), (6, 3), (5, 1)])
def test_adaptive_windows_and_those_that_hold_each_position(length, count):
    ends = [Fraction(n * length, count) for n in range(count + 1)]
    expected = [[*range(math.floor(a), math.ceil(b))] for a, b in itertools.pairwise(ends)]
    assert positions(axis := windows.adaptive(length, count)) == expected
    holding = [[n for n, window in enumerate(expected) if p in window] for p in range(length)]
    assert positions(axis.transposed(length)) == holding


def fractional(length, count, size, sample, slack=0):
    return [*map(positions, windows.fractional(length, count, size, np.array([sample]), slack))]


def test_fractional_windows_start_where_their_sample_puts_them():
    assert fractional(9, 4, 2, 0.1) == [[[0, 1], [2, 3], [4, 5], [7, 8]]] * 2
    assert fractional(9, 4, 2, 0.8) == [[[0, 1], [3, 4], [5, 6], [7, 8]]] * 2
    assert fractional(9, 1, 2, 0.8) == [[[7, 8]]] * 2


def test_a_fractional_window_near_a_rounding_is_surely_less_and_possibly_more():
    sure, possible = fractional(8, 4, 2, 0.5, slack=1e-6)
    assert sure == [[0, 1], [], [], [6, 7]]
    assert possible == [[0, 1], [1, 2, 3, 4], [3, 4, 5, 6], [6, 7]]
    assert fractional(8, 4, 2, 0.499, slack=1e-4)[0] == [[0, 1], [2, 3], [4, 5], [6, 7]]


def each_window(axes):
    """The index of each window of a plane, and its positions."""
    numbered = itertools.product(*(enumerate(positions(axis)) for axis in axes))
    for pairs in numbered:
        index, lists = zip(*pairs, strict=True)
        yield index, [*itertools.product(*lists)]


PLANE = 4, 5
VALUES = np.random.default_rng(0).integers(-3, 0, (2, *PLANE)).astype(float)


def test_the_sum_of_each_window():
    axes = [windows.sliding(4, 4, 2, 2, 2, 1), windows.adaptive(5, 3)]
    found = windows.sums(VALUES, axes)
    for index, places in each_window(axes):
        assert found[:, *index].tolist() == [sum(x[place] for place in places) for x in VALUES]


@pytest.mark.parametrize("dilation", [1, 2, 3])
def test_the_first_maximum_of_each_window_and_the_places_that_it_holds(dilation):
    axes = [windows.sliding(4, 6, 2, 1, 1, dilation), windows.sliding(5, 3, 3, 2, 1, dilation)]
    best, first = windows.maxima(VALUES, axes)
    held = {n: windows.contains(axes, np.full(best.shape, n), PLANE) for n in range(-1, 22)}
    for index, places in each_window(axes):
        flat = [np.ravel_multi_index(place, PLANE) for place in places]
        assert [n for n in held if held[n][0, *index]] == flat
        assert windows.is_empty(axes)[0, *index] == (not places)
        for plane, x in enumerate(VALUES):
            assert best[plane, *index] == max(x.flat[flat], default=-np.inf)
            assert not flat or first[plane, *index] == flat[x.flat[flat].argmax()]
