"""Which trials a kernel gets, how their faults are sorted, and the bound of a `Definition`."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from subjects import kernel_of

from samebits.verify import Definition
from samebits.verify.kernels import (
    definitions,
    examination,
    extremes,
    repeatability,
    supervision,
    verdict,
)
from samebits.verify.kernels.bounded import Bounded, bounding
from samebits.verify.kernels.calling import NO_GRADIENT, guarded
from samebits.verify.kernels.definitions import subject_of
from samebits.verify.kernels.faults import Fault, Mismatch
from samebits.verify.kernels.precision import Precision
from samebits.verify.kernels.running import Evidence, TrialRunner
from samebits.verify.kernels.subject import Trial

U = 2.0**-24


def trial_of(kind="normal", seed=0, **fields):
    return Trial(kind, {"batch": 1, "rows": 2, "columns": 3}, 2, seed, **fields)


@pytest.fixture
def examined(monkeypatch):
    """Takes a function that gives a trial's fault, or None. Gives the trials that ran, too."""

    def run(fault_of, trials, gradients=None, **declared):
        ran = []

        def attempt(trial):
            ran.append(trial)
            if fault := fault_of(trial):
                raise fault
            found.evidence.has_gradients |= trial.check == "gradient"

        monkeypatch.setattr(examination, "TrialRunner", lambda *_: SimpleNamespace(run=attempt))
        found = examination.Examination(kernel_of(**{"framework": "torch"} | declared), gradients)
        found.run(trials)
        return found, ran

    return run


def test_which_trials_are_repeated_for_their_gradients(examined):
    def is_repeated(trial, **declared):
        found, ran = examined(lambda trial: None, [trial], **declared)
        assert found.calls == len(ran)
        return len(ran) == 2

    own = Definition(np.negative)
    assert is_repeated(trial_of("spike")) and is_repeated(trial_of("wide"), op=own)
    assert not is_repeated(trial_of("spike"), op=own)
    assert not any(map(is_repeated, [trial_of("NaN"), trial_of(copies=2), trial_of(check="again")]))
    assert not is_repeated(trial_of(), framework="numpy")
    assert not is_repeated(trial_of(), gradients=False)


def test_a_check_stops_at_sixty_faults(examined):
    _, ran = examined(
        lambda trial: Fault(f"category {trial.seed % 2}", ""), map(trial_of, ["normal"] * 70)
    )
    assert len(ran) == 60


def test_a_kernel_with_no_gradient_is_asked_twenty_times_and_fails_if_it_had_one(examined):
    def refusing(first):
        return lambda t: (
            t.check == "gradient" and t.seed >= first and Fault(NO_GRADIENT, f"{t.seed}\n.")
        )

    trials = [trial_of(seed=seed) for seed in range(30)]
    found, ran = examined(refusing(0), trials)
    assert (len(ran), found.forward_only, dict(found.faults)) == (50, "0", {})
    assert len(examined(refusing(0), trials, gradients=True)[0].faults[NO_GRADIENT]) == 20
    found, ran = examined(refusing(1), trials)
    assert (len(ran), found.forward_only, len(found.faults[NO_GRADIENT])) == (60, None, 29)


@pytest.mark.parametrize(
    ("error", "category", "found"),
    [
        (NotImplementedError, "exception in backward", NO_GRADIENT),
        (IndexError, "exception in backward", "exception in backward"),
        (NotImplementedError, "exception", "exception"),
    ],
)
def test_only_a_backward_pass_that_is_missing_counts_as_no_gradient(error, category, found):
    def call():
        raise error

    with pytest.raises(Fault) as raised:
        guarded(category, call)
    assert raised.value.category == found


def test_only_a_miss_of_the_bound_is_excused_on_extreme_inputs(examined, monkeypatch):
    monkeypatch.setattr(examination, "is_extreme", lambda kernel, trial: trial.kind == "huge")
    miss, error = Fault("wrong values", "", Mismatch(*[np.ones(1)] * 4)), Fault("exception", "")
    trials = [trial_of("huge"), trial_of("huge", 1), trial_of()]
    found, _ = examined(lambda trial: error if trial.seed else miss, trials)
    assert [*found.findings()] == ["it misses the bound on extreme inputs: huge"]
    assert [len(found.extreme), *map(len, found.faults.values())] == [1, 1, 1]


