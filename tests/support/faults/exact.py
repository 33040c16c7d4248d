"""Faults for the gates of exact().

The bridge caches its plan for each op, so these patch the functions that a plan calls.
"""

from contextlib import nullcontext

import numpy as np

from faults import after, flipped
from samebits import verify
from samebits.reference import engines, ops, random
from samebits.reference.engines.complex_numbers import ComplexEngine
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.ops import compounds, sparse
from samebits.verify.gates.exact import training
from samebits.verify.goldens import store
from samebits.verify.pytorch.launching.matrix.settings import Setting


def without_repeats(patch):
    """A repeat calls compiled code directly, so it would miss a fault that is patched in."""
    from samebits.verify.pytorch.bridge import repeats
    from samebits.verify.pytorch.bridge.shortcuts import adam

    patch.setattr(repeats.Repeats, "run", lambda *_: None)
    patch.setattr(adam, "_traced", lambda *_: None)


def _scaled(patch, name, factor):
    after(patch, ops, name, lambda y, *_: np.asarray(y * np.float32(factor)))


def tanh_a_little_large(patch, name):
    after(patch, FastEngine, "tanh", lambda y, *_: y * np.float32(1 + 1e-6))


def hann_window_of_one_is_zero(patch, name):
    after(patch, compounds, "hann_window", lambda y, *_: y * (y.size != 1))


def _only_pointwise_samples(patch):
    """For speed. Overloads that the other samples reach would fail the gate by their absence."""
    from samebits.verify.gates.exact import overloads, samples
    from samebits.verify.gates.exact.samples import basic

    patch.setattr(basic, "GROUPS", (basic._pointwise,))
    patch.setattr(samples, "SPECIALISED", [])
    after(patch, overloads, "calls", lambda found: {op: found[op] for op in found if found[op]})


def results_always_row_major(patch, name):
    from samebits.verify.pytorch.bridge import arrays, calling

    _only_pointwise_samples(patch)
    patch.setattr(
        calling, "_as_tensor", lambda array, *_: arrays.wrapped(np.array(array, order="C"))
    )


def truncated_to_bfloat16(patch, name):
    _only_pointwise_samples(patch)
    cast = FastEngine.cast

    def truncating(engine, x, dtype):
        if x.dtype == np.float32 and dtype == "bfloat16":
            x = np.asarray(x.view(np.uint32) & 0xFFFF_0000).view(np.float32)
        return cast(engine, x, dtype)

    patch.setattr(FastEngine, "cast", truncating)


def unmapped_ops_let_through(patch, name):
    from samebits.verify.pytorch.bridge import routing

    patch.setattr(routing, "_unmapped", lambda op, args, kwargs: op(*args, **kwargs))
    patch.setattr(routing, "route", routing.route.__wrapped__)  # Its plans must not be kept.


def float64_operands_rounded_to_float32(patch, name):
    from samebits.verify.pytorch.bridge import arrays

    _only_pointwise_samples(patch)
    converted = arrays.converted
    patch.setattr(
        arrays,
        "converted",
        lambda x, dtype: converted(converted(x, np.dtype("f4")) if dtype == "f8" else x, dtype),
    )


def corpus_on_stock(patch, name):
    from samebits.verify.gates.exact import corpus

    patch.setattr(corpus, "PROGRAMS", [p for p in corpus.PROGRAMS if p.stem == "complex_rope"])
    run_on_stock(patch, name)


def threads_not_followed(patch, name):
    from samebits.verify.pytorch.dispatch import interception

    patch.setattr(interception, "_covered", lambda function, blocks: function)


def fused_adam_with_another_power(patch, name):
    from samebits.reference.ops import optimizers

    patch.setattr(optimizers, "whole_power", lambda base, step: base**step * (1 + 1e-7))


def random_state_not_restored(patch, name):
    import torch

    patch.setattr(torch, "set_rng_state", lambda state: None)


def one_ulp_on_the_fast_engine(patch, name):
    after(patch, ops, "matmul", lambda y, *_: flipped(y) if engines.current().name == "fast" else y)


def another_golden(patch, name):
    """The runs are in other processes, so the fault is in what they are held to."""
    patch.setattr(training, "_QUICK", ["mlp"])
    patch.setattr(training, "_settings", lambda run: [Setting("plain")])
    after(
        patch,
        store,
        "load",
        lambda golden, *_: store.Recording(dict([*golden.entries.items()][1:])),
    )


def run_on_stock(patch, name):
    printed = training.printed
    patch.setattr(verify, "exact", nullcontext)
    patch.setattr(training, "printed", lambda script, chosen, exact: printed(script, chosen, False))


def conjugate_left_out(patch, name):
    patch.setattr(ComplexEngine, "conj", lambda e, z: z)


def only_the_last_entry_of_an_index(patch, name):
    def coalesce(e, places, values):
        distinct, last = np.unique(places[::-1], return_index=True)
        return distinct, values[::-1][last]

    patch.setattr(sparse, "coalesce", coalesce)


def terms_grouped_by_layer(patch, name):
    from samebits.verify.pytorch.bridge.shortcuts import time_loop

    patch.setattr(time_loop, "_ADDS", ())


def repeats_with_operands_swapped(patch, name):
    from samebits.verify.pytorch.bridge import repeats

    def swapped(repeat, args, threads, sound=repeats._Repeat.__call__):
        is_alike = len(args) == 2 and getattr(args[1], "shape", None) == args[0].shape
        is_alike = is_alike and args[0].stride() == args[1].stride()
        return sound(repeat, args[::-1] if is_alike else args, threads)

    patch.setattr(repeats._Repeat, "__call__", swapped)


def small_results_always_row_major(patch, name):
    from samebits.verify.pytorch.bridge import small_dry_run

    def row_major(layout, *_):
        return layout.of(layout.empty().contiguous())

    after(patch, small_dry_run, "_grown", row_major)


FAULTS = {
    "exact.shortcuts": terms_grouped_by_layer,
    "exact.repeats": repeats_with_operands_swapped,
    "exact.layouts": small_results_always_row_major,
    "exact.complex*": conjugate_left_out,
    "exact.sparse*": only_the_last_entry_of_an_index,
    "exact.passed": run_on_stock,
    "exact.overloads": results_always_row_major,
    "exact.overloads_golden": one_ulp_on_the_fast_engine,
    "exact.gradients": one_ulp_on_the_fast_engine,
    "exact.boundaries": hann_window_of_one_is_zero,
    "exact.narrow": truncated_to_bfloat16,
    "exact.functions": tanh_a_little_large,
    "exact.random": lambda patch, _: after(
        patch, random, "normal_on", lambda y, *_: y * np.float32(1.2)
    ),
    "exact.optimizers": fused_adam_with_another_power,
    "exact.refusals": unmapped_ops_let_through,
    "exact.float64": float64_operands_rounded_to_float32,
    "exact.corpus": corpus_on_stock,
    "exact.escapes": threads_not_followed,
    "exact.matrix": another_golden,
    "exact.*.learns": one_ulp_on_the_fast_engine,
    "exact.*.binary64": lambda patch, _: _scaled(patch, "matmul", 1.001),
    "exact.*.resumes": random_state_not_restored,
}
