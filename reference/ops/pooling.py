"""Max and average pooling.

The public ops work on sliding windows in two dimensions. PyTorch's other kinds, of any rank and
with adaptive or random windows, work from a table of the positions in each window. Where both
apply, they give the same bits.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samebits.reference.dtypes import FLOAT32, INT64
from samebits.reference.engines.base import Engine
from samebits.reference.engines.fusion import replaceable
from samebits.reference.engines.windows import Side, Windows
from samebits.reference.native.memory import Array
from samebits.reference.ops.indexing import require_within, scattered
from samebits.reference.ops.op import Inferred, Operand, Shape, Shaped, Traced, internal, op
from samebits.reference.ops.windows import (
    Pair,
    fold,
    in_chunks,
    sliding_windows,
    tap_positions,
    window_view,
)
from samebits.reference.validation import flag


def _windows(
    shape: Shape, kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair
) -> Windows:
    stride = kernel_size if stride is None else stride
    return sliding_windows(shape, kernel_size, stride, padding, dilation)


def _pool_shape(
    x: Shaped, kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair
) -> Inferred:
    windows = _windows(x.shape, kernel_size, stride, padding, dilation)
    if not all(tap_positions(side)[1].any(axis=0).all() for side in windows.sides):
        raise ValueError(f"with padding {padding}, a window would hold no element of {x.shape}")
    return (*x.shape[:2], *windows.grid), FLOAT32


def _taps(windows: Windows, x: Array, filler: Array | int) -> Array:
    """The elements of each window, as [..., taps, *grid]."""
    shape = (*x.shape[:-2], math.prod(windows.kernel), *windows.grid)
    return window_view(windows, x, filler).reshape(shape)


@op(_pool_shape)
def max_pool2d(
    e: Engine,
    x: Operand,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
) -> Traced:
    """The `max` of each window. The first maximum gets the gradient, and padding never wins."""
    windows, lowest = _windows(x.shape, kernel_size, stride, padding, dilation), e.constant(-np.inf)

    def maxima(*part: slice) -> Array:
        return e.max(_taps(windows, x[part], lowest), (2,))[:, :, 0]

    y = in_chunks(e, maxima, (*x.shape[:2], *windows.grid), 2, windows.footprint)

    def gradient(e: Engine, g: Array) -> Array:
        area = math.prod(x.shape[2:])
        pixels = _taps(windows, np.arange(area, dtype=INT64).reshape(x.shape[2:]), -1)

        def routed(*part: slice) -> Array:
            ties = e.same(_taps(windows, x[part], lowest), y[part][:, :, None])
            winners, (batch, channels) = (ties & (pixels >= 0)).argmax(axis=2), ties.shape[:2]
            corners = np.arange(batch * channels, dtype=INT64).reshape(batch, channels, 1, 1) * area
            places = corners + pixels[winners, *np.indices(windows.grid)]
            return scattered(e, x[part].shape, places, g[part])

        return in_chunks(e, routed, x.shape, 2, windows.footprint)

    return y, (gradient,)


def _avg_pool_shape(
    x: Shaped, kernel_size: Pair, stride: Pair | None, padding: Pair, count_include_pad: bool
) -> Inferred:
    flag("count_include_pad", count_include_pad)
    return _pool_shape(x, kernel_size, stride, padding, 1)


@op(_avg_pool_shape)
def avg_pool2d(
    e: Engine,
    x: Operand,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    count_include_pad: bool = True,
) -> Traced:
    """The `sum` of each window, padded with +0, over its size or the count of its real elements."""
    windows = _windows(x.shape, kernel_size, stride, padding, 1)
    counted = _taps(windows, np.ones(x.shape[2:], INT64), int(count_include_pad))
    counts = e.cast(counted.sum(axis=0), e.dtype)

    def means(*part: slice) -> Array:
        return e.div(e.sum(_taps(windows, x[part], 0), (2,))[:, :, 0], counts)

    def gradient(e: Engine, g: Array) -> Array:
        def folded(*part: slice) -> Array:
            shares = e.div(g[part], counts)[:, :, None, None]
            shape = (*shares.shape[:2], *windows.kernel, *windows.grid)
            return fold(e, windows, np.broadcast_to(shares, shape))

        return in_chunks(e, folded, windows.shape, 2, windows.footprint)

    return in_chunks(e, means, (*x.shape[:2], *windows.grid), 2, windows.footprint), (gradient,)


class Sliding(NamedTuple):
    """How windows slide. Each field has a number for each pooled axis."""

    kernel_size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape


class _AxisWindows(NamedTuple):
    """The windows along one axis. Each array is [taps, windows]."""

    places: Array
    is_real: Array  # Whether the tap lies in the image.
    is_counted: Array  # Whether it counts for a mean that includes the padding.


def _outer(combine: np.ufunc, tables: Sequence[Array]) -> Array:
    """Combine each axis's [taps, windows] into one such table, both in row-major order."""

    def join(a: Array, b: Array) -> Array:
        return combine(a[:, None, :, None], b[None, :, None, :]).reshape(len(a) * len(b), -1)

    return functools.reduce(join, tables)


