"""One autograd node for the product and the bias of a recurrent layer's input projection.

The reshaped input and the transposed weight stay PyTorch's own nodes. Gradients of gradients are
added up there, so no graph has to be rebuilt for them.
"""

import os
from typing import Any

import torch
from torch import Tensor

from samebits.reference.ops import recurrent
from samebits.reference.ops.recurrent import Ops, Values
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge import openmp
from samebits.verify.pytorch.bridge.shortcuts import array_ops, conditions
from samebits.verify.pytorch.bridge.shortcuts.tensor_ops import ON_TENSORS


def projected(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear`, for plain tensors whose shapes fit."""
    if not _is_supported(x, weight):
        return torch.nn.functional.linear(x, weight, bias)
    is_fused = bias is not None and x.is_contiguous()  # Then PyTorch calls addmm, not mm and add.
    with internals.without_dispatch():
        rows = openmp.without_competing(_rows, x)
        return _Projection.apply(x.shape[:2], is_fused, bias, rows, weight.t())


def _is_supported(x: Tensor, weight: Tensor) -> bool:
    """Otherwise PyTorch may choose other ops, or give the gradients other layouts."""
    return (
        x.dim() == 3
        and x.stride(2) == 1
        and weight.is_contiguous()
        and (weight.requires_grad or not torch.is_grad_enabled())
        and "TORCH_LINEAR_FLATTEN_3D" not in os.environ
    )


def _forward_on_arrays(ops: Ops, _: None, operands: Values) -> Values:
    return [recurrent.linear(ops, *operands)]


def _backward_on_arrays(ops: Ops, wanted: Values, values: Values) -> Values:
    return recurrent.linear_backward(ops, values[0], values[1:], wanted)


def _gradients_on_tensors(node: Any, cotangent: Tensor, operands: Values) -> Values:
    """PyTorch's ops, in its order, which decides how gradients of gradients are added up."""
    (bias, *factors), wanted = operands, node.needs_input_grad[2:]
    if node.is_fused:
        return recurrent.linear_backward(ON_TENSORS, _rows(cotangent), operands, wanted)
    of_bias = cotangent.sum_to_size(bias.shape) if wanted[0] else None
    found = recurrent.linear_backward(ON_TENSORS, _rows(cotangent), (None, *factors), wanted)
    return of_bias, *found[1:]


def _rows(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1])


class _Projection(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, shape: torch.Size, is_fused: bool, *operands: Any) -> Tensor:
        bias, rows, transposed = operands
        # Like PyTorch, it saves only what the gradients read, so all else may be overwritten.
        ctx.is_fused, ctx.bias = is_fused, bias
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(rows, transposed if rows.requires_grad else None)
        (y,) = array_ops.call(_forward_on_arrays, None, operands)
        return y.view(*shape, -1)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        if cotangent is None:
            return (None,) * len(ctx.needs_input_grad)
        with internals.without_dispatch():
            operands = ctx.bias, *ctx.saved_tensors
        given = [x for x in (cotangent, *operands) if x is not None]
        if torch.is_grad_enabled() or not (conditions.is_allowed() and conditions.are_plain(given)):
            of_bias, of_rows, of_weight = _gradients_on_tensors(ctx, cotangent, operands)
            return None, None, of_bias, of_rows, of_weight.t()
        with internals.without_dispatch():
            wanted, values = ctx.needs_input_grad[2:], (_rows(cotangent), *operands)
            of_bias, of_rows, of_weight = array_ops.call(_backward_on_arrays, wanted, values)
            return None, None, of_bias, of_rows, of_weight.t()
