"""Each gate, run here with a fault patched into what it checks, must not pass."""

import fnmatch

import numpy as np
import pytest
from faults import (
    after,
    auditing,
    distributed,
    distributions,
    exact,
    flipped,
    float64,
    fourier,
    gpu,
    graphs,
    kernels,
    linalg,
    llama,
    recording,
    traces,
    training,
)

from samebits.reference import f32, random
from samebits.reference.engines.fast import attention
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.engines.soft import SoftEngine
from samebits.reference.f32 import text
from samebits.reference.ops import attention_masks, wrapping
from samebits.reference.ops.op import INTERNAL, OPS
from samebits.verify.common.result import Verdict
from samebits.verify.gates import GATES, properties
from samebits.verify.gates.goldens import runs
from samebits.verify.oracles import binary64
from samebits.verify.specs import SPECS

# These need other processes or other machine code, so test_planted_faults.py alters the source.
# test_first_divergence.py does so for the CNN and the transformer.
IN_SOURCE = {"training.digits", "training.cnn", "training.transformer", "engines.fast_without_libm"}
# A gate that has failed goes on to shrink its example, or to trace its run, which is most of the
# time. All gates share that code, so only these run it.
EXPLAINED = ("op.neg.", "f32.sqrt.", "optim.sgd.", "trace.")


def value_fault(condition=lambda e, x: True, coarse=False):
    """Flip the last bit of an op's results, or with `coarse` a middle bit of its floats."""

    def corrupted(y):
        return flipped(y, 4 * y.itemsize if coarse and y.dtype.kind not in "bi" else 0)

    def plant(patch, name):
        def change(traced, e, x, *_):
            y, rules = traced
            if not condition(e, x[0] if isinstance(x, list) else x):
                return traced
            return tuple(map(corrupted, y)) if isinstance(y, tuple) else corrupted(y), rules

        after(patch, OPS[name], "recipe", change)

    return plant


def internal_fault(patch, name):
    """The same on both engines, so that only the oracle can see it."""

    def corrupted(y):
        y = np.asarray(y)
        return flipped(y, 0 if y.dtype.kind in "biu" else 4 * y.itemsize)

    def recipe(*arguments, sound=INTERNAL[name], **options):
        results = sound(*arguments, **options)
        several = results if isinstance(results, tuple | list) else [results]
        return [y if y is None else corrupted(y) for y in several]

    patch.setitem(INTERNAL, name, recipe)


def only_float32_accuracy(patch, name):
    """Flip the bit of float64 results that is float32's last, alike on both engines."""

    def corrupted(y):
        if isinstance(y, tuple | list):
            return tuple(map(corrupted, y))
        return y if y is None else flipped(y, 29 if np.asarray(y).dtype == np.float64 else 0)

    if name in OPS:
        after(patch, OPS[name], "recipe", lambda traced, *_: (corrupted(traced[0]), traced[1]))
    else:
        sound = INTERNAL[name]
        patch.setitem(INTERNAL, name, lambda *args, **options: corrupted(sound(*args, **options)))


def scaled_gradient(patch, name, factor=1.001):
    def scaled(rule):
        return rule and (lambda e, g: e.mul(rule(e, g), e.constant(factor)))

    def change(traced, *_):
        y, rules = traced
        if callable(rules):
            return y, lambda e, g: [e.mul(share, e.constant(factor)) for share in rules(e, g)]
        return y, [*map(scaled, rules)]

    after(patch, OPS[name], "recipe", change)


def twin_fault(patch, name):
    plant = scaled_gradient if SPECS[name].gradient else value_fault(coarse=True)
    plant(patch, name)


def through_binary64(patch, name):
    patch.setattr(wrapping, "add", lambda a, b: np.asarray(a + 0.0 + b).astype(np.int64))


def scatter_backwards(patch, name):
    def scatter(self, target, rows, source, forwards=FastEngine.scatter_add):
        forwards(self, target, rows.ravel()[::-1].copy(), source[::-1].copy())

    patch.setattr(FastEngine, "scatter_add", scatter)


def silent_conversion(patch, name):
    def convert(owner, label, value, dtypes):
        return np.zeros(np.shape(value), dtypes[0])

    patch.setattr("samebits.reference.ops.op.named_array", convert)


def f32_fault(place):
    def plant(patch, name):
        def change(results, *_):
            results[place] = results[place] ^ np.asarray(results[place]).dtype.type(1)
            return results

        after(patch, getattr(f32, name), "_run", change)

    return plant


