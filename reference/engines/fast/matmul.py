"""Packed, register-tiled matmul. Threads share out rows, columns or batches, and never k."""

import struct
import threading
from collections.abc import Callable

import numpy as np

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import MATMUL_BLOCK
from samebits.reference.engines.fast import crew, thin, tile
from samebits.reference.engines.fast.thin import Matrix
from samebits.reference.engines.fast.tile import COLUMNS, ROWS
from samebits.reference.native import pool
from samebits.reference.native.compiler import inline, routine
from samebits.reference.native.instructions import copy_floats, stack
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Floats, Longs, address

# A panel of a stays in the first-level cache while a block of b streams from the second.
DEPTH_BLOCK = 256
COLUMN_BLOCK = 256
ROW_BLOCK = 1032

_PACKED_B_SIZE = DEPTH_BLOCK * COLUMN_BLOCK
_FMAS_PER_NANOSECOND = 32
_LOADS_PER_NANOSECOND = 4
_CREW_HEAD_START = 16  # The crew repays a share so many times smaller than the pool does.
_ZERO = np.float32(0)

_PRODUCTS, _ROWS, _COLUMNS = range(3)  # What threads share out.

_edge_tile = stack(Floats, ROWS * COLUMNS)
_per_thread = threading.local()


@inline
def _pack(target: Floats, matrix: Matrix, size: int, depth: int, width: int) -> None:
    """Copy into panels `width` wide, each in the order of k. The last is padded with zeros."""
    source, across, along = matrix
    for first in range(0, size, width):
        panel, corner = target + first * depth, source + first * across
        if size - first < width:
            for k in range(depth):
                for i in range(width):
                    inside = i < size - first
                    panel[k * width + i] = corner[i * across + k * along] if inside else _ZERO
        elif across == 1:
            for k in range(depth):
                copy_floats(panel + k * width, corner + k * along, width)
        else:
            for k in range(depth):
                for i in range(width):
                    panel[k * width + i] = corner[i * across + k * along]


@inline
def _from(matrix: Matrix, first: int, k: int) -> Matrix:
    source, across, along = matrix
    return source + (first * across + k * along), across, along


@routine
def _copy_rows(target: Floats, step: int, source: Floats, stride: int, m: int, n: int) -> None:
    for i in range(m):
        for j in range(n):
            target[i * step + j] = source[i * stride + j]


@routine
def _multiply_packed(
    m: int, n: int, depth: int, a: Floats, b: Floats, c: Floats, stride: int, resume: bool
) -> None:
    edge = _edge_tile()
    for index in range(ROWS * COLUMNS):
        edge[index] = _ZERO
    for i in range(0, m, ROWS):
        for j in range(0, n, COLUMNS):
            rows, columns = min(ROWS, m - i), min(COLUMNS, n - j)
            home = c + (i * stride + j)
            whole = rows == ROWS and columns == COLUMNS
            if resume and not whole:
                _copy_rows(edge, COLUMNS, home, stride, rows, columns)
            target, step = (home, stride) if whole else (edge, COLUMNS)
            tile.multiply(depth, a + i * depth, b + j * depth, target, step, resume)
            if not whole:
                _copy_rows(home, stride, edge, COLUMNS, rows, columns)


@routine
def _multiply(
    m: int, n: int, k: int, a: Matrix, b: Matrix, c: Floats, stride: int, scratch: Floats
) -> None:
    packed_b, packed_a = scratch, scratch + _PACKED_B_SIZE
    for i in range(0, m, ROW_BLOCK):
        rows = min(ROW_BLOCK, m - i)
        for step in range(0, k, DEPTH_BLOCK):
            depth = min(DEPTH_BLOCK, k - step)
            _pack(packed_a, _from(a, i, step), rows, depth, ROWS)
            for j in range(0, n, COLUMN_BLOCK):
                columns = min(COLUMN_BLOCK, n - j)
                _pack(packed_b, _from(b, j, step), columns, depth, COLUMNS)
                corner = c + (i * stride + j)
                _multiply_packed(rows, columns, depth, packed_a, packed_b, corner, stride, step > 0)


@inline
def _operands(index: int, layout: Longs, a: Floats, b: Floats) -> tuple[Matrix, Matrix]:
    """The matrices of one product in the batch. The strides in `layout` count bytes."""
    rank = layout[2]
    shape, of_a, of_b = layout + 3, layout + (3 + rank), layout + (3 + 2 * rank)
    for axis in range(rank - 3, -1, -1):
        index, place = index // shape[axis], index % shape[axis]
        a, b = a + place * (of_a[axis] >> 2), b + place * (of_b[axis] >> 2)
    left = a, of_a[rank - 2] >> 2, of_a[rank - 1] >> 2
    return left, (b, of_b[rank - 1] >> 2, of_b[rank - 2] >> 2)


