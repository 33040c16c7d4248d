"""Packed, register-tiled matmul. Threads split the rows, columns or batch, and never k."""

from collections.abc import Callable

import numpy as np

from samebits.reference.dtypes import FLOAT32, FLOAT64
from samebits.reference.engines.base import MATMUL_BLOCK
from samebits.reference.engines.fast import skinny_matmul, tile
from samebits.reference.engines.fast.tile import COLUMNS, ROWS, Matrix
from samebits.reference.native import parallel
from samebits.reference.native.compiler import inline, routine
from samebits.reference.native.instructions import copy_floats, size_of_element
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Doubles, Floats, Longs
from samebits.reference.native.transposing import SQUARE, transpose_floats

# A band of a stays in the first-level cache while a packed block of b streams past it.
DEPTH_BLOCK = 512  # In float64 it is half of this, so that a block has as many bytes.
COLUMN_BLOCK = 256
ROW_BLOCK = 1032

_PACKED_B_SIZE = DEPTH_BLOCK * COLUMN_BLOCK
assert _PACKED_B_SIZE + DEPTH_BLOCK * ROW_BLOCK <= parallel.SCRATCH_SIZE
_FMAS_PER_NANOSECOND = 32
_LOADS_PER_NANOSECOND = 4
_SKINNY_POLLING_GAIN = 16  # A product of few rows is bound by memory, so threads help sooner.
_ZERO = np.float32(0)

_PRODUCTS, _ROWS, _COLUMNS = range(3)  # The axis that threads split.


@inline
def _pack_contiguous(target: Floats, matrix: Matrix, size: int, depth: int, width: int) -> None:
    """Pack a few steps of k for all panels at once, so that reads and writes come in long runs."""
    source, _, along = matrix
    for top in range(0, depth, SQUARE):
        for first in range(0, size, width):
            for k in range(top, min(top + SQUARE, depth)):
                copy_floats(
                    target + (first * depth + k * width), source + (first + k * along), width
                )