def fast_fault(*methods):
    def plant(patch, name):
        for method in methods:
            after(patch, FastEngine, method, lambda result, *_: flipped(result))

    return plant


def too_little_scratch(patch, name):
    patch.setattr(attention, "decoding_scratch_size", lambda keys, features, values: keys)


def numpy_in_the_soft_engine(patch, name):
    patch.setattr(SoftEngine, "div", lambda self, a, b: np.asarray(a / b))


def words_fault(change):
    return lambda patch, name: after(patch, random._Draw, "words", change)


def nine_digits(bits):
    return f"{float(np.uint32(bits).view(np.float32)):.8e}"


def scaled_oracle(patch, name):
    patch.setitem(binary64.FUNCTIONS, "tanh", lambda x: np.tanh(x) * (1 + 2.0**-41))


# A gate gets the fault of the first pattern that matches its name.
FAULTS = {
    "A.gradcheck": lambda patch, _: scaled_gradient(patch, "relu", 1.05),
    "B.learns": lambda patch, _: scaled_gradient(patch, "sub", 0.01),
    "C.bit_exact": lambda patch, _: scaled_gradient(patch, "sub"),
    "training.digits_torch": lambda patch, _: scaled_gradient(patch, "relu", -1),
    "f32.parse.*": lambda patch, _: patch.setattr(text, "_DIGITS_KEPT", 40),
    "f32.to_decimal.*": lambda patch, _: patch.setattr(text, "to_decimal", nine_digits),
    "f32.classify.*": lambda patch, _: f32_fault(0)(patch, "_classify"),
    "f32.*.softfloat": f32_fault(1),
    "f32.*": f32_fault(0),
    "f64.recipes.golden": lambda patch, _: only_float32_accuracy(patch, "hardswish"),
    **float64.FAULTS,
    **fourier.FAULTS,
    **linalg.FAULTS,
    **gpu.FAULTS,
    "function.oracle": scaled_oracle,
    "function.*": fast_fault("map", "cast"),
    "engines.arithmetic": fast_fault("map"),
    "engines.casts": fast_fault("cast"),
    "engines.room": too_little_scratch,
    "engines.sum": fast_fault("sum_middle"),
    "engines.matmul": fast_fault("fma_chain"),
    "engines.soft_is_integer": numpy_in_the_soft_engine,
    "op.specs": lambda patch, _: patch.delitem(SPECS, "relu"),
    "op.int64": through_binary64,
    "op.scatters": scatter_backwards,
    "op.cross_entropy.smoothing": lambda patch, _: patch.setattr(
        "samebits.reference.ops.losses_classes._doubled_shares", lambda *_: (0.0, 0.0)
    ),
    "op.attention.masks": lambda patch, _: patch.setattr(
        attention_masks, "_is_prefix", lambda _: True
    ),
    "op.*.accuracy": value_fault(coarse=True),
    "op.*.internal": internal_fault,
    "op.*.float64": only_float32_accuracy,
    "op.*.gradient": scaled_gradient,
    "op.*.twin": twin_fault,
    "op.*.engines": value_fault(lambda e, x: e.threads > 1),
    "op.*.invariance": value_fault(lambda e, x: not x.flags.c_contiguous),
    "op.*.errors": silent_conversion,
    "op.*.golden": value_fault(),
    "op.*.properties": value_fault(coarse=True),
    **distributions.FAULTS,
    **training.FAULTS,
    **graphs.FAULTS,
    **kernels.FAULTS,
    **auditing.FAULTS,
    **llama.FAULTS,
    **traces.FAULTS,
    **exact.FAULTS,
    **distributed.FAULTS,
    **recording.FAULTS,
    "random.pieces": words_fault(lambda words, draw, first, count: words ^ np.uint32(count << 20)),
    "random.*": words_fault(lambda words, *_: words & np.uint32(0xF7FF_FFFF)),
}


@pytest.mark.parametrize("name", [name for name in GATES if name not in IN_SOURCE])
def test_gate_fails_on_a_fault(name, monkeypatch):
    if not name.startswith(EXPLAINED):
        monkeypatch.setattr(properties, "_PHASES", ("generate",))
        monkeypatch.setattr(runs, "with_divergence", lambda result, *_: result)
    if name != "exact.repeats":
        exact.without_repeats(monkeypatch)
    plant = next(fault for pattern, fault in FAULTS.items() if fnmatch.fnmatchcase(name, pattern))
    plant(monkeypatch, name.split(".")[1])
    with np.errstate(all="ignore"):
        result = GATES[name].run(full=False)
    assert result.verdict is Verdict.FAIL, result.line()
