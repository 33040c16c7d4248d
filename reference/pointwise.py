"""Elementwise recipes that PyTorch has as single ops, for `verify.exact` to run in one pass.

Each has the operand that its in-place form overwrites first.
"""

from typing import Any

from samebits.reference.engines.base import Engine, formula
from samebits.reference.native.compiler import inline


@formula()
def add(e: Engine, a: Any, b: Any) -> Any:
    return e.add(a, b)


@formula()
def mul(e: Engine, a: Any, b: Any) -> Any:
    return e.mul(a, b)


@formula()
def div(e: Engine, a: Any, b: Any) -> Any:
    return e.div(a, b)


@formula(constants=1)
def add_scaled(e: Engine, a: Any, b: Any, alpha: Any) -> Any:
    return e.fma(alpha, b, a)


@inline
def _add_product(e: Engine, x: Any, a: Any, b: Any, value: Any) -> Any:
    return e.fma(e.mul(value, a), b, x)


@formula(constants=1)
def add_product(e: Engine, x: Any, a: Any, b: Any, value: Any) -> Any:
    return _add_product(e, x, a, b, value)


@formula(constants=1)
def add_quotient(e: Engine, x: Any, a: Any, b: Any, value: Any) -> Any:
    return e.fma(value, e.div(a, b), x)


@inline
def _lerp(e: Engine, start: Any, end: Any, weight: Any) -> Any:
    """From the nearer end, so that weights of 0 and 1 give the ends themselves."""
    is_early = e.less(e.abs(weight), e.constant(0.5))
    share = e.where(is_early, weight, e.sub(weight, e.constant(1.0)))
    return e.fma(share, e.sub(end, start), e.where(is_early, start, end))


@formula()
def lerp(e: Engine, start: Any, end: Any, weight: Any) -> Any:
    return _lerp(e, start, end, weight)


@formula()
def clamp(e: Engine, x: Any, low: Any, high: Any) -> Any:
    return e.minimum(e.maximum(x, low), high)


@formula(constants=1)
def threshold_gradient(e: Engine, g: Any, x: Any, threshold: Any) -> Any:
    return e.where(e.less_equal(x, threshold), e.constant(0.0), g)


# PyTorch keeps only the result y of the next three, so `ops.slopes` cannot serve.
@formula()
def tanh_gradient(e: Engine, g: Any, y: Any) -> Any:
    return e.mul(g, e.fma(e.neg(y), y, e.constant(1.0)))


@formula()
def sigmoid_gradient(e: Engine, g: Any, y: Any) -> Any:
    return e.mul(g, e.fma(e.neg(y), y, y))


@formula()
def log_softmax_gradient(e: Engine, g: Any, exp_y: Any, g_total: Any) -> Any:
    return e.fma(e.neg(exp_y), g_total, g)


# These round as torch.optim's unfused Adam does, op by op.
@formula(constants=3, results=2)
def adam_moments(e: Engine, m: Any, v: Any, g: Any, take_m: Any, keep_v: Any, take_v: Any) -> Any:
    return _lerp(e, m, g, take_m), _add_product(e, e.mul(v, keep_v), g, g, take_v)


@formula(constants=4)
def adam_step(
    e: Engine, p: Any, m: Any, v: Any, keep: Any, root_correction: Any, eps: Any, rate: Any
) -> Any:
    spread = e.add(e.div(e.sqrt(v), root_correction), eps)
    return e.fma(e.neg(rate), e.div(m, spread), e.mul(p, keep))
