"""check_kernel against eager PyTorch, as its users call it."""

import copy
import ctypes
import functools
import time
import types

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from samebits.verify import check_kernel
from samebits.verify.checking import allocations
from samebits.verify.checking.eager import drawing, judging


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def softmax(x):
    return x.softmax(-1)


def headline(result):
    assert result.verdict == "FAIL", result
    return result.problems[0].splitlines()[0]


def test_factors_in_bfloat16_fail_in_a_long_product():
    def eager(x, w):
        return F.gelu(x @ w.T)

    def rounded(x, w):
        return eager(x.bfloat16().float(), w.bfloat16().float())

    inputs = torch.randn(4, 4096), torch.randn(6, 4096)
    assert "wrong values" in headline(check_kernel(rounded, eager, inputs=inputs))
    assert check_kernel(lambda x, w: F.gelu((w @ x.T).T), eager, inputs=inputs).passed


def test_the_error_that_a_pass_would_catch_is_caught():
    inputs = (torch.randn(8, 50),)
    result = check_kernel(softmax, softmax, inputs=inputs)
    claimed = float(result.facts["would catch"].split()[4])
    assert result.passed
    assert claimed < 1e-5
    assert not check_kernel(lambda x: softmax(x) * (1 + claimed), softmax, inputs=inputs).passed


def test_a_result_that_is_all_rounding_is_undecided():
    def eager(x):
        return (x - x.mean(-1, keepdim=True)).sum(-1) + 1e-9

    result = check_kernel(eager, eager, inputs=(torch.randn(4, 300),))
    assert (result.verdict, result.passed) == ("NOT RUN", False)
    assert "cannot decide" in result.summary


def test_gradients_are_checked_whatever_requires_grad():
    def detaching(x, y):
        return x * y.detach()

    inputs = torch.randn(9), torch.randn(9)
    assert "missing gradient" in headline(check_kernel(detaching, torch.mul, inputs=inputs))
    assert check_kernel(detaching, torch.mul, inputs=inputs, gradients=["x0"]).passed


def test_weights_are_copied_across_and_put_back():
    eager, kernel = nn.Linear(6, 5), nn.Linear(6, 5)
    before = copy.deepcopy([eager.state_dict(), kernel.state_dict()])
    assert check_kernel(kernel, eager, inputs=(torch.randn(3, 6),)).passed
    torch.testing.assert_close([eager.state_dict(), kernel.state_dict()], before, rtol=0, atol=0)
    assert eager.weight.grad is None


def test_other_arguments_nested_results_and_randomness():
    def eager(x, rows, scale, extra):
        y = F.dropout(x[rows], 0.3) * scale + extra["bias"]
        return {"y": y, "more": (y.argmax(-1), None)}

    def wrong(x, rows, scale, extra):
        return eager(x, rows, scale * 1.0001, extra)

    inputs = torch.randn(9, 20), torch.tensor([4, 1, 1, 7]), 2.0, {"bias": torch.randn(20)}
    assert check_kernel(eager, eager, inputs=inputs).passed
    assert "wrong values" in headline(check_kernel(wrong, eager, inputs=inputs))


def test_either_side_of_a_tie_or_a_kink_will_do():
    def kernel(x):
        return torch.where(x >= 0, x, 0).max(-1).values

    inputs = (torch.tensor([[0.0, 0, -1], [2, 2, 1], [0.5, 0.25, 3]]),)
    assert check_kernel(kernel, lambda x: x.relu().amax(-1), inputs=inputs).passed


def test_values_that_underflow_may_be_ranked_in_any_order():
    def eager(x):
        return x.softmax(-1).topk(2).indices, x * 2

    inputs = (torch.randn(20, 8),)
    assert check_kernel(lambda x: (x.topk(2).indices, x + x), eager, inputs=inputs).passed


