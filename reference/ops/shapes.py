"""Ops that move data and keep every bit. Like NumPy's, they return views where they can."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import Engine
from samebits.reference.native.memory import Array
from samebits.reference.ops.op import Inferred, Movable, Shape, Shaped, Traced, op
from samebits.reference.ops.rules import distinct_axes, integer, integers


def _reshape_shape(x: Shaped, shape: int | Sequence[int]) -> Inferred:
    lengths, size = integers("shape", shape), math.prod(x.shape)
    if lengths.count(-1) == 1 and (known := -math.prod(lengths)) > 0:
        lengths[lengths.index(-1)] = size // known
    if min(lengths, default=0) < 0 or math.prod(lengths) != size:
        raise ValueError(f"cannot turn shape {x.shape} into {shape}")
    return tuple(lengths), x.dtype


@op(_reshape_shape, is_view=True)
def reshape(e: Engine, x: Movable, shape: int | Sequence[int]) -> Traced:
    """The same elements, in row-major order, in another shape. One length may be -1."""
    original = x.shape
    return x.reshape(shape), (lambda e, g: g.reshape(original),)


def _permutation(shape: Shape, axes: Sequence[int] | None) -> tuple[int, ...]:
    order = tuple(reversed(range(len(shape)))) if axes is None else distinct_axes(axes, shape)
    if len(order) != len(shape):
        raise ValueError(f"axes {axes} must name every axis of shape {shape}")
    return order


def _transpose_shape(x: Shaped, axes: Sequence[int] | None) -> Inferred:
    return tuple(x.shape[axis] for axis in _permutation(x.shape, axes)), x.dtype


def _permuted(x: Array, axes: Sequence[int] | None) -> Traced:
    order = _permutation(x.shape, axes)
    inverse = [order.index(axis) for axis in range(x.ndim)]
    return x.transpose(order), (lambda e, g: g.transpose(inverse),)


@op(_transpose_shape, is_view=True)
def transpose(e: Engine, x: Movable, axes: Sequence[int] | None = None) -> Traced:
    """x with its axes in the order given, by default reversed."""
    return _permuted(x, axes)


def _permute_shape(x: Shaped, axes: Sequence[int]) -> Inferred:
    return _transpose_shape(x, integers("axes", axes))


@op(_permute_shape, is_view=True)
def permute(e: Engine, x: Movable, axes: Sequence[int]) -> Traced:
    """`transpose`, under PyTorch's name."""
    return _permuted(x, axes)


def _basic_index(index: Any) -> tuple[Any, ...]:
    """With an ellipsis in it, NumPy gives a view even of one element."""
    parts = index if isinstance(index, tuple) else (index,)
    for part in parts:
        if isinstance(part, builtins.slice):
            limits = (part.start, part.stop, part.step)
            integers("each limit of a slice", [n for n in limits if n is not None])
        elif part is not None and part is not ...:
            integer("each part of the index that is not a slice, None or ...", part)
    return parts if any(part is ... for part in parts) else (*parts, ...)


def _slice_shape(x: Shaped, index: Any) -> Inferred:
    try:
        return np.broadcast_to(False, x.shape)[_basic_index(index)].shape, x.dtype
    except (IndexError, OverflowError) as error:
        raise ValueError(f"{error}, in shape {x.shape}") from None


@op(_slice_shape, is_view=True)
def slice(e: Engine, x: Movable, index: Any) -> Traced:
    """`x[index]`, for an index of integers, slices, None and `...`. `np.s_[1:, ::2]` makes one."""
    shape, parts = x.shape, _basic_index(index)

    def gradient(e: Engine, g: Array) -> Array:
        whole = np.zeros(shape, FLOAT32)
        whole[parts] = g
        return whole

    return x[parts], (gradient,)
