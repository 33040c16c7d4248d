"""Adapters for sums, extremes, variances, vector norms and scans."""

from collections.abc import Callable

import numpy as np

from samebits.reference import engines, ops
from samebits.reference.engines.base import Axes
from samebits.reference.native.memory import Array
from samebits.reference.ops import reductions_derived as derived
from samebits.verify.pytorch.bridge.mapping import Dims, Real, axes_of, maps
from samebits.verify.pytorch.bridge.small_dry_run import shrunk_layouts


def _map_reduction(
    reduce: Callable[[Array, Axes], Array], *names: str, is_traceable: bool = False
) -> Callable[..., Array]:
    @maps(*names, layouts=shrunk_layouts, is_traceable=is_traceable)
    def adapter(x: Real, /, dim: Dims = None) -> Array:
        return reduce(x, axes_of(x, dim))

    return adapter


_map_reduction(ops.sum, "sum", is_traceable=True)
_map_reduction(lambda x, axes: derived.nansum(engines.current(), x, axes), "nansum")
_map_reduction(lambda x, axes: derived.prod(engines.current(), x, axes), "prod")
_mean = _map_reduction(ops.mean, "mean", is_traceable=True)
_amax = _map_reduction(ops.max, "amax", "max.default", "max.unary_out")
_amin = _map_reduction(ops.min, "amin", "min.default", "min.unary_out")
_argmax = _map_reduction(ops.argmax, "argmax")
_argmin = _map_reduction(ops.argmin, "argmin")


@maps("trace")
def _trace(x: Real, /) -> Array:
    return ops.sum(x.diagonal())


@maps("aminmax")
def _aminmax(x: Real, /, dim: Dims = None) -> tuple[Array, Array]:
    return _amin(x, dim), _amax(x, dim)


@maps("max.dim", "max.dim_max")
def _max_and_index(x: Real, /, dim: int) -> tuple[Array, Array]:
    return _amax(x, dim), _argmax(x, dim)


@maps("min.dim", "min.dim_min")
def _min_and_index(x: Real, /, dim: int) -> tuple[Array, Array]:
    return _amin(x, dim), _argmin(x, dim)


def _correction(given: float | None) -> float:
    return 1 if given is None else given


@maps("var")
def _var(x: Real, /, dim: Dims, correction: float | None) -> Array:
    return derived.variance(engines.current(), x, axes_of(x, dim), _correction(correction))


@maps("std")
def _std(x: Real, /, dim: Dims, correction: float | None) -> Array:
    return derived.std(engines.current(), x, axes_of(x, dim), _correction(correction))


@maps("var_mean")
def _var_mean(x: Real, /, dim: Dims, correction: float | None) -> tuple[Array, Array]:
    return _var(x, dim, correction), _mean(x, dim)


@maps("std_mean")
def _std_mean(x: Real, /, dim: Dims, correction: float | None) -> tuple[Array, Array]:
    return _std(x, dim, correction), _mean(x, dim)


@maps("linalg_vector_norm", "norm")
def _vector_norm(x: Real, order: float | None, /, dim: Dims = None) -> Array:
    return derived.vector_norm(engines.current(), x, axes_of(x, dim), 2 if order is None else order)


@maps("linalg__powsum")
def _power_sum(x: Real, order: float, /, dim: Dims) -> Array:
    return derived.power_sum(engines.current(), x, axes_of(x, dim), order)


@maps("cumsum")
def _cumsum(x: Real, /, dim: int) -> Array:
    return ops.cumsum(np.atleast_1d(x), dim)


@maps("cumprod")
def _cumprod(x: Real, /, dim: int) -> Array:
    return derived.cumprod(engines.current(), np.atleast_1d(x), dim)


@maps("histc")
def _histc(x: Real, bins: int, low: Real, high: Real, /) -> Array:
    try:
        return derived.histc(engines.current(), x, low, high, bins)
    except ValueError as error:
        raise RuntimeError(f"torch.histc: {error}") from None
