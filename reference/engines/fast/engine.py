"""The fast engine's primitives, gathered behind the common interface."""

import math
from collections.abc import Callable
from typing import ClassVar

from samebits.reference.dtypes import FLOAT32, FLOAT64, LIMITS, DType
from samebits.reference.engines.base import (
    SIGNATURES,
    Axes,
    Engine,
    Formula,
    kept_shape,
    signature,
)
from samebits.reference.engines.fast import indexing, kernels64, loops, matmul, reductions
from samebits.reference.engines.fusion import FusedKernels
from samebits.reference.engines.procedures import Procedure
from samebits.reference.native import parallel, pool
from samebits.reference.native.elementwise import Prepared
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array


class FastEngine(Engine):
    name = "fast"
    fused: ClassVar[FusedKernels] = FusedKernels()
    # How products and reductions run their kernels. An engine that records its calls replaces it.
    split_range = staticmethod(parallel.split)

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def at(self, dtype: DType) -> Engine:
        if dtype == self.dtype:
            return self
        return (FastEngine if dtype == FLOAT32 else FastEngine64)(self.threads)

    def parallel_for(self, work: Callable[[int, int], None], rows: int, nanoseconds: int) -> None:
        """Call `work(start, stop)` over rows that take one thread about that long in all."""
        pool.split(work, rows, pool.worthwhile(self.threads, nanoseconds))

    def launch(
        self, kernel: Kernel, length: int, nanoseconds: int, *arguments: object, scratch: int = 0
    ) -> None:
        """Run `kernel(start, stop, *arguments)` over `range(length)`, on threads if that helps.

        `nanoseconds` estimates the time on one thread. A kernel with one more parameter gets there
        a scratch buffer of `scratch` float32 zeros, which no other thread uses.
        """
        threads = parallel.worthwhile(self.threads, nanoseconds)
        if threads == 1 or scratch > parallel.SCRATCH_SIZE:
            self._launch_from_python(kernel, length, nanoseconds, *arguments, scratch=scratch)
        else:
            parallel.split_any(kernel, length, threads, arguments, scratch)

    def _launch_from_python(
        self, kernel: Kernel, length: int, nanoseconds: int, *arguments: object, scratch: int = 0
    ) -> None:
        """`launch` through `parallel_for`, which calls back into Python for each range."""

        def work(start: int, stop: int) -> None:
            if kernel.count == 2 + len(arguments):
                kernel(start, stop, *arguments)
            else:
                kernel(start, stop, *arguments, parallel.zeroed_scratch(scratch))

        self.parallel_for(work, length, nanoseconds)

    def with_schedule(self, blocks: int) -> Engine:
        return ScheduledEngine(self.threads, blocks)

    def map(self, name: str, operands: tuple[Array, ...]) -> Array:
        return loops.primitive_loop(name)(operands, SIGNATURES[name][1:], self.threads)[0]

    def cast(self, x: Array, dtype: DType) -> Array:
        return loops.cast_loop(x.dtype, dtype)([x], [dtype], self.threads)[0]

    def run(self, formula: Formula, *operands: Array) -> Array:
        return self._run_formula(formula, operands, in_place=False)[0]

    def update(self, formula: Formula, *operands: Array) -> None:
        self._run_formula(formula, operands, in_place=True)

    def _run_formula(
        self, formula: Formula, operands: tuple[Array, ...], in_place: bool
    ) -> list[Array]:
        loop = loops.formula_loop(formula, tuple([x.dtype for x in operands]), self.dtype, in_place)
        return loop(operands, [self.dtype] * formula.results, self.threads)

    def prepared(
        self, work: Formula | str, operands: tuple[Array, ...], in_place: bool
    ) -> Prepared | None:
        """A formula or a primitive as one compiled call, for operands with these layouts."""
        if isinstance(work, Formula):
            loop = loops.formula_loop(work, tuple([x.dtype for x in operands]), FLOAT32, in_place)
            return loop.prepared(operands, FLOAT32)
        # A function rereads the inputs that it could not decide, so it must not overwrite them.
        return None if in_place else loops.primitive_loop(work).prepared(operands, FLOAT32)

    def call(self, procedure: Procedure, items: int, steps: int, *arguments: Array | int) -> None:
        kernel, operands = procedure.bound(loops.SCALARS[self.dtype], arguments)
        parallel.split(kernel, items, parallel.worthwhile(self.threads, steps // 4), operands)

    def sum(self, x: Array, axes: Axes) -> Array:
        """Sum without a copy if x is a transposed matrix, or if one inner axis alone is kept."""
        if x.ndim == 2 and len(axes) == 1 and not x.flags.c_contiguous and x.flags.f_contiguous:
            return super().sum(x.T, (1 - axes[0],)).T
        keeps_inner_axis = len(axes) == x.ndim - 1 > 1 and (axes[0], axes[-1]) == (0, x.ndim - 1)
        if not (keeps_inner_axis and x.size and x.flags.c_contiguous):
            return super().sum(x, axes)
        (kept,) = set(range(x.ndim)).difference(axes)
        runs = x.reshape(math.prod(x.shape[:kept]), x.shape[kept], -1)
        blocks = reductions.sum_around(runs, self.threads, self.split_range)
        return self.sum_middle(blocks).reshape(kept_shape(x.shape, axes))

    def sum_middle(self, x: Array) -> Array:
        return reductions.SUM(x, self.threads, self.split_range)

    def max_middle(self, x: Array) -> Array:
        return reductions.MAX(x, self.threads, self.split_range)

    def fma_chain(self, a: Array, b: Array) -> Array:
        return matmul.fma_chain(a, b, self.threads, self.split_range)

    def scatter_add(self, target: Array, rows: Array, source: Array) -> None:
        indexing.add_rows(*source.shape, target, rows, source)


class FastEngine64(FastEngine):
    dtype = FLOAT64
    precision, epsilon, smallest_normal, largest = LIMITS[FLOAT64]
    fused: ClassVar[FusedKernels] = FusedKernels()

    def with_schedule(self, blocks: int) -> Engine:
        return self

    def map(self, name: str, operands: tuple[Array, ...]) -> Array:
        return loops.primitive_loop64(name)(operands, signature(name, FLOAT64)[1:], self.threads)[0]

    sum = Engine.sum

    def sum_middle(self, x: Array) -> Array:
        return kernels64.reduced(self, kernels64.SUM, x)

    def max_middle(self, x: Array) -> Array:
        return kernels64.reduced(self, kernels64.MAX, x)

    def fma_chain(self, a: Array, b: Array) -> Array:
        if kernels64.suits_tiles(a, b):
            return super().fma_chain(a, b)
        return kernels64.fma_chain(self, a, b)

    def scatter_add(self, target: Array, rows: Array, source: Array) -> None:
        self.call(kernels64.add_rows, 1, 0, target, rows, source, *source.shape)


class ScheduledEngine(FastEngine):
    """Cuts rows into `blocks` even blocks, which the threads take in turn.

    It does so however small the work is, since a tuner must time the schedule that it asked for.
    """

    launch = FastEngine._launch_from_python

    def __init__(self, threads: int, blocks: int) -> None:
        super().__init__(threads)
        self.blocks = blocks

    def parallel_for(self, work: Callable[[int, int], None], rows: int, nanoseconds: int) -> None:
        blocks = min(self.blocks, rows)  # Ignored rows, or a gradient's shape, may leave fewer.
        threads = min(self.threads, blocks)

        def run_blocks(thread: int, _: int) -> None:
            for block in range(thread, blocks, threads):
                work(rows * block // blocks, rows * (block + 1) // blocks)

        if blocks:
            pool.split(run_blocks, threads, threads)

    def fma_chain(self, a: Array, b: Array) -> Array:
        return matmul.fma_chain_by_rows(a, b, self.parallel_for)
