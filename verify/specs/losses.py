"""Specs of the losses that compare two arrays element by element."""

from typing import Any

import numpy as np

from samebits.reference.native.memory import Array
from samebits.verify.oracles import ieee
from samebits.verify.oracles.functions import sigmoid
from samebits.verify.oracles.rounding import ZERO, Real, is_nan, mp
from samebits.verify.specs.bounds import Expected, each
from samebits.verify.specs.cases import Case, Draw
from samebits.verify.specs.elementwise import some_elements
from samebits.verify.specs.moments import mean_square, row_scales
from samebits.verify.specs.propagation import TINY, Approx, gamma
from samebits.verify.specs.spec import Part, Spec, register


def _count(x: Array, reduction: str) -> int:
    return x.size if reduction == "mean" else 1


def _with_targets(draw: Draw, x: Array, targets: Array) -> Case:
    return Case(x, targets, reduction=draw.random.choice(["mean", "sum", "none"]))


def _some_losses(case: Case, draw: Draw) -> Part | None:
    return some_elements(case, draw) if case.options["reduction"] == "none" else None


def _loss(name: str, examples: list[Case], **fields: Any) -> None:
    def twin(torch: Any, x: Any, targets: Any, reduction: str) -> Any:
        return getattr(torch.nn.functional, name)(x, targets, reduction=reduction)

    misuse = [Case((3, 1), (3,)), Case((3,), ()), Case((3,), (3,), reduction="average")]
    register(Spec(name, twin=twin, examples=examples, part=_some_losses, misuse=misuse, **fields))


def _mse_case(draw: Draw) -> Case:
    shape = draw.shape()
    x = draw.floats(shape)
    shuffled = draw.generator().permutation(x.ravel()).reshape(shape)
    return _with_targets(draw, x, shuffled if draw.chance(0.5) else draw.floats(shape))


def _mse(x: Array, targets: Array, reduction: str) -> Expected:
    error = Approx(x) - Approx(targets)
    if reduction == "none":
        return (error * error).expected()
    flat = error.map(np.ravel)
    scales = row_scales(flat.value, (0,))
    return mean_square(flat.scaled(scales), (0,), _count(x, reduction), scales)[0].expected()


def _mse_gradient(g: Array, x: Array, targets: Array, reduction: str) -> list[Expected]:
    of_x = (Approx(x) - Approx(targets)) * Approx(g).over(_count(x, reduction) / 2)
    return [of_x.expected(), (-of_x).expected()]


_loss(
    "mse_loss",
    [Case((3, 347), (3, 347), reduction=reduction) for reduction in ("mean", "sum", "none")],
    case=_mse_case,
    value=_mse,
    gradient=_mse_gradient,
)


def _logistic_case(draw: Draw) -> Case:
    shape, rng = draw.shape(), draw.generator()
    x = draw.floats(shape) if draw.chance(0.5) else draw.mixed_floats(shape)
    targets = np.where(rng.random(shape) < 0.7, rng.integers(0, 2, shape), rng.random(shape))
    return _with_targets(draw, x, targets.astype(np.float32))


def _softplus(x: Real) -> Real:
    return x if is_nan(x) else max(x, ZERO) + mp.log1p(mp.exp(-abs(x)))


def _logistic_loss(x: Real, target: Real) -> Real:
    return mp.fsum(w * _softplus(v) for w, v in ((target, -x), (1 - target, x)) if w)


def _logistic(x: Array, targets: Array, reduction: str) -> Expected:
    losses = Approx(each(_logistic_loss, x, targets)).rounded(3, underflows=2)
    if reduction == "none":
        return losses.expected()
    return losses.map(np.ravel).sum((0,)).over(_count(x, reduction))[0].expected()


def _logistic_gradient(g: Array, x: Array, targets: Array, reduction: str) -> list[Expected]:
    """p - t is (1 - t) - (1 - p) too, and the recipe takes the form with the smaller terms."""

    def terms(x: Real, target: Real) -> Real:
        return x if is_nan(x) else sigmoid(-abs(x)) + (target if x < 0 else 1 - target)

    def slope(x: Real, target: Real) -> Real:
        return x if is_nan(x) else (1 - target) * sigmoid(x) - target * sigmoid(-x)

    share = Approx(g).over(_count(x, reduction))
    error = gamma(2) * Approx(each(terms, x, targets)).size + TINY
    of_x = share * Approx(each(slope, x, targets), error)
    return [of_x.expected(), (share * Approx(each(ieee.neg, x))).expected()]


_LEVELS = (np.arange(3 * 347).reshape(3, 347) % 5 / 4).astype(np.float32)

_loss(
    "binary_cross_entropy_with_logits",
    [Case((3, 347), _LEVELS, reduction=reduction) for reduction in ("mean", "sum", "none")],
    case=_logistic_case,
    value=_logistic,
    gradient=_logistic_gradient,
)
