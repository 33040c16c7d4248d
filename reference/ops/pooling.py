"""Max and average pooling."""

import math

import numpy as np

from samebits.reference.dtypes import FLOAT32, INT64
from samebits.reference.engines.base import Engine
from samebits.reference.native.memory import Array
from samebits.reference.ops.indexing import scattered
from samebits.reference.ops.op import Inferred, Operand, Shape, Shaped, Traced, op
from samebits.reference.ops.rules import flag
from samebits.reference.ops.windows import Pair, Windows, in_chunks


def _windows(
    shape: Shape, kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair
) -> Windows:
    return Windows(shape, kernel_size, kernel_size if stride is None else stride, padding, dilation)


def _pool_shape(
    x: Shaped, kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair
) -> Inferred:
    windows = _windows(x.shape, kernel_size, stride, padding, dilation)
    if not windows.all_touch_the_image():
        raise ValueError(f"with padding {padding}, a window would hold no element of {x.shape}")
    return (*x.shape[:2], *windows.grid), FLOAT32


def _taps(windows: Windows, x: Array, filler: Array | int) -> Array:
    """[..., taps, *grid]."""
    shape = (*x.shape[:-2], math.prod(windows.kernel), *windows.grid)
    return windows.unfold(x, filler).reshape(shape)


@op(_pool_shape)
def max_pool2d(
    e: Engine,
    x: Operand,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
) -> Traced:
    """The `max` of each window. Its first position has the gradient, and padding never wins."""
    windows, lowest = _windows(x.shape, kernel_size, stride, padding, dilation), e.constant(-np.inf)

    def maxima(*part: slice) -> Array:
        return e.max(_taps(windows, x[part], lowest), (2,))[:, :, 0]

    y = in_chunks(maxima, (*x.shape[:2], *windows.grid), 2, windows.footprint)

    def gradient(e: Engine, g: Array) -> Array:
        area = math.prod(x.shape[2:])
        pixels = _taps(windows, np.arange(area, dtype=INT64).reshape(x.shape[2:]), -1)

        def routed(*part: slice) -> Array:
            ties = e.same(_taps(windows, x[part], lowest), y[part][:, :, None])
            winners, (batch, channels) = (ties & (pixels >= 0)).argmax(axis=2), ties.shape[:2]
            corners = np.arange(batch * channels, dtype=INT64).reshape(batch, channels, 1, 1) * area
            places = corners + pixels[winners, *np.indices(windows.grid)]
            return scattered(e, x[part].shape, places, g[part])

        return in_chunks(routed, x.shape, 2, windows.footprint)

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
    counts = e.cast(counted.sum(axis=0), FLOAT32)

    def means(*part: slice) -> Array:
        return e.div(e.sum(_taps(windows, x[part], 0), (2,))[:, :, 0], counts)

    def gradient(e: Engine, g: Array) -> Array:
        def spread(*part: slice) -> Array:
            shares = e.div(g[part], counts)[:, :, None, None]
            shape = (*shares.shape[:2], *windows.kernel, *windows.grid)
            return windows.fold(e, np.broadcast_to(shares, shape))

        return in_chunks(spread, windows.shape, 2, windows.footprint)

    return in_chunks(means, (*x.shape[:2], *windows.grid), 2, windows.footprint), (gradient,)
