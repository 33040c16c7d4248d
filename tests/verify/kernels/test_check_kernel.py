"""check_kernel as its users call it. The gates `kernels.*` judge its verdicts."""

import json
import shlex
import sys

import mpmath
import numpy as np
import pytest
import torch
from projects import ONLY_OURS, PYTEST
from trees import SAMEBITS, run

from samebits.reference.ops.op import OPS
from samebits.verify import Definition, check_kernel
from samebits.verify.cli import main
from samebits.verify.gates.kernels.stock import stock_kernel
from samebits.verify.gates.kernels.zoo import ZOO, right, wrong
from samebits.verify.kernels.families import SUBJECTS

SMALL = {"max_size": 40}


def on_normal_inputs(kernel, op, *arguments, **declared):
    """For a kernel whose behaviour does not hang on its values."""
    others = SUBJECTS[op].kinds[1:]
    return check_kernel(kernel, op, *arguments, leave_out=others, **declared)


def test_every_op_and_optimizer_can_be_checked():
    assert SUBJECTS.keys() - OPS.keys() == {"sgd", "sgd_momentum", "adam", "adamw"}
    assert OPS.keys() <= SUBJECTS.keys()


@pytest.mark.parametrize("name", SUBJECTS)
def test_one_trial_of_each_op_tells_right_from_wrong(name):
    def spoiled(y):
        if isinstance(y, list | tuple):
            return [*map(spoiled, y)]
        return ~y if y.dtype == torch.bool else y + 1 + y.abs()

    def broken(*arguments, **options):
        return spoiled(kernel(*arguments, **options))

    kernel, subject = stock_kernel(name), SUBJECTS[name]
    broken.__signature__ = kernel.__signature__
    trial = {
        "kind": "normal",
        "sizes": dict.fromkeys(["batch", *subject.sizes], 4),
        "rank": max(subject.ranks),
        "seed": 5,
        "given": [p.name for p in [*kernel.__signature__.parameters.values()][subject.arrays :]],
        "check": "gradient" if subject.gradient else "value",
    }
    while (
        not (result := check_kernel(kernel, name, "torch", trial=trial)).cases
        and not result.problems
    ):
        trial["seed"] += 1  # A slice may be empty.
    assert result.passed
    assert "wrong values" in check_kernel(broken, name, "torch", trial=trial).summary


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("matmul_skips_the_last_column", "only the last column"),
        ("matmul_in_tf32_for_long_k", "about 11 bits of precision; only when k > 1023"),
        ("softmax_assumes_contiguous_rows", "only on strided views"),
        ("layer_norm_ignores_its_eps", "only with eps"),
        ("layer_norm_lets_nan_into_the_next_row", "leaks to other elements"),
        ("rms_norm_reuses_its_buffer", "stale output"),
        ("rms_norm_gives_its_weight_no_gradient", "missing gradient: weight"),
    ],
)
def test_a_failure_names_its_pattern_and_its_snippet_repeats_it(name, pattern, capsys):
    function, op, _, declared = ZOO[name]
    problem = check_kernel(function, op, **declared).problems[0]
    assert pattern in problem.splitlines()[0]
    text, _, snippet = problem.partition("To run just this call:\n")
    exec("\n".join(map(str.strip, snippet.splitlines())), {})
    again = capsys.readouterr().out
    assert "FAIL" in again
    assert text.strip().splitlines()[-1].strip() in again


def test_an_exception_is_a_failure_with_its_input():
    def kernel(x):
        assert x.shape[-1] <= 64, "too long for me"
        return right.softmax(x)

    text = str(on_normal_inputs(kernel, "softmax"))
    assert all(part in text for part in ("FAIL", "too long for me", "columns > 64", "65]"))
    declared = on_normal_inputs(kernel, "softmax", max_size={"columns": 64})
    assert declared.passed
    assert "left out: columns above 64" in declared.summary


def test_the_kernel_sees_only_its_domain():
    def kernel(a, b):
        seen.append((a, b))
        return a @ b

    seen = []
    domain = {"multiple_of": {"k": 8}, "min_size": 2, "contiguous": True, "finite": True}
    assert check_kernel(kernel, "matmul", ranks=[2], **domain, **SMALL).passed
    assert {a.shape[1] for a, _ in seen} == {8, 16, 24, 32, 40}
    for x in (x for pair in seen for x in pair):
        assert (x.ndim, x.flags.c_contiguous, np.isfinite(x).all()) == (2, True, True)
        assert 2 <= min(x.shape) <= max(x.shape) <= 40


def test_options_can_be_fixed_or_exercised():
    def built_in(x):
        return wrong.rms_norm_with_the_wrong_eps(x)

    def hidden(x, **options):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(1e-6))

    assert check_kernel(built_in, "rms_norm", options={"eps": 1e-5}, **SMALL).passed
    assert check_kernel(hidden, "rms_norm", **SMALL).passed
    assert not check_kernel(hidden, "rms_norm", exercise=["eps"], **SMALL).passed


