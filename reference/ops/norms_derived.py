"""The norms in the form that PyTorch's ops have, which only `exact()` needs.

PyTorch saves each row's mean and inverse standard deviation, and its backward ops start from those.
`wanted` says which of the gradients of x, the weight and the bias to compute.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from samebits.reference.engines.base import Axes, Engine, kept_shape
from samebits.reference.engines.fusion import replaceable
from samebits.reference.native.memory import Array
from samebits.reference.ops.norms import affine, input_vjp, normalise, unit_value, weight_vjp
from samebits.reference.ops.op import internal
from samebits.reference.ops.reductions_derived import vector_norm
from samebits.reference.ops.reductions_moments import count_of

Gradients: TypeAlias = tuple[Array | None, Array | None, Array | None]


@internal
def native_norm(
    e: Engine, x: Array, weight: Array | None, bias: Array | None, axes: Axes, eps: float
) -> tuple[Array, Array, Array]:
    """The result, the mean, and the inverse standard deviation.

    Layer norm has [rows, columns] and the axes (1,). Batch norm has [batch, channels, rest], the
    axes (0, 2), and a weight and a bias of [channels, 1].
    """
    y, (prescale, rough, fine, inverse, scale) = normalise(
        e, x, axes, True, weight, bias, e.constant(eps)
    )
    return y, e.div(e.add(rough, fine), prescale), e.mul(inverse, scale)


def _statistics(e: Engine, x: Array, axes: Axes, mean: Array, inverse: Array) -> Array:
    """As `normalise` saves them. At a large offset the mean is too coarse, so it is refined."""
    saved = np.ones((5, *kept_shape(x.shape, axes)), e.dtype)
    saved[1], saved[3] = mean.reshape(saved.shape[1:]), inverse.reshape(saved.shape[1:])
    saved[2] = _mean_left(e, x, axes, saved[1])
    return saved


@replaceable("norm.mean_left")
def _mean_left(e: Engine, x: Array, axes: Axes, mean: Array) -> Array:
    return e.div(e.sum(e.sub(x, mean), axes), count_of(e, x, axes))


@internal
def native_norm_backward(
    e: Engine,
    g: Array,
    x: Array,
    weight: Array | None,
    mean: Array,
    inverse: Array,
    axes: Axes,
    wanted: Sequence[bool],
) -> Gradients:
    return _gradients(e, g, x, weight, mean, inverse, axes, wanted)


@replaceable("norm.gradients")
def _gradients(
    e: Engine,
    g: Array,
    x: Array,
    weight: Array | None,
    mean: Array,
    inverse: Array,
    axes: Axes,
    wanted: Sequence[bool],
) -> Gradients:
    saved = _statistics(e, x, axes, mean, inverse)
    return (
        input_vjp(e, x, axes, True, weight, saved, g) if wanted[0] else None,
        weight_vjp(e, x, axes, saved, g) if wanted[1] else None,
        e.sum(g, (0,) if x.ndim == 2 else axes) if wanted[2] else None,
    )


def _by_group(x: Array, groups: int) -> Array:
    return x.reshape(len(x) * groups, math.prod(x.shape[1:]) // groups)


@internal
def group_norm(
    e: Engine, x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> tuple[Array, Array, Array]:
    """As `native_norm` for a batch, where a row is one sample's group of adjacent channels."""
    unit, mean, inverse = native_norm(e, _by_group(x, groups), None, None, (1,), eps)
    return affine(e, unit.reshape(x.shape), weight, bias), mean, inverse


@internal
def group_norm_backward(
    e: Engine,
    g: Array,
    x: Array,
    weight: Array | None,
    mean: Array,
    inverse: Array,
    groups: int,
    wanted: Sequence[bool],
) -> Gradients:
    rows = _by_group(x, groups)
    saved = _statistics(e, rows, (1,), mean, inverse)
    weighted = affine(e, g, weight, None).reshape(rows.shape)
    unit = e.run(unit_value, rows, *saved[:4]).reshape(x.shape)
    return (
        input_vjp(e, rows, (1,), True, None, saved, weighted).reshape(x.shape)
        if wanted[0]
        else None,
        e.sum(e.mul(g, unit), (0, 2)) if wanted[1] else None,
        e.sum(g, (0, 2)) if wanted[2] else None,
    )


@internal
def weight_norm(e: Engine, direction: Array, length: Array, axes: Axes) -> tuple[Array, Array]:
    """`direction` scaled to the Euclidean norm `length` over the axes, and its own norm."""
    norm = vector_norm(e, direction, axes, 2)
    return e.mul(direction, e.div(length.reshape(norm.shape), norm)), norm


@internal
def weight_norm_backward(
    e: Engine, g: Array, direction: Array, length: Array, norm: Array, axes: Axes
) -> tuple[Array, Array]:
    """The gradients of the direction and of the length."""
    unit = e.div(direction, norm)
    along = e.sum(e.mul(g, unit), axes)
    return e.mul(e.fma(e.neg(unit), along, g), e.div(length, norm)), along
