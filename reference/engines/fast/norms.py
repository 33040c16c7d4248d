"""Kernels of the norms, which make every pass over a row while it is in the cache.

x is [pieces, rows, width], and a row is what is normalised together. In layer norm a row has one
piece, and each column has a weight. In batch norm a row is a channel, which has one weight.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import Axes, kept_shape
from samebits.reference.engines.fast import functions, scalars
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.engines.fast.reductions import (
    COLUMN_BLOCK,
    fetch,
    flip_negative,
    sum_of_eight,
)
from samebits.reference.engines.fast.rows import PLAIN_COST, dot, launch_rows, summed
from samebits.reference.engines.fast.windows import copy_run
from samebits.reference.f32 import functions as soft
from samebits.reference.f32.formats import ONE, SIGN
from samebits.reference.native.compiler import inline, routine
from samebits.reference.native.instructions import (
    bits_float,
    canonical,
    copy_floats,
    float_bits,
    stack,
)
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Floats, Longs
from samebits.reference.native.transposing import contiguous

Float = np.float32
# A row's prescale, rough, fine, inverse and scale, as in `ops/norms.py`.
Statistics: TypeAlias = tuple[Float, Float, Float, Float, Float]

STATISTICS = 5
SPAN = 256  # Columns of the weight's gradient that are summed together.
_LEAST_WIDTH = 4  # With narrower pieces the primitives are faster: they vectorise across rows.
_WIDE = 128  # A vector loop over a piece with fewer elements is mostly its slow remainder.
_TOGETHER = 1024  # The statistics of short rows are found together, up to this many elements.
_ZERO, _ONE = Float(0), Float(1)
_ONE_BITS, _NEGATIVE_ZERO_BITS = ONE, SIGN  # A weight and a bias that do nothing.

_products = stack(Floats, COLUMN_BLOCK * SPAN)


class _Sizes(NamedTuple):
    pieces: int
    rows: int
    width: int
    has_weight_by_row: int
    is_centred: int


@inline
def _unpacked(n: Longs) -> _Sizes:
    return _Sizes(n[0], n[1], n[2], n[3], n[4])


@inline
def _exponent_field(x: Float) -> np.int32:
    return np.int32(float_bits(x) >> 23 & 0xFF)


@inline
def _scale_for(exponent: np.int32) -> Float:
    """`reductions_moments.scale_for`, which needs only the exponent."""
    return bits_float((254 - min(max(int(exponent), 1), 253)) << 23)


@inline
def _extremes(x: Floats, n: int) -> tuple[Float, Float]:
    """The minimum and maximum. They may miss a NaN, but then the sum makes the whole row NaN."""
    low, high = np.int32((1 << 31) - 1), np.int32(-(1 << 31))
    for i in range(n):
        rank = flip_negative(np.int32(float_bits(x[i])))
        low, high = min(low, rank), max(high, rank)
    return bits_float(np.int64(flip_negative(low))), bits_float(np.int64(flip_negative(high)))


@inline
def _rsqrt(x: Float) -> Float:
    y = functions.rounded_rsqrt(x)
    return y if y == y else bits_float(soft.rsqrt(float_bits(x)))


@summed
def _shifted(i: int, x: Floats, prescale: Float, rough: Float) -> Float:
    return x[i] * prescale - rough


@summed
def _squares(i: int, x: Floats, prescale: Float, rough: Float, fine: Float) -> Float:
    value = x[i] * prescale - rough - fine
    return value * value


@summed
def _terms(i: int, x: Floats) -> Float:
    return x[i]


@inline
def _find_statistics(
    x: Floats, rows: int, n: int, eps: Float, is_centred: int, saved: Floats, stride: int, y: Floats
) -> None:
    """The statistics of adjacent rows, each step for all the rows, to hide the steps' latency.

    Meanwhile it prefetches the next rows of x, and those of the result y.
    """
    floor, count, ahead = _exponent_field(scalars.sqrt(eps)), Float(n), min(rows * n, 2 * _TOGETHER)
    prescale, rough, fine = saved, saved + stride, saved + 2 * stride
    inverse, scale = saved + 3 * stride, saved + 4 * stride
    for i in range(rows):
        low, high = _extremes(x + i * n, n)
        scale[i] = prescale[i] = _scale_for(max(_exponent_field(low), _exponent_field(high), floor))
        rough[i], fine[i] = (low, high) if is_centred else (_ZERO, _ZERO)
    fetch(y, ahead)
    if is_centred:
        for i in range(rows):
            low, high, own = rough[i], fine[i], prescale[i]
            mean = _shifted(n, x + i * n, own, _ZERO) / count
            rough[i] = scalars.minimum(scalars.maximum(mean, low * own), high * own)
            scale[i] = _scale_for(floor) if low == high else own
        for i in range(rows):
            fine[i] = _shifted(n, x + i * n, prescale[i], rough[i]) / count
    fetch(x + rows * n, ahead)
    for i in range(rows):
        inverse[i] = _squares(n, x + i * n, prescale[i], rough[i], fine[i]) / count
    for i in range(rows):
        inverse[i] = _rsqrt(scalars.fma(eps * scale[i], scale[i], inverse[i]))


@inline
def _statistics_of(saved: Floats, row: int, rows: int) -> Statistics:
    own = saved + row
    return own[0], own[rows], own[2 * rows], own[3 * rows], own[4 * rows]


@inline
def _unit(x: Float, statistics: Statistics) -> Float:
    prescale, rough, fine, inverse, _ = statistics
    return (x * prescale - rough - fine) * inverse


@inline
def _copy_pieces(target: Floats, step: int, source: Floats, stride: int, sizes: _Sizes) -> None:
    if sizes.width == 4:  # A plane of 2 x 2 is common, and a constant count makes it one move.
        for piece in range(sizes.pieces):
            copy_floats(target + piece * step, source + piece * stride, 4)
    elif sizes.width >= _WIDE:
        for piece in range(sizes.pieces):
            copy_floats(target + piece * step, source + piece * stride, sizes.width)
    else:
        for piece in range(sizes.pieces):
            copy_run(target + piece * step, source + piece * stride, sizes.width)


@routine
def _gathered(x: Floats, row: int, sizes: _Sizes, scratch: Floats) -> Floats:
    """A row in one piece: where it is, or else in the scratch buffer."""
    if sizes.pieces == 1:
        return x + row * sizes.width
    _copy_pieces(scratch, sizes.width, x + row * sizes.width, sizes.rows * sizes.width, sizes)
    return scratch


@inline
def _run_length(sizes: _Sizes) -> int:
    """Results go straight to wide pieces. Narrow ones are computed together, and then scattered."""
    return sizes.width if sizes.width >= _WIDE else sizes.pieces * sizes.width


@inline
def _target(y: Floats, row: int, first: int, sizes: _Sizes, scratch: Floats) -> Floats:
    """Where to write the run of a row's results that starts at `first`."""
    is_direct = _run_length(sizes) == sizes.width
    return y + (first * sizes.rows + row * sizes.width) if is_direct else scratch


