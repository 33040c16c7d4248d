"""Finds the kernel calls that a function of arrays makes, so that they can be made without it.

The function runs once, on arrays that hold no values, and no primitive is computed. So it must
never look at a value or assign to an array. If it copies an array, `traced` returns None.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from samebits.reference import engines
from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import SIGNATURES, Formula
from samebits.reference.engines.fast import calls, loops
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native import broadcast, parallel
from samebits.reference.native.broadcast import Shape
from samebits.reference.native.elementwise import Loop
from samebits.reference.native.instructions import copy_floats
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Floats, address

Layout = tuple[Shape, Shape]  # A float32 array's shape, and its strides in bytes.

_LARGEST_SPAN = 1 << 24  # In bytes. A larger input gains nothing, and its stand-in may not fit.
_LINE = 16  # Each temporary starts at a multiple of so many floats.
_ELEMENTS_PER_NANOSECOND = 2


class Trace(NamedTuple):
    shapes: list[Shape | None]  # Of the results, which are contiguous.
    # It takes the inputs and then the results, or their addresses. Those that are None are omitted.
    run: Callable[..., None]


class _Untraceable(Exception):
    """The function's work is more than a fixed list of kernel calls."""


@Kernel
def copy_rows(rows: int, width: int, source: Floats, step: int, target: Floats, pitch: int) -> None:
    for row in range(rows):
        copy_floats(target + row * pitch, source + row * step, width)