def test_findings_fail_only_a_strict_check():
    def unsteady(x):
        return rng.permutation(x.ravel()).sum()

    rng = np.random.default_rng(0)
    lenient, strict = (on_normal_inputs(unsteady, "sum", strict=s, **SMALL) for s in (False, True))
    assert (lenient.passed, strict.passed) == (True, False)
    assert "from run to run" in lenient.summary
    overflows = check_kernel(
        right.layer_norm_in_sequence_as_scale_and_shift, "layer_norm", strict=True, **SMALL
    )
    assert not overflows.passed
    assert "extreme inputs: huge" in overflows.summary


def test_dependence_on_the_batch_and_on_threads_is_found():
    def by_batch(x):
        return right.softmax_by_exp2(x) if len(x) > 1 else right.softmax_in_binary64(x)

    def by_threads(x):
        return x.double().softmax(-1).float() if torch.get_num_threads() == 5 else x.softmax(-1)

    assert "batch size" in on_normal_inputs(by_batch, "softmax", **SMALL).facts["findings"]
    found = on_normal_inputs(by_threads, "softmax", "torch", gradients=False, **SMALL)
    assert "thread count" in found.facts["findings"]


def test_a_forward_only_kernel_is_reported_and_a_gradient_cut_at_times_fails():
    def through_numpy(x):
        return torch.from_numpy(np.asarray(np.tanh(x.numpy())))

    def at_times(x):
        return x.tanh() if x.shape[-1] < 16 else x.detach().tanh()

    lenient = on_normal_inputs(through_numpy, "tanh", "torch", **SMALL)
    assert lenient.passed
    assert "forward only" in lenient.summary
    assert not on_normal_inputs(through_numpy, "tanh", "torch", gradients=True, **SMALL).passed
    assert "no gradient" in on_normal_inputs(at_times, "tanh", "torch", **SMALL).summary


def test_dropout_is_held_to_its_share_and_its_scale():
    def dropping(share, scale):
        return lambda x: x * (rng.random(x.shape) >= share) * np.float32(scale)

    rng = np.random.default_rng(0)
    kernels = dropping(0.5, 2), dropping(0.45, 2), dropping(0.5, 1)
    assert [check_kernel(kernel, "dropout").passed for kernel in kernels] == [True, False, False]


def test_a_definition_checks_gradients():
    def norm(x, w, cut=lambda x: x):
        return x * w / (cut(x).square().sum(-1, keepdim=True) + 1).sqrt()

    own = Definition(lambda x, w: x * w / np.sqrt((x * x).sum(-1)[:, None] + 1), ["m n", "n"])
    assert check_kernel(norm, own, "torch", max_size=9).passed
    broken = check_kernel(lambda x, w: norm(x, w, torch.detach), own, "torch", max_size=9)
    assert "wrong gradient of x0" in broken.summary


def test_a_definitions_gradient_is_checked_at_any_size_and_each_argument_gets_each_kind():
    def cut(x, gate):
        return x * gate * gate.detach().sigmoid()

    own = Definition(lambda x, gate: x * gate / (1 + np.exp(-gate)), ["r n", "r n"])
    assert not check_kernel(cut, own, "torch", multiple_of={"n": 256}).passed
    assert not check_kernel(lambda x, g: x * g.clip(max=7) / (1 + np.exp(-g)), own).passed


def test_a_fixed_axis_leaves_out_the_ranks_that_lack_it():
    result = check_kernel(lambda x: x.max(1), "max", options={"dim": 1}, max_size=9)
    assert result.passed
    assert "left out: ranks 1" in result.summary


def test_a_definition_in_mpmath():
    own = Definition(np.frompyfunc(mpmath.expm1, 1, 1), ["n"], mpmath=True)
    assert check_kernel(np.expm1, own, max_size=5).passed
    assert not check_kernel(lambda x: np.exp(x) - 1, own, max_size=5).passed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"op": "softmx"}, "did you mean softmax"),
        ({"op": "swiglu"}, "The ops are abs, adam, .* give a Definition"),
        ({"function": 3}, "callable"),
        ({"function": lambda: 0}, "must take 1 arrays"),
        ({"function": lambda x, block: 0}, "requires block"),
        ({"framework": "jax"}, "numpy, torch"),
        ({"dtype": np.float64}, "float32, bfloat16, float16"),
        ({"device": "cuda"}, "NumPy has no device"),
        ({"framework": "torch", "device": "nowhere"}, "cannot use the device"),
        ({"ranks": [0]}, "ranks"),
        ({"multiple_of": {"k": 2}}, "has the sizes batch, rows, columns"),
        ({"multiple_of": 16, "max_size": 8}, "no length"),
        ({"leave_out": ["odd"]}, "leave_out"),
        ({"options": {"eps": 1}}, "no 'eps'"),
        ({"options": {"axis": 9}}, "do not suit softmax"),
        ({"exercise": ["axis"]}, "no argument axis"),
        ({"gradients": True}, "torch"),
        ({"trial": {"kind": "normal"}}, "trial"),
        ({"op": Definition(lambda x: x.nothing)}, "the definition raised AttributeError"),
    ],
)
def test_a_wrong_argument_raises(arguments, cause):
    with pytest.raises((TypeError, ValueError), match=rf"^check_kernel: .*{cause}"):
        check_kernel(**{"function": right.softmax, "op": "softmax"} | arguments)


