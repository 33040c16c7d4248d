"""Distances between rows."""

import math
from typing import Any

import numpy as np

from samebits.reference import ops
from samebits.verify.pytorch.bridge.aten.functions import power
from samebits.verify.pytorch.bridge.aten.reductions import vector_norm
from samebits.verify.pytorch.bridge.mapping import Real, constant, maps


def _gaps(a: Any, b: Any) -> Any:
    """[..., rows of a, rows of b, features]."""
    return ops.sub(a[..., :, None, :], b[..., None, :, :])


@maps("_cdist_forward", ignores=["compute_mode"])
def _cdist(a: Real, b: Real, /, p: float) -> Any:
    gaps = _gaps(a, b)
    return vector_norm(gaps, p, -1) if gaps.size else constant(0)


@maps("_cdist_backward")
def _cdist_backward(g: Real, a: Real, b: Real, p: float, distances: Real, /) -> Any:
    gaps, distances = _gaps(a, b), distances[..., None]
    size = ops.abs(gaps)
    if p == 0 or not gaps.size:
        return constant(0)
    if math.isinf(p):
        slope = ops.where(ops.equal(size, distances), 1, np.float32(0))
    else:
        slope = power(ops.div(size, distances), constant(p - 1))
    shares = ops.where(ops.equal(size, 0), 0, ops.mul(np.copysign(slope, gaps), g[..., None]))
    return ops.sum(shares, -2)


@maps("_pdist_forward")
def _pdist(x: Real, /, p: float) -> Any:
    distances = np.broadcast_to(_cdist(x, x, p), (len(x), len(x)))
    return distances[np.triu_indices(len(x), 1)]


@maps("_pdist_backward")
def _pdist_backward(g: Real, x: Real, p: float, distances: Real, /) -> Any:
    def square(pairs: Any) -> Any:
        whole, (i, j) = np.zeros((len(x), len(x)), np.float32), np.triu_indices(len(x), 1)
        whole[i, j] = whole[j, i] = pairs
        return whole

    return _cdist_backward(square(g), x, x, p, square(distances))