def _taken(images: Array, places: Array, filler: Array) -> Array:
    """The elements of each window, as [images, taps, windows]."""
    if (places == images.shape[1]).any():
        images = np.concatenate([images, np.full((len(images), 1), filler)], axis=1)
    return images.take(places, axis=1)


@replaceable("max_pool")
def _maxima(e: Engine, images: Array, places: Array) -> tuple[Array, Array]:
    """Each window's maximum, and the place of the first element that has it."""
    taps = _taken(images, places, e.constant(-np.inf))
    best = e.max(taps, (1,))
    winners = (e.same(taps, best) & (places < images.shape[1])).argmax(axis=1)
    return best[:, 0], places[winners, np.arange(places.shape[1])]


class _WindowPlaces:
    """`places` is [taps, windows] of flat positions in an image. Padding is one past its end."""

    def __init__(self, image: Shape, grid: Shape, axes: Sequence[_AxisWindows]) -> None:
        self._image, self._grid, self._axes, self._area = image, grid, axes, math.prod(image)
        steps = [axis.places * math.prod(image[a + 1 :]) for a, axis in enumerate(axes)]
        self._is_real = _outer(np.logical_and, [axis.is_real for axis in axes])
        self._places = np.where(self._is_real, _outer(np.add, steps), self._area)

    def _divisors(self, e: Engine, count_include_pad: bool, divisor: int | None) -> Array:
        if divisor:
            return e.constant(divisor)
        counted = self._is_real
        if count_include_pad:
            counted = _outer(np.logical_and, [axis.is_counted for axis in self._axes])
        return e.cast(np.maximum(counted.sum(axis=0), 1), e.dtype)

    def maxima(self, e: Engine, x: Array) -> tuple[Array, Array]:
        best, places = _maxima(e, x.reshape(-1, self._area), self._places)
        return best.reshape(-1, *self._grid), places.reshape(-1, *self._grid)

    def means(self, e: Engine, x: Array, count_include_pad: bool, divisor: int | None) -> Array:
        totals = e.sum(_taken(x.reshape(-1, self._area), self._places, e.constant(0)), (1,))
        return e.div(totals, self._divisors(e, count_include_pad, divisor)).reshape(-1, *self._grid)

    def means_vjp(self, e: Engine, g: Array, count_include_pad: bool, divisor: int | None) -> Array:
        taps, windows = self._places.shape
        shares = e.div(g.reshape(-1, windows), self._divisors(e, count_include_pad, divisor))
        terms = np.broadcast_to(shares.T[:, None], (windows, taps, len(shares)))
        totals = scattered(e, (self._area + 1, len(shares)), self._places.T, terms)
        return totals[:-1].T.reshape(-1, *self._image)