@inline
def _pack_transposed(target: Floats, matrix: Matrix, size: int, depth: int) -> None:
    """Pack the first `size` columns, a multiple of SQUARE."""
    (source, across, _), width = matrix, tile.columns_for(target)
    for first in range(0, size, SQUARE):
        panel = target + (first // width * width * depth + first % width)
        for step in range(0, depth, SQUARE):
            k = min(step, depth - SQUARE)  # The last square overlaps the one before it.
            transpose_floats(panel + k * width, width, source + (first * across + k), across)


@routine
def _pack_rest(
    target: Floats, matrix: Matrix, done: int, size: int, depth: int, width: int
) -> None:
    """Pack the columns from `done` on, an element at a time."""
    source, across, along = matrix
    for first in range(done - done % width, size, width):
        panel, corner = target + first * depth, source + first * across
        start, stop = max(done - first, 0), min(width, size - first)
        if across == 1:
            for k in range(depth):
                for i in range(start, stop):
                    panel[k * width + i] = corner[i + k * along]
        else:
            for i in range(start, stop):
                for k in range(depth):
                    panel[k * width + i] = corner[i * across + k * along]


@inline
def _clear_last_panel(target: Floats, size: int, depth: int, width: int) -> None:
    last = target + (size - size % width) * depth
    for index in range(depth * width if size % width else 0):
        last[index] = _ZERO


@routine
def pack(target: Floats, b: Matrix, n: int, depth: int) -> None:
    """Copy into panels one tile wide, each in the order of k. The last is padded with zeros."""
    width, done = tile.columns_for(target), 0
    _clear_last_panel(target, n, depth, width)
    if b[1] == 1:
        done = n - n % width
        _pack_contiguous(target, b, done, depth, width)
    elif b[2] == 1 and depth >= SQUARE:
        done = n - n % SQUARE
        _pack_transposed(target, b, done, depth)
    _pack_rest(target, b, done, n, depth, width)


@routine
def _pack_left(target: Floats, a: Matrix, m: int, depth: int) -> None:
    """`pack` for the left operand, in panels of ROWS."""
    whole = m - m % ROWS if a[1] == 1 else 0
    _clear_last_panel(target, m, depth, ROWS)
    _pack_contiguous(target, a, whole, depth, ROWS)
    _pack_rest(target, a, whole, m, depth, ROWS)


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
def multiply_band(
    rows: int,
    n: int,
    depth: int,
    a: Matrix,
    b: Floats,
    panel: int,
    c: Floats,
    stride: int,
    resume: bool,
) -> None:
    """Compute at most ROWS rows of c, from panels of b that start `panel` elements apart."""
    edge, width = tile.spare_like(c), tile.columns_for(c)
    for j in range(0, n, width):
        columns = min(width, n - j)
        is_half = 2 * columns <= width
        whole = rows == ROWS and (columns == width or 2 * columns == width)
        if resume and not whole:
            for index in range(ROWS * width):
                edge[index] = _ZERO
            _copy_rows(edge, width, c + j, stride, rows, columns)
        target, step = (c + j, stride) if whole else (edge, width)
        if is_half:
            tile.multiply_half(rows, depth, a[0], a[1], a[2], b, target, step, resume)
        elif a[2] == 1:  # With a constant stride, the tile needs no arithmetic for addresses.
            tile.multiply(rows, depth, a[0], a[1], 1, b, target, step, resume)
        elif a[1] == 1 and a[2] == ROWS and rows == ROWS:  # A packed band.
            tile.multiply(ROWS, depth, a[0], 1, ROWS, b, target, step, resume)
        else:
            tile.multiply(rows, depth, a[0], a[1], a[2], b, target, step, resume)
        if not whole:
            _copy_rows(c + j, stride, edge, width, rows, columns)
        b = b + panel


@routine
def _multiply(
    m: int, n: int, k: int, a: Matrix, b: Matrix, c: Floats, stride: int, scratch: Floats
) -> None:
    depth_block = DEPTH_BLOCK * 4 // size_of_element(c)
    packed_b, packed_a, packs_a = scratch, scratch + depth_block * COLUMN_BLOCK, a[2] != 1
    for top in range(0, m, ROW_BLOCK):
        rows = min(ROW_BLOCK, m - top)
        for step in range(0, k, depth_block):
            depth, left = min(depth_block, k - step), _from(a, top, step)
            panel = depth * tile.columns_for(c)
            if packs_a:
                _pack_left(packed_a, left, rows, depth)
            for j in range(0, n, COLUMN_BLOCK):
                columns = min(COLUMN_BLOCK, n - j)
                pack(packed_b, _from(b, j, step), columns, depth)
                for i in range(0, rows, ROWS):
                    band = (packed_a + i * depth, 1, ROWS) if packs_a else _from(left, i, 0)
                    height, corner = min(ROWS, rows - i), c + ((top + i) * stride + j)
                    multiply_band(
                        height, columns, depth, band, packed_b, panel, corner, stride, step > 0
                    )


@inline
def _operands(index: int, layout: Longs, a: Floats, b: Floats) -> tuple[Matrix, Matrix]:
    """The matrices of one product in the batch. The strides in `layout` count bytes."""
    rank, shift = layout[2], size_of_element(a) // 4 + 1
    shape, of_a, of_b = layout + 3, layout + (3 + rank), layout + (3 + 2 * rank)
    for axis in range(rank - 3, -1, -1):
        index, place = index // shape[axis], index % shape[axis]
        a, b = a + place * (of_a[axis] >> shift), b + place * (of_b[axis] >> shift)
    left = a, of_a[rank - 2] >> shift, of_a[rank - 1] >> shift
    return left, (b, of_b[rank - 1] >> shift, of_b[rank - 2] >> shift)


def _batched(multiply: Callable[..., None], name: str, pointer: type = Floats) -> Kernel:
    def kernel(
        start: int, stop: int, cut: int, layout: Longs, a: Floats, b: Floats, c: Floats, tmp: Floats
    ) -> None:
        """`layout` is the number of products, n, the rank, a's shape, and a's and b's strides."""
        n, m, k = layout[1], layout[layout[2] + 1], layout[layout[2] + 2]
        first, last = (start, stop) if cut == _PRODUCTS else (0, layout[0])
        i, rows = (start, stop - start) if cut == _ROWS else (0, m)
        j, columns = (start, stop - start) if cut == _COLUMNS else (0, n)
        for index in range(first, last):
            left, right = _operands(index, layout, a, b)
            corner = c + ((index * m + i) * n + j)
            multiply(rows, columns, k, _from(left, i, 0), _from(right, j, 0), corner, n, tmp)

    kernel.__annotations__ |= dict.fromkeys(("a", "b", "c", "tmp"), pointer)
    return Kernel(kernel, f"fast.matmul_{name}")


packed_kernel = _batched(_multiply, "packed")
packed_kernel64 = _batched(_multiply, "packed64", Doubles)
streaming_kernel = _batched(skinny_matmul.along_rows, "streaming")
transposing_kernel = _batched(skinny_matmul.along_columns, "transposing")


def _kernel_for(m: int, b: Array) -> Kernel:
    """With few rows, each element of b is used too seldom to be worth packing."""
    if b.dtype == FLOAT64:
        return packed_kernel64
    if m <= skinny_matmul.FEW_ROWS and b.shape[-1] >= skinny_matmul.PANEL:
        if b.strides[-1] == FLOAT32.itemsize:
            return streaming_kernel
        if b.strides[-2] == FLOAT32.itemsize and skinny_matmul.STEPS <= b.shape[-2] <= MATMUL_BLOCK:
            return transposing_kernel
    return packed_kernel


def _prepared(
    a: Array, b: Array
) -> tuple[Kernel, int, tuple[tuple[int, ...], Array, Array, Array]]:
    """The kernel, the number of products, and the kernel's layout, a, b and result."""
    shape, n = a.shape, b.shape[-1]
    count, c = a.size // (shape[-2] * shape[-1]), np.empty((*shape[:-1], n), a.dtype)
    layout = (count, n, len(shape), *shape, *a.strides, *b.strides)
    return _kernel_for(shape[-2], b), count, (layout, a, b, c)


def _nanoseconds(m: int, b: Array) -> int:
    return b.size * max(m, _FMAS_PER_NANOSECOND // _LOADS_PER_NANOSECOND) // _FMAS_PER_NANOSECOND


def _cut(kernel: Kernel, a: Array, n: int, threads: int) -> tuple[int, int, int]:
    """The axis along which threads split one product, its length, and the length of a piece.

    More pieces even out a slow thread. But each piece of rows packs all of b again, and each piece
    of columns packs a transposed a again, or shortens the rows that the streaming kernel reads.
    """
    (m, k), pieces = a.shape[-2:], threads * (4 if kernel is transposing_kernel else 1)
    if kernel in (packed_kernel, packed_kernel64):
        reads_a_in_place = a.strides[-1] == a.itemsize
        if reads_a_in_place and k * n > _PACKED_B_SIZE and 2 * n >= threads * COLUMN_BLOCK:
            pieces *= max(n // (threads * COLUMN_BLOCK), 1)
        elif m >= n:
            return _ROWS, m, -(-m // (ROWS * pieces)) * ROWS
    return _COLUMNS, n, -(-n // (COLUMNS * pieces)) * COLUMNS


def fma_chain(a: Array, b: Array, threads: int, split: Callable[..., None]) -> Array:
    kernel, count, arguments = _prepared(a, b)
    m, n, is_skinny = a.shape[-2], b.shape[-1], kernel in (streaming_kernel, transposing_kernel)
    if threads > 1:
        gain = _SKINNY_POLLING_GAIN if is_skinny else parallel.POLLING_GAIN
        threads = parallel.worthwhile(threads, _nanoseconds(m, b), gain)
    if count >= threads:
        split(kernel, count, threads, _PRODUCTS, *arguments)
    else:
        cut, length, piece = _cut(kernel, a, n, threads)
        split(kernel, length, threads, cut, *arguments, piece=piece)
    return arguments[-1]


def fma_chain_by_rows(a: Array, b: Array, parallel_for: Callable[..., None]) -> Array:
    """`fma_chain`, with the rows split by a function like `FastEngine.parallel_for`."""
    (kernel, _, arguments), m = _prepared(a, b), a.shape[-2]
    time = _nanoseconds(m, b)
    parallel_for(lambda *rows: kernel(*rows, _ROWS, *arguments, parallel.scratch()), m, time)
    return arguments[-1]
