"""Ops that read or add at given indices. Terms that meet are added in the order of the indices."""

import math

import numpy as np

from samebits.reference.dtypes import FLOAT32, INT64
from samebits.reference.engines.base import NEGATIVE_ZERO, Engine
from samebits.reference.native.memory import Array
from samebits.reference.ops.op import (
    Indices,
    Inferred,
    Movable,
    Operand,
    Shape,
    Shaped,
    Traced,
    op,
)
from samebits.reference.ops.rules import one_axis


def _add_at(e: Engine, target: Array, rows: Array, terms: Array) -> Array:
    """`terms` has the shape of `rows`, followed by that of one row of the contiguous target."""
    width = math.prod(terms.shape[rows.ndim :])
    source = np.ascontiguousarray(terms).reshape(rows.size, width)
    e.scatter_add(target, np.ascontiguousarray(rows), source)
    return target


def scattered(e: Engine, shape: Shape, rows: Array, terms: Array) -> Array:
    """The terms added onto +0. If they have the shape of `rows`, those are flat positions."""
    return _add_at(e, np.zeros(shape, FLOAT32), rows, terms)


def _require_within(name: str, indices: Array, length: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < length:
        place = np.argwhere((indices < 0) | (indices >= length))[0].tolist()
        raise ValueError(
            f"{name}: index {indices[tuple(place)]} at {place} is outside a length of {length}"
        )


def _flat_positions(name: str, shape: Shape, indices: Array, axis: int) -> Array:
    _require_within(name, indices, shape[axis])
    coordinates: list[Array] = list(np.indices(indices.shape, INT64, sparse=True))
    coordinates[axis] = indices
    return np.asarray(sum(c * math.prod(shape[a + 1 :]) for a, c in enumerate(coordinates)))


def _gather_shape(x: Shaped, indices: Shaped, axis: int) -> Inferred:
    axis = one_axis(axis, x.shape)
    if len(indices.shape) != len(x.shape) or any(
        length > x.shape[a] for a, length in enumerate(indices.shape) if a != axis
    ):
        raise ValueError(
            f"indices need the rank of x, and outside axis {axis} no greater lengths; "
            f"got {indices.shape} for {x.shape}"
        )
    return indices.shape, x.dtype


@op(_gather_shape)
def gather(e: Engine, x: Movable, indices: Indices, axis: int = -1) -> Traced:
    """As in PyTorch: along the last axis, y[i, j] = x[i, indices[i, j]]."""
    shape, positions = x.shape, _flat_positions("gather", x.shape, indices, axis)
    return x.take(positions), (lambda e, g: scattered(e, shape, positions, g), None)


def _scatter_add_shape(x: Shaped, indices: Shaped, source: Shaped, axis: int) -> Inferred:
    if _gather_shape(x, indices, axis)[0] != source.shape:
        raise ValueError(f"indices have shape {indices.shape}, and source {source.shape}")
    return x.shape, FLOAT32


@op(_scatter_add_shape)
def scatter_add(e: Engine, x: Operand, indices: Indices, source: Operand, axis: int = -1) -> Traced:
    """A copy of x to which, along the last axis, source[i, j] is added at [i, indices[i, j]]."""
    positions = _flat_positions("scatter_add", x.shape, indices, axis)
    y = _add_at(e, e.add(x, NEGATIVE_ZERO), positions, source)
    return y, (lambda e, g: g, None, lambda e, g: g.take(positions))


def _embedding_shape(table: Shaped, indices: Shaped) -> Inferred:
    if not table.shape:
        raise ValueError("the table needs an axis of rows")
    return indices.shape + table.shape[1:], table.dtype


@op(_embedding_shape)
def embedding(e: Engine, table: Movable, indices: Indices) -> Traced:
    """`table[indices]`: one row for each index."""
    shape = table.shape
    _require_within("embedding", indices, shape[0])
    rows = table[indices.reshape(-1)].reshape(indices.shape + shape[1:])
    return rows, (lambda e, g: scattered(e, shape, indices, g), None)
