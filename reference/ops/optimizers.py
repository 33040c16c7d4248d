"""The arithmetic of an optimizer's step, in two sets of recipes that round differently.

Those of `samebits.reference.optim` make one pass over a parameter and its state. Those named
`torch_*` serve PyTorch's fused optimizers under `exact()`. They round op by op as `torch.optim`'s
unfused code does, so that its single, foreach and fused forms give the same bits. Goldens hold the
bits of both sets, so neither can replace the other. docs/recipes.md has them side by side.
"""

import decimal
import math
from typing import NamedTuple

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import Engine, formula
from samebits.reference.native.compiler import inline
from samebits.reference.native.memory import Array
from samebits.reference.ops.arithmetic import add_scaled, addcdiv, addcmul, lerp
from samebits.reference.ops.op import internal

_lerp = lerp.function
_FIFTY_DIGITS = decimal.Context(50, decimal.ROUND_HALF_EVEN, Emin=-999, Emax=999, traps=[])


def whole_power(base: float, exponent: int) -> float:
    """By square and multiply, because `**` would call libm, which differs by platform."""
    result = 1.0
    while exponent:
        if exponent & 1:
            result *= base
        base, exponent = base * base, exponent >> 1
    return result


def _bias_correction(e: Engine, beta: float, step: int) -> float:
    """1 - beta**step. `whole_power` can be `step` ULP out, which only float32's rounding hides."""
    if e.dtype == FLOAT32:
        return 1 - whole_power(beta, step)
    return 1 - float(_FIFTY_DIGITS.power(decimal.Decimal.from_float(beta), step))


@inline
def _plus_scaled(e: Engine, base: Array, scale: Array, x: Array) -> Array:
    """base + scale * x, or exactly `base` if the scale is zero."""
    return e.where(e.equal(scale, e.constant(0.0)), base, e.fma(scale, x, base))


@formula(constants=2)
def sgd(e: Engine, p: Array, g: Array, lr: Array, decay: Array) -> Array:
    return e.sub(p, e.mul(lr, _plus_scaled(e, g, decay, p)))


@formula(constants=5, results=2)
def sgd_momentum(
    e: Engine,
    p: Array,
    v: Array,
    g: Array,
    lr: Array,
    decay: Array,
    keep: Array,
    take: Array,
    nesterov: Array,
) -> tuple[Array, Array]:
    """`nesterov` is the momentum with Nesterov's method, and otherwise zero."""
    g = _plus_scaled(e, g, decay, p)
    v = e.fma(take, g, e.mul(keep, v))
    direction = e.where(e.equal(nesterov, e.constant(0.0)), v, e.fma(nesterov, v, g))
    return e.sub(p, e.mul(lr, direction)), v


@formula(constants=9, results=3)
def adam(
    e: Engine,
    p: Array,
    m: Array,
    v: Array,
    g: Array,
    coupled: Array,
    decoupled: Array,
    keep_m: Array,
    take_m: Array,
    keep_v: Array,
    take_v: Array,
    eps: Array,
    rate: Array,
    root_correction: Array,
) -> tuple[Array, Array, Array]:
    g = _plus_scaled(e, g, coupled, p)
    m = e.fma(take_m, g, e.mul(keep_m, m))
    v = e.fma(e.mul(take_v, g), g, e.mul(keep_v, v))
    direction = e.div(m, e.fma(e.sqrt(v), root_correction, eps))
    return e.fma(e.neg(rate), direction, _plus_scaled(e, p, e.neg(decoupled), p)), m, v


@formula(constants=3, results=2)
def _torch_moments(
    e: Engine, m: Array, v: Array, g: Array, take_m: Array, keep_v: Array, take_v: Array
) -> tuple[Array, Array]:
    return _lerp(e, m, g, take_m), e.fma(e.mul(take_v, g), g, e.mul(v, keep_v))


@formula(constants=4)
def _torch_adam_move(
    e: Engine, p: Array, m: Array, v: Array, keep: Array, root: Array, eps: Array, rate: Array
) -> Array:
    denominator = e.add(e.div(e.sqrt(v), root), eps)
    return e.fma(e.neg(rate), e.div(m, denominator), e.mul(p, keep))


def _decayed(e: Engine, g: Array, p: Array, weight_decay: float) -> Array:
    return e.fma(e.constant(weight_decay), p, g) if weight_decay else g


@internal
def torch_adam(
    e: Engine,
    p: Array,
    g: Array,
    m: Array,
    v: Array,
    peak: Array | None = None,
    *,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    is_decoupled: bool,
) -> tuple[Array | None, ...]:
    """Overwrites and returns p, m, v and, for AMSGrad, `peak`: the largest v so far."""
    rate, root = lr / _bias_correction(e, beta1, step), math.sqrt(_bias_correction(e, beta2, step))
    constants = AdamConstants.of(e, lr, beta1, beta2, eps, weight_decay, is_decoupled, rate, root)
    torch_adam_with(e, constants, p, g, m, v, peak)
    return p, m, v, peak


class AdamConstants(NamedTuple):
    """What `torch_adam` derives from its settings, which many parameters can share."""

    coupled_decay: float
    of_moments: tuple[Array, ...]
    of_move: tuple[Array, ...]

    @classmethod
    def of(
        cls,
        e: Engine,
        lr: float,
        beta1: float,
        beta2: float,
        eps: float,
        weight_decay: float,
        is_decoupled: bool,
        rate: float,
        root: float,
    ) -> "AdamConstants":
        """`rate` is lr / (1 - beta1**step), and `root` is the square root of 1 - beta2**step."""
        keep, coupled = (1 - lr * weight_decay, 0) if is_decoupled else (1, weight_decay)
        of_moments = tuple(map(e.constant, (1 - beta1, beta2, 1 - beta2)))
        return cls(coupled, of_moments, tuple(map(e.constant, (keep, root, eps, rate))))


def torch_adam_with(
    e: Engine,
    constants: AdamConstants,
    p: Array,
    g: Array,
    m: Array,
    v: Array,
    peak: Array | None = None,
) -> None:
    e.update(
        _torch_moments, m, v, _decayed(e, g, p, constants.coupled_decay), *constants.of_moments
    )
    if peak is not None:
        peak[...] = e.maximum(peak, v)
    e.update(_torch_adam_move, p, m, v if peak is None else peak, *constants.of_move)


@internal
def torch_sgd(
    e: Engine,
    p: Array,
    g: Array,
    velocity: Array | None = None,
    *,
    lr: float,
    weight_decay: float,
    momentum: float,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
) -> tuple[Array, Array | None]:
    """Overwrites and returns p and the velocity."""
    g = _decayed(e, g, p, weight_decay)
    if velocity is not None:
        kept = e.mul(velocity, e.constant(momentum))
        velocity[...] = g if is_first_step else e.fma(e.constant(1 - dampening), g, kept)
        g = e.fma(e.constant(momentum), velocity, g) if nesterov else velocity
    e.update(add_scaled, p, g, e.constant(-lr))
    return p, velocity


@internal
def torch_adagrad(
    e: Engine,
    p: Array,
    g: Array,
    squares: Array,
    *,
    step: int,
    lr: float,
    lr_decay: float,
    eps: float,
    weight_decay: float,
) -> tuple[Array, Array]:
    """Overwrites and returns p and the sum of squares."""
    g, rate = _decayed(e, g, p, weight_decay), lr / (1 + (step - 1) * lr_decay)
    e.update(addcmul, squares, g, g, e.constant(1))
    e.update(addcdiv, p, g, e.add(e.sqrt(squares), e.constant(eps)), e.constant(-rate))
    return p, squares
