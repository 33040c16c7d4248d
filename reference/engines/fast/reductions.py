"""Sums and maxima over the middle axis of an [outer, n, inner] array.

An aligned power-of-two block is a subtree of the pairwise sum, and a carried odd element behaves
as if its partner were -0. So each pass reduces whole blocks, padded with -0, in any order and on
any thread, and passes repeat until one value is left.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.fast import scalars
from samebits.reference.native import parallel
from samebits.reference.native.compiler import builtin, inline
from samebits.reference.native.instructions import (
    FLOAT,
    INT32,
    INT64,
    bits_float,
    canonical,
    copy_floats,
    float_bits,
    prefetch,
    stack,
)
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Floats

F = TypeVar("F")

ROW_BLOCK = 4096  # Neighbours in memory that one pass reduces.
COLUMN_BLOCK = 8  # Rows that one pass reduces, when the vectors run across them.
_COLUMN_SPAN = 4096  # Columns in one piece of work.

_scratch = stack(Floats, ROW_BLOCK // 8)
_partial = stack(Floats, ROW_BLOCK // 8)
_spanning = stack(Floats, 64)


@builtin(type(None), Floats)
def _fetch_line(builder: ir.IRBuilder, x: ir.Value) -> None:
    prefetch(builder, x, level=2)


@inline
def fetch(x: Floats, count: int) -> None:
    """Prefetch `count` floats. A prefetch never faults, so the address need not be valid."""
    for i in range(0, count, 16):
        _fetch_line(x + i)


def _added_pairs(
    builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lefts: Sequence[int], distance: int
) -> ir.Value:
    masks = [
        ir.VectorType(INT32, len(lefts))([i + shift for i in lefts]) for shift in (0, distance)
    ]
    return builder.fadd(*(builder.shuffle_vector(a, b, mask) for mask in masks))


def _eights(builder: ir.IRBuilder, source: ir.Value) -> ir.Value:
    """Three levels of the tree: 64 values to 8. Only the last shuffle crosses 128-bit lanes."""
    start = builder.bitcast(source, ir.VectorType(FLOAT, 8).as_pointer())
    values = [builder.load(builder.gep(start, [INT64(i)]), align=4) for i in range(8)]
    in_lanes = [0, 2, 8, 10, 4, 6, 12, 14], 1
    across_lanes = [0, 1, 2, 3, 8, 9, 10, 11], 4
    for lefts, distance in (in_lanes, in_lanes, across_lanes):
        pairs = zip(values[::2], values[1::2], strict=True)
        values = [_added_pairs(builder, a, b, lefts, distance) for a, b in pairs]
    return values[0]


@builtin(type(None), Floats, Floats)
def _sum_eights(builder: ir.IRBuilder, target: ir.Value, source: ir.Value) -> None:
    sums = _eights(builder, source)
    builder.store(sums, builder.bitcast(target, sums.type.as_pointer()), align=4)


def _subtree(builder: ir.IRBuilder, source: ir.Value, size: int) -> ir.Value:
    whole = builder.bitcast(source, ir.VectorType(FLOAT, size).as_pointer())
    level = _eights(builder, source) if size == 64 else builder.load(whole, align=4)
    while level.type.count > 1:
        level = _added_pairs(builder, level, level, range(0, level.type.count, 2), 1)
    return builder.extract_element(level, INT32(0))


@builtin(np.float32, Floats, int, np.float32)
def _sum_short(builder: ir.IRBuilder, x: ir.Value, count: ir.Value, later: ir.Value) -> ir.Value:
    """Fewer than 128 values: a subtree for each set bit of the count, and then `later`."""
    total = cgutils.alloca_once_value(builder, later)
    for size in (1 << bit for bit in range(7)):
        with builder.if_then(cgutils.is_true(builder, builder.and_(count, INT64(size)))):
            source = builder.gep(x, [builder.and_(count, INT64(-2 * size))])
            builder.store(builder.fadd(_subtree(builder, source, size), builder.load(total)), total)
    return builder.load(total)


def tree_of_eight(
    combine: Callable[..., F], padding: float, kind: type = np.float32
) -> Callable[..., F]:
    pad = kind(padding)

    def tree(x: Floats, stride: int, count: int) -> F:
        a = combine(x[0], x[stride] if count > 1 else pad)
        b = combine(x[2 * stride] if count > 2 else pad, x[3 * stride] if count > 3 else pad)
        c = combine(x[4 * stride] if count > 4 else pad, x[5 * stride] if count > 5 else pad)
        d = combine(x[6 * stride] if count > 6 else pad, x[7 * stride] if count > 7 else pad)
        return combine(combine(a, b), combine(c, d))

    tree.__qualname__ = f"{combine.__name__}_of_eight_{kind.__name__}"
    return inline(tree)


sum_of_eight = tree_of_eight(scalars.add, -0.0)
max_of_eight = tree_of_eight(scalars.maximum, -np.inf)


@inline
def sum_block(x: Floats, count: int) -> np.float32:
    partial, total = _scratch(), np.float32(-0.0)
    while count >= 128:
        if count & 63:
            total = _sum_short(x + (count & -64), count & 63, total)
        for group in range(count >> 6):
            _sum_eights(partial + 8 * group, x + 64 * group)
        x, count = partial, 8 * (count >> 6)
    return _sum_short(x, count, total)


@inline
def flip_negative(bits: np.int32) -> np.int32:
    return np.int32(bits ^ ((bits >> 31) & 0x7FFF_FFFF))


@inline
def max_block(x: Floats, count: int) -> np.float32:
    """An integer maximum vectorises. After `flip_negative`, floats order as integers, NaN last."""
    best = np.int32(-(1 << 31))
    for i in range(count):
        bits = np.int32(float_bits(canonical(x[i])))
        best = max(best, flip_negative(bits))
    return bits_float(np.int64(flip_negative(best)))


class Reduction:
    """A sum or maximum, from its functions for a contiguous block and for eight strided values."""

    def __init__(
        self, name: str, block: Callable[..., np.float32], eight: Callable[..., np.float32]
    ) -> None:
        def rows(start: int, stop: int, n: int, x: Floats, y: Floats) -> None:
            blocks = (n + ROW_BLOCK - 1) // ROW_BLOCK
            for piece in range(start, stop):
                row, first = piece // blocks, piece % blocks * ROW_BLOCK
                y[piece] = canonical(block(x + (row * n + first), min(ROW_BLOCK, n - first)))

        def columns(start: int, stop: int, n: int, inner: int, x: Floats, y: Floats) -> None:
            blocks = (n + COLUMN_BLOCK - 1) // COLUMN_BLOCK
            spans = (inner + _COLUMN_SPAN - 1) // _COLUMN_SPAN
            for piece in range(start, stop):
                row, left = piece // spans, piece % spans * _COLUMN_SPAN
                first, width = row % blocks * COLUMN_BLOCK, min(_COLUMN_SPAN, inner - left)
                source = x + ((row // blocks * n + first) * inner + left)
                target = y + (row * inner + left)
                if n - first >= COLUMN_BLOCK:  # With a constant count, the loop has no tests.
                    for j in range(width):
                        target[j] = canonical(eight(source + j, inner, COLUMN_BLOCK))
                else:
                    for j in range(width):
                        target[j] = canonical(eight(source + j, inner, n - first))

        self.rows = Kernel(rows, f"fast.{name}_rows")
        self.columns = Kernel(columns, f"fast.{name}_columns")

    def __call__(self, x: Array, threads: int, split: Callable[..., None]) -> Array:
        while True:
            x = self._one_pass(x, parallel.worthwhile(threads, x.size // 6), split)
            if x.shape[1] == 1:
                return x[:, 0]

    def _one_pass(self, x: Array, threads: int, split: Callable[..., None]) -> Array:
        outer, n, inner = x.shape
        blocks = -(-n // (ROW_BLOCK if inner == 1 else COLUMN_BLOCK))
        y = np.empty((outer, blocks, inner), FLOAT32)
        if inner == 1:
            split(self.rows, outer * blocks, threads, n, x, y)
        else:
            split(self.columns, outer * blocks * -(-inner // _COLUMN_SPAN), threads, n, inner, x, y)
        return y


SUM = Reduction("sum", sum_block, sum_of_eight)
MAX = Reduction("max", max_block, max_of_eight)


@Kernel
def sum_runs(start: int, stop: int, runs: int, rows: int, width: int, x: Floats, y: Floats) -> None:
    """The first pass of a sum over both outer axes of [runs, rows, width].

    Terms go 64 at a time, and a group that spans two runs is first copied together.
    """
    partial, spanning, n = _partial(), _spanning(), runs * width
    blocks = (n + ROW_BLOCK - 1) // ROW_BLOCK
    for piece in range(start, stop):
        row, first = piece // blocks, piece % blocks * ROW_BLOCK
        groups, at = (min(ROW_BLOCK, n - first) + 63) >> 6, first % width
        run, left = x + (first // width * rows + row) * width, n - first
        for group in range(groups):
            terms = run + at
            if at + 64 < width:
                fetch(terms + rows * width, 64)  # The hardware prefetcher misses the next run.
                at += 64
            else:
                terms, done = spanning, 0
                while done < min(64, left):
                    length = min(width - at, 64 - done)
                    copy_floats(spanning + done, run + at, length)
                    done, at = done + length, at + length
                    if at == width:
                        run, at = run + rows * width, 0
                for i in range(done, 64):
                    spanning[i] = np.float32(-0.0)
            _sum_eights(partial + 8 * group, terms)
            left -= 64
        y[piece] = sum_block(partial, 8 * groups)


def sum_around(x: Array, threads: int, split: Callable[..., None]) -> Array:
    """The first pass over both outer axes of a contiguous, non-empty array of three."""
    y = np.empty((x.shape[1], -(-x.shape[0] * x.shape[2] // ROW_BLOCK), 1), FLOAT32)
    split(sum_runs, y.size, parallel.worthwhile(threads, x.size // 4), *x.shape, x, y)
    return y
