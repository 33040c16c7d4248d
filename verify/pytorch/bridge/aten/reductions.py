"""Sums, extremes, norms and scans."""

import math
from typing import Any

import numpy as np

from samebits.reference import ops
from samebits.reference.ops.axes import Reduced
from samebits.verify.pytorch.bridge.aten.arithmetic import is_nan
from samebits.verify.pytorch.bridge.aten.functions import power
from samebits.verify.pytorch.bridge.mapping import Dims, Real, axes_of, constant, maps


@maps("sum")
def _sum(x: Real, /, dim: Dims = None) -> Any:
    return ops.sum(x, axes_of(x, dim))


@maps("nansum")
def _nansum(x: Real, /, dim: Dims) -> Any:
    return _sum(ops.where(is_nan(x), 0, x), dim)


@maps("trace")
def _trace(x: Real, /) -> Any:
    return ops.sum(x.diagonal())


@maps("mean")
def _mean(x: Real, /, dim: Dims = None) -> Any:
    return ops.mean(x, axes_of(x, dim))


@maps("logsumexp")
def _logsumexp(x: Real, /, dim: Dims) -> Any:
    return ops.logsumexp(x, axes_of(x, dim))


@maps("amax", "max.default", "max.unary_out")
def _amax(x: Real, /, dim: Dims = None) -> Any:
    return ops.max(x, axes_of(x, dim))


@maps("amin", "min.default", "min.unary_out")
def _amin(x: Real, /, dim: Dims = None) -> Any:
    return ops.min(x, axes_of(x, dim))


@maps("aminmax")
def _aminmax(x: Real, /, dim: Dims = None) -> Any:
    return _amin(x, dim), _amax(x, dim)


@maps("argmax")
def _argmax(x: Real, /, dim: Dims) -> Any:
    return ops.argmax(x, axes_of(x, dim))


@maps("argmin")
def _argmin(x: Real, /, dim: Dims) -> Any:
    return ops.argmin(x, axes_of(x, dim))


@maps("max.dim", "max.dim_max")
def _max_and_place(x: Real, /, dim: int) -> Any:
    return _amax(x, dim), _argmax(x, dim)


@maps("min.dim", "min.dim_min")
def _min_and_place(x: Real, /, dim: int) -> Any:
    return _amin(x, dim), _argmin(x, dim)


@maps("var")
def _var(x: Real, /, dim: Dims, correction: float | None) -> Any:
    axes, correction = axes_of(x, dim), 1 if correction is None else correction
    if correction >= 0 and correction == int(correction):
        return ops.var(x, axes, correction=int(correction))
    count = math.prod([x.shape[axis] for axis in axes])
    return ops.div(ops.mul(ops.var(x, axes, correction=0), count), max(count - correction, 0))


@maps("std")
def _std(x: Real, /, dim: Dims, correction: float | None) -> Any:
    return ops.sqrt(_var(x, dim, correction))


@maps("var_mean")
def _var_mean(x: Real, /, dim: Dims, correction: float | None) -> Any:
    return _var(x, dim, correction), _mean(x, dim)


@maps("std_mean")
def _std_mean(x: Real, /, dim: Dims, correction: float | None) -> Any:
    return _std(x, dim, correction), _mean(x, dim)


@maps("linalg_vector_norm", "norm")
def vector_norm(x: Real, order: float | None, /, dim: Dims = None) -> Any:
    axes = axes_of(x, dim)
    if order is None or order == 2:
        return ops.norm(x, axes)
    if math.isinf(order):
        return (ops.max if order > 0 else ops.min)(ops.abs(x), axes)
    total = _power_sum(x, order, dim)
    return total if order == 0 else power(total, constant(1 / order))


@maps("linalg__powsum")
def _power_sum(x: Real, order: float, /, dim: Dims) -> Any:
    if order == 0:
        return ops.cast(np.asarray(ops.not_equal(x, 0).sum(axes_of(x, dim))), np.float32)
    return _sum(power(ops.abs(x), constant(order)), dim)


@maps("cumsum")
def _cumsum(x: Real, /, dim: int) -> Any:
    return ops.cumsum(np.atleast_1d(x), dim)


def _scan(combine: Any, x: Any, dim: int) -> Any:
    """Each level combines every element with the one a power of two before it."""
    y = np.moveaxis(np.atleast_1d(x), dim, 0).copy()
    for level in range((len(y) - 1).bit_length()):
        y[1 << level :] = combine(y[: -(1 << level)], y[1 << level :])
    return np.moveaxis(y, 0, dim)


@maps("cumprod")
def _cumprod(x: Real, /, dim: int) -> Any:
    return _scan(ops.mul, x, dim)


@maps("logcumsumexp", "_logcumsumexp")
def _logcumsumexp(x: Real, /, dim: int) -> Any:
    return _scan(lambda a, b: ops.logsumexp(np.stack([a, b]), 0), x, dim)


@maps("prod")
def _prod(x: Real, /, dim: Dims = None) -> Any:
    """Adjacent pairs, level by level, as in `sum`."""
    rows = Reduced(x.shape, axes_of(x, dim), False).rows(x)
    while rows.shape[1] != 1:
        filler = np.ones((len(rows), rows.shape[1] % 2 if rows.shape[1] else 2), np.float32)
        rows = np.concatenate([rows, filler], axis=1)
        rows = ops.mul(rows[:, ::2], rows[:, 1::2])
    return rows


@maps("histc")
def _histc(x: Real, bins: int, low: Real, high: Real, /) -> Any:
    if ops.equal(low, high) and x.size:
        low, high = ops.min(x), ops.max(x)
    if ops.equal(low, high):
        low, high = ops.sub(low, 1), ops.add(high, 1)
    if not ops.less(width := ops.sub(high, low), np.inf) or ops.less(width, 0):
        raise RuntimeError(f"torch.histc: range of [{low}, {high}] is not finite and ascending")
    inside = x[ops.greater_equal(x, low) & ops.less_equal(x, high)]
    places = ops.cast(ops.div(ops.mul(ops.sub(inside, low), bins), width), np.int64)
    return np.bincount(np.minimum(places, bins - 1), minlength=bins)
