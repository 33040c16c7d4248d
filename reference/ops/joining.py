"""Ops that join arrays or cut them apart, and keep every bit."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import Engine
from samebits.reference.native.memory import Array
from samebits.reference.ops.op import Inferred, Movable, Movables, Shape, Shaped, Traced, op
from samebits.reference.ops.rules import integer, integers, one_axis, one_dtype


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _pieces(x: Array, lengths: Sequence[int], axis: int) -> list[Array]:
    return np.split(x, list(itertools.accumulate(lengths))[:-1], axis)


def _first(arrays: Sequence[Shaped]) -> Shape:
    if not arrays:
        raise ValueError("needs at least one array")
    return arrays[0].shape


def _concat_shape(arrays: Sequence[Shaped], axis: int) -> Inferred:
    first = _first(arrays)
    axis = one_axis(axis, first)
    for x in arrays:
        if len(x.shape) != len(first) or _resized(x.shape, axis, 0) != _resized(first, axis, 0):
            raise ValueError(f"shapes {first} and {x.shape} differ outside axis {axis}")
    return _resized(first, axis, sum(x.shape[axis] for x in arrays)), one_dtype(arrays)


@op(_concat_shape)
def concat(e: Engine, arrays: Movables, axis: int = 0) -> Traced:
    """A list of arrays, end to end along an axis."""
    lengths = [x.shape[axis] for x in arrays]
    return np.concatenate(arrays, axis), lambda e, g: _pieces(g, lengths, axis)


def _stack_shape(arrays: Sequence[Shaped], axis: int) -> Inferred:
    first = _first(arrays)
    for x in arrays:
        if x.shape != first:
            raise ValueError(f"shapes {first} and {x.shape} differ")
    axis = one_axis(axis, (len(arrays), *first))
    return (*first[:axis], len(arrays), *first[axis:]), one_dtype(arrays)


@op(_stack_shape)
def stack(e: Engine, arrays: Movables, axis: int = 0) -> Traced:
    """A list of arrays of one shape, along a new axis."""
    return np.stack(arrays, axis), lambda e, g: [*map(np.asarray, np.moveaxis(g, axis, 0))]


def _lengths(total: int, sizes: int | Sequence[int]) -> list[int]:
    if isinstance(sizes, list | tuple):
        lengths = integers("each of sizes", sizes)
        if not lengths or min(lengths) < 0 or sum(lengths) != total:
            raise ValueError(f"sizes {sizes} must add up to the axis's length, {total}")
        return lengths
    if (size := integer("sizes", sizes)) < 1:
        raise ValueError(f"a size must be at least 1, got {size}")
    return [min(size, total - start) for start in range(0, max(total, 1), size)]


def _split_shape(x: Shaped, sizes: int | Sequence[int], axis: int) -> list[Inferred]:
    axis = one_axis(axis, x.shape)
    return [(_resized(x.shape, axis, n), x.dtype) for n in _lengths(x.shape[axis], sizes)]


@op(_split_shape, is_view=True)
def split(e: Engine, x: Movable, sizes: int | Sequence[int], axis: int = 0) -> Traced:
    """A tuple of pieces. As in PyTorch, `sizes` lists their lengths, or is the length of each."""
    pieces = _pieces(x, _lengths(x.shape[axis], sizes), axis)
    shapes = [piece.shape for piece in pieces]

    def gradient(e: Engine, gs: Any) -> Array:
        pairs = zip(gs, shapes, strict=True)
        return np.concatenate([np.zeros(s, FLOAT32) if g is None else g for g, s in pairs], axis)

    return tuple(pieces), (gradient,)