MODULE = """
import numpy as np
from samebits.verify import check_kernel

def good(x): return np.maximum(x, 0)
def bad(x): return np.where(np.arange(x.shape[-1]) < 20, good(x), np.float32(0))
def test_good(): assert check_kernel(good, "relu", max_size=40).passed
def test_bad(): assert check_kernel(bad, "relu", max_size=40).passed
"""


def test_the_shell_and_pytest_show_the_same_failure(tmp_path):
    (tmp_path / "test_mine.py").write_text(MODULE)
    shell = run(
        [*SAMEBITS, "check", "test_mine.py:bad", "--op", "relu", "--max-size", "40"], tmp_path
    )
    (result,) = json.loads((tmp_path / "reports" / "gates.json").read_text())["gates"]
    assert (shell.returncode, result["verdict"]) == (1, "FAIL")
    assert shlex.split(result["command"])[1:] == shell.args[len(SAMEBITS) :]
    done = run([*PYTEST, "--gate-report=found"], tmp_path, **ONLY_OURS)
    text = result["problems"][0].partition("To run")[0]  # Each then says so in its own language.
    for line in text.splitlines():
        assert line.strip() in shell.stdout
        assert line in done.stdout
    gates = json.loads((tmp_path / "found" / "gates.json").read_text())["gates"]
    assert [gate["verdict"] for gate in gates] == ["FAIL", "PASS"]
    assert gates[0]["problems"][0].startswith(text)


def test_the_commands_exit_status(tmp_path, monkeypatch):
    (tmp_path / "my_kernels.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])  # The command adds its folder.
    statuses = {"my_kernels:good": 0, "my_kernels:none": 2, "none.py:f": 2, "my_kernels": 2}
    flags = ["--op", "relu", "--max-size", "9"]
    assert {target: main(["check", target, *flags]) for target in statuses} == statuses


def test_a_definition_tells_a_long_product_in_bfloat16_from_a_right_one():
    def function(x, w):
        return np.tanh(x @ w.T / 64)

    def cut(x):
        return (x.view(np.int32) & -65536).view(np.float32)

    op = Definition(function, ["m 4096", "n 4096"])
    assert check_kernel(function, op, max_size=3).passed
    assert not check_kernel(lambda x, w: function(cut(x), cut(w)), op, max_size=3).passed


def test_a_definition_judges_a_loss_that_cancels():
    def kl(p, q):
        p, q = p / p.sum(-1, keepdims=True), q / q.sum(-1, keepdims=True)
        return (p * np.log(p / q)).sum(-1).mean()

    op = Definition(kl, ["rows n", "rows n"], positive=True)
    assert check_kernel(lambda p, q: kl(p, q) * np.float32(100), op).verdict == "FAIL"


def test_a_total_that_overflows_float16_fails():
    def softmax(x):
        weights = (x.float() - x.float().amax(-1, keepdim=True)).exp()
        return (weights / weights.sum(-1, keepdim=True).half()).half()

    result = check_kernel(softmax, "softmax", "torch", "float16", gradients=False, ranks=[1])
    assert "columns > 65519" in result.summary


def test_adam_is_never_given_a_negative_second_moment():
    least = []

    def kernel(p, g, m, v, step=1):
        least.append(v.min() if step > 1 else np.inf)
        return p, m, v

    check_kernel(kernel, "adam", **SMALL)
    assert 0 <= min(least) < np.inf


@pytest.mark.parametrize(("op", "least"), [("log", 0), ("log1p", -1), ("sqrt", 0)])
def test_only_trials_of_nan_leave_a_functions_domain(op, least):
    def kernel(x):
        return getattr(np, op)(np.where(x < least, 1, x))

    assert check_kernel(kernel, op, leave_out=["NaN"], **SMALL).passed
    assert not check_kernel(kernel, op, **SMALL).passed


@pytest.mark.parametrize("gradients", [None, True, False])
def test_gradients_are_checked_unless_that_is_turned_off(gradients):
    def kernel(x):
        return x.detach().exp() + (x - x.detach())

    result = on_normal_inputs(kernel, "exp", "torch", gradients=gradients, **SMALL)
    assert result.verdict == ("PASS" if gradients is False else "FAIL")
