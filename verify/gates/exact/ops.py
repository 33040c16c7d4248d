"""Gates that hold each op under `exact()` to stock PyTorch."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from samebits import verify
from samebits.verify.common.digests import digest
from samebits.verify.common.result import Measure, Result, judged
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.goldens.builtin import TORCH
from samebits.verify.gates.goldens.runs import (
    BOTH_ENGINES,
    FAST_ONCE,
)
from samebits.verify.gates.registry import Run, gate
from samebits.verify.specs import calling

if TYPE_CHECKING:
    from samebits.verify.gates.exact.overloads import SampleCall

# The position of a result that stock PyTorch leaves partly unwritten. Backward ops check its use.
_PARTLY_UNWRITTEN = {"_ctc_loss": 1, "_embedding_bag": 3, "_embedding_bag_forward_only": 3}


def _compared(call: "SampleCall", *runs: list[Any]) -> Iterator[tuple[Any, ...]]:
    """Each position in the runs' results that is worth comparing, and each run's value there."""
    from samebits.verify.gates.exact.invariants import up_to_basis

    skipped = _PARTLY_UNWRITTEN.get(name := call.op.overloadpacket.__name__)
    for place, values in enumerate(zip(*(up_to_basis(name, run) for run in runs), strict=True)):
        if skipped is None or values[0] is not runs[0][skipped]:
            yield place, *values


@gate(
    "exact.overloads",
    "Every overload that the bridge computes has stock PyTorch's dtypes, shapes and strides. Its "
    "results, and what it leaves in its arguments, are stock PyTorch's in binary64.",
    needs=(TORCH,),
)
def overloads_agree(run: Run) -> Result:
    import torch

    from samebits.verify.gates.exact import agreement, overloads

    found = overloads.calls()
    advice = "no sample calls it; add one to verify/gates/exact/samples/"
    every = [call for each in found.values() for call in each]
    findings = Findings(len(every), [f"{op}: {advice}" for op in found if not found[op]])
    with verify.exact():
        results = [call.run() for call in every]
    for call, ours in zip(every, results, strict=True):
        if differences := list(agreement.form_differences(ours, stock := call.run())):
            findings.problems.append(f"{call.op}: {differences[0]}")
        elif not call.is_random:
            for place, got, alike, wide in _compared(call, ours, stock, call.run(torch.float64)):
                wanted = wide if torch.is_tensor(got) and got.is_floating_point() else alike
                share = agreement.excess(got, wanted, stock_error=call.stock_error)
                findings.share_of_bound(f"{call.op}: value {place}", share)
    return findings.result(f"calls of {len(found)} overloads")


@gate(
    "exact.float64",
    "In float64 too, every overload has stock PyTorch's dtypes, shapes and strides, and its values "
    "within a few float64 roundings.",
    needs=(TORCH,),
)
def overloads_agree_in_float64(run: Run) -> Result:
    from samebits.verify.gates.exact import agreement, overloads

    with overloads.in_float64():
        calls = [call for each in overloads.calls().values() for call in each]
        stocks = [call.run() for call in calls]
        with verify.exact():
            results = [call.run() for call in calls]
    findings = Findings(len(calls))
    for call, ours, stock in zip(calls, results, stocks, strict=True):
        if differences := list(agreement.form_differences(ours, stock)):
            findings.problems.append(f"{call.op}: {differences[0]}")
        elif not call.is_random:
            for place, got, wanted in _compared(call, ours, stock):
                share = agreement.excess(
                    got, wanted, 0, agreement.ROUNDINGS_OF_BOTH, call.stock_error
                )
                findings.share_of_bound(f"{call.op}: value {place}", share)
    return findings.result("calls")


@gate(
    "exact.overloads_golden",
    "Every overload gives the recorded bits: on the fast engine, and at full size on both.",
    needs=(TORCH,),
)
def overloads_golden(run: Run) -> Result:
    return (BOTH_ENGINES if run.full else FAST_ONCE).check("exact.overloads")


@gate(
    "exact.narrow",
    "On bfloat16 and float16, each op gives its binary32 result, rounded once.",
    needs=(TORCH,),
)
def narrow(run: Run) -> Result:
    import torch

    from samebits.verify.gates.exact import agreement, overloads

    problems, count = [], 0
    for call in (call for each in overloads.calls().values() for call in each[: run.size(1, 99)]):
        for dtype in (torch.bfloat16, torch.float16) if call.has_a_narrow_form else ():
            named = agreement.copied(call.named, dtype)
            try:
                stock = call.on(agreement.copied(named))
            except RuntimeError:  # PyTorch has no such kernel on the CPU.
                continue
            if any(getattr(y, "dtype", None) == torch.complex32 for y in stock):  # It is refused.
                continue
            with verify.exact():
                wide, ours = call.on(agreement.copied(named, torch.float32)), call.on(named)
            count += 1
            problems += [f"{call.op}: {why}" for why in agreement.form_differences(ours, stock)]
            for place, got, wanted in _compared(call, ours, wide):
                if torch.is_tensor(got) and digest(got) != digest(wanted.to(got.dtype)):
                    problems.append(f"{call.op}: value {place} in {dtype} is not rounded once")
    return judged(count, "calls", problems=problems)


def _erfinv(y: np.ndarray) -> np.ndarray:
    import torch

    return torch.from_numpy(y).erfinv().numpy()


# The functions that are composed of correctly rounded ones, and their oracles in binary64.
_COMPOSED: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, f"arc{name[1:]}") for name in ("acos", "asin", "atan", "atan2")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("acosh", "asinh", "atanh")},
    **{name: getattr(np, name) for name in ("cosh", "exp2", "expm1", "hypot", "log10", "log2")},
    **{name: getattr(np, name) for name in ("fmod", "sinh", "tan")},
    # A remainder of zero has the dividend's sign in PyTorch, and the divisor's in NumPy.
    "remainder": lambda a, b: np.where(np.fmod(a, b) == 0, np.fmod(a, b), np.remainder(a, b)),
    "erfc": np.vectorize(math.erfc),
    "erfinv": _erfinv,
    "logit": lambda p: np.where(p < 0.25, np.log(p / (1 - p)), 2 * np.arctanh(2 * p - 1)),
}
_BINARY = ("atan2", "fmod", "hypot", "remainder")
_MOST_ULPS = 5


@gate(
    "exact.functions",
    f"The functions that the bridge builds from others are within {_MOST_ULPS} ULP at any size of "
    "input, and have the right special values.",
    needs=("torch",),
)
def functions(run: Run) -> Result:
    import torch

    n, choose = run.size(10_000, 2_000_000), run.generator()
    special = [0, -0.0, 1, -1, 0.5, 2, 1000, 89.2, math.inf, -math.inf, math.nan, 1e-45]
    anywhere = choose.integers(0, 1 << 32, n, np.uint32).view(np.float32)
    ordinary = [choose.uniform(-1, 1, n), choose.normal(0, 30, n), 1 + choose.normal(0, 1e-3, n)]
    x = np.concatenate([np.repeat(special, len(special)), anywhere, *ordinary], dtype=np.float32)
    backwards = x[len(special) ** 2 :][::-1]
    y = np.concatenate([np.tile(special, len(special)), backwards], dtype=np.float32)
    problems, worst = [], 0.0
    for name, oracle in _COMPOSED.items():
        operands = (x, y) if name in _BINARY else (x,)
        with verify.exact():
            got = getattr(torch, name)(*map(torch.from_numpy, operands)).numpy()
        with np.errstate(all="ignore"):
            errors = _ulps(got, oracle(*(operand.astype(np.float64) for operand in operands)))
        worst, place = max(worst, errors.max()), errors.argmax()
        if errors[place] > _MOST_ULPS:
            problems.append(f"{name}{tuple(float(o[place]) for o in operands)} is {got[place]!r}")
    measure = Measure("largest error in ULP", float(worst), "<=", _MOST_ULPS)
    what = f"values of {len(_COMPOSED)} functions"
    return judged(len(x) * len(_COMPOSED), what, [measure], problems)


def _ulps(got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    rounded = wanted.astype(np.float32)
    is_same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    errors = np.abs(got - wanted) / np.spacing(np.abs(rounded))
    is_other_zero = (wanted == 0) & (np.signbit(got) != np.signbit(wanted))
    errors[is_other_zero] = np.inf
    return np.where(is_same & ~is_other_zero, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))


def _draws(n: int) -> dict[str, Callable[[], Any]]:
    """Each function draws n values. A drawn vector is weighted, so that every element counts."""
    import torch

    weights, empty = torch.tensor([1.0, 0, 7, 2, 30]), partial(torch.empty, n)
    digits = torch.tensor([25, 5, 1])
    return {
        "rand": lambda: torch.rand(n),
        "rand_like": lambda: torch.rand_like(empty(), dtype=torch.bfloat16),
        "uniform_": lambda: empty().uniform_(-3, 5),
        "randn": lambda: torch.randn(n),
        "randn_like": lambda: torch.randn_like(empty()),
        "normal_": lambda: empty().normal_(2, 3),
        "normal": lambda: torch.normal(weights.repeat(n // 5), weights.flip(0).repeat(n // 5)),
        "trunc_normal_": lambda: torch.nn.init.trunc_normal_(empty(), 0, 1, -1, 2),
        "log_normal_": lambda: empty().log_normal_(0.5, 0.7),
        "exponential_": lambda: empty().exponential_(3),
        "cauchy_": lambda: empty().cauchy_(1, 2),
        "geometric_": lambda: empty().geometric_(0.2),
        "bernoulli_": lambda: empty().bernoulli_(0.3),
        "bernoulli": lambda: (weights / 30).repeat(n, 1).bernoulli() @ weights,
        "dropout": lambda: torch.dropout(torch.ones(n), 0.25, True).round(decimals=4),
        "native_dropout": lambda: torch.native_dropout(torch.ones(n), 0.75, True)[0],
        "rrelu": lambda: torch.rrelu(-torch.ones(n), 0.2, 0.5, training=True),
        "randint": lambda: torch.randint(-3, 9, (n,)),
        "randint_like": lambda: torch.randint_like(empty(), 4),
        "random_": lambda: empty(dtype=torch.int64).random_(),
        "random_ on floats": lambda: empty(dtype=torch.bfloat16).random_(),
        "randperm": lambda: torch.randperm(n + 1).diff(),
        "multinomial": lambda: weights.multinomial(n, True),
        "multinomial, no repeats": lambda: weights.repeat(n, 1).multinomial(3) @ digits,
    }


@gate(
    "exact.random",
    "Each random op has stock PyTorch's distribution, and repeats only under a seed.",
    needs=("torch",),
)
def random_ops(run: Run) -> Result:
    import torch

    n, gaps, problems = run.size(20_000, 500_000), {}, []
    for name, draw in _draws(n).items():
        with verify.exact():
            torch.manual_seed(run.seed)
            ours, following = draw(), draw()
            torch.manual_seed(run.seed)
            if not torch.equal(draw(), ours) or torch.equal(following, ours):
                problems.append(f"{name} does not follow the generator's state")
        gaps[name] = _smirnov_statistic(ours.double().numpy(), draw().double().numpy())
    name = max(gaps, key=gaps.__getitem__)
    # Two true samples exceed 2.5 less than once in 100,000 times.
    measure = Measure(f"Smirnov's statistic, largest for {name},", gaps[name], "<", 2.5)
    return judged(n * len(gaps), f"draws of {len(gaps)} kinds", [measure], problems)


def _smirnov_statistic(a: np.ndarray, b: np.ndarray) -> float:
    both = np.concatenate([a, b])
    below_a, below_b = (np.searchsorted(np.sort(x), both, side="right") / len(x) for x in (a, b))
    return float(np.abs(below_a - below_b).max() * math.sqrt(len(a) / 2))


def _optimizers() -> dict[str, tuple[Any, dict[str, Any]]]:
    from torch import optim

    decay = {"lr": 0.01, "weight_decay": 0.1}
    return {
        "SGD": (optim.SGD, {"lr": 0.01}),
        "SGD, dampened": (optim.SGD, decay | {"momentum": 0.9, "dampening": 0.3}),
        "SGD, Nesterov": (optim.SGD, decay | {"momentum": 0.9, "nesterov": True, "maximize": True}),
        "Adam": (optim.Adam, decay),
        "Adam, AMSGrad": (optim.Adam, {"amsgrad": True, "betas": (0.4, 0.9)}),
        "AdamW": (optim.AdamW, decay | {"maximize": True}),
        "RMSprop": (optim.RMSprop, decay),
        "RMSprop, centred": (optim.RMSprop, {"centered": True, "momentum": 0.5}),
    }


@gate(
    "exact.optimizers",
    "torch.optim's SGD, Adam, AdamW and RMSprop give the same bits in their single, foreach and "
    "fused forms, near stock PyTorch's in binary64.",
    needs=("torch",),
)
def optimizers(run: Run) -> Result:
    import torch

    steps, problems, worst = run.size(10, 200), [], 0.0
    values = torch.from_numpy(run.generator().standard_normal((steps + 1, 2, 5, 7), np.float32))

    def trained(build: Any, dtype: torch.dtype, **options: object) -> torch.Tensor:
        weights = [values[0, 0].to(dtype, copy=True), values[0, 1].to(dtype, copy=True).T]
        optimizer = build(weights, **options)
        for first, second in values[1:].to(dtype, copy=True):
            weights[0].grad, weights[1].grad = first, second.T
            torch.nn.utils.clip_grad_norm_(weights, 8, foreach=options.get("foreach"))
            optimizer.step()
        return torch.stack([weights[0], weights[1].T])

    for name, (build, options) in _optimizers().items():
        forms = [{"foreach": False}, {"foreach": True}]
        if build is not torch.optim.RMSprop:  # It has no fused form.
            forms.append({"fused": True})
        with verify.exact():
            single, *others = (trained(build, torch.float32, **options, **form) for form in forms)
        for form, other in zip(forms[1:], others, strict=True):
            if difference := calling.first_difference(other.numpy(), single.numpy()):
                problems.append(f"{name} with {form} differs from the single form: {difference}")
        gap = (single - trained(build, torch.float64, **options)).abs().max()
        worst = max(worst, float(gap.nan_to_num(math.inf)))
    # A weight below 4 is rounded about twice a step, each time by at most 2**-23.
    measure = Measure("largest gap from binary64", worst, "<=", steps * 2.0**-21)
    return judged(steps * len(_optimizers()), "steps", [measure], problems)
