"""Turns a scalar function into a compiled, vectorised loop over broadcast arrays."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from samebits.reference.native import broadcast, lanes, parallel, transposing
from samebits.reference.native.instructions import floats_at, words_at
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Longs

_FALLBACK_BLOCK = 256  # Elements computed between two searches for undecided ones.
_LEAST_TRANSPOSED = 1 << 14  # A transposed input with fewer elements is gathered, not copied.


class _LoopPlan(NamedTuple):
    shape: broadcast.Shape
    table: Array
    size: int
    transposed: list[int]  # Inputs that are faster to copy first than to gather.


class Prepared(NamedTuple):
    shape: broadcast.Shape  # Of the output, which is contiguous.
    inputs: int
    # `run(operands, threads)` takes the inputs, the output and the constants, or their addresses.
    run: Callable[[tuple[object, ...], int], None]


class Loop:
    """`function([namespace,] *inputs, *constants, *after)`, applied to every element.

    `inputs`, `constants` and `outputs` say how the loop reads memory, so a float32 array may be
    read as uint32. Integers reach the function as int64. Constants are 0-d arrays, read once;
    `namespace` and `after` are compiled in. Results beyond `outputs` are dropped, and a float NaN
    is stored as the canonical one. With `in_place`, the outputs overwrite the first inputs,
    which must be contiguous and of the full shape.

    A float32 function that cannot decide an element returns NaN for it, and `fallback` then
    computes that element, from bit patterns to a bit pattern. `picoseconds` is a rough cost of one
    element, by which the loop judges whether threads are worth waking.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        inputs: Sequence[DTypeLike],
        outputs: Sequence[DTypeLike],
        *,
        constants: Sequence[DTypeLike] = (),
        namespace: ModuleType | None = None,
        after: tuple[object, ...] = (),
        in_place: bool = False,
        fallback: Callable[..., int] | None = None,
        picoseconds: int = 300,
    ) -> None:
        kinds = [_samples(dtypes) for dtypes in (inputs, outputs, constants)]
        if fallback is None:
            body = _plain_loop(function, *kinds, namespace, after, in_place)
        else:
            body = _loop_with_fallback(function, fallback, len(inputs))
        self.kernel = Kernel(body, name)
        self._sizes = tuple(sample.itemsize for sample in kinds[0] + kinds[2])
        self._output_sizes = tuple(sample.itemsize for sample in kinds[1])
        self._input_count, self._constant_count = len(inputs), len(constants)
        self._in_place = in_place
        self._picoseconds = picoseconds
        self._plan = lru_cache(maxsize=256)(self._new_plan)

    def _new_plan(
        self, layouts: tuple[broadcast.OperandLayout, ...], *results: np.dtype[Any]
    ) -> _LoopPlan:
        # The loop takes raw addresses, so a wrong width here would read or write out of bounds.
        sizes = tuple([layout[2] for layout in layouts] + [r.itemsize for r in results])
        if sizes != self._sizes + self._output_sizes:
            raise TypeError(f"{self.kernel.name}: wrong operands, of {sizes} bytes")
        inputs = layouts[: self._input_count]
        shape, table = broadcast.plan(inputs, self._output_sizes, self._constant_count)
        transposed = [
            place
            for place, layout in enumerate(inputs)
            if math.prod(layout[0]) >= _LEAST_TRANSPOSED
            and transposing.contiguous_axis(*layout) is not None
            and not self._in_place
        ]
        return _LoopPlan(shape, table, math.prod(shape), transposed)

    def __call__(
        self, operands: Sequence[Array], results: Sequence[np.dtype[Any]], threads: int = 1
    ) -> list[Array]:
        """Run on the inputs and constants, and return the outputs as arrays of dtypes `results`."""
        operands = [*map(np.asarray, operands)]  # NumPy makes scalars of 0-d results.
        layouts = tuple([(a.shape, a.strides, a.itemsize) for a in operands])
        shape, table, size, transposed = self._plan(layouts, *results)
        if transposed:
            for place in transposed:
                operands[place] = transposing.contiguous(operands[place], threads)
            return self(operands, results, threads)
        if self._in_place:
            outputs = operands[: len(results)]
            if not all(a.shape == shape and a.flags.carray for a in outputs):
                raise ValueError(f"{self.kernel.name}: cannot update these arrays in place")
        else:
            outputs = [np.empty(shape, dtype) for dtype in results]
        if size:
            operands[self._input_count : self._input_count] = outputs
            self._walk(table, size, tuple(operands), threads)
        return outputs

    def prepared(self, operands: Sequence[Array], result: np.dtype[Any]) -> Prepared | None:
        """The loop, of one output, for other operands with the same layouts.

        None if such operands need more than one compiled call.
        """
        layouts = tuple([(a.shape, a.strides, a.itemsize) for a in operands])
        shape, table, size, transposed = self._plan(layouts, result)
        if transposed or not size:
            return None
        return Prepared(shape, self._input_count, partial(self._walk, table, size))

    def _walk(self, table: Array, size: int, operands: tuple[object, ...], threads: int) -> None:
        if threads == 1:
            broadcast.walk(0, size, self.kernel.code.address, table, operands)
        else:
            threads = parallel.worthwhile(threads, size * self._picoseconds // 1000)
            parallel.split(broadcast.walk, size, threads, self.kernel.code.address, table, operands)


def _samples(dtypes: Sequence[DTypeLike]) -> tuple[Array, ...]:
    """One scalar of each dtype, which carries the type into compiled code."""
    return tuple(np.zeros((), dtype)[()] for dtype in dtypes)


def _plain_loop(function: Callable[..., object], *settings: Any) -> Callable[..., None]:
    inputs, outputs, constants, namespace, after, in_place = settings
    first_output = 0 if in_place else len(inputs)
    first_constant = len(inputs) + len(outputs)

    def loop(count: int, addresses: Longs) -> None:
        sources = lanes.pointers(addresses, inputs)
        targets = lanes.pointers(addresses + first_output, outputs)
        trailing = lanes.load(lanes.pointers(addresses + first_constant, constants), 0) + after
        for i in range(count):
            arguments = lanes.load(sources, i) + trailing
            if namespace is None:  # Numba drops the dead branch.
                lanes.store(targets, i, function(*arguments))
            else:
                lanes.store(targets, i, function(namespace, *arguments))

    return loop


def _loop_with_fallback(
    function: Callable[..., object], fallback: Callable[..., int], arity: int
) -> Callable[..., None]:
    as_floats, as_words = _samples([np.float32] * arity), _samples([np.uint32] * arity)

    def loop(count: int, addresses: Longs) -> None:
        floats, words = lanes.pointers(addresses, as_floats), lanes.pointers(addresses, as_words)
        values, patterns = floats_at(addresses[arity]), words_at(addresses[arity])
        for start in range(0, count, _FALLBACK_BLOCK):
            stop = min(start + _FALLBACK_BLOCK, count)
            lanes.map_interleaved(function, floats, values, start, stop)
            undecided = False
            for i in range(start, stop):
                undecided |= values[i] != values[i]
            if undecided:
                for i in range(start, stop):
                    if values[i] != values[i]:
                        patterns[i] = fallback(*lanes.load(words, i))

    return loop