def test_one_trial_that_changes_the_bits_is_enough(examined, monkeypatch):
    found, _ = examined(lambda trial: None, [])
    monkeypatch.setattr(examination.repeatability, "dependences", lambda _, each: [("run", each)])
    found.check_repeatability([False])
    assert [*found.findings()] == []
    found.check_repeatability([True, False])
    assert [*found.findings()] == ["its bits change from run to run"]


def test_the_batch_size_is_said_not_to_matter_only_if_a_smaller_one_was_tried():
    def aspects(**declared):
        return dict(repeatability.dependences(kernel_of(**declared), trial_of()))

    assert "batch size" in aspects() and "batch size" not in aspects(min_size={"rows": 2})


def test_an_optimizer_that_returns_nothing_is_judged_by_what_it_overwrote():
    def run(lr):
        def step(p, g):
            p -= np.float32(lr) * g

        TrialRunner(kernel_of(step, "sgd"), found := Evidence()).run(trial_of())
        return found.values

    assert run(1e-3) == 6
    with pytest.raises(Fault, match="wrong values: at"):
        run(2e-3)


def test_the_three_commonest_faults_in_values_hide_those_in_gradients():
    def explained(**counts):
        faults = {
            name: [(trial_of(check="gradient" if name == "g" else "value"), name)] * count
            for name, count in counts.items()
        }
        return [group[0][1] for group in verdict._commonest_faults(SimpleNamespace(faults=faults))]

    assert explained(a=1, b=3, c=2, d=4, g=9) == ["d", "b", "c"] and explained(g=1) == ["g"]


def test_the_evidence_of_each_check():
    def evidence(**fields):
        TrialRunner(kernel_of(lambda x: -x, framework="torch"), found := Evidence()).run(
            trial_of(**fields)
        )
        counts = found.values, found.gradients, found.too_loose, found.has_gradients
        return *counts, *found.relative_bounds

    assert evidence() == (6, 0, 0, False, "the values")
    assert evidence(kind="wide") == (6, 0, 0, False)
    assert evidence(check="gradient") == (6, 6, 0, True, "the values", "the gradients")
    assert evidence(check="again") == (24, 0, 0, False, "the values")
    assert evidence(copies=2)[1:] == (0, 0, False)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_result_too_many_is_a_fault(copies):
    with pytest.raises(Fault, match="it returned 2 arrays, not 1"):
        TrialRunner(kernel_of(lambda x: (-x, -x)), Evidence()).run(trial_of(copies=copies))


def bound(function, x, storage="float32", accumulation="float32"):
    """With mpmath, so that the formula has no noise of its own."""
    with bounding(Precision(storage, accumulation)):
        return subject_of(Definition(function, mpmath=True)).value(x0=x).error


@pytest.mark.parametrize(
    ("declared", "roundings"),
    [
        ({}, 24.25),
        ({"accumulation": "tf32"}, 24.25 + 2**15),
        ({"storage": "float16"}, 24.25 + 2**14),
    ],
)
def test_a_definition_that_ignores_its_inputs_has_the_error_of_a_few_steps(declared, roundings):
    found = bound(lambda x: x * 0 + 1000, np.ones((2, 2)), **declared)
    assert found == pytest.approx(np.full((2, 2), 1000 * roundings * U), rel=1e-6)


@pytest.mark.parametrize(("terms", "roundings"), [(101, 124 + 101 / 4), (2000, 500 + 500)])
def test_a_definitions_bound_grows_with_its_terms(terms, roundings):
    found = bound(lambda x: x.sum(1) * 0 + 1, np.ones((1, terms)))
    assert found == pytest.approx([roundings * U], rel=1e-6)


def test_a_definitions_bound_grows_with_its_sensitivity():
    deviations = bound(lambda x: x - 5, np.full((20, 20), 5.0)) / (24 * U * 5)
    assert deviations.mean() == pytest.approx(1.65, abs=0.1)  # The largest of six, in size.