def _sliding(image: Shape, grid: Shape, sliding: Sliding) -> _WindowPlaces:
    axes = []
    for length, windows, size, stride, padding, dilation in zip(image, grid, *sliding, strict=True):
        places, is_real = tap_positions(Side(length, size, windows, stride, dilation, padding))
        axes.append(_AxisWindows(places, is_real, places < length + padding))
    return _WindowPlaces(image, grid, axes)


def _adaptive(image: Shape, grid: Shape) -> _WindowPlaces:
    axes = []
    for length, windows in zip(image, grid, strict=True):
        starts = np.arange(windows) * length // windows
        ends = -(-np.arange(1, windows + 1) * length // windows)
        places = np.arange((ends - starts).max())[:, None] + starts
        axes.append(_AxisWindows(places, places < ends, places < ends))
    return _WindowPlaces(image, grid, axes)


def _fractional(
    e: Engine, image: Shape, grid: Shape, kernel_size: Shape, samples: Array
) -> _WindowPlaces:
    axes = []
    for length, windows, size, sample in zip(
        image, grid, kernel_size, samples[:, None], strict=True
    ):
        step = e.div(e.constant(length - size), e.constant(max(windows - 1, 1)))
        numbers = np.arange(windows)
        offsets = e.cast(e.mul(e.add(e.cast(numbers, e.dtype), sample), step), INT64)
        starts = np.where(numbers < windows - 1, offsets - offsets[0], length - size)
        places = np.arange(size)[:, None] + starts
        is_real = (places >= 0) & (places < length)
        axes.append(_AxisWindows(places, is_real, is_real))
    return _WindowPlaces(image, grid, axes)


# In the recipes below, x is [images, *image], and g and the results are [images, *grid]. An index
# is a flat position in its own image.


@internal
def max_pool(e: Engine, x: Array, grid: Shape, sliding: Sliding) -> tuple[Array, Array]:
    return _sliding(x.shape[1:], grid, sliding).maxima(e, x)


@internal
def adaptive_max_pool(e: Engine, x: Array, grid: Shape) -> tuple[Array, Array]:
    return _adaptive(x.shape[1:], grid).maxima(e, x)


@internal
def fractional_max_pool(
    e: Engine, x: Array, samples: Array, grid: Shape, kernel_size: Shape
) -> tuple[Array, Array]:
    """Each image has windows of its own, which one sample in [0, 1) for each axis shifts."""
    found = [
        _fractional(e, image.shape, grid, kernel_size, own).maxima(e, image)
        for image, own in zip(x, samples, strict=False)
    ]
    return np.concatenate([y for y, _ in found]), np.concatenate([places for _, places in found])


@internal
def max_pool_backward(e: Engine, g: Array, indices: Array, image: Shape) -> Array:
    """The gradient of every kind of max pooling."""
    length = math.prod(image) + 1  # A window of nothing but padding has the last index.
    require_within(indices, length)
    places = indices.reshape(len(g), -1) + np.arange(len(g))[:, None] * length
    totals = scattered(e, (len(g), length), places, g.reshape(places.shape))
    return totals[:, :-1].reshape(-1, *image)


@internal
def avg_pool(
    e: Engine, x: Array, grid: Shape, sliding: Sliding, count_include_pad: bool, divisor: int | None
) -> Array:
    return _sliding(x.shape[1:], grid, sliding).means(e, x, count_include_pad, divisor)


@internal
def avg_pool_backward(
    e: Engine,
    g: Array,
    image: Shape,
    sliding: Sliding,
    count_include_pad: bool,
    divisor: int | None,
) -> Array:
    return _sliding(image, g.shape[1:], sliding).means_vjp(e, g, count_include_pad, divisor)


@internal
def adaptive_avg_pool(e: Engine, x: Array, grid: Shape) -> Array:
    return _adaptive(x.shape[1:], grid).means(e, x, False, None)


@internal
def adaptive_avg_pool_backward(e: Engine, g: Array, image: Shape) -> Array:
    return _adaptive(image, g.shape[1:]).means_vjp(e, g, False, None)
