"""The trials and bounds of each built-in op, and of a `Definition`."""

from dataclasses import replace
from functools import partial

import numpy as np
from subjects import kernel_of

from recorded_bounds.summaries import mean_log, short_digest
from samebits.reference import ops
from samebits.verify import Definition
from samebits.verify.kernels.backward import _gradient_of
from samebits.verify.kernels.bounded import bounding
from samebits.verify.kernels.calling import KernelCall, as_list, is_array
from samebits.verify.kernels.comparison import compare
from samebits.verify.kernels.extremes import is_extreme
from samebits.verify.kernels.families import SUBJECTS
from samebits.verify.kernels.inputs import KINDS, Fill
from samebits.verify.kernels.planning import Planner
from samebits.verify.kernels.subject import REQUIRED

TOLERANCE = 1e-5
_DECLARED = [
    {},
    {"dtype": "float16", "seed": 1},
    {"dtype": "bfloat16", "accumulate": "bfloat16", "seed": 2},
]
_OF_PRODUCTS = [{"accumulate": "tf32"}, {"dtype": "float8_e4m3fn", "accumulate": "fp8"}]
# A definition's own error in float32 is part of its bound, so these avoid libm and BLAS.
_DEFINITIONS = {
    "elementwise": Definition(lambda x, y: x / (1 + y * y), ["m n", "m n"]),
    "product": Definition(
        lambda a, b: (np.sqrt(a)[..., None] * b).sum(1), ["m k", "k 3"], positive=True
    ),
}
_TINY, _SMALL, _LONG = 30, 400, 3000  # In the units of a subject's cost.


def _some_trials(trials, cost):
    """A small one of each kind and each set of options, and a few long ones."""
    plain = [trial for trial in trials if trial.copies == 1]
    small = [trial for trial in plain if cost(trial.sizes) <= _SMALL] or plain[:5]
    long = [trial for trial in plain if _SMALL < cost(trial.sizes) <= _LONG]
    by_kind, by_options = {t.kind: t for t in small}, {t.given: t for t in small}
    return [*by_kind.values(), *[*by_options.values()][:12], *long[:2]]


def _bounds(kernel, trial, arguments):
    """Those of the results as they are compared, and those of the gradients."""
    subject, storage = kernel.subject, kernel.precision.storage
    if subject.observe:  # Its bound needs a kernel's own random result.
        return [], []
    with bounding(KernelCall(kernel, trial, arguments).precision):
        results = as_list(subject.value(**arguments))
        of_values = [compare(y.value.astype(storage), y, subject.is_lax).bound for y in results]
    if not subject.gradient or trial.kind not in ("normal", "wide", "offset", "masks"):
        return of_values, []
    g = [np.random.default_rng(0).standard_normal(y.value.shape) for y in results]
    with bounding(KernelCall(kernel, replace(trial, check="gradient"), arguments).precision):
        found = subject.gradient(g if len(g) > 1 else g[0], **arguments)
        given = [name for name in sorted(found) if found[name] and is_array(arguments.get(name))]
        pairs = [zip(as_list(found[n]), as_list(arguments[n]), strict=True) for n in given]
        return of_values, [_gradient_of(*pair).error for own in pairs for pair in own]


def _summary(function, op, declared, by_rank=False):
    can_broadcast = isinstance(op, str) and SUBJECTS[op].can_broadcast
    kernel = kernel_of(function, op, broadcast=can_broadcast, **declared)
    trials = list(Planner(kernel, declared.get("seed", 0), False).trials())
    some = _some_trials(trials, kernel.subject.cost)
    if by_rank:
        small = [t for t in trials if t.copies == 1 and kernel.subject.cost(t.sizes) <= _SMALL]
        some += {(t.rank, t.kind == "normal", len(t.given), t.seed % 3): t for t in small}.values()
    drawn = [kernel.draw(trial) for trial in some]
    bounds = [_bounds(kernel, *pair) for pair in zip(some, drawn, strict=True)]
    return {
        "trials": short_digest(repr(trials)),
        "inputs": short_digest(
            [{n: x if is_array(x) else repr(x) for n, x in own.items()} for own in drawn]
        ),
        "bounds": mean_log(x for own in bounds for x in own[0]),
        "bounds of gradients": mean_log(x for own in bounds for x in own[1]),
    }


def _in_full(function, name):
    """With every rank and option, which few kernels take, and the plan of a thorough check."""
    subject = SUBJECTS[name]
    options = [n for n, default in subject.parameters.items() if default is not REQUIRED]
    declared = {"ranks": [*subject.ranks, *subject.other_ranks], "exercise": options, "seed": 3}
    kernel = kernel_of(function, name, **declared)
    trials = list(Planner(kernel, 0, True).trials())
    drawn = [kernel.draw(t) for t in trials if t.copies == 1 and subject.cost(t.sizes) <= _TINY]
    fields = [x for x in vars(subject).values() if not callable(x)]
    rules = subject.batched, subject.totalled, subject.is_a_sum, subject.dtype
    return _summary(function, name, declared, by_rank=True) | {
        "thorough trials": short_digest(repr([(t, is_extreme(kernel, t)) for t in trials])),
        "declaration": short_digest(repr([fields, [rule(x) for x in drawn for rule in rules]])),
    }


def _of_each_kind():
    """Enough draws to reach each of a kind's choices."""

    def drawn(fill, seed):
        return fill(Fill(np.random.default_rng(seed), 9, 20, seed % 2 == 1))

    return {name: short_digest([drawn(f, seed) for seed in range(80)]) for name, f in KINDS.items()}


def _cases():
    yield "kinds of input", _of_each_kind
    kernels = {name: (getattr(ops, name, lambda *_, **__: None), name) for name in SUBJECTS}
    kernels |= {f"Definition, {name}": (own.function, own) for name, own in _DEFINITIONS.items()}
    for name, (function, op) in kernels.items():
        for declared in _DECLARED + (_OF_PRODUCTS if name in ("matmul", "linear") else []):
            words = [value for value in declared.values() if isinstance(value, str)]
            yield ", ".join([name, *words]), partial(_summary, function, op, declared)
        if name in SUBJECTS:
            yield f"{name}, in full", partial(_in_full, function, name)


CASES = dict(_cases())
