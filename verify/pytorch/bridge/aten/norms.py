"""Layer, group, batch and weight normalisation."""

import math
from typing import Any

from samebits.reference import engines, ops
from samebits.reference.ops import moments, norms
from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.bridge.mapping import Real, Tensor, constant, maps, rules_of


def _standardised(x: Any, axes: tuple[int, ...], eps: float) -> tuple[Any, Any, Any]:
    e = engines.current()
    rows = norms._standardised(e, x, axes, constant(eps))
    mean = moments.Centred(e, x, axes, e.sqrt(constant(eps))).mean(e)
    return rows.unit, mean, ops.mul(rows.inverse, rows.scale)


def _standardised_again(x: Any, axes: tuple[int, ...], mean: Any, inverse: Any) -> Any:
    """The saved mean is too coarse at a large offset, so what it leaves is taken off too."""
    kept = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    shifted, inverse = ops.sub(x, mean.reshape(kept)), inverse.reshape(kept)
    unit = ops.mul(ops.sub(shifted, ops.mean(shifted, axes, keepdims=True)), inverse)
    return norms._Normalised(unit, inverse, constant(1), axes, True)


def _affine(unit: Any, weight: Any, bias: Any, shape: tuple[int, ...]) -> Any:
    weight, bias = (None if x is None else x.reshape(shape) for x in (weight, bias))
    return norms._affine(engines.current(), unit, weight, bias)


def _gradients(g: Any, rows: Any, weight: Any, shared: tuple[int, ...], wanted: list[bool]) -> Any:
    """Of x, the weight and the bias. The last two serve all places along the `shared` axes."""
    kept = [1 if axis in shared else n for axis, n in enumerate(g.shape)]
    weight = None if weight is None else weight.reshape(kept)
    return (
        rows.gradient(engines.current(), g, weight) if wanted[0] else None,
        ops.sum(ops.mul(g, rows.unit), shared) if wanted[1] else None,
        ops.sum(g, shared) if wanted[2] else None,
    )


def _as_rows(x: Any, normalized_shape: list[int]) -> Any:
    return x.reshape(
        math.prod(x.shape[: x.ndim - len(normalized_shape)]), math.prod(normalized_shape)
    )


@maps("native_layer_norm")
def _layer_norm(
    x: Real, /, normalized_shape: list[int], weight: Real, bias: Real, eps: float
) -> Any:
    unit, mean, inverse = _standardised(_as_rows(x, normalized_shape), (1,), eps)
    return _affine(unit, weight, bias, (-1,)), mean, inverse


@maps("native_layer_norm_backward", ignores=["bias"])
def _layer_norm_backward(
    g: Real,
    x: Real,
    /,
    normalized_shape: list[int],
    mean: Real,
    rstd: Real,
    weight: Real,
    output_mask: list[bool],
) -> Any:
    rows = _standardised_again(_as_rows(x, normalized_shape), (1,), mean, rstd)
    return _gradients(_as_rows(g, normalized_shape), rows, weight, (0,), output_mask)


def _in_groups(x: Any, groups: int) -> Any:
    return x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))


@maps("native_group_norm", ignores=["N", "C", "HxW"])
def _group_norm(x: Real, /, weight: Real, bias: Real, group: int, eps: float) -> Any:
    unit, mean, inverse = _standardised(_in_groups(x, group), (2, 3), eps)
    return _affine(unit, weight, bias, (group, -1, 1)), mean, inverse


@maps("native_group_norm_backward", ignores=["N", "C", "HxW"])
def _group_norm_backward(
    g: Real, x: Real, /, mean: Real, rstd: Real, weight: Real, group: int, output_mask: list[bool]
) -> Any:
    rows = _standardised_again(_in_groups(x, group), (2, 3), mean, rstd)
    return _gradients(_in_groups(g, group), rows, weight, (0, 3), output_mask)


def _by_channel(x: Any) -> Any:
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


@maps("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training")
def _batch_norm(
    x: Real,
    /,
    weight: Real,
    bias: Real,
    momentum: float,
    eps: float,
    running_mean: Tensor = None,
    running_var: Tensor = None,
    training: bool = False,
) -> Any:
    x, running = _by_channel(x), [arrays.binary32(running_mean), arrays.binary32(running_var)]
    if not training:
        return ops.batch_norm(x, weight, bias, *running, eps), None, None
    if running_mean is not None:
        moved = ops.running_stats.recipe(engines.current(), x, *running, momentum)[0]
        arrays.store(running_mean, moved[0])
        arrays.store(running_var, moved[1])
    unit, mean, inverse = _standardised(x, (0, 2), eps)
    return _affine(unit, weight, bias, (-1, 1)), mean, inverse


@maps("_batch_norm_with_update")
def _batch_norm_with_update(
    x: Real, weight: Real, bias: Real, mean: Tensor, var: Tensor, momentum: float, eps: float, /
) -> Any:
    return *_batch_norm(x, weight, bias, momentum, eps, mean, var, training=True), None


@maps("native_batch_norm_backward", "batch_norm_backward", ignores=["reserve"])
def _batch_norm_backward(
    g: Real,
    x: Real,
    weight: Real,
    running_mean: Real,
    running_var: Real,
    mean: Real,
    inverse: Real,
    training: bool,
    /,
    eps: float,
    output_mask: list[bool],
) -> Any:
    g, x = _by_channel(g), _by_channel(x)
    if training:
        rows = _standardised_again(x, (0, 2), mean, inverse)
        return _gradients(g, rows, weight, (0, 2), output_mask)
    gradient = rules_of(ops.batch_norm, x, weight, None, running_mean, running_var, eps)
    return tuple([gradient(i, g) if wanted else None for i, wanted in enumerate(output_mask)])


def _all_but(x: Any, dim: int) -> list[int]:
    return [axis for axis in range(x.ndim) if axis != dim % x.ndim]


@maps("_weight_norm_interface")
def _weight_norm(direction: Real, length: Real, /, dim: int) -> Any:
    size = ops.norm(direction, _all_but(direction, dim), keepdims=True)
    return ops.mul(direction, ops.div(length.reshape(size.shape), size)), size


@maps("_weight_norm_interface_backward")
def _weight_norm_backward(g: Real, direction: Real, length: Real, size: Real, /, dim: int) -> Any:
    unit = ops.div(direction, size)
    along = ops.sum(ops.mul(g, unit), _all_but(direction, dim), keepdims=True)
    return ops.mul(ops.fma(ops.neg(unit), along, g), ops.div(length, size)), along
