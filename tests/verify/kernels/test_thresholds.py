"""Each threshold of a kernel's verdict, with a case just inside it and one just outside."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy import inf, nan

from samebits.verify.kernels import sensitivity, tiling, verdict
from samebits.verify.kernels.bounded import ANYTHING, Bounded
from samebits.verify.kernels.comparison import compare, is_informative, typical_relative_bound, ulp
from samebits.verify.kernels.faults import Fault, Mismatch
from samebits.verify.kernels.precision import Precision
from samebits.verify.kernels.running import Evidence, TrialRunner
from samebits.verify.kernels.supervision import Supervisor, supervised

ULP, LARGEST = 2.0**-23, float(np.finfo(np.float32).max)


def accepts(got, value, error=0.0, dtype="float32", is_lax=False):
    return compare(np.array([got], dtype), Bounded([value], error), is_lax).excess[0] <= 1


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ((1.5 + 8 * ULP, 1.5, 7.6 * ULP), (1.5 + 8 * ULP, 1.5, 7.4 * ULP)),
        ((1.5, 1.5 + 0.49 * ULP), (1.5, 1.5 + 0.51 * ULP)),
        ((0, 0.9 * 2.0**-150), (0, 1.1 * 2.0**-150)),
        # Only an inexact result may be flushed to zero, and only if it is subnormal.
        ((0, 2.0**-130, 2.0**-160), (0, 2.0**-130)),
        ((0, 0.9 * 2.0**-126, 2.0**-160), (0, 1.1 * 2.0**-126, 2.0**-160)),
        ((nan, nan), (1, nan)),
        ((nan, 1, ANYTHING), (nan, 1, 1e100)),
        ((inf, inf), (-inf, inf)),
        ((inf, 0.95 * LARGEST, 0.06 * LARGEST), (inf, 0.95 * LARGEST, 0.04 * LARGEST)),
        ((inf, 0.51 * LARGEST, LARGEST), (inf, 0.49 * LARGEST, LARGEST)),
        ((-inf, -2 * LARGEST), (inf, -2 * LARGEST)),
        ((3, 3, 0, "int64"), (3, 3.01, 0, "int64")),
        ((448, 500, 0, "float8_e4m3fn"), (416, 500, 0, "float8_e4m3fn")),
        ((-448, -inf, 0, "float8_e4m3fn"), (448, -inf, 0, "float8_e4m3fn")),
        ((nan, 500, 0, "float8_e4m3fn"), (nan, 400, 0, "float8_e4m3fn")),
        ((nan, inf, 0, "float32", True), (nan, inf)),
        ((nan, 2 * LARGEST, 0, "float32", True), (nan, 1, 0, "float32", True)),
        ((inf, nan, 0, "float32", True), (1, nan, 0, "float32", True)),
    ],
)
def test_a_result_against_its_bound(right, wrong):
    assert accepts(*right)
    assert not accepts(*wrong)


def test_an_error_equal_to_its_bound_has_an_excess_of_one():
    assert compare(np.array([3, 2]), Bounded([2, 2], 1), False).excess.tolist() == [1, 0]


def test_an_exact_result_has_no_excess_and_a_ulp_is_the_spacing():
    assert compare(np.zeros(1, int), Bounded([0]), False).excess.tolist() == [0]
    assert ulp(-1.5, np.dtype("float32")) == ULP


def test_a_bound_is_informative_up_to_a_quarter_of_the_largest_value():
    found = Mismatch(None, np.array([-8, 0, inf]), np.array([2.5, 2.51, 0]), None)
    assert is_informative(found, 0.5).tolist() == [True, False, True]
    found = Mismatch(None, np.array([nan, 0]), np.array([0.5, 0.51]), None)
    assert is_informative(found, 0.5).tolist() == [True, False]


def test_the_typical_bound_is_the_first_decile_of_those_that_count():
    values, bounds = np.array([-2.0] * 11 + [0, inf, 1]), np.array([*range(11), 0, 0, nan])
    assert typical_relative_bound(Mismatch(None, values, bounds, None)) == 0.5
    assert typical_relative_bound(Mismatch(None, values[11:], bounds[11:], None)) is None


def runner():
    kernel = SimpleNamespace(subject=SimpleNamespace(is_lax=False), framework=None)
    return TrialRunner(kernel, Evidence())


def test_a_trial_fails_as_soon_as_an_error_exceeds_its_bound():
    got = np.array([11, 1000])
    assert runner()._compare("wrong", "", got, Bounded([10, 1000], 1), "int") == 2
    with pytest.raises(Fault, match="1 of 2 elements are wrong"):
        runner()._compare("wrong", "", got, Bounded([10, 1000], 0.99), "int")
    with pytest.raises(Fault, match="wrong dtype"):
        runner()._compare("wrong", "", got * 1.0, Bounded(got), "int")
    with pytest.raises(Fault, match="wrong dtype"):
        runner()._compare("wrong", "", got, Bounded(got), "float32")


def test_a_zero_proves_nothing_unless_its_bound_is_tiny():
    expected = Bounded([0, 0], np.array([0.9, 1.1]) * 2.0**-20)
    assert runner()._compare("wrong", "", np.zeros(2, "float32"), expected, "float32") == 1


def doubts(caught=0, too_loose=0, calls=100, skipped=0, dtypes=("float32", "float32", None)):
    evidence = Evidence(values=10, too_loose=too_loose, relative_bounds={"values": [0, caught, 9]})
    kernel = SimpleNamespace(precision=Precision(*dtypes[:2]), result_dtype=dtypes[2])
    with supervised(Supervisor(skipped=skipped)):
        return [*verdict._doubts(SimpleNamespace(kernel=kernel, evidence=evidence, calls=calls))]


@pytest.mark.parametrize(
    ("decided", "undecided"),
    [
        ({"caught": 0.01}, {"caught": 0.011}),
        *[
            ({"caught": 0.25, "dtypes": dtypes}, {"caught": 0.26, "dtypes": dtypes})
            for dtypes in [
                ("float16", "float32", None),
                ("float32", "tf32", None),
                ("float32", "float32", "bfloat16"),
            ]
        ],
        ({"too_loose": 100}, {"too_loose": 101}),
        ({"calls": 40, "skipped": 1}, {"calls": 39, "skipped": 1}),
        ({"calls": 39}, {"calls": 39, "skipped": 1}),
    ],
)
def test_what_withholds_a_pass(decided, undecided):
    assert not doubts(**decided)
    assert len(doubts(**undecided)) == 1


def test_the_least_sensitive_result_is_the_one_described():
    assert sensitivity.described({"a": 1e-6}) == "a relative error of 1.0e-06"
    assert sensitivity.described({"a": 1e-6, "b": 1e-3}) == "a relative error of 1.0e-03 in b"


def test_a_result_of_many_copies_is_judged_by_the_extremes_of_each_element():
    subject = SimpleNamespace(batched=lambda _: ["x"])
    got = np.array([[1], [5], [2], [3], [0], [4]], "float16")
    pairs = tiling.folded(subject, {}, got, Bounded([[1], [4]]), 3)
    assert [y.ravel().tolist() for y, _ in pairs] == [[2, 5], [0, 3]]


@pytest.mark.parametrize(("is_a_sum", "total"), [(True, 60), (False, 20)])
def test_a_total_over_many_copies_may_lose_a_twentieth(is_a_sum, total):
    subject = SimpleNamespace(batched=lambda _: [], is_a_sum=lambda _: is_a_sum)
    ((_, expected),) = tiling.folded(subject, {}, np.zeros(1), Bounded([20]), 3)
    assert (expected.value.item(), expected.error.item()) == (total, total / 20)
