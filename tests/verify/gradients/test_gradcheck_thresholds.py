"""Each threshold by which gradcheck judges, on fits whose uncertainty is known."""

from collections import Counter

import numpy as np
import pytest

from samebits.verify import gradients
from samebits.verify.gradients import elements
from samebits.verify.gradients.differences import Fit
from samebits.verify.gradients.elements import ElementCheck, Status


def fit(derivative=2.0, noise=0.0, kink=0.0, rounding=0.0, width=1.0):
    return Fit(np.array([derivative]), noise, kink, 0.0, rounding, width)


def status(claimed, *fits, median=0):
    return elements._judge(fits, np.array([claimed]), median).status.name


@pytest.mark.parametrize(
    ("inside", "outside", "fits", "statuses"),
    [
        (2 + 0.9e-4, 2 + 1.1e-4, [fit()], "RIGHT WRONG"),
        (2.029, 2.031, [fit(noise=0.01, kink=0.01)], "RIGHT WRONG"),
        (9.0, np.nan, [fit(noise=0.01, kink=0.021)], "KINK WRONG"),
        # A window that is close enough ends the search. Otherwise the most certain one decides.
        (2.0004, 2.0007, [fit(noise=4e-4), fit(3)], "RIGHT WRONG"),
        (2.0004, 2.0008, [fit(noise=6e-4), fit(3)], "UNRESOLVED WRONG"),
        (2.0, 2.5, [fit(noise=1), fit(noise=1e-3)], "RIGHT WRONG"),
        (64e-9, 65e-9, [fit(0, rounding=1e-9)], "UNRESOLVED WRONG"),
    ],
)
def test_a_gradient_against_its_fits(inside, outside, fits, statuses):
    assert [status(claimed, *fits) for claimed in (inside, outside)] == statuses.split()


def test_a_small_gradient_may_lose_a_share_of_the_median_one():
    assert [status(x, fit(), median=200) for x in (2.009, 2.011)] == ["RIGHT", "WRONG"]
    assert status(2.0) == "UNRESOLVED"


@pytest.mark.parametrize(
    ("refuting", "other"),
    [
        (fit(noise=0.19), fit(noise=0.21)),
        (fit(3.1, noise=0.09), fit(3.1, noise=0.11)),
        (fit(3.00016), fit(3.00014)),
        (fit(width=0.26, rounding=1), fit(width=0.24, rounding=1)),
        (fit(width=0.1, rounding=3.1 * 2**-25), fit(width=0.1, rounding=3.3 * 2**-25)),
    ],
)
def test_only_a_wide_and_certain_window_refutes_a_small_gradient(refuting, other):
    assert [elements._refutes(own, np.array([3.0]), -4.0) for own in (refuting, other)] == [1, 0]


def test_agreement_counts_only_within_a_hundredth():
    def agreeing(margin, size):
        return ElementCheck(Status.RIGHT, fit(), margin, np.array([size]))

    found = [agreeing(1.9, 200), agreeing(2.1, 200), agreeing(0.9, 1), agreeing(1.1, 1)]
    kept = elements._without_loose_agreement(dict(enumerate(found))).values()
    assert [own.status.name for own in kept] == ["RIGHT", "UNRESOLVED", "SMALL", "UNRESOLVED"]


def test_the_median_size_leaves_out_zeros_and_what_is_not_finite():
    sizes = [0, 0, 0, np.inf, np.nan, 4, 2, 3, 1, 5, 6]
    assert [elements._median_size(np.array(sizes[:n])) for n in (5, 10, 11)] == [0, 3, 3]


@pytest.mark.parametrize(
    ("right", "not_finite", "is_decided"), [(9, 0, True), (8, 0, False), (8, 5, False)]
)
def test_a_tenth_of_the_elements_that_were_tried_may_be_unresolved(right, not_finite, is_decided):
    counts = {Status.RIGHT: right, Status.UNRESOLVED: 1, Status.RESULT_NOT_FINITE: not_finite}
    assert (gradients._why_undecided(0, Counter(counts)) is None) == is_decided


def test_the_verdict_gives_the_loosest_agreement_and_the_worst_sum():
    found = [ElementCheck(Status.RIGHT, fit(), margin, np.array([200])) for margin in (1, 0.5)]
    assert "agree to 0.50%" in gradients._passed(found).summary
    two_sums = Fit(np.array([9.0, 2.0]), 0, 0, 0, 0, 1)
    assert "is 1, but finite differences give 2" in gradients._problem("", np.r_[9, 1], two_sums)


def test_the_search_stops_at_the_third_wrong_element():
    result = gradients.gradcheck(np.exp, np.ones(9, np.float32), gradient=lambda g, x: g)
    assert len(result.problems) == 3


@pytest.mark.parametrize("moves_at", [3.75, 4.25, -4, 12, -8, 16, 3, 5, None])
def test_an_element_is_moved_on_each_scale_before_it_is_left_out(moves_at):
    class Checked:
        is_finite, inputs = False, (np.float32([4]),)

        def moved(self, place, element, points):
            return np.array([moves_at in points])

    found = elements._beside_non_finite(Checked(), 0, 0, np.zeros(3), typical=12)
    assert found == (Status.RESULT_NOT_FINITE if moves_at is None else None)
