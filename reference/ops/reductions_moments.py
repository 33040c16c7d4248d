"""Sums of squares and of squared deviations that stay accurate at any offset and scale.

Each row is first multiplied by a power of two that brings it near 1. That rounds nothing, and
keeps the squares from overflowing or underflowing.
"""

import math

import numpy as np

from samebits.reference.dtypes import FORMATS
from samebits.reference.engines.base import Axes, Engine, formula
from samebits.reference.f32.formats import bias
from samebits.reference.native.memory import Array


def scale_for(size: Array) -> Array:
    """2**-floor(log2(size)), kept within the smallest normal value and its reciprocal."""
    form, integer = FORMATS[size.dtype], f"i{size.itemsize}"
    # Subtracting a biased exponent from twice the bias negates the exponent.
    top, place = 2 * bias(form), form.fraction_bits
    field = np.minimum(np.maximum(size.view(integer) >> place & (top + 1), 1), top - 1)
    return np.asarray((top - field) << place, integer).view(size.dtype)


def count_of(e: Engine, x: Array, axes: Axes) -> Array:
    return e.constant(math.prod([x.shape[axis] for axis in axes]))


class Scaled:
    """`values` is x times `scale`, and `squares` is the sum of their squares over the axes.

    The scale is that of the row's largest size, or of `floor` if that is larger.
    """

    def __init__(self, e: Engine, x: Array, axes: Axes, floor: Array) -> None:
        self.scale = scale_for(e.maximum(e.max(e.abs(x), axes), floor))
        self.values = e.mul(x, self.scale)
        self.squares = e.sum(e.mul(self.values, self.values), axes)


@formula()
def _largest_size(e: Engine, low: Array, high: Array, floor: Array) -> Array:
    return e.maximum(e.maximum(e.neg(low), high), floor)


@formula()
def _rough_mean(
    e: Engine, total: Array, count: Array, low: Array, high: Array, scale: Array
) -> Array:
    """Clamped to the row's range, so that a constant row of any length cancels exactly."""
    return e.minimum(e.maximum(e.div(total, count), e.mul(low, scale)), e.mul(high, scale))


class Centred:
    """As `Scaled`, with the mean subtracted from `values`.

    At a large offset one float is too coarse for the mean, so it has a `rough` and a `fine` part.
    """

    def __init__(self, e: Engine, x: Array, axes: Axes, floor: Array) -> None:
        low, high, count = e.min(x, axes), e.max(x, axes), count_of(e, x, axes)
        self.is_constant = e.equal(low, high)
        self.scale = scale_for(e.run(_largest_size, low, high, floor))
        scaled = e.mul(x, self.scale)
        self.rough = e.run(_rough_mean, e.sum(scaled, axes), count, low, high, self.scale)
        shifted = e.sub(scaled, self.rough)
        self.fine = e.div(e.sum(shifted, axes), count)
        self.values = e.sub(shifted, self.fine)
        self.squares = e.sum(e.mul(self.values, self.values), axes)


@formula()
def unscaled_mean(e: Engine, squares: Array, count: Array, scale: Array) -> Array:
    return e.div(e.div(e.div(squares, count), scale), scale)


def mean_square(e: Engine, rows: Scaled | Centred, count: int) -> Array:
    """The sum of squares over `count`, at the original scale."""
    return e.run(unscaled_mean, rows.squares, e.constant(count), rows.scale)
