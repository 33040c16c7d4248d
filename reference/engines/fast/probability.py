"""softmax and cross-entropy, a row at a time, while the row is in the cache.

These are schedules of the recipes in `ops/probability.py`. A row is worked in aligned blocks, which
are subtrees of its sum, so the only scratch memory is a block on the stack.
"""

from typing import NamedTuple

import numpy as np

from samebits.reference.dtypes import FLOAT32, INT64
from samebits.reference.engines.fast import functions, scalars
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.engines.fast.reduce import _max_block, _sum_block
from samebits.reference.f32 import functions as soft
from samebits.reference.native import lanes
from samebits.reference.native.compiler import inline, routine
from samebits.reference.native.instructions import bits_float, canonical, float_bits, stack
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Floats, Longs
from samebits.reference.ops.weights import restore_lost_digits

BLOCK = 512
_STRIDE = 16  # Elements that a vectorised loop takes at once.
_ONE, _HALF = np.float32(1), np.float32(0.5)

_block = stack(Floats, BLOCK)
_levels = stack(Floats, 64)
_restored = restore_lost_digits.function


class Summary(NamedTuple):
    """What cross-entropy keeps beside the logits: the rows that count, and columns of theirs."""

    rows: Array
    targets: Array
    top: Array
    winners: Array  # The first place of the largest logit.
    rest: Array  # The sum of the other weights.


@inline
def _tested_exp(x: np.float32) -> np.float32:
    return functions.decided(functions.exp(np.float64(x)))


@routine
def _weigh(weights: Floats, x: Floats, top: np.float32, count: int) -> None:
    """exp(x - top), for a block at most."""
    gaps, rough = _block(), _block()
    padded = (count + _STRIDE - 1) & -_STRIDE  # A short row would be left to scalar code.
    for i in range(_STRIDE):
        gaps[padded - _STRIDE + i] = np.float32(0)
    for i in range(count):
        gaps[i] = x[i] - top
    lanes.map_interleaved(_tested_exp, (gaps,), rough, 0, padded)
    undecided = False
    for i in range(count):
        undecided |= rough[i] != rough[i]
        weights[i] = _restored(scalars, x[i], top, rough[i])
    if undecided:
        for i in range(count):
            if rough[i] != rough[i]:
                weights[i] = _restored(scalars, x[i], top, _soft_exp(gaps[i]))


@inline
def _soft_exp(x: np.float32) -> np.float32:
    return bits_float(soft.exp(float_bits(x)))


