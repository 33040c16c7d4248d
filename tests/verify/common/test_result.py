"""A PASS needs cases, measures that hold and no problem; and a run needs a PASS and no FAIL."""

import math

import numpy as np
import pytest

from samebits.verify.common.result import (
    Measure,
    Result,
    Tally,
    Verdict,
    counted,
    failed,
    first_few,
    judged,
    not_run,
)


@pytest.mark.parametrize(
    ("cases", "values", "problems", "verdict"),
    [
        (1, [], [], "PASS"),
        (1, [1.0, 0.5], [], "PASS"),
        (0, [0.5], [], "NOT RUN"),
        (1, [0.5, 1.001], [], "FAIL"),
        (1, [math.nan], [], "FAIL"),
        (1, [0.5], ["wrong"], "FAIL"),
        (0, [], ["wrong"], "FAIL"),
    ],
)
def test_a_checks_verdict(cases, values, problems, verdict):
    result = judged(cases, "cases", [Measure("error", x, "<=", 1) for x in values], problems)
    assert (result.verdict, bool(result)) == (verdict, verdict == "PASS")


@pytest.mark.parametrize(
    ("relation", "holds"),
    [("<", [1, 0, 0]), ("<=", [1, 1, 0]), ("==", [0, 1, 0]), (">=", [0, 1, 1])],
)
def test_each_relation_at_its_bound(relation, holds):
    assert [Measure("", value, relation, 2).holds for value in (1, 2, 3)] == holds


@pytest.mark.parametrize(
    ("results", "lenient", "strict"),
    [
        ("p", "PASS", "PASS"),
        ("pn", "PASS", "FAIL"),
        ("pf", "FAIL", "FAIL"),
        ("n", "NOT RUN", "FAIL"),
        ("", "NOT RUN", "NOT RUN"),
    ],
)
def test_a_runs_verdict(results, lenient, strict):
    kinds = {"p": judged(1, "case"), "f": failed("wrong"), "n": not_run("no torch")}
    own = [kinds[letter] for letter in results]
    assert (Tally.of(own).verdict, Tally.of(own, strict=True).verdict) == (lenient, strict)


def test_the_first_problem_is_in_the_summary_and_the_eleventh_is_counted():
    problems = [f"problem {number}\ndetails" for number in range(11)]
    result = judged(3, "cases", problems=problems)
    assert result.summary == "3 cases; problem 0"
    assert result.problems == [*problems[:10], "and 1 more"]
    assert judged(3, "cases", problems=problems[:10]).problems == problems[:10]


def test_a_result_that_nothing_measured_has_no_cases_and_no_time():
    assert (not_run("why").cases, not_run("why").seconds) == (0, 0)


def test_a_result_with_infinities_is_read_back_from_json():
    result = judged(1, "case", [Measure("error", math.inf, "<=", 1)], curves={"a": [-math.inf]})
    assert Result.from_json(result.to_json()) == result


def test_counts_and_lists_in_words():
    assert [counted(n, "case") for n in (1, 2)] == ["1 case", "2 cases"]
    assert [first_few("abcdef"[:n]) for n in (5, 6)] == [
        "a, b, c, d, e",
        "a, b, c, d, e and 1 more",
    ]


def test_a_pass_needs_cases_sound_measures_and_no_problem():
    assert judged(1, "cases", [Measure("x", 1, "<=", 1)]).passed
    assert judged(0, "cases").verdict is Verdict.NOT_RUN
    assert judged(0, "cases", problems=["x"]).verdict is Verdict.FAIL
    for relation in ("<", "<=", "==", ">="):
        assert judged(1, "cases", [Measure("x", math.nan, relation, 1)]).verdict is Verdict.FAIL


def test_not_run_fails_only_a_strict_run():
    results = [judged(1, "cases"), not_run("why")]
    assert Tally.of(results).line() == "ALL GATES: PASS (1 passed, 0 failed, 1 not run)"
    assert Tally.of(results, strict=True).verdict is Verdict.FAIL
    assert Tally.of([*results, failed("why")]).verdict is Verdict.FAIL


def test_results_cross_processes_as_plain_json():
    result = judged(
        2, "x", [Measure("m", np.float32("inf"), "<", 1)], curves={"c": [1.0, -math.inf]}
    )
    assert result.to_json()["measures"][0]["value"] == "inf"
    assert Result.from_json(result.to_json()) == result