class _Tracer(FastEngine):
    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self.calls = calls.CallList()
        self.written: list[Array] = []  # The buffers that the calls fill.

    def split_range(
        self, kernel: Kernel, length: int, threads: int, *arguments: object, piece: int = 0
    ) -> None:
        """Products and reductions pass their result last."""
        output = arguments[-1]
        assert isinstance(output, np.ndarray)
        self._add_range(kernel, length, threads, arguments, piece)
        self.written.append(output)

    def _add_range(
        self, kernel: Kernel, length: int, threads: int, arguments: Sequence[object], piece: int = 0
    ) -> None:
        if threads > 1 and not parallel.IS_AVAILABLE:
            raise _Untraceable
        self.calls.add_range(kernel, length, threads, *arguments, piece=piece)

    def map(self, name: str, operands: tuple[Array, ...]) -> Array:
        if SIGNATURES[name][1] != FLOAT32:
            raise _Untraceable
        return self._walk(name, loops.primitive_loop(name), operands)

    def run(self, formula: Formula, *operands: Array) -> Array:
        return self._walk(formula, _formula_loop(formula, operands, in_place=False), operands)

    def _walk(self, work: Formula | str, loop: Loop, operands: tuple[Array, ...]) -> Array:
        if (prepared := self.prepared(work, operands, in_place=False)) is None:
            raise _Untraceable
        _require_arrays(operands)
        inputs, constants = operands[: prepared.inputs], operands[prepared.inputs :]
        layouts = tuple([(x.shape, x.strides, x.itemsize) for x in inputs])
        shape, table = broadcast.plan(layouts, (FLOAT32.itemsize,), len(constants))
        self.written.append(y := np.empty(shape, FLOAT32))
        threads = parallel.worthwhile(self.threads, y.size // _ELEMENTS_PER_NANOSECOND)
        arguments = loop.kernel.code.address, tuple(table), (*inputs, y, *constants)
        self._add_range(broadcast.walk, y.size, threads, arguments)
        return y

    def update(self, formula: Formula, *operands: Array) -> None:
        """The recorded call uses one thread, so it suits only small arrays."""
        _require_arrays(operands)
        count, size = len(operands) - formula.constants, operands[0].size
        if not all(x.size == size and x.flags.carray for x in operands[:count]):
            raise _Untraceable
        arguments = *operands[:count], *operands[: formula.results], *operands[count:]
        self.calls.add(_formula_loop(formula, operands, in_place=True).kernel, size, arguments)

    def join(self, parts: Sequence[Array]) -> Array:
        rows, pitch = len(parts[0]), sum([part.shape[1] for part in parts])
        self.written.append(y := np.empty((rows, pitch), FLOAT32))
        for part in parts:
            (step, along), width = part.strides, part.shape[1]
            if part.dtype != FLOAT32 or len(part) != rows or (width > 1 and along != y.itemsize):
                raise _Untraceable
            self.calls.add(copy_rows, rows, width, part, step // y.itemsize, y, pitch)
            y = y[:, width:]
        return self.written[-1]

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise _Untraceable

    at = launch = parallel_for = call = cast = scatter_add = _refuse


def _require_arrays(operands: Sequence[object]) -> None:
    """A NumPy scalar may have been read from an input."""
    if not all(isinstance(x, np.ndarray) for x in operands):
        raise _Untraceable


def _formula_loop(formula: Formula, operands: Sequence[Array], in_place: bool) -> Loop:
    return loops.formula_loop(formula, tuple([x.dtype for x in operands]), FLOAT32, in_place)


def join(*parts: Array) -> Array:
    """Matrices side by side. Unlike NumPy's own copy, this one can be traced."""
    e = engines.current()
    return e.join(parts) if isinstance(e, _Tracer) else np.concatenate(parts, 1)


def _stand_in(shape: Shape, strides: Shape) -> tuple[Array, Array]:
    """Memory of its own, even if the real operands overlap, and an array on it with that layout."""
    last = sum([(n - 1) * step for n, step in zip(shape, strides, strict=True)])
    if 0 in shape or min(strides, default=0) < 0 or last >= _LARGEST_SPAN:
        raise _Untraceable
    memory = np.empty(last + FLOAT32.itemsize, np.uint8)
    return memory, np.ndarray(shape, FLOAT32, memory, 0, strides)


def traced(
    function: Callable[..., Sequence[Array | None]], layouts: Sequence[Layout | None]
) -> Trace | None:
    """The function as one compiled call, for float32 inputs with these layouts, or None if it
    cannot be traced. The call uses as many threads as the current engine would.

    An input or a result may be None. Each other result must be a new array.
    """
    tracer = _Tracer(engines.current().threads)
    try:
        pairs = [layout and _stand_in(*layout) for layout in layouts]
        results = engines.call_on(tracer, function, *[pair and pair[1] for pair in pairs])
        outputs = [_taken(tracer.written, y) for y in results if y is not None]
        given = [pair[0] for pair in pairs if pair] + outputs
        run = _linked(tracer.calls, given, tracer.written)
    except _Untraceable:
        return None
    return Trace([None if y is None else y.shape for y in results], run)


def _taken(written: list[Array], y: Array) -> Array:
    """Remove and return the buffer that a result fills."""
    for place, buffer in enumerate(written):
        is_array = isinstance(y, np.ndarray) and y.flags.c_contiguous
        if is_array and (address(y), y.nbytes) == (address(buffer), buffer.nbytes):
            return written.pop(place)
    raise _Untraceable


def _linked(
    recorded: calls.CallList, given: list[Array], temporaries: list[Array]
) -> Callable[..., None]:
    """Each run has one new buffer for all temporaries, which comes before the caller's buffers."""
    places = [(x, calls.FIRST_BUFFER + number, 0) for number, x in enumerate(given, start=1)]
    floats = 0
    for x in temporaries:
        places.append((x, calls.FIRST_BUFFER, floats * x.itemsize))
        floats += -(-x.size // _LINE) * _LINE

    def locate(array: Array) -> calls.Word:
        for buffer, base, start in places:
            if 0 <= (offset := address(array) - address(buffer)) < buffer.nbytes:
                return base, start + offset
        if array.ndim or array.flags.writeable:  # It is not one of the engine's constants.
            raise _Untraceable
        return calls.absolute(array)

    run = recorded.linked(locate)
    return lambda *buffers: run(np.empty(floats, FLOAT32), *buffers)
