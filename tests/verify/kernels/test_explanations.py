"""What a failure says of its cause, on faults whose cause is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy import inf, nan

from samebits.verify.kernels import explaining, shrinking
from samebits.verify.kernels.domain import Domain, SizeLimits
from samebits.verify.kernels.faults import OUT_OF_BOUNDS, Fault, Mismatch
from samebits.verify.kernels.patterns import shared_places, shared_precision, value_patterns
from samebits.verify.kernels.subject import Trial

FAULT = Fault("wrong values", "details")


def mismatch(got, expected):
    """An element that differs is barely wrong, and any other is barely right."""
    got, expected = np.broadcast_arrays(np.asarray(got, float), np.asarray(expected, float))
    is_right = (got == expected) | (np.isnan(got) & np.isnan(expected))
    return Mismatch(got, expected, np.zeros(got.shape), np.where(is_right, 1, 1.5))


def wrong_at(shape, index):
    got = np.ones(shape)
    got[index] = 2
    return mismatch(got, 1)


@pytest.mark.parametrize(
    ("first", "second", "places"),
    [
        (np.s_[:, -1], np.s_[:, -1], ["only the last column"]),
        (np.s_[:, -1], np.s_[:, -3:], ["only the last columns"]),
        (np.s_[:2], np.s_[:2], ["only the first rows"]),
        (np.s_[0, 7], np.s_[0, 7], ["only the last column", "only the first row"]),
        (np.s_[:, 0], np.s_[:, -1], []),
        (np.s_[:, 1], np.s_[:, 1], []),
        (np.s_[:, 6], np.s_[:, 6], []),
        (np.s_[:, 5::2], np.s_[:, -1], []),
        (np.s_[:], np.s_[:], []),
    ],
)
def test_where_the_wrong_elements_lie(first, second, places):
    assert [*shared_places([wrong_at((8, 8), first), wrong_at((8, 8), second)])] == places


def test_a_place_needs_two_results_of_eight_columns():
    assert [*shared_places([wrong_at(8, -1), wrong_at(7, -1)])] == []
    assert len([*shared_places([wrong_at(8, -1), wrong_at(7, 3), wrong_at(8, -1)])]) == 1


def times(factors, shape=(-1,)):
    expected = np.arange(1.0, len(factors) + 1).reshape(shape)
    return np.reshape(factors, shape) * expected, expected


@pytest.mark.parametrize(
    ("got", "expected", "pattern"),
    [
        ([1, 2], [1, inf], "a NaN or an infinity is lost"),
        ([1, nan], [1, 2], "NaN or infinity where the result is finite"),
        ([nan, nan], [nan, 2], "a NaN or an infinity leaks to other elements"),
        ([1, 0], [1, 2], "zero where it should not be"),
        (*times([3] * 8), "the values are 3 times the right ones"),
        (*times([3] * 7), None),
        (*times([3] * 8 + [1] * 7), "the values are 3 times the right ones"),
        (*times([3] * 8 + [1] * 8), None),
        (*times([3] * 8, (2, 4)), "the values are 3 times the right ones"),
        (*times([3] * 8, (1, 8)), None),
        (*times([3] * 8 + [3.0399]), "the values are 3 times the right ones"),
        (*times([3] * 8 + [3.0401]), None),
        (*times([3] * 8 + [nan]), None),
    ],
)
def test_what_the_wrong_values_have_in_common(got, expected, pattern):
    assert value_patterns(mismatch(got, expected)) == [pattern] * bool(pattern)


def precision(*bits, wrong=8, size=8):
    """Each result has a relative error, in norm, of half a unit in its last right bit."""
    shape = (np.arange(size) < wrong) * np.sqrt(size / wrong)
    return shared_precision([mismatch(3 + 3 * shape * 2.0 ** -(n + 1), 3) for n in bits], 24)


def test_a_low_precision_is_named_only_if_several_results_agree_on_it():
    assert precision(10, 11, 12.9) == ["about 11 bits of precision"]
    assert precision(10, 11, 13.1) == precision(10) == []
    assert [bool(precision(n, n)) for n in (4.9, 5.1, 22.9, 23.1)] == [False, True, True, False]
    assert precision(9, 9, size=160) and not precision(9, 9, size=161)
    assert not precision(9, 9, wrong=7)


@pytest.fixture
def shrinker(monkeypatch):
    """Takes a function that says whether a trial fails, or gives its fault."""

    def made(fails, rows=100, columns=100, multiples=None, least=None, together=(), **fields):
        def run(trial):
            if outcome := fails(trial, *trial.sizes.values()):
                raise outcome if isinstance(outcome, Fault) else FAULT

        monkeypatch.setattr(shrinking, "TrialRunner", lambda *_: SimpleNamespace(run=run))
        subject = SimpleNamespace(sizes=("rows", "columns"), together=together)
        limits = SizeLimits(multiples or {}, least or {}, {})
        kernel = SimpleNamespace(
            domain=Domain(subject, (1, 2, 3, 4), limits, False, False, ()),
            signature=SimpleNamespace(optional=("weight", "bias", "mask")),
        )
        trial = replace(Trial("wide", {"rows": rows, "columns": columns}, 4, 0), **fields)
        return shrinking.Shrinker(kernel, trial, FAULT)

    return made


def shrunk(found):
    failed = [found.trial]
    found.shrink()
    return (*found.trial.sizes.values(), *found.conditions(failed))


@pytest.mark.parametrize(
    ("fails", "start", "end", "condition"),
    [
        (lambda n: True, 100, 1, None),
        (lambda n: n > 1, 100, 2, None),
        (lambda n: n > 8, 100, 9, None),
        (lambda n: n > 15, 100, 16, "> 15"),
        (lambda n: n > 16, 100, 17, "> 16"),
        (lambda n: n > 48, 100, 49, "> 48"),
        (lambda n: n > 50, 100, 51, None),
        (lambda n: n > 1024, 5000, 1025, "> 1024"),
        (lambda n: n > 4096, 5000, 4097, "> 4096"),
        (lambda n: 16 < n < 64, 40, 17, None),
        (lambda n: n == 100, 100, 100, None),
        (lambda n: n > 2 and n % 2, 101, 3, "is not a multiple of 2"),
        (lambda n: n > 4 and n % 4, 101, 5, "is not a multiple of 4"),
        (lambda n: n > 32 and n % 32, 100, 33, "is not a multiple of 32"),
        (lambda n: n > 64 and n % 8, 101, 65, "> 64 and is not a multiple of 8"),
        (lambda n: n % 8 == 3, 99, 3, None),
    ],
)
def test_the_least_size_that_fails_and_the_rule_behind_it(shrinker, fails, start, end, condition):
    conditions = [f"only when columns {condition}"] if condition else []
    found = shrinker(lambda trial, rows, columns: fails(columns), columns=start)
    assert shrunk(found) == (1, end, *conditions)


def test_shrinking_keeps_to_the_kernels_sizes(shrinker):
    found = shrinker(lambda t, m, n: n % 32, 64, 72, {"columns": 8}, {"rows": 20})
    assert shrunk(found) == (20, 8)
    assert shrunk(shrinker(lambda t, m, n: n > 32 and n % 32, 64, 72, {"columns": 8})) == (1, 40)


def test_sizes_that_depend_on_each_other_are_shrunk_twice(shrinker):
    assert shrunk(shrinker(lambda trial, rows, columns: columns >= rows)) == (1, 1)


def test_all_that_a_failure_does_not_need_is_dropped(shrinker):
    wild = {"layout": "offset", "given": ("weight", "bias", "mask", "eps")}
    assert shrunk(found := shrinker(lambda *_: True, **wild)) == (1, 1)
    assert found.trial == Trial("normal", found.trial.sizes, 2, 0, ("eps",))

    def fails(trial, *_):
        return trial.layout == "offset" and "bias" in trial.given and trial.rank > 2

    strided = "only on strided views (offset)"
    assert shrunk(found := shrinker(fails, **wild))[2:] == (strided, "only with bias")
    assert found.trial.rank == 3
    assert [*found.conditions([Trial("normal", found.trial.sizes, 2, 0)])] == []
    paired = shrinker(fails, together=("weight", "bias"), **wild)
    assert shrunk(paired)[3] == "only with weight and bias"


@pytest.mark.parametrize(("seed", "kind"), [(2, "normal"), (3, "wide")])
def test_a_simpler_trial_gets_three_seeds(shrinker, seed, kind):
    shrunk(found := shrinker(lambda trial, *_: trial.kind == "wide" or trial.seed == seed))
    assert found.trial.kind == kind


def test_a_fault_of_another_category_does_not_count(shrinker):
    other = Fault("exception", "")
    assert shrunk(shrinker(lambda trial, rows, columns: rows > 4 or other))[0] == 5
    assert not shrinker(lambda *_: other).is_repeatable()


@pytest.mark.parametrize("failures", [7, 8])
def test_a_failure_must_repeat_eight_times(shrinker, failures):
    outcomes = iter([True] * failures)
    assert shrinker(lambda *_: next(outcomes, False)).is_repeatable() == (failures == 8)


def test_a_slow_kernel_is_not_shrunk_past_the_time_limit(shrinker):
    found = shrinker(lambda trial, rows, columns: columns > 16, columns=17)
    found._deadline -= 21
    assert shrunk(found) == (100, 17)


def test_the_kinds_are_named_if_they_are_few_and_can_be_the_cause():
    def named(kinds, last="wide", category="wrong values"):
        found = SimpleNamespace(fault=Fault(category, ""), trial=SimpleNamespace(kind=last))
        return [*explaining._kinds(found, [SimpleNamespace(kind=kind) for kind in kinds])]

    assert named("abcda") == ["only on inputs of kind 'a', 'b', 'c', 'd'"]
    assert not (named("abcde") or named(["a", "normal"]) or named("a", "normal"))
    assert not named("a", category=OUT_OF_BOUNDS)


@pytest.mark.parametrize(
    ("clearer", "other"),
    [
        (("normal", (2, 9)), ("wide", (5, 8))),
        (("wide", (5, 8)), ("wide", (3, 3))),
        (("wide", (3, 14)), ("wide", (3, 13))),
        (("wide", (3, 30)), ("wide", (2, 20))),
        (("wide", (2, 5, 8)), ("wide", (5, 9))),
    ],
)
def test_the_pattern_of_values_comes_from_the_clearest_failure(clearer, other):
    def failure(kind, shape, got):
        found = mismatch(np.full(shape, got), 1)
        return Trial(kind, dict(enumerate(shape)), 2, 0), Fault("wrong values", "", found)

    failures = [failure(*other, nan), failure(*clearer, 0)]
    assert [*explaining._patterns(failures, "float32")] == ["zero where it should not be"]


def test_only_a_small_array_is_shown_with_its_values():
    assert explaining._shown(np.full(24, 0.5), "float16", True) == str([0.5] * 24)
    assert explaining._shown(np.full(25, 0.5), "float16", True) == "float16[25]"
    assert explaining._shown([np.zeros(2, "int64")], "float16", False) == "[int64[2]]"
    assert explaining._shown([3], "float16", False) == "[3]"
