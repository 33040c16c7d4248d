"""The kernel checker itself: it must fail wrong kernels, and pass right ones."""

from collections.abc import Callable, Sequence
from typing import Any

from samebits.reference import ops
from samebits.verify.gates.gate import Run, gate
from samebits.verify.result import Measure, Result, judged

_QUICK_OPS = ("rms_norm", "matmul")


def _examined(
    function: Callable[..., Any], op: str, seed: int, enough: int, **declared: Any
) -> Any:
    """As `check_kernel` does, but with no time spent on explaining a failure."""
    from samebits.verify.kernels import checker, examination, planning

    declared = checker.DEFAULTS | {"function": function, "op": op} | declared
    kernel = checker.prepared(declared)
    found = examination.Examination(kernel, None)
    found.run(planning.Planner(kernel.domain, kernel.signature, seed, False).trials(), enough)
    return found


def _zoo(run: Run, in_torch: bool) -> Result:
    from samebits.verify.kernels.zoo import ZOO

    entries = {n: e for n, e in ZOO.items() if ("framework" in e.declared) == in_torch}
    rights = [name for name, entry in entries.items() if entry.is_right]
    names = [name for name in entries if name not in rights] + rights[:: run.size(6, 1)]
    seeds, problems = range(run.size(1, 3)), []
    for name, seed in ((name, seed) for name in names for seed in seeds):
        function, op, is_right, declared = entries[name]
        faults = _examined(function, op, seed, 1, **declared).faults
        if is_right == bool(faults):
            why = f"fails: {next(iter(faults.values()))[0][1]}" if faults else "passes"
            problems.append(f"with seed {seed}, {name} {why}")
    right = len(set(names) & set(rights))
    what = f"verdicts on {len(names) - right} wrong and {right} right kernels"
    return judged(
        len(names) * len(seeds), what, [Measure("mistaken", len(problems), "==", 0)], problems
    )


@gate(
    "kernels.zoo",
    "check_kernel fails each wrong NumPy kernel of the zoo, and passes each right one.",
)
def zoo(run: Run) -> Result:
    return _zoo(run, in_torch=False)


@gate(
    "kernels.zoo_gradients",
    "The same for the zoo's PyTorch kernels, and their gradients.",
    ("torch",),
)
def zoo_in_torch(run: Run) -> Result:
    return _zoo(run, in_torch=True)


def _faults(label: str, found: Any) -> list[str]:
    return [f"{label}, on {group[0][0]}: {group[0][1]}" for group in found.faults.values()]


def _unearned(name: str, extreme: Sequence[Any]) -> list[str]:
    """The kinds that are called extreme, though PyTorch met the bound on them."""
    from samebits.verify.kernels import extremes

    missed = {(trial.kind, trial.check == "gradient") for trial, _ in extreme}
    listed = {(kind, False) for kind in extremes.OF_VALUES.get(name, ())}
    listed |= {(kind, True) for kind in extremes.OF_GRADIENTS.get(name, ())}
    return [f"PyTorch's {name} meets the bound on {kind} inputs" for kind, _ in listed - missed]


@gate(
    "kernels.pytorch",
    "PyTorch's own kernels pass, in each dtype. In float32 they miss the bound on every kind of "
    "input that counts as extreme.",
    ("torch",),
)
def pytorch(run: Run) -> Result:
    from samebits.verify.kernels.families import SUBJECTS
    from samebits.verify.kernels.precision import STORAGE
    from samebits.verify.kernels.stock import stock_kernel

    pairs = [(name, dtype) for name in SUBJECTS for dtype in STORAGE]
    pairs, problems = pairs if run.full else list(zip(_QUICK_OPS, STORAGE, strict=False)), []
    for name, dtype in pairs:
        found = _examined(
            stock_kernel(name), name, run.seed, 1, framework="torch", dtype=dtype, broadcast=True
        )
        problems += _faults(f"{name} in {dtype}", found)
        problems += _unearned(name, found.extreme) * (dtype == "float32" and not found.faults)
    return judged(len(pairs), "kernels", [Measure("mistaken", len(problems), "==", 0)], problems)


@gate("kernels.reference", "Our own ops pass check_kernel, extreme inputs included.")
def reference(run: Run) -> Result:
    names, problems = ops.__all__ if run.full else _QUICK_OPS, []
    for name in names:
        found = _examined(getattr(ops, name), name, run.seed, 1, broadcast=True)
        problems += _faults(name, found) + [f"{name}: {fault}" for _, fault in found.extreme[:1]]
    return judged(len(names), "ops", [Measure("failed", len(problems), "==", 0)], problems)
