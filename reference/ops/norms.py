"""Layer, RMS and batch normalisation."""

import math

import numpy as np

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import Axes, Engine, formula
from samebits.reference.engines.fusion import replaceable
from samebits.reference.native.fpmode import in_default_mode
from samebits.reference.native.memory import Array
from samebits.reference.ops.op import Inferred, Operand, Shaped, Traced, op
from samebits.reference.ops.reductions_moments import (
    Centred,
    Scaled,
    count_of,
    scale_for,
    unscaled_mean,
)
from samebits.reference.tape import Vjp
from samebits.reference.validation import number

_LARGEST_EPS = 1e38


@formula()
def _plus_eps(e: Engine, squares: Array, count: Array, eps: Array, scale: Array) -> Array:
    return e.fma(e.mul(eps, scale), scale, e.div(squares, count))


@formula()
def _input_gradient(
    e: Engine, h: Array, h_mean: Array, unit: Array, projection: Array, inverse: Array, scale: Array
) -> Array:
    return e.mul(e.mul(e.fma(e.neg(unit), projection, e.sub(h, h_mean)), inverse), scale)


@formula()
def unit_value(
    e: Engine, x: Array, prescale: Array, rough: Array, fine: Array, inverse: Array
) -> Array:
    """The normalised value: x, centred or not, over its root mean square."""
    return e.mul(e.sub(e.sub(e.mul(x, prescale), rough), fine), inverse)


_unit_of, _variance_of = unit_value.function, unscaled_mean.function


def _statistics(e: Engine, x: Array, axes: Axes, is_centred: bool, eps: Array) -> Array:
    """The last four operands of `unit_value`, and then `scale`, stacked.

    The root mean square, with eps, is 1 / (inverse * scale).
    """
    floor = e.sqrt(eps)
    rows = Centred(e, x, axes, floor) if is_centred else Scaled(e, x, axes, floor)
    scale, means = rows.scale, [np.zeros_like(rows.scale)] * 2
    if isinstance(rows, Centred):
        # A constant row is all zeros by now. At a huge row's scale its eps would underflow.
        scale, means = e.where(rows.is_constant, scale_for(floor), scale), [rows.rough, rows.fine]
    inverse = e.rsqrt(e.run(_plus_eps, rows.squares, count_of(e, x, axes), eps, scale))
    return np.stack([rows.scale, *means, inverse, scale])


@replaceable("norm")
def normalise(
    e: Engine,
    x: Array,
    axes: Axes,
    is_centred: bool,
    weight: Array | None,
    bias: Array | None,
    eps: Array,
) -> tuple[Array, Array]:
    """The result, and the statistics from which the gradients recompute the normalised values."""
    saved = _statistics(e, x, axes, is_centred, eps)
    return affine(e, e.run(unit_value, x, *saved[:4]), weight, bias), saved


@replaceable("norm.input_vjp")
def input_vjp(
    e: Engine, x: Array, axes: Axes, is_centred: bool, weight: Array | None, saved: Array, g: Array
) -> Array:
    unit, count = e.run(unit_value, x, *saved[:4]), count_of(e, g, axes)
    h = affine(e, g, weight, None)
    h_mean = e.div(e.sum(h, axes), count) if is_centred else e.constant(0)
    projection = e.div(e.sum(e.mul(h, unit), axes), count)
    return e.run(_input_gradient, h, h_mean, unit, projection, *saved[3:])


@formula()
def _weight_term(
    e: Engine, g: Array, x: Array, prescale: Array, rough: Array, fine: Array, inverse: Array
) -> Array:
    return e.mul(g, _unit_of(e, x, prescale, rough, fine, inverse))


@replaceable("norm.weight_vjp")
def weight_vjp(e: Engine, x: Array, axes: Axes, saved: Array, g: Array) -> Array:
    """Summed over what shares a weight: a layer's rows, or each channel of a batch."""
    terms = e.run(_weight_term, g, x, *saved[:4])
    return e.sum(terms, tuple(range(x.ndim - 1)) if axes == (x.ndim - 1,) else axes)


def _normalised(
    e: Engine,
    x: Array,
    axes: Axes,
    is_centred: bool,
    weight: Array | None,
    bias: Array | None,
    eps: float,
) -> tuple[Array, Vjp, Vjp]:
    """The result, and the vjps of x and the weight."""
    y, saved = normalise(e, x, axes, is_centred, weight, bias, _eps(e, eps))
    return (
        y,
        lambda e, g: input_vjp(e, x, axes, is_centred, weight, saved, g),
        lambda e, g: weight_vjp(e, x, axes, saved, g),
    )


def affine(e: Engine, unit: Array, weight: Array | None, bias: Array | None) -> Array:
    if weight is None:
        return unit if bias is None else e.add(unit, bias)
    return e.mul(unit, weight) if bias is None else e.fma(unit, weight, bias)


def _require_vectors(x: Shaped, axis: int, **vectors: Shaped | None) -> None:
    for name, vector in vectors.items():
        if vector is not None and vector.shape != (x.shape[axis],):
            raise ValueError(
                f"{name} must have shape ({x.shape[axis]},) for x of {x.shape}, got {vector.shape}"
            )


def _layer_norm_shape(
    x: Shaped, weight: Shaped | None, bias: Shaped | None, eps: float
) -> Inferred:
    if not x.shape:
        raise ValueError("x needs an axis to normalise")
    _require_vectors(x, -1, weight=weight, bias=bias)
    number("eps", eps, 0, _LARGEST_EPS)
    return x.shape, FLOAT32


def _eps(e: Engine, eps: float) -> Array:
    return e.constant(number("eps", eps))