def _batched(multiply: Callable[..., None], name: str) -> Kernel:
    def kernel(
        start: int, stop: int, cut: int, layout: Longs, a: Floats, b: Floats, c: Floats, pad: Floats
    ) -> None:
        """`layout` is the number of products, n, the rank, a's shape, and a's and b's strides."""
        n, m, k = layout[1], layout[layout[2] + 1], layout[layout[2] + 2]
        first, last = (start, stop) if cut == _PRODUCTS else (0, layout[0])
        i, rows = (start, stop - start) if cut == _ROWS else (0, m)
        j, columns = (start, stop - start) if cut == _COLUMNS else (0, n)
        for index in range(first, last):
            left, right = _operands(index, layout, a, b)
            corner = c + ((index * m + i) * n + j)
            multiply(rows, columns, k, _from(left, i, 0), _from(right, j, 0), corner, n, pad)

    return Kernel(kernel, f"fast.matmul_{name}")


packed_kernel = _batched(_multiply, "packed")
streaming_kernel = _batched(thin.along_rows, "streaming")
transposing_kernel = _batched(thin.along_columns, "transposing")
# Pieces for each thread of the crew. More even out a late start, but cut a streamed row short.
_CREW_PIECES = {streaming_kernel: 1, transposing_kernel: 4} if crew.IS_AVAILABLE else {}


def _scratch() -> Array:
    """This thread's packing memory, aligned to a cache line."""
    if not hasattr(_per_thread, "scratch"):
        memory = np.empty(_PACKED_B_SIZE + DEPTH_BLOCK * ROW_BLOCK + 16, FLOAT32)
        _per_thread.scratch = memory[-address(memory) % 64 // 4 :]
    scratch: Array = _per_thread.scratch
    return scratch


def _kernel_for(m: int, b: Array) -> Kernel:
    """With few rows, each element of b is used too seldom to repay packing it."""
    if m <= thin.FEW_ROWS and b.shape[-1] >= thin.PANEL:
        if b.strides[-1] == 4:
            return streaming_kernel
        if b.strides[-2] == 4 and thin.STEPS <= b.shape[-2] <= MATMUL_BLOCK:
            return transposing_kernel
    return packed_kernel


class _Product:
    def __init__(self, a: Array, b: Array) -> None:
        self.m, self.n = a.shape[-2], b.shape[-1]
        self.c = np.empty((*a.shape[:-1], self.n), FLOAT32)
        self.count = self.c.size // (self.m * self.n)
        numbers = self.count, self.n, a.ndim, *a.shape, *a.strides, *b.strides
        self._arguments = struct.pack(f"{len(numbers)}q", *numbers), a, b, self.c
        self.kernel = _kernel_for(self.m, b)

    def run(self, start: int, stop: int, cut: int = _PRODUCTS) -> None:
        self.kernel(start, stop, cut, *self._arguments, _scratch())

    def split(self, cut: int, length: int, unit: int, threads: int) -> None:
        def work(start: int, stop: int) -> None:
            self.run(start * unit, min(stop * unit, length), cut)

        pool.split(work, -(-length // unit), threads)

    def split_in_crew(self, threads: int) -> None:
        if self.count >= threads:
            cut, length, piece = _PRODUCTS, self.count, 1
        else:
            columns = COLUMNS * threads * _CREW_PIECES[self.kernel]
            cut, length, piece = _COLUMNS, self.n, -(-self.n // columns) * COLUMNS
        crew.split(self.kernel, length, piece, threads, (cut, *self._arguments), _scratch)


def _nanoseconds(a: Array, b: Array) -> int:
    return max(b.size * a.shape[-2] // _FMAS_PER_NANOSECOND, b.size // _LOADS_PER_NANOSECOND)


def fma_chain(a: Array, b: Array, threads: int) -> Array:
    product = _Product(a, b)
    in_crew = product.kernel in _CREW_PIECES
    threads = pool.worthwhile(threads, _nanoseconds(a, b) * (_CREW_HEAD_START if in_crew else 1))
    if threads == 1:
        product.run(0, product.count)
    elif in_crew:
        product.split_in_crew(threads)
    elif product.count >= threads:
        product.split(_PRODUCTS, product.count, 1, threads)
    elif product.m >= product.n:
        product.split(_ROWS, product.m, ROWS, threads)
    else:
        product.split(_COLUMNS, product.n, COLUMNS, threads)
    return product.c


def fma_chain_by_rows(a: Array, b: Array, share: Callable[..., None]) -> Array:
    """The same, with the rows shared out by `share`, which is like `FastEngine.share`."""
    product = _Product(a, b)
    share(lambda start, stop: product.run(start, stop, _ROWS), product.m, _nanoseconds(a, b))
    return product.c
