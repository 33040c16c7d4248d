"""Adapters for layer, group, batch and weight normalisation."""

import math

from torch import Tensor

from samebits.reference import engines, ops
from samebits.reference.native.memory import Array
from samebits.reference.ops import norms_derived as norms
from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.bridge.mapping import Real, check_arguments, maps, vjp_of
from samebits.verify.pytorch.bridge.refusals import Refusal
from samebits.verify.pytorch.bridge.small_dry_run import shrunk_layouts


def _checked(eps: float) -> float:
    if eps < 0:
        raise Refusal("its eps is negative")
    return eps


def _shaped(vector: Array | None, *shape: int) -> Array | None:
    return None if vector is None else vector.reshape(shape)


def _as_rows(x: Array, normalized_shape: list[int]) -> Array:
    rows = math.prod(x.shape[: x.ndim - len(normalized_shape)])
    return x.reshape(rows, math.prod(normalized_shape))


@maps("native_layer_norm", layouts=shrunk_layouts)
def _layer_norm(
    x: Real, /, normalized_shape: list[int], weight: Real | None, bias: Real | None, eps: float
) -> tuple[Array, Array, Array]:
    rows = _as_rows(x, normalized_shape)
    weight, bias = _shaped(weight, rows.shape[1]), _shaped(bias, rows.shape[1])
    return norms.native_norm(engines.current(), rows, weight, bias, (1,), _checked(eps))


@maps("native_layer_norm_backward", ignores=["bias"], layouts=shrunk_layouts)
def _layer_norm_backward(
    g: Real,
    x: Real,
    /,
    normalized_shape: list[int],
    mean: Real,
    rstd: Real,
    weight: Real | None,
    output_mask: list[bool],
) -> norms.Gradients:
    e, rows = engines.current(), _as_rows(x, normalized_shape)
    g, weight = g.reshape(rows.shape), _shaped(weight, rows.shape[1])
    return norms.native_norm_backward(e, g, rows, weight, mean, rstd, (1,), output_mask)


def _by_channel(x: Array) -> Array:
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


@maps("native_group_norm", ignores=["N", "C", "HxW"])
def _group_norm(
    x: Real, /, weight: Real | None, bias: Real | None, group: int, eps: float
) -> tuple[Array, Array, Array]:
    weight, bias = _shaped(weight, x.shape[1], 1), _shaped(bias, x.shape[1], 1)
    return norms.group_norm(engines.current(), _by_channel(x), weight, bias, group, _checked(eps))


@maps("native_group_norm_backward", ignores=["N", "C", "HxW"])
def _group_norm_backward(
    g: Real,
    x: Real,
    /,
    mean: Real,
    rstd: Real,
    weight: Real | None,
    group: int,
    output_mask: list[bool],
) -> norms.Gradients:
    e, x = engines.current(), _by_channel(x)
    g, weight = g.reshape(x.shape), _shaped(weight, x.shape[1], 1)
    return norms.group_norm_backward(e, g, x, weight, mean, rstd, group, output_mask)


@maps(
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_no_training",
    layouts=shrunk_layouts,
)
def _batch_norm(
    x: Real,
    /,
    weight: Real | None,
    bias: Real | None,
    momentum: float,
    eps: float,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
) -> tuple[Array, Array | None, Array | None]:
    x, mean, var = _by_channel(x), arrays.real(running_mean), arrays.real(running_var)
    if not training:
        check_arguments(ops.batch_norm, x, weight, bias, mean, var, eps)
        return ops.batch_norm(x, weight, bias, mean, var, eps), None, None
    if mean is not None:
        check_arguments(ops.running_stats, x, mean, var, momentum)
        mean, var = ops.running_stats(x, mean, var, momentum)
        arrays.store(running_mean, mean)
        arrays.store(running_var, var)
    weight, bias = _shaped(weight, x.shape[1], 1), _shaped(bias, x.shape[1], 1)
    return norms.native_norm(engines.current(), x, weight, bias, (0, 2), _checked(eps))


@maps("_batch_norm_with_update")
def _batch_norm_with_update(
    x: Real,
    weight: Real | None,
    bias: Real | None,
    mean: Tensor,
    var: Tensor,
    momentum: float,
    eps: float,
    /,
) -> tuple[Array | None, ...]:
    return *_batch_norm(x, weight, bias, momentum, eps, mean, var, training=True), None


@maps(
    "native_batch_norm_backward", "batch_norm_backward", ignores=["reserve"], layouts=shrunk_layouts
)
def _batch_norm_backward(
    g: Real,
    x: Real,
    weight: Real | None,
    running_mean: Real | None,
    running_var: Real | None,
    mean: Real,
    inverse: Real,
    training: bool,
    /,
    eps: float,
    output_mask: list[bool],
) -> tuple[Array | None, ...]:
    e, g, x = engines.current(), _by_channel(g), _by_channel(x)
    if training:
        g, weight = g.reshape(x.shape), _shaped(weight, x.shape[1], 1)
        return norms.native_norm_backward(e, g, x, weight, mean, inverse, (0, 2), output_mask)
    gradient = vjp_of(ops.batch_norm, x, weight, None, running_mean, running_var, eps)
    return tuple([gradient(i, g) if wanted else None for i, wanted in enumerate(output_mask)])


def _all_but(x: Array, dim: int) -> tuple[int, ...]:
    return tuple([axis for axis in range(x.ndim) if axis != dim % x.ndim])


@maps("_weight_norm_interface")
def _weight_norm(direction: Real, length: Real, /, dim: int) -> tuple[Array, Array]:
    return norms.weight_norm(engines.current(), direction, length, _all_but(direction, dim))


@maps("_weight_norm_interface_backward")
def _weight_norm_backward(
    g: Real, direction: Real, length: Real, norm: Real, /, dim: int
) -> tuple[Array, Array]:
    e = engines.current()
    return norms.weight_norm_backward(e, g, direction, length, norm, _all_but(direction, dim))
