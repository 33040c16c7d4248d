"""The `axis` and `keepdims` arguments that every reduction takes."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import kept_shape
from samebits.reference.native.memory import Array
from samebits.reference.ops.op import Inferred, Shape, Shaped
from samebits.reference.ops.rules import distinct_axes, flag

Axis: TypeAlias = int | Sequence[int] | None


class Reduced:
    """How one shape is reduced. `kept` is the result's shape with `keepdims`."""

    def __init__(self, shape: Shape, axis: Axis, keepdims: bool) -> None:
        every = range(len(shape))
        self.axes = tuple(every if axis is None else sorted(distinct_axes(axis, shape)))
        self.count = math.prod([shape[a] for a in self.axes])
        self.kept = kept_shape(shape, self.axes)
        self._whole, self._others = shape, [a for a in every if a not in self.axes]
        self.shape = self.kept if keepdims else tuple([shape[a] for a in self._others])

    def result(self, values: Array) -> Array:
        return values.reshape(self.shape)

    def spread(self, g: Array) -> Array:
        return np.broadcast_to(g.reshape(self.kept), self._whole)

    def rows(self, x: Array) -> Array:
        """One row for each element of the result."""
        return x.transpose([*self._others, *self.axes]).reshape(math.prod(self.kept), self.count)

    def from_rows(self, rows: Array) -> Array:
        order = [*self._others, *self.axes]
        inverse = [order.index(a) for a in range(len(order))]
        return rows.reshape([self._whole[a] for a in order]).transpose(inverse)


def reduced_shape(x: Shaped, axis: Axis, keepdims: bool) -> Inferred:
    return Reduced(x.shape, axis, flag("keepdims", keepdims)).shape, FLOAT32