@pytest.mark.parametrize(
    ("eager", "kernel", "discrete"),
    [
        (lambda x, i: x[i], lambda x, i: x[i[:1]].expand(2, 6, 6), torch.arange(6).repeat(2, 1)),
        (lambda x, i: x[i], lambda x, i: x[i] * (i > 0)[..., None], torch.randint(1, 6, (4, 9))),
        (torch.mul, lambda x, mask: x.tril(), torch.ones(6, 6, dtype=torch.bool).tril()),
    ],
)
def test_integers_and_masks_vary_unless_they_are_kept(eager, kernel, discrete):
    def named(x, other):
        return eager(x, other)

    inputs = torch.randn(6, 6), discrete
    assert "other integers or masks" in headline(check_kernel(kernel, named, inputs=inputs))
    assert check_kernel(kernel, named, inputs=inputs, keep=["other"]).passed


def test_sizes_vary_only_along_free_axes_and_the_printed_trial_repeats_the_failure():
    def kernel(x):
        return softmax(x) * (1.01 if x.shape[1] > 128 else 1)

    inputs = (torch.randn(4, 16),)
    assert check_kernel(kernel, softmax, inputs=inputs, shapes=["m _"]).passed
    result = check_kernel(kernel, softmax, inputs=inputs, shapes=["m n"])
    assert "when n = 129" in headline(result)
    trial = eval(result.problems[0].rpartition("trial=")[2])
    assert not check_kernel(kernel, softmax, inputs=inputs, shapes=["m n"], trial=trial).passed


def test_ranges_hold():
    def kernel(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    inputs = (torch.randn(4, 16),)
    assert "is of kind" in headline(check_kernel(kernel, softmax, inputs=inputs))
    assert check_kernel(kernel, softmax, inputs=inputs, ranges={"x": (-5, 5)}).passed


def test_inputs_on_which_eager_breaks_down_are_not_judged():
    inputs = (torch.rand(30) + 0.1,)
    assert check_kernel(lambda x: x.abs().log(), torch.log, inputs=inputs).passed


def test_a_write_to_an_input_must_be_declared_and_no_kind_is_blamed():
    def kernel(x):
        return x.mul_(2).clone()

    inputs = (torch.randn(5, 5),)
    text = headline(check_kernel(kernel, lambda x: x * 2, inputs=inputs))
    assert text.startswith("changed input")
    assert "kind" not in text
    assert check_kernel(kernel, lambda x: x * 2, inputs=inputs, overwrites=["x"]).passed


def test_a_write_past_a_result_fails():
    def kernel(x):
        y = torch.empty(x.shape).copy_(softmax(x.detach()))
        ctypes.memset(y.data_ptr() + 4 * y.numel(), 0, 4)
        return y

    result = check_kernel(kernel, softmax, inputs=(torch.randn(3, 5),), isolate=True)
    assert "4 bytes past the end" in headline(result)


def test_a_saved_workspace_that_a_later_call_overwrites_fails():
    workspace = {}

    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            workspace["y"] = x.exp()
            return workspace["y"].clone()

        @staticmethod
        def backward(context, g):
            return g * workspace["y"]

    result = check_kernel(Exp.apply, torch.exp, inputs=(torch.randn(12),))
    assert "wrong gradient" in headline(result)


def test_attention_may_round_its_weights_to_the_storage_of_its_inputs():
    def attention(q, k, v, weights=torch.float32):
        p = (q.float() @ k.float().T / 4).softmax(-1)
        return (p.to(weights).float() @ v.float()).half()

    inputs = tuple(torch.randn(3, 40, 16).half())
    for dtype, is_right in ((torch.float16, True), (torch.bfloat16, False)):
        kernel = functools.partial(attention, weights=dtype)
        assert check_kernel(kernel, attention, inputs=inputs, gradients=False).passed == is_right


def test_compiled_code_runs_past_the_recompile_limit():
    def backend(graph, _):
        return lambda x: [y * 1.01 if x.shape[-1] > 128 else y for y in graph(x)]

    kernel = torch.compile(softmax, backend=backend, dynamic=False)
    result = check_kernel(kernel, softmax, inputs=(torch.randn(4, 16),), shapes=["m n"])
    assert "when n = 129" in headline(result)
    with torch.compiler.set_stance("force_eager"):
        assert not check_kernel(kernel, softmax, inputs=(torch.randn(4, 16),)).passed


def test_a_time_budget_that_leaves_too_little_is_undecided():
    def slow(x):
        time.sleep(0.02)
        return softmax(x)

    result = check_kernel(slow, softmax, inputs=(torch.randn(4, 16),), time_budget=0.001)
    assert "cannot decide" in result.summary
    assert "time budget" in result.summary


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"inputs": None}, "inputs must be a tuple"),
        ({"inputs": (3,)}, "no PyTorch tensor"),
        ({"inputs": (torch.arange(3),)}, "eager raised"),
        ({"shapes": ["n"]}, "x has 2 axes"),
        ({"keep": ["y"]}, "there is no 'y'"),
        ({"ranges": {"x": (1, 0)}}, "a least and a greatest"),
        ({"dtype": "float16"}, "only when op is a built-in"),
        ({"time_budget": -1}, "must be some seconds"),
    ],
)
def test_a_wrong_argument_is_named(declared, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        check_kernel(softmax, softmax, **{"inputs": (torch.randn(2, 3),)} | declared)


def test_where_eager_is_off_a_kernel_may_be_four_times_as_far_and_no_more():
    expected = torch.ones(10_000, dtype=torch.float64)
    oracle = types.SimpleNamespace(expected={"y": expected}, samples=[{"y": expected + 1e-7}])

    def excess(times):
        eager, got = expected.float(), expected.float()
        eager[0], got[0] = 1 + 2**-10, 1 + times * 2**-10
        return judging._judged_floats(oracle, "y", got, eager, None).excess

    assert excess(3.5) < 1 < excess(4.5)


def test_the_examples_own_indices_are_kept_within_a_shorter_axis():
    tried = []

    def eager(table, rows):
        tried.append(int(rows.max()) < len(table))
        return table[rows] * 2

    inputs = torch.randn(40, 3), torch.tensor([39, 0, 17])
    trial = {"kind": drawing.OWN, "sizes": {"n": 5}}
    result = check_kernel(eager, eager, inputs=inputs, shapes=["n _", "_"], trial=trial)
    assert all(tried) and result.verdict != "FAIL", result


def test_indices_that_are_all_zero_can_be_varied():
    def eager(table, rows):
        return table[rows] * 2

    assert check_kernel(eager, eager, inputs=(torch.randn(1, 3), torch.zeros(4).long())).passed


def test_a_result_of_one_element_has_guard_zones_too():
    def overrun():
        with allocations.guarded():
            ctypes.memset(torch.empty(1).data_ptr(), 0, 8)

    with pytest.raises(Exception, match="past the end"):
        overrun()


def test_a_backward_pass_that_writes_past_its_result_fails():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, g):
            result = torch.empty(g.shape).copy_(g * 2)
            ctypes.memset(result.data_ptr() + result.nbytes, 0, 4)
            return result

    result = check_kernel(Double.apply, lambda x: x * 2, inputs=(torch.randn(12),), trial={})
    assert "out of bounds" in headline(result)


