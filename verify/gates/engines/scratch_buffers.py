"""Checks that each fused kernel stays within the scratch buffer that it asks for.

Kernels have no bounds checks, and usually get a buffer that is far larger than they asked for, so
an overrun would go unnoticed. Here each gets the size it asked for, followed by a guard zone.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np

from samebits.reference import engine, engines, random
from samebits.reference.engines import cells
from samebits.reference.engines.fast import recurrent
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native import parallel
from samebits.reference.native.memory import Array, aligned_floats
from samebits.verify.common.result import Result
from samebits.verify.gates.contexts import running_on
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.registry import Run, gate
from samebits.verify.specs import INTERNAL_SPECS, SPECS, calling
from samebits.verify.specs.cases import Case, Draw, Level

_Results = Mapping[str, Array]

_OPS = (
    "attention",
    "layer_norm",
    "rms_norm",
    "batch_norm",
    "running_stats",
    "conv2d",
    "max_pool2d",
    "avg_pool2d",
)
_INTERNAL = "native_norm", "native_norm_backward", "group_norm_backward", "conv_nd_backward"
_LEVELS: tuple[Level, ...] = "tame", "tame", "large"
_GUARD_SIZE = 1 << 16
_CANARY = 0x7FA5_A5A5  # A NaN, so that reading the guard zone changes the result too.


@contextmanager
def _guarded_scratch() -> Iterator[list[Array]]:
    """Put a guard zone after each scratch buffer, and collect the zones."""
    guards = []

    def zeroed_scratch(count: int) -> Array:
        memory = aligned_floats(count + _GUARD_SIZE)
        guards.append(memory[count:].view(np.uint32))
        memory[:count], guards[-1][:] = 0, _CANARY
        return memory

    with mock.patch.object(parallel, "zeroed_scratch", zeroed_scratch):
        yield guards


def _op(name: str, case: Case) -> _Results:
    return calling.forward_and_backward(name, case, partial(random.normal, seed=1)).arrays()


def _internal(name: str, case: Case) -> _Results:
    results = enumerate(calling.internal_results(name, case))
    return {str(place): y for place, y in results if y is not None}


def _time_loop(cell: int, steps: int, batch: int, size: int) -> _Results:
    e, width = engines.current(), cells.GATES[cell] * size
    assert isinstance(e, FastEngine)
    x, weight, first = (
        random.normal(s, seed=2) for s in ((steps, batch, width), (width, size), (batch, size))
    )
    saved, _ = recurrent.forward(e, cell, np.full(steps, batch), x, weight, None, first, first)
    of_x = recurrent.backward(e, cell, weight, saved, None, first, first)[0]
    return {"states": saved.states, "gradient": of_x}


def _calls(run: Run) -> Iterator[tuple[str, Callable[[], _Results]]]:
    source, count = run.random(), run.size(3, 100)
    for names, specs, call in (_OPS, SPECS, _op), (_INTERNAL, INTERNAL_SPECS, _internal):
        for name, level in itertools.product(names, _LEVELS * count):
            case = specs[name].case(Draw(source, level))
            yield f"{name}{case}", partial(call, name, case)
    for cell in [*cells.GATES] * count:
        sizes = [source.randint(1, most) for most in (3, 20, 70)]
        yield f"recurrent cell {cell}, of sizes {sizes}", partial(_time_loop, cell, *sizes)
    # One step of decoding, and a case that needs more than a thread's own buffer.
    for queries, keys in (1, 300), (2, parallel.SCRATCH_SIZE // 32):
        lengths = enumerate((queries, keys, keys))
        case = Case(*(random.normal((2, n, 16), seed=n + i) for i, n in lengths))
        yield f"attention{case}", partial(_op, "attention", case)


@gate(
    "engines.room",
    "No fused kernel writes past the scratch buffer that it asks for, and none gives other bits "
    "when the buffer has exactly that size.",
)
def no_overruns(run: Run) -> Result:
    findings, buffers = Findings(), 0
    for label, compute in _calls(run):
        with engine("fast", 1), _guarded_scratch() as guards:
            got = compute()
        buffers += len(guards)
        if any((guard != _CANARY).any() for guard in guards):
            findings.problems.append(f"{label} wrote past its scratch buffer")
            break  # The next run has no guard zone, so the overrun would corrupt memory.
        with running_on("fast", 2):
            findings.same_arrays(label, got, compute())
    return Findings(buffers, findings.problems).result("scratch buffers", "faults")
