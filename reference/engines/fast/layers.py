"""Schedules of rms_norm, rope and one query's attention, whose recipes are in `ops/`.

In decoding their arrays are small, so the number of calls from Python sets the speed.
"""

import math
from functools import lru_cache

import numpy as np

from samebits.reference.dtypes import FLOAT32, INT64
from samebits.reference.engines.fast import functions, probability, scalars
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.engines.fast.probability import (
    BLOCK,
    _add_block,
    _block,
    _levels,
    _share,
    _total,
)
from samebits.reference.f32 import functions as soft
from samebits.reference.native.compiler import inline
from samebits.reference.native.instructions import bits_float, canonical, float_bits
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Floats, Longs

_MINUS_INFINITY = 0xFF80_0000


@inline
def _scale(x: Floats, n: int, floor: np.float32) -> np.float32:
    """`scale_for` the row's largest size, which needs only the largest exponent."""
    field = np.int32(float_bits(floor) >> 23 & 0xFF)
    for i in range(n):
        field = max(field, np.int32(float_bits(x[i]) >> 23 & 0xFF))
    return bits_float((254 - min(max(int(field), 1), 253)) << 23)


@inline
def _rsqrt(x: np.float32) -> np.float32:
    y = functions.decided(functions.rsqrt(np.float64(x)))
    return y if y == y else bits_float(soft.rsqrt(float_bits(x)))


@Kernel
def rms_rows(
    start: int,
    stop: int,
    n: int,
    source: Floats,
    weight: Floats,
    eps: Floats,
    result: Floats,
    inverses: Floats,
    scales: Floats,
) -> None:
    levels, squares = _levels(), _block()
    for row in range(start, stop):
        x, y = source + row * n, result + row * n
        scale = _scale(x, n, scalars.sqrt(eps[0]))
        for first in range(0, n, BLOCK):
            count = min(BLOCK, n - first)
            for i in range(count):
                value = x[first + i] * scale
                squares[i] = value * value
            _add_block(levels, first, squares, count)
        inverse = _rsqrt(scalars.fma(eps[0] * scale, scale, _total(levels, n) / np.float32(n)))
        for i in range(n):
            y[i] = canonical(x[i] * scale * inverse * weight[i])
        inverses[row], scales[row] = inverse, scale


def rms_norm(
    e: FastEngine, x: Array, weight: Array | None, eps: Array
) -> tuple[Array, Array, Array]:
    n, kept = x.shape[-1], (*x.shape[:-1], 1)
    results = np.empty(x.shape, FLOAT32), np.empty(kept, FLOAT32), np.empty(kept, FLOAT32)
    weight = np.ones(n, FLOAT32) if weight is None else weight
    _share(e, rms_rows, results[1].size, n, 400, x, weight, eps, *results)
    return results


@Kernel
def rotate_rows(
    start: int,
    stop: int,
    n: int,
    source: Floats,
    table_rows: Longs,
    cosines: Floats,
    crossings: Floats,
    partners: Longs,
    result: Floats,
) -> None:
    half = n // 2
    for row in range(start, stop):
        x, y = source + row * n, result + row * n
        cos, crossed = cosines + table_rows[row] * n, crossings + table_rows[row] * n
        if partners[0] == half:  # Either layout is a pattern that vectorises. A gather is not.
            for i in range(half):
                _turn(x, y, cos, crossed, i, i + half)
        else:
            for i in range(half):
                _turn(x, y, cos, crossed, 2 * i, 2 * i + 1)


@inline
def _turn(x: Floats, y: Floats, cos: Floats, crossed: Floats, i: int, j: int) -> None:
    a, b = x[i], x[j]
    first, second = scalars.fma(a, cos[i], b * crossed[i]), scalars.fma(b, cos[j], a * crossed[j])
    y[i], y[j] = canonical(first), canonical(second)


@lru_cache(maxsize=4)
def _table_rows(of_table: tuple[int, ...], of_x: tuple[int, ...]) -> Array:
    """For each row of x, the row of the tables that broadcasts to it."""
    rows = np.arange(math.prod(of_table), dtype=INT64).reshape(of_table)
    return np.broadcast_to(rows, of_x).ravel()


def rotate(e: FastEngine, x: Array, cos: Array, crossed: Array, partners: Array) -> Array:
    y, rows = np.empty(x.shape, FLOAT32), _table_rows(cos.shape[:-1], x.shape[:-1])
    _share(e, rotate_rows, len(rows), x.shape[-1], 400, x, rows, cos, crossed, partners, y)
    return y


def attend_once(e: FastEngine, q: Array, k: Array, v: Array, scale: Array) -> Array:
    """A group's queries are the rows of one product, so each key is read once, where it lies."""
    scores = e.mul(e.matmul(q.reshape(*k.shape[:-2], -1, q.shape[-1]), k.mT), scale)
    y = e.add(e.matmul(probability.softmax(e, scores, -1), v), e.constant(0))
    if np.isnan(y).any():  # To softmax, a query that sees nothing is undefined.
        y[(scores.view(np.uint32) == _MINUS_INFINITY).all(-1)] = 0
    return y
