"""How a check against eager sorts its trials, what it admits to, and how it explains a failure."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from subjects import subject_of
from torch import nn, tensor

from samebits.verify import check_kernel
from samebits.verify.checking.eager import weights
from samebits.verify.checking.eager.drawing import KINDS
from samebits.verify.checking.eager.examination import Examination
from samebits.verify.checking.eager.explaining import explain
from samebits.verify.checking.eager.oracle import Errors
from samebits.verify.checking.eager.running import BreaksDown, Evidence, TrialRunner
from samebits.verify.checking.eager.subject import OWN, Trial
from samebits.verify.kernels.calling import NO_GRADIENT
from samebits.verify.kernels.faults import CHANGED_INPUT, NOT_REPEATABLE, Fault, Mismatch, Undecided
from samebits.verify.kernels.supervision import Supervisor, supervised

X = tensor([[0.5, -1.25, 0.3], [0.7, 0.1, -2.5]])


def runner_of(*inputs, **declared):
    runner = TrialRunner(subject_of(*inputs, **declared), Evidence(), Errors())
    runner.study_eager()
    return runner


def fault_of(kernel, eager, *inputs):
    try:
        runner_of(*inputs or [X], eager=eager, function=kernel).run(Trial())
    except Fault as fault:
        return str(fault)
    return None


def test_the_precision_comes_from_the_inputs_and_the_weights():
    def precision(*dtypes, **declared):
        found = runner_of(*(X.to(dtype) for dtype in dtypes), **declared)._precision
        return found.has_float64, found.stored, found.has_narrow_inputs

    assert precision(torch.float32, torch.int16) == (False, 0, False)
    assert precision(torch.complex128, torch.float16, torch.bfloat16) == (True, 2.0**-8, True)
    assert precision(torch.float8_e5m2) == (False, 0, True)
    assert runner_of(tensor([0]), eager=nn.Embedding(1, 1).half())._precision.stored == 2.0**-11


def test_a_gradient_on_extreme_inputs_may_have_its_usual_error_times_the_other_operands():
    runner = runner_of(X, X)
    runner.evidence.usual_units = {"the result": 2, "the gradient of x": 2}

    def least(kind, only=None, name="the gradient of x"):
        runner.trial = Trial(kind, only=only)
        return (leniency := runner._leniency(name)) and leniency.least_unit

    assert least(OWN) is None and least("normal") is None
    assert least("wide", name="the result") == least("narrow") == 0
    assert least("wide", name="the gradient of y") == 0
    assert [least("wide"), least("wide", "y"), least("wide", "x")] == [12, 12, 2]
    assert [least("negative"), least("spike")] == [50, 2]


def test_the_evidence_of_a_trial():
    runner = runner_of(X, eager=lambda x: (x.exp(), 3), shapes=["m n"])
    runner.run(Trial("wide", sizes={"m": 1, "n": 4}))
    found = runner.evidence
    assert (found.values, found.gradients, found.caught, found.usual_units) == (8, 4, {}, {})
    runner.run(Trial(), calls=2)
    assert (found.values, found.gradients, found.is_repeatable) == (26, 10, True)
    assert len(found.caught) == len(found.usual_units) == 2 and 0 < found.worst < 1
    assert not (runner.has_narrow_floats or runner.has_fp8)


def test_only_a_float_of_under_32_bits_makes_eager_narrow():
    for dtype, is_narrow in ((torch.float16, True), (torch.int16, False)):
        runner = runner_of(X, eager=lambda x, dtype=dtype: x.to(dtype).float())
        runner.run(Trial())
        assert runner.has_narrow_floats == is_narrow


def test_a_trial_falls_back_to_values_that_eager_takes():
    runner = runner_of(X.abs(), eager=torch.log)
    runner.run(Trial("normal"))
    assert runner.evidence.values == 12
    with pytest.raises(BreaksDown, match="gave NaN"):
        runner_of(tensor([-0.5, 0.5] * 20), eager=lambda x: (x + 1).log()).run(Trial("wide"))
    runner_of(X, eager=torch.log).run(Trial())


@pytest.mark.parametrize(
    ("got", "fault"),
    [(1, None), (2, "is 2, not 1"), (tensor(1), "is tensor(1), not 1")],
)
def test_a_result_that_is_no_tensor_must_be_equal(got, fault):
    found = fault_of(lambda x: (x * 2, got), lambda x: (x * 2, 1))
    assert found == (fault and f"wrong values: the result[1] {fault}")


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (lambda x, y: (x * 2, x * 2 + y * 0), None),
        (lambda x, y: (x * 2, x * 2 + (y - y.detach())), "wrong gradient: y gets one"),
        (lambda x, y: (x * 2, x.detach() * 2), "missing gradient: the result[1] does not"),
        (lambda x, y: (x.detach() * 2,) * 2, f"{NO_GRADIENT}: the result[0] does not"),
        (lambda x, y: (x.detach() * 2 + y * 0,) * 2, "missing gradient: x gets none"),
        (lambda x, y: (x * 2, x * 3), "wrong values: the result[1] at"),
        (lambda x, y: (x * 2, (x * 2).to_sparse()), "wrong type"),
        (lambda x, y: (x * 2, x.double() * 2), "wrong dtype"),
    ],
)
def test_faults_in_results_and_gradients(kernel, fault):
    found = fault_of(kernel, lambda x, y: (x * 2, x * 2), X, X)
    assert (found and found[: len(fault or "")]) == fault


def test_another_use_of_the_generator_is_no_fault_and_no_use_of_it_is_one():
    def eager(x):
        return x + torch.rand(3)

    with pytest.raises(Undecided, match="random numbers in another way"):
        fault_of(lambda x: x + torch.rand(4)[1:], eager)
    assert fault_of(lambda x: x + 0.5, eager).startswith("wrong values: at")
    assert fault_of(lambda x: x - torch.rand(3), eager).startswith("wrong values: at")
    assert fault_of(lambda x: torch.rand(4), eager).startswith("wrong shape")


def examined(*outcomes, **declared):
    """Each outcome is a trial and what it raises. A retry without gradients passes."""
    found = Examination(subject_of(X, **declared), list(KINDS))
    for trial, error in outcomes:
        errors = [error]

        def run(*_, errors=errors):
            if errors and (error := errors.pop()):
                raise error

        found.runner.run = run
        found._attempt(trial)
    return found


def test_only_a_kernel_that_refuses_a_strided_input_is_excused():
    def is_excused(category, text, layout="offset"):
        found = examined((Trial(layout=layout), Fault(category, text)))
        assert found.refuses_strides == (found.failure is None)
        return found.refuses_strides

    assert is_excused("exception in backward", "x must be contiguous")
    assert not is_excused("exception", "x must be contiguous", OWN)
    assert not is_excused("wrong values", "x must be contiguous")
    assert not is_excused("exception", "an index is out of range")
    assert not is_excused("exception", "view size is not compatible with contiguous subspaces")


def test_a_kernel_is_forward_only_if_it_never_gave_a_gradient_and_need_not():
    none = Trial(), Fault(NO_GRADIENT, "the reason\nmore")
    found = examined(none)
    assert (found.forward_only, found.failure, found.judged) == ("the reason", None, [Trial()])
    assert examined((Trial(), None), none).failure and examined(none, gradients=True).failure


def test_a_pass_needs_six_trials_some_values_and_the_gradients_that_were_asked_for():
    def doubts(trials=6, values=1, **declared):
        found = examined(*[(Trial(), None)] * trials, **declared)
        found.evidence.values = values
        return [*found.doubts()]

    assert doubts() == []
    assert doubts(5) == ["only 5 trials could be judged, since eager broke down on the others"]
    assert doubts(values=0) == ["eager gives no values that can be judged"]
    assert doubts(gradients=True) == ["no gradient could be checked"]


def test_all_that_was_left_out_is_listed():
    inputs = X, tensor([3, 1]), X.softmax(1), X, X
    found = Examination(subject_of(*inputs, keep="x", ranges={"x4": (0, 1)}), list(KINDS)[:-1])
    found.refuses_strides, found.runner.ops, found.unjudged = True, {"gelu", "exp"}, [Trial()]
    assert [*found.left_out()] == [
        "other sizes, since `shapes` frees no axis",
        "other layouts, which the kernel refuses",
        "gradients",
        "other values of x",
        "y as anything but its own values",
        "z as anything but probabilities",
        "x4 beyond its range",
        "relative errors in the far tail of gelu",
        "inputs of kind zeros",
        "1 trial on which eager breaks down",
    ]


WILD = Trial("wide", 4, "x", "offset", "other", "other", {"m": 5, "n": 9})
RANGES = "  If it does not take such values, set `ranges` or `keep`."


def explained(fails, category="wrong values", mismatch=None, trial=WILD):
    fault = Fault(category, "details", mismatch)

    def run(trial):
        if fails(trial):
            raise fault

    subject = SimpleNamespace(sizes={"m": 2, "n": 3}, weights={"weight": None})
    runner, declared = SimpleNamespace(run=run, subject=subject), {"function": run, "op": run}
    return explain(runner, trial, fault, declared).splitlines()[:-2]


@pytest.mark.parametrize(
    ("fails", "cause", "advice"),
    [
        (lambda t: t.sizes.get("n") == 9, "when n = 9", None),
        (
            lambda t: t.layout != OWN,
            "only on strided views (offset)",
            "  If it takes only your own layout, set `contiguous`.",
        ),
        (lambda t: t.weights != OWN, "with other weights than the module's own", None),
        (lambda t: t.integers != OWN, "with other integers or masks than your own", RANGES),
        (lambda t: t.kind != OWN, "on other values than your own", RANGES),
        (lambda t: t.kind == "wide", "only when x is of kind 'wide'", RANGES),
    ],
)
def test_a_failure_names_the_one_difference_that_it_needs(fails, cause, advice):
    assert explained(fails) == [f"wrong values: {cause}", "  details", *filter(None, [advice])]


def test_a_simpler_trial_gets_two_seeds():
    def cause(seed):
        return explained(lambda t: t.kind == "wide" or (t.kind, t.seed) == ("normal", seed))[0]

    assert "on other values" in cause(5) and "kind 'wide'" in cause(6)


def test_failures_that_need_no_cause():
    assert explained(lambda t: True) == ["wrong values: details"]
    assert explained(lambda t: False, "stale output", trial=Trial()) == ["stale output: details"]
    assert "`overwrites`" in (lines := explained(lambda t: t.kind != OWN, CHANGED_INPUT))[1]
    assert lines[0] == "changed input: details"
    assert "`gradients`" in explained(lambda t: True, "missing gradient")[1]


@pytest.mark.parametrize("failures", [2, 3])
def test_a_failure_must_repeat_three_times(failures):
    outcomes = iter([True] * failures)
    summary = explained(lambda t: next(outcomes, False))[0]
    assert (NOT_REPEATABLE in summary) == (failures == 2)


def test_a_failure_gives_the_place_and_the_relative_error_of_the_wrong_elements():
    expected, excess = np.full(8, 4.0), np.array([1] * 7 + [1.5])
    mismatch = Mismatch(expected + excess, expected, np.ones(8), excess)
    summary = explained(lambda t: True, mismatch=mismatch)[0]
    assert summary == "wrong values: only the last column; a relative error of 3.8e-01"


@pytest.mark.parametrize(
    ("names", "equal", "partner"),
    [
        (["weight.bn", "bn.weight"], None, "bn.weight"),
        (["fused.weight", "weight_bn"], 0, "weight_bn"),
        (["gain", "other.weight", "norm.weight"], (0, 2), "norm.weight"),
        (["norm.weight", "gain"], 1, "gain"),
        (["gain", "norm.weight"], None, "norm.weight"),
    ],
)
def test_a_weights_partner_is_the_one_most_like_it(names, equal, partner):
    def slot(name, is_equal):
        return weights.Slot(nn.Parameter(tensor([float(is_equal)])), None, name.split(".")[-1])

    theirs = {name: slot(name, place in np.ravel(equal)) for place, name in enumerate(names)}
    found = weights._partners({"bn.weight": slot("bn.weight", True)}, theirs)
    assert found["bn.weight"] is theirs[partner]


def test_only_a_parameter_that_the_kernel_lacks_is_listed_as_unshared():
    layer = nn.BatchNorm1d(3).eval()
    found = Examination(subject_of(X, eager=layer, function=lambda x: x), list(KINDS))
    assert any(text.startswith("other values of weight, bias, which") for text in found.left_out())
    found = Examination(subject_of(X, eager=layer), list(KINDS))
    assert not any("not seen to use" in text for text in found.left_out())


def test_an_input_has_its_own_strides_unless_the_trial_names_a_layout():
    seen = []
    runner = runner_of(X.T, function=lambda x: seen.append(x.stride()) or x, gradients=False)
    for layout in (OWN, "contiguous"):
        runner.run(Trial(layout=layout))
    assert seen == [(1, 3), (2, 1)]


def test_only_the_first_call_of_a_trial_and_those_with_gradients_have_guard_zones():
    guards, supervisor = [], Supervisor()
    supervisor.around_call = lambda is_guarded: guards.append(is_guarded) or nullcontext()
    runner = runner_of(X, eager=torch.sin)
    with supervised(supervisor):
        runner.run(Trial(), calls=3)
    assert guards == [True, False, False, True, False, True]


def test_the_call_in_between_moves_only_the_free_inputs():
    seen, mask = [], tensor([0.0, 1, 1])
    kernel = lambda x, y, z: seen.append([x.tolist(), y.tolist(), z.tolist()]) or x.sin()  # noqa: E731
    runner_of(X.half(), X, mask, eager=lambda x, y, z: x.sin(), function=kernel, keep="y").run(
        Trial()
    )
    assert seen[-1] == [X.half().roll(1).tolist(), X.tolist(), mask.tolist()]


def test_a_kernel_may_write_to_an_input_that_eager_writes_to_and_that_has_a_gradient():
    assert fault_of(lambda x: x.mul_(2).sin(), lambda x: x.mul_(2).sin()) is None


def test_eager_may_have_no_result_with_a_gradient():
    assert fault_of(*[lambda x: x.detach().sin()] * 2) is None


def test_a_lazy_conjugate_is_followed():
    z = torch.complex(X, X.flip(0))
    assert fault_of(*[lambda z: torch.linalg.pinv(z.conj()) @ z.conj().imag.to(z)] * 2, z) is None


@pytest.mark.parametrize(
    "declared", [{"function": nn.ReLU}, {"function": 3}, {"shapes": {"x": 2}}, {"shapes": 2}]
)
def test_a_class_or_a_number_is_no_kernel_and_no_shape(declared):
    with pytest.raises(TypeError, match="must be"):
        subject_of(X, **declared)


def test_any_kind_but_the_normal_one_may_be_left_out():
    assert check_kernel(torch.neg, torch.neg, inputs=(X,), leave_out=[*KINDS][1:]).cases
    with pytest.raises(ValueError, match="leave_out takes"):
        check_kernel(torch.neg, torch.neg, inputs=(X,), leave_out="normal")


def test_a_given_trial_is_the_only_one_and_a_failure_ends_the_check():
    def trials(kernel, **declared):
        result = check_kernel(kernel, torch.sin, inputs=(X,), **declared)
        return result.summary.partition(" in ")[2][:8], [m.bound for m in result.measures]

    assert trials(torch.sin, trial={"kind": "wide"}) == ("1 trial;", [1])
    assert trials(torch.cos) == ("1 trial;", [1])
    assert trials(lambda x: 1 / 0)[1] == []


def test_only_the_backward_pass_is_marked_as_such():
    runner = runner_of(X, eager=torch.sin)
    steps = runner._first_that_eager_takes()[1].oracle._tape.steps
    assert {str(step.op): step.is_backward for step in steps if "sin" in str(step.op)} == {
        "aten.sin.default": False
    }
    assert steps[-1].is_backward


def test_a_frozen_or_unshared_parameter_and_an_input_of_one_byte_get_no_gradient():
    def leaves(*inputs, **declared):
        expected = runner_of(*inputs, **declared)._first_that_eager_takes()[1]
        return [name.removeprefix("the gradient of ") for name in expected.gradients]

    layer = nn.Linear(3, 2)
    assert leaves(X, eager=layer, function=lambda x: x) == ["input"]
    layer.bias.requires_grad_(False)
    assert leaves(X, eager=layer) == ["input", "weight"]
    assert leaves(X, X.to(torch.float8_e5m2), eager=lambda x, y: x * y.float()) == ["x"]


def test_the_examples_own_values_are_never_drawn_again():
    calls = []

    def eager(x):
        calls.append(x)
        return x if len(calls) == 1 else 1 / 0

    with pytest.raises(BreaksDown):
        runner_of(X, eager=eager).run(Trial())
    assert len(calls) == 2