@op(_layer_norm_shape)
def layer_norm(
    e: Engine, x: Operand, weight: Operand = None, bias: Operand = None, eps: float = 1e-5
) -> Traced:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis."""
    y, of_x, of_weight = _normalised(e, x, (x.ndim - 1,), True, weight, bias, eps)
    return y, (of_x, of_weight, lambda e, g: g)


@op(lambda x, weight, eps: _layer_norm_shape(x, weight, None, eps))
def rms_norm(e: Engine, x: Operand, weight: Operand = None, eps: float = 1e-6) -> Traced:
    """x / sqrt(mean(x * x) + eps) * weight, over the last axis."""
    y, of_x, of_weight = _normalised(e, x, (x.ndim - 1,), False, weight, None, eps)
    return y, (of_x, of_weight)


def _require_channels(x: Shaped, **vectors: Shaped | None) -> None:
    if len(x.shape) < 2:
        raise ValueError(f"x must be [batch, channels, ...], got {x.shape}")
    _require_vectors(x, 1, **vectors)


def _batch_norm_shape(
    x: Shaped,
    weight: Shaped | None,
    bias: Shaped | None,
    mean: Shaped | None,
    var: Shaped | None,
    eps: float,
) -> Inferred:
    _require_channels(x, weight=weight, bias=bias, mean=mean, var=var)
    if (mean is None) != (var is None):
        raise ValueError("mean and var go together: give both or neither")
    if mean is None and _channel_size(x) == 1:
        raise ValueError(f"the batch's own statistics need two values a channel, got {x.shape}")
    number("eps", eps, 0, _LARGEST_EPS)
    return x.shape, FLOAT32


def _all_but_channels(x: Array) -> Axes:
    return (0, *range(2, x.ndim))


def _channel_sums(e: Engine, x: Array) -> Array:
    return e.sum(x, _all_but_channels(x)).reshape(x.shape[1])


@formula()
def _shifted_and_scaled(e: Engine, x: Array, mean: Array, inverse: Array) -> Array:
    return e.mul(e.sub(x, mean), inverse)


def _with_given_statistics(
    e: Engine,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    var: Array,
    eps: float,
) -> Traced:
    inverse = e.rsqrt(e.add(var, _eps(e, eps)))
    unit = e.run(_shifted_and_scaled, x, mean, inverse)
    derivative = affine(e, inverse, weight, None)

    def of_var(e: Engine, g: Array) -> Array:
        factor = e.mul(e.mul(derivative, inverse), e.constant(-0.5))
        return _channel_sums(e, e.mul(e.mul(g, unit), factor))

    return affine(e, unit, weight, bias), (
        lambda e, g: e.mul(g, derivative),
        lambda e, g: _channel_sums(e, e.mul(g, unit)),
        _channel_sums,
        lambda e, g: _channel_sums(e, e.mul(g, e.neg(derivative))),
        of_var,
    )


@op(_batch_norm_shape)
def batch_norm(
    e: Engine,
    x: Operand,
    weight: Operand = None,
    bias: Operand = None,
    mean: Operand = None,
    var: Operand = None,
    eps: float = 1e-5,
) -> Traced:
    """Normalise each channel of [batch, channels, ...], by `mean` and `var` or by the batch's own.

    It changes no operand: `running_stats` gives the next mean and var.
    """
    weight, bias, mean, var = (
        None if vector is None else vector.reshape(x.shape[1], *[1] * (x.ndim - 2))
        for vector in (weight, bias, mean, var)
    )
    if mean is None:
        y, of_x, of_weight = _normalised(e, x, _all_but_channels(x), True, weight, bias, eps)
        return y, (of_x, lambda e, g: of_weight(e, g).reshape(-1), _channel_sums, None, None)
    return _with_given_statistics(e, x, weight, bias, mean, var, eps)


def _channel_size(x: Shaped) -> int:
    return x.shape[0] * math.prod(x.shape[2:])


def _running_stats_shape(x: Shaped, mean: Shaped, var: Shaped, momentum: float) -> list[Inferred]:
    _require_channels(x, mean=mean, var=var)
    if _channel_size(x) < 2:
        raise ValueError(f"a variance needs two values for each channel, got x of {x.shape}")
    number("momentum", momentum, 0, 1)
    return [(mean.shape, FLOAT32)] * 2


@op(_running_stats_shape)
def running_stats(
    e: Engine, x: Operand, mean: Operand, var: Operand, momentum: float = 0.1
) -> Traced:
    """batch_norm's next (mean, var): moved by `momentum` toward the batch's. No gradient flows."""
    share, moved = number("momentum", momentum), (mean.copy(), var.copy())
    numbers = _channel_size(x) - 1, share, in_default_mode(lambda: 1 - share)
    e.update(_moved_statistics, *moved, *_channel_moments(e, x), *map(e.constant, numbers))
    return moved, (None, None, None)


@replaceable("norm.moments")
def _channel_moments(e: Engine, x: Array) -> Array:
    """Each channel's scale, rough and fine mean, and sum of squares, as in `Centred`."""
    rows = Centred(e, x, _all_but_channels(x), e.constant(0))
    return np.stack([rows.scale, rows.rough, rows.fine, rows.squares]).reshape(4, x.shape[1])


@formula(constants=3, results=2)
def _moved_statistics(
    e: Engine,
    mean: Array,
    var: Array,
    scale: Array,
    rough: Array,
    fine: Array,
    squares: Array,
    count: Array,
    take: Array,
    keep: Array,
) -> tuple[Array, Array]:
    is_infinite = e.equal(e.abs(rough), e.constant(math.inf))
    new_mean = e.where(is_infinite, rough, e.div(e.add(rough, fine), scale))
    new_var = _variance_of(e, squares, count, scale)
    return e.fma(take, new_mean, e.mul(keep, mean)), e.fma(take, new_var, e.mul(keep, var))
