"""Audit rules for the reductions and cumsum."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from samebits.reference.native.memory import Array
from samebits.verify.kernels.bounded import Bounded
from samebits.verify.kernels.families import SUBJECTS
from samebits.verify.kernels.families.reductions import variance
from samebits.verify.pytorch.auditing.calls import AtenCall
from samebits.verify.pytorch.auditing.exemptions import FLOATS
from samebits.verify.pytorch.auditing.rules.table import RULES, Expectations, rule
from samebits.verify.pytorch.auditing.tiles import Output, Tile, Unchecked, as_float64, tiles

Reducing = Callable[[AtenCall, Array, tuple[int, ...]], list[Bounded]]


def _operand(call: AtenCall, name: str = "self") -> tuple[Tensor, Tensor]:
    """The operand with at least one axis: in the dtype that the caller asked for, and as given."""
    x, dtype = call[name], call.get("dtype", call.results[0].dtype)
    if not x.numel():
        raise Unchecked("it is empty")
    x = x if x.ndim else x[None]
    is_cast = dtype in FLOATS and (x.dtype not in FLOATS or dtype.itemsize < torch.float32.itemsize)
    return x.to(dtype) if is_cast else x, x


def _with_or_without_the_cast(
    formula: Callable[..., list[Bounded]], operands: list[tuple[Tensor, Tensor]], tile: Tile
) -> list[Bounded]:
    """A kernel may skip the cast to `dtype` and round only its result, as the CPU's `mean` does."""
    found = formula(*[as_float64(cast, tile) for cast, _ in operands])
    if all(cast is given for cast, given in operands):
        return found
    return list(map(_spanning, found, formula(*[as_float64(given, tile) for _, given in operands])))


def _spanning(y: Bounded, other: Bounded) -> Bounded:
    """The narrowest bound that covers both. Where either is not finite, it is the first."""
    low = np.minimum(y.value - y.error, other.value - other.error)
    high = np.maximum(y.value + y.error, other.value + other.error)
    is_finite = np.isfinite(radius := (high - low) / 2)
    return Bounded(np.where(is_finite, low + radius, y.value), np.where(is_finite, radius, y.error))


def _axes(call: AtenCall, rank: int) -> tuple[int, ...]:
    dim = call.get("dim", ())
    return tuple([axis % rank for axis in ([dim] if isinstance(dim, int) else dim or range(rank))])


def _reduce(formula: Reducing, call: AtenCall) -> Expectations:
    x, _ = operand = _operand(call)
    axes = _axes(call, x.ndim)
    kept = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    names = ("result", "second result")
    targets = [Output(name, y, kept) for name, y in zip(names, call.results, strict=False)]
    for tile in tiles(x.shape, axes):
        found = _with_or_without_the_cast(lambda part: formula(call, part, axes), [operand], tile)
        for target, y in zip(targets, found, strict=False):
            yield target.expect(y, tile)


def _bounded(name: str, call: AtenCall, x: Array, axes: tuple[int, ...]) -> list[Bounded]:
    return [SUBJECTS[name].value(x, axes, True)]


def _variance(call: AtenCall, x: Array, axes: tuple[int, ...]) -> list[Bounded]:
    correction = call.get("correction", int(call.get("unbiased", True)))
    return [variance(Bounded(x), axes, correction), Bounded(x).mean(axes)]


def _deviation(call: AtenCall, x: Array, axes: tuple[int, ...]) -> list[Bounded]:
    var, mean = _variance(call, x, axes)
    return [var.sqrt(), mean]


def _norm(call: AtenCall, x: Array, axes: tuple[int, ...]) -> list[Bounded]:
    order = call.get("ord", call.get("p", 2))
    names = {2: "norm", 1: "sum", np.inf: "max", -np.inf: "min"}
    if order not in names:
        raise Unchecked("there is no bound for a norm of this order")
    return _bounded(names[order], call, np.abs(x), axes)


def _index(name: str, call: AtenCall, x: Array, axes: tuple[int, ...]) -> list[Bounded]:
    return [SUBJECTS[name].value(x, axes[0] if len(axes) == 1 else None, True)]


def _extreme(name: str, call: AtenCall) -> Expectations:
    """The overloads compare two tensors, reduce one whole, or reduce an axis and give indices."""
    if "other" in call.before:
        return RULES[f"{name}imum"].expectations(call)
    return _reduce(lambda *args: _bounded(name, *args) + _index(f"arg{name}", *args), call)


def reduction_rule(name: str) -> None:
    """Hold an aten reduction to the bound of the reference's op of the same name."""
    rule(name, is_lax=SUBJECTS[name].is_lax)(partial(_reduce, partial(_bounded, name)))


for _name in ("sum", "mean"):
    reduction_rule(_name)
for _name in ("max", "min"):
    rule(_name, f"a{_name}", is_lax=False)(partial(_extreme, _name))
    rule(f"arg{_name}", returns_index=True)(partial(_reduce, partial(_index, f"arg{_name}")))
rule("var", "var_mean")(partial(_reduce, _variance))
rule("std", "std_mean")(partial(_reduce, _deviation))
rule("linalg_vector_norm", "norm")(partial(_reduce, _norm))


def along_dim(
    formula: Callable[..., Bounded], names: tuple[str, ...], call: AtenCall
) -> Expectations:
    operands = [_operand(call, name) for name in names]
    result = Output("result", call.results[0], operands[0][0].shape)
    for tile in tiles(result.shape, [call["dim"]]):
        (y,) = _with_or_without_the_cast(lambda *x: [formula(*x, call["dim"])], operands, tile)
        yield result.expect(y, tile)


rule("cumsum")(partial(along_dim, SUBJECTS["cumsum"].value, ("self",)))
