"""Adapters for softmax, log_softmax and logsumexp."""

import numpy as np

from samebits.reference import engines, ops
from samebits.reference.native.memory import Array
from samebits.reference.ops.softmax import (
    log_softmax_backward,
    logcumsumexp,
    safe_softmax,
    softmax_backward,
)
from samebits.verify.pytorch.bridge.mapping import Dims, Real, axes_of, maps
from samebits.verify.pytorch.bridge.small_dry_run import shrunk_layouts


@maps("_softmax", ignores=["half_to_float"], layouts=shrunk_layouts)
def _softmax(x: Real, /, dim: int) -> Array:
    return ops.softmax(np.atleast_1d(x), dim)


@maps("_safe_softmax", layouts=shrunk_layouts)
def _safe_softmax(x: Real, /, dim: int) -> Array:
    x = np.atleast_1d(x)
    return safe_softmax(engines.current(), x, dim % x.ndim)


@maps("_softmax_backward_data", ignores=["input_dtype"], layouts=shrunk_layouts)
def _softmax_backward(g: Real, y: Real, /, dim: int) -> Array:
    g, y = np.broadcast_arrays(*np.atleast_1d(g, y))
    return softmax_backward(engines.current(), g, y, dim % y.ndim)


@maps("_log_softmax", ignores=["half_to_float"], layouts=shrunk_layouts)
def _log_softmax(x: Real, /, dim: int) -> Array:
    return ops.log_softmax(np.atleast_1d(x), dim)


@maps(
    "_log_softmax_backward_data", ignores=["input_dtype"], layouts=shrunk_layouts, is_traceable=True
)
def _log_softmax_backward(g: Real, y: Real, /, dim: int) -> Array:
    return log_softmax_backward(engines.current(), g, y, axes_of(g, dim))


@maps("logsumexp")
def _logsumexp(x: Real, /, dim: Dims) -> Array:
    return ops.logsumexp(x, axes_of(x, dim))


@maps("logcumsumexp", "_logcumsumexp")
def _logcumsumexp(x: Real, /, dim: int) -> Array:
    return logcumsumexp(engines.current(), np.atleast_1d(x), dim)