@pytest.mark.parametrize("varies", [False, True])
def test_bits_that_change_between_calls_are_a_finding(varies):
    calls = []

    def kernel(x):
        calls.append(None)
        y = x.exp()
        return y.nextafter(y * 2) if varies and len(calls) % 2 else y

    inputs = (torch.randn(12),)
    result = check_kernel(kernel, torch.exp, inputs=inputs, gradients=False, trial={})
    assert result.passed and ("findings" in result.facts) == varies


def test_only_a_refusal_of_another_layout_is_left_out_and_not_a_failure():
    def refusing(condition):
        def kernel(x):
            assert condition(x), "x must be contiguous"
            return x.exp()

        return check_kernel(kernel, torch.exp, inputs=(torch.randn(3, 4),))

    result = refusing(torch.Tensor.is_contiguous)
    assert result.passed and "other layouts, which the kernel refuses" in result.facts["left out"]
    assert "exception" in headline(refusing(lambda x: x.abs().max() < 100))


def test_a_workspace_that_keeps_the_input_of_the_latest_call_fails_on_the_example():
    workspace = []

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            workspace[:] = [x.clone()]
            return x * x

        @staticmethod
        def backward(context, g):
            return 2 * g * workspace[0]

    result = check_kernel(Square.apply, torch.square, inputs=(torch.randn(12),), trial={})
    assert "wrong gradient" in headline(result)