def test_a_definition_is_unbounded_only_where_finite_inputs_have_no_finite_result():
    with bounding(Precision("float32", "float32")):
        value = subject_of(Definition(np.log)).value
        assert np.isnan(value(x0=np.array([[-1.0, 2]])).error).tolist() == [[True, False]]
        assert not np.isnan(value(x0=np.array([[np.nan, 2]])).error).any()


def test_a_definitions_gradient_is_checked_at_the_ends_and_loosely_at_a_kink():
    x = np.linspace(0, 1, 1000).reshape(10, 100)
    with bounding(Precision("float32", "float32")):
        found = subject_of(Definition(np.abs)).gradient(np.full(x.shape, 3.0), x0=x)["x0"]
    assert 12 < np.count_nonzero(~np.isnan(found.error)) <= 14  # Two random ones may coincide.
    assert (found.value[0, 0], found.value[-1, -1]) == (0, pytest.approx(3))
    assert found.error[0, 0] > 6 and found.error[-1, -1] < 1e-4


def test_the_sizes_of_a_definition():
    found = subject_of(Definition(np.add, ["m k 3", "k n"]))
    assert (found.sizes, found.ranks, found.cost({"m": 5, "k": 7, "n": 2})) == (
        ["m", "n", "k"],
        (3,),
        105,
    )
    assert found.cost({"m": 5, "k": 7, "n": 11}) == 385
    for shapes in ([], "m n", ["3 4"], ["m", 3]):
        with pytest.raises(TypeError, match="shapes must be"):
            Definition(np.add, shapes)


def test_a_time_budget_counts_from_the_first_trial(monkeypatch):
    clock = iter([100, 103, 103.5])
    monkeypatch.setattr(supervision, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    paced = supervision.Supervisor(time_budget=3)
    assert ([*paced.paced("abcde")], paced.skipped) == (["a", "b"], 3)


@pytest.mark.parametrize(("value", "is_missed"), [(0, False), (1, False), (1.5, True)])
def test_a_gradient_may_be_missing_only_where_zero_is_within_its_bound(value, is_missed):
    runner, wanted = TrialRunner(kernel_of(), Evidence()), Bounded(np.array([value * 1.0]), 1.0)
    with pytest.raises(Fault, match="missing gradient") if is_missed else nullcontext():
        runner._check_gradient("x", None, wanted)


def test_the_values_of_many_copies_are_counted():
    TrialRunner(kernel_of(np.negative), evidence := Evidence()).run(trial_of(copies=50))
    assert evidence.values == 2 * 6  # The least and the greatest of each element's copies.


@pytest.mark.parametrize(
    ("function", "terms"),
    [(lambda x: x * x, 1), (lambda x: x.cumsum(1), 5), (lambda x: x - x[:1, :1], 5), (np.sum, 15)],
)
def test_only_an_elementwise_definition_has_one_term(function, terms):
    oracle, x = definitions._Oracle(Definition(function, ["m n"])), np.ones((3, 5))
    assert oracle._terms([x[:1]], x[:1]) == 5  # One row cannot tell.
    assert oracle._terms([x], np.asarray(function(x))) == terms


@pytest.mark.parametrize(
    ("message", "is_advised"), [("numpy.ndarray is no Tensor", True), ("a Tensor", False)]
)
def test_an_exception_shows_the_kernels_last_two_frames_and_a_likely_cause(message, is_advised):
    def inner():
        raise TypeError(message)

    with pytest.raises(Fault) as caught:
        guarded("exception", lambda: (lambda: inner())())
    assert caught.value.details.count("File ") == 2 and "in inner" in caught.value.details
    assert ('framework="torch"' in caught.value.details) == is_advised


@pytest.mark.parametrize("check", ["value", "gradient"])
def test_a_kind_may_be_extreme_for_the_gradient_alone(check):
    kernel = kernel_of(op="gelu_tanh")
    assert extremes.is_extreme(kernel, trial_of("huge", check=check)) == (check == "gradient")