@routine
def _scatter(y: Floats, row: int, sizes: _Sizes, values: Floats) -> None:
    if _run_length(sizes) > sizes.width:
        _copy_pieces(y + row * sizes.width, sizes.rows * sizes.width, values, sizes.width, sizes)


@Kernel
def normalise_rows(
    start: int,
    stop: int,
    words: Longs,
    source: Floats,
    weights: Floats,
    biases: Floats,
    eps: Floats,
    result: Floats,
    saved: Floats,
    scratch: Floats,
) -> None:
    sizes = _unpacked(words)
    pieces, rows, width, has_weight_by_row, is_centred = sizes
    n, together = pieces * width, max(_TOGETHER // width, 1) if pieces == 1 else 1
    for top in range(start, stop, together):
        x, count = _gathered(source, top, sizes, scratch), min(together, stop - top)
        _find_statistics(x, count, n, eps[0], is_centred, saved + top, rows, result + top * width)
        for row in range(top, top + count):
            statistics, own = _statistics_of(saved, row, rows), x + (row - top) * width
            if has_weight_by_row:
                weight, bias, run = weights[row], biases[row], _run_length(sizes)
                for first in range(0, n, run):
                    y = _target(result, row, first, sizes, scratch + n)
                    for i in range(run):
                        unit = _unit(own[first + i], statistics)
                        y[i] = canonical(scalars.fma(unit, weight, bias))
                _scatter(result, row, sizes, scratch + n)
            else:
                y = result + row * width
                for i in range(width):
                    y[i] = canonical(scalars.fma(_unit(own[i], statistics), weights[i], biases[i]))


@Kernel
def moments_rows(
    start: int, stop: int, words: Longs, source: Floats, moments: Floats, scratch: Floats
) -> None:
    sizes = _unpacked(words)
    n, rows = sizes.pieces * sizes.width, sizes.rows
    for row in range(start, stop):
        x, own = _gathered(source, row, sizes, scratch), moments + row
        low, high = _extremes(x, n)
        scale = _scale_for(max(_exponent_field(low), _exponent_field(high)))
        mean = _shifted(n, x, scale, _ZERO) / Float(n)
        rough = scalars.minimum(scalars.maximum(mean, low * scale), high * scale)
        fine = _shifted(n, x, scale, rough) / Float(n)
        own[0], own[rows], own[2 * rows] = scale, rough, fine
        own[3 * rows] = _squares(n, x, scale, rough, fine)


@Kernel
def mean_left_rows(start: int, stop: int, n: int, x: Floats, mean: Floats, left: Floats) -> None:
    for row in range(start, stop):
        left[row] = canonical(_shifted(n, x + row * n, _ONE, mean[row]) / Float(n))


@routine
def _input_gradient(
    y: Floats,
    g: Floats,
    x: Floats,
    row: int,
    sizes: _Sizes,
    weights: Floats,
    statistics: Statistics,
    units: Floats,
) -> None:
    """One row's gradient. It leaves the normalised values in `units`, which has room for 3 rows."""
    n = sizes.pieces * sizes.width
    h = units + n
    if sizes.has_weight_by_row:
        weight = weights[row]
        for i in range(n):
            h[i] = g[i] * weight
    else:
        for i in range(n):
            h[i] = g[i] * weights[i]
    for i in range(n):
        units[i] = _unit(x[i], statistics)
    h_mean = _terms(n, h) / Float(n) if sizes.is_centred else _ZERO
    projection = dot(n, h, units) / Float(n)
    _, _, _, inverse, scale = statistics
    for first in range(0, n, _run_length(sizes)):
        own, unit, weighted = _target(y, row, first, sizes, units + 2 * n), units + first, h + first
        for i in range(_run_length(sizes)):
            centred = scalars.fma(-unit[i], projection, weighted[i] - h_mean)
            own[i] = canonical(centred * inverse * scale)
    _scatter(y, row, sizes, units + 2 * n)


@Kernel
def input_gradient_rows(
    start: int,
    stop: int,
    words: Longs,
    cotangent: Floats,
    source: Floats,
    weights: Floats,
    saved: Floats,
    result: Floats,
    scratch: Floats,
) -> None:
    sizes = _unpacked(words)
    n = sizes.pieces * sizes.width
    for row in range(start, stop):
        g = _gathered(cotangent, row, sizes, scratch + 3 * n)
        x = _gathered(source, row, sizes, scratch + 4 * n)
        statistics = _statistics_of(saved, row, sizes.rows)
        _input_gradient(result, g, x, row, sizes, weights, statistics, scratch)


@Kernel
def all_gradients_rows(
    start: int,
    stop: int,
    words: Longs,
    cotangent: Floats,
    source: Floats,
    weights: Floats,
    means: Floats,
    inverses: Floats,
    of_x: Floats,
    of_weight: Floats,
    of_bias: Floats,
    scratch: Floats,
) -> None:
    """For batch norm, from the statistics that PyTorch saves."""
    sizes = _unpacked(words)
    n = sizes.pieces * sizes.width
    for row in range(start, stop):
        g = _gathered(cotangent, row, sizes, scratch + 3 * n)
        x = _gathered(source, row, sizes, scratch + 4 * n)
        fine = _shifted(n, x, _ONE, means[row]) / Float(n)
        statistics = _ONE, means[row], fine, inverses[row], _ONE
        _input_gradient(of_x, g, x, row, sizes, weights, statistics, scratch)
        of_weight[row], of_bias[row] = dot(n, g, scratch), _terms(n, g)


@Kernel
def weight_gradient_blocks(
    start: int, stop: int, rows: int, n: int, g: Floats, x: Floats, saved: Floats, result: Floats
) -> None:
    """The first levels of a layer's sum over rows, so that its terms never reach memory."""
    products = _products()
    for block in range(start, stop):
        top = block * COLUMN_BLOCK
        for left in range(0, n, SPAN):
            width = min(SPAN, n - left)
            for row in range(top, top + COLUMN_BLOCK):
                terms, at = products + (row - top) * SPAN, row * n + left
                if row < rows:
                    statistics = _statistics_of(saved, row, rows)
                    for j in range(width):
                        terms[j] = g[at + j] * _unit(x[at + j], statistics)
                else:
                    for j in range(width):
                        terms[j] = Float(-0.0)
            for j in range(width):
                result[block * n + left + j] = sum_of_eight(products + j, SPAN, COLUMN_BLOCK)


def _is_layer(x: Array, axes: Axes, *_: object) -> bool:
    return axes == (x.ndim - 1,) and x.size > 0


def _is_supported(x: Array, axes: Axes, *_: object) -> bool:
    return _is_layer(x, axes) or _is_batch(x)


def _is_batch(x: Array) -> bool:
    return x.size > 0 and math.prod(x.shape[2:]) >= _LEAST_WIDTH


@lru_cache(maxsize=64)
def _sizes(shape: tuple[int, ...], axes: Axes, is_centred: bool) -> _Sizes:
    if len(axes) == 1:
        return _Sizes(1, math.prod(shape[:-1]), shape[-1], False, is_centred)
    return _Sizes(shape[0], shape[1], math.prod(shape[2:]), True, is_centred)


@lru_cache(maxsize=8)
def _neutral(count: int, bits: int) -> Array:
    return np.full(count, bits, np.uint32)


def _vector(given: Array | None, sizes: _Sizes, neutral: int) -> Array:
    if given is None:
        return _neutral(sizes.rows if sizes.has_weight_by_row else sizes.width, neutral)
    return contiguous(given)


@FastEngine.fused.register("norm", where=_is_supported)
def normalise(
    e: FastEngine,
    x: Array,
    axes: Axes,
    is_centred: bool,
    weight: Array | None,
    bias: Array | None,
    eps: Array,
) -> tuple[Array, Array]:
    sizes = _sizes(x.shape, axes, is_centred)
    y = np.empty(x.shape, FLOAT32)
    saved = np.empty((STATISTICS, *kept_shape(x.shape, axes)), FLOAT32)
    affine = _vector(weight, sizes, _ONE_BITS), _vector(bias, sizes, _NEGATIVE_ZERO_BITS)
    scratch = 2 * sizes.pieces * sizes.width if sizes.has_weight_by_row else 0
    arguments = tuple(sizes), contiguous(x), *affine, eps, y, saved
    e.launch(normalise_rows, sizes.rows, x.size // 2, *arguments, scratch=scratch)
    return y, saved


@FastEngine.fused.register("norm.input_vjp", where=_is_supported)
def input_gradient(
    e: FastEngine,
    x: Array,
    axes: Axes,
    is_centred: bool,
    weight: Array | None,
    saved: Array,
    g: Array,
) -> Array:
    sizes, result = _sizes(x.shape, axes, is_centred), np.empty(x.shape, FLOAT32)
    arrays = contiguous(g), contiguous(x), _vector(weight, sizes, _ONE_BITS), saved, result
    scratch = (5 if sizes.pieces > 1 else 2) * sizes.pieces * sizes.width
    e.launch(input_gradient_rows, sizes.rows, x.size, tuple(sizes), *arrays, scratch=scratch)
    return result


@FastEngine.fused.register("norm.weight_vjp", where=_is_layer)
def weight_gradient(e: FastEngine, x: Array, axes: Axes, saved: Array, g: Array) -> Array:
    n = x.shape[-1]
    partial = np.empty((-(-x.size // n // COLUMN_BLOCK), n), FLOAT32)
    arguments = x.size // n, n, contiguous(g), contiguous(x), saved, partial
    e.launch(weight_gradient_blocks, len(partial), x.size // 2, *arguments)
    return e.sum(partial, (0,)).reshape((1,) * (x.ndim - 1) + (n,))


@FastEngine.fused.register("norm.moments", where=_is_batch)
def moments(e: FastEngine, x: Array) -> Array:
    sizes, result = _sizes(x.shape, (0, 2), True), np.empty((4, x.shape[1]), FLOAT32)
    arguments, scratch = (tuple(sizes), contiguous(x), result), sizes.pieces * sizes.width
    e.launch(moments_rows, sizes.rows, x.size // 2, *arguments, scratch=scratch)
    return result


@FastEngine.fused.register("norm.mean_left", where=_is_layer)
def mean_left(e: FastEngine, x: Array, axes: Axes, mean: Array) -> Array:
    result = np.empty(mean.shape, FLOAT32)
    launch_rows(e, mean_left_rows, mean.size, x.shape[-1], PLAIN_COST, x, mean, result)
    return result


@FastEngine.fused.register("norm.gradients", where=lambda g, x, *_: _is_batch(x))
def gradients(
    e: FastEngine,
    g: Array,
    x: Array,
    weight: Array | None,
    mean: Array,
    inverse: Array,
    axes: Axes,
    wanted: Sequence[bool],
) -> tuple[Array | None, ...]:
    sizes, kept = _sizes(x.shape, axes, True), kept_shape(x.shape, axes)
    results = [np.empty(shape, FLOAT32) for shape in (x.shape, kept, kept)]
    saved = [contiguous(vector.reshape(sizes.rows)) for vector in (mean, inverse)]
    arrays = contiguous(g), contiguous(x), _vector(weight, sizes, _ONE_BITS), *saved, *results
    scratch = 5 * sizes.pieces * sizes.width
    e.launch(all_gradients_rows, sizes.rows, x.size, tuple(sizes), *arrays, scratch=scratch)
    return tuple([y if is_wanted else None for y, is_wanted in zip(results, wanted, strict=True)])