@routine
def _add_block(levels: Floats, first: int, terms: Floats, count: int) -> None:
    """Take in the block at `first`. `levels` has a subtree for each set bit of the blocks done."""
    total, level = _sum_block(terms, count), 0
    while (first // BLOCK) >> level & 1:
        total, level = levels[level] + total, level + 1
    levels[level] = total


@inline
def _total(levels: Floats, n: int) -> np.float32:
    blocks, total, level = (n + BLOCK - 1) // BLOCK, np.float32(-0.0), 0
    while blocks >> level:
        if blocks >> level & 1:
            total = levels[level] + total
        level += 1
    return canonical(total)


@Kernel
def softmax_rows(start: int, stop: int, n: int, logits: Floats, result: Floats) -> None:
    levels = _levels()
    for row in range(start, stop):
        x, y = logits + row * n, result + row * n
        top = _max_block(x, n)
        for first in range(0, n, BLOCK):
            count = min(BLOCK, n - first)
            _weigh(y + first, x + first, top, count)
            _add_block(levels, first, y + first, count)
        total = _total(levels, n)
        for i in range(n):
            y[i] = canonical(y[i] / total)


@Kernel
def softmax_gradient_rows(
    start: int, stop: int, n: int, cotangent: Floats, value: Floats, result: Floats
) -> None:
    levels, terms = _levels(), _block()
    for row in range(start, stop):
        g, y, out = cotangent + row * n, value + row * n, result + row * n
        for first in range(0, n, BLOCK):
            count = min(BLOCK, n - first)
            for i in range(count):
                terms[i] = g[first + i] * y[first + i]
            _add_block(levels, first, terms, count)
        average = _total(levels, n)
        for i in range(n):
            out[i] = canonical(y[i] * (g[i] - average))


@inline
def _first_place(x: Floats, top: np.float32, n: int) -> int:
    place = 0
    while place + 2 * _STRIDE < n:
        found = False
        for i in range(2 * _STRIDE):
            found |= not x[place + i] < top
        if found:
            break
        place += 2 * _STRIDE
    while place < n - 1 and not scalars.same(x[place], top):
        place += 1
    return place


@Kernel
def loss_rows(
    start: int,
    stop: int,
    n: int,
    logits: Floats,
    rows: Longs,
    tops: Floats,
    winners: Longs,
    rests: Floats,
) -> None:
    levels, weights = _levels(), _block()
    for index in range(start, stop):
        x = logits + rows[index] * n
        top = _max_block(x, n)
        winner = _first_place(x, top, n)
        for first in range(0, n, BLOCK):
            count = min(BLOCK, n - first)
            _weigh(weights, x + first, top, count)
            if first <= winner < first + count:
                weights[winner - first] -= _ONE
            _add_block(levels, first, weights, count)
        tops[index], winners[index], rests[index] = top, winner, _total(levels, n)


@Kernel
def gap_rows(
    start: int,
    stop: int,
    n: int,
    logits: Floats,
    rows: Longs,
    tops: Floats,
    weight: Floats,
    result: Floats,
) -> None:
    levels, terms, factor = _levels(), _block(), weight[0]
    for index in range(start, stop):
        x, half_top = logits + rows[index] * n, tops[index] * _HALF
        for first in range(0, n, BLOCK):
            count = min(BLOCK, n - first)
            for i in range(count):
                terms[i] = factor * scalars.fma(x[first + i], -_HALF, half_top)
            _add_block(levels, first, terms, count)
        result[index] = _total(levels, n)


@Kernel
def loss_gradient_rows(
    start: int,
    stop: int,
    n: int,
    logits: Floats,
    rows: Longs,
    targets: Longs,
    tops: Floats,
    winners: Longs,
    rests: Floats,
    cotangent: Floats,
    spread: Floats,
    taken: Floats,
    result: Floats,
) -> None:
    weights, share = _block(), spread[0]
    for index in range(start, stop):
        x, out = logits + rows[index] * n, result + rows[index] * n
        target, total, g = targets[index], rests[index] + _ONE, cotangent[index]
        shortfall = -(rests[index] / total)
        for first in range(0, n, BLOCK):
            count = min(BLOCK, n - first)
            _weigh(weights, x + first, tops[index], count)
            for i in range(count):
                out[first + i] = canonical((weights[i] / total - share) * g)
            if first <= target < first + count and target != winners[index]:
                shortfall = weights[target - first] / total - _ONE
        out[target] = canonical((shortfall + taken[0]) * g)


def _share(e: FastEngine, kernel: Kernel, rows: int, n: int, cost: int, *arrays: Array) -> None:
    """`cost` is an element's, roughly, in picoseconds. The results are contiguous already."""
    if rows:
        flat = [*map(np.ascontiguousarray, arrays)]
        e.share(lambda start, stop: kernel(start, stop, n, *flat), rows, rows * n * cost // 1000)


def softmax(e: FastEngine, x: Array, axis: int) -> Array:
    """`axis` is the last."""
    y, n = np.empty(x.shape, FLOAT32), x.shape[axis]
    _share(e, softmax_rows, x.size // max(n, 1), n, 1500, x, y)
    return y


def softmax_gradient(e: FastEngine, g: Array, y: Array, axis: int) -> Array:
    result, n = np.empty(y.shape, FLOAT32), y.shape[axis]
    _share(e, softmax_gradient_rows, y.size // max(n, 1), n, 400, g, y, result)
    return result


def summarise(e: FastEngine, x: Array, rows: Array, targets: Array) -> Summary:
    top, winners, rest = (np.empty((len(rows), 1), dtype) for dtype in (FLOAT32, INT64, FLOAT32))
    _share(e, loss_rows, len(rows), x.shape[1], 1500, x, rows, top, winners, rest)
    return Summary(rows, targets[rows, None], top, winners, rest)


def sum_gaps(e: FastEngine, x: Array, kept: Summary, weight: Array) -> Array:
    result = np.empty(kept.top.shape, FLOAT32)
    _share(e, gap_rows, len(result), x.shape[1], 300, x, kept.rows, kept.top, weight, result)
    return result


def loss_gradient(
    e: FastEngine, x: Array, kept: Summary, g: Array, spread: Array, taken: Array
) -> Array:
    result = (np.empty if len(g) == len(x) else np.zeros)(x.shape, FLOAT32)
    _share(e, loss_gradient_rows, len(g), x.shape[1], 1500, x, *kept, g, spread, taken, result)
    return result
