"""Finds the kernel calls that a function of arrays makes, so that they can be made without it.

The function runs once, on arrays that hold no values, and no primitive is computed. So it must
never look at a value or assign to an array. If it copies an array, `prepared` returns None.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from samebits.reference import engines
from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import SIGNATURES, Formula
from samebits.reference.engines.fast import loops
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native import parallel
from samebits.reference.native.elementwise import Prepared
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, address

_Call = Callable[[tuple[object, ...]], None]
_LARGEST_SPAN = 1 << 24  # In bytes. A larger input gains nothing, and its stand-in may not fit.


class _Untraceable(Exception):
    """The function's work is more than a fixed list of kernel calls on whole buffers."""


class _Tracer(FastEngine):
    def __init__(self, threads: int, inputs: Sequence[Array]) -> None:
        super().__init__(threads)
        self.values: list[object] = [*inputs]  # Every argument of a call, each buffer only once.
        self.sizes: dict[int, int] = {}  # Of each buffer that a call writes, by its index above.
        self.calls: list[tuple[_Call, list[int]]] = []
        self._buffers = {address(x): place for place, x in enumerate(inputs)}

    def place_of(self, value: object) -> int:
        if isinstance(value, np.generic):  # It may have been read from an input.
            raise _Untraceable
        if isinstance(value, np.ndarray):
            if address(value) in self._buffers:
                return self._buffers[address(value)]
            if value.ndim or value.flags.writeable:  # It is not one of the engine's constants.
                raise _Untraceable
        self.values.append(value)
        return len(self.values) - 1

    def _record(self, call: _Call, arguments: Sequence[object], output: Array) -> None:
        self._buffers[address(output)] = len(self.values)
        self.sizes[len(self.values)] = output.size
        self.values.append(output)
        self.calls.append((call, [self.place_of(x) for x in arguments]))

    def split_range(
        self, kernel: Kernel, length: int, threads: int, *arguments: object, piece: int = 0
    ) -> None:
        """Products and reductions pass their result last."""
        output = arguments[-1]
        assert isinstance(output, np.ndarray)
        call = partial(parallel.split, kernel, length, threads, piece=piece)
        self._record(lambda values: call(*values), arguments, output)

    def map(self, name: str, operands: tuple[Array, ...]) -> Array:
        if SIGNATURES[name][1] != FLOAT32:
            raise _Untraceable
        return self._loop(name, operands)

    def run(self, formula: Formula, *operands: Array) -> Array:
        return self._loop(formula, operands)

    def _loop(self, work: Formula | str, operands: tuple[Array, ...]) -> Array:
        if (loop := self.prepared(work, operands, in_place=False)) is None:
            raise _Untraceable
        y, threads = np.empty(loop.shape, FLOAT32), self.threads
        arguments = *operands[: loop.inputs], y, *operands[loop.inputs :]
        self._record(lambda values: loop.run(values, threads), arguments, y)
        return y

    def update(self, formula: Formula, *operands: Array) -> None:
        """The recorded call uses one thread, so it suits only small arrays."""
        count, size = len(operands) - formula.constants, operands[0].size
        if not all(x.size == size and x.flags.carray for x in operands[:count]):
            raise _Untraceable
        loop = loops.formula_loop(formula, tuple([x.dtype for x in operands]), FLOAT32, True)
        arguments = *operands[:count], *operands[: formula.results], *operands[count:]
        self.calls.append((partial(loop.kernel, size), [self.place_of(x) for x in arguments]))

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise _Untraceable

    at = launch = parallel_for = call = cast = scatter_add = _refuse


def _stand_in(x: Array) -> Array:
    """An array with the same layout. Its memory is its own, even if the real operands overlap."""
    span = x.itemsize + sum([(n - 1) * step for n, step in zip(x.shape, x.strides, strict=True)])
    if not x.size or min(x.strides, default=0) < 0 or span > _LARGEST_SPAN:
        raise _Untraceable
    return np.ndarray(x.shape, x.dtype, np.empty(span, np.uint8), 0, x.strides)


def prepared(function: Callable[..., Array | None], inputs: Sequence[Array]) -> Prepared | None:
    """`function(*inputs)` as kernel calls, for other float32 inputs with the same layouts.

    None if it cannot be traced. `run` ignores its `threads`, and uses as many as the current
    engine would. If the function only updates its inputs, `run` takes no output.
    """
    given = [*range(len(inputs))]
    try:
        stand_ins = [_stand_in(x) for x in inputs]
        tracer = _Tracer(engines.current().threads, stand_ins)
        if (y := engines.call_on(tracer, function, *stand_ins)) is not None:
            given.append(tracer.place_of(y))
    except _Untraceable:
        return None
    if y is not None and not (y.size == tracer.sizes.get(given[-1]) and y.flags.c_contiguous):
        return None
    return Prepared(() if y is None else y.shape, len(inputs), _runner(tracer, given))


def _runner(tracer: _Tracer, given: list[int]) -> Callable[[tuple[object, ...], int], None]:
    """Each run's values are the caller's buffers, new temporaries, and then the fixed arguments."""
    temporaries = [place for place in tracer.sizes if place not in given]
    changing = given + temporaries
    order = changing + [place for place in range(len(tracer.values)) if place not in changing]
    fixed = [tracer.values[place] for place in order[len(changing) :]]
    sizes = [tracer.sizes[place] for place in temporaries]
    calls = [(call, operator.itemgetter(*map(order.index, own))) for call, own in tracer.calls]

    def run(operands: tuple[object, ...], _: int) -> None:
        values = *operands, *[np.empty(size, FLOAT32) for size in sizes], *fixed
        for call, arguments in calls:
            call(arguments(values))

    return run
