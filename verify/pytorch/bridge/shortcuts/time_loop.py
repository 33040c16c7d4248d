"""One autograd node for a recurrent layer's time loop, whose gradients equal those of its ops."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.reference import engines
from samebits.reference.engines.fast import recurrent
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native.memory import Array
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.bridge.shortcuts import conditions
from samebits.verify.pytorch.bridge.shortcuts.unrolled import Gradients, Sum, Unrolled
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload

_ADDS = torch.ops.aten.add.Tensor, torch.ops.aten.add_.Tensor


def time_loop(cell: int, is_reversed: bool, *inputs: Tensor | None) -> Sequence[Tensor]:
    """All h and the last states, from the gates' inputs, weight, bias and first states."""
    if torch.is_grad_enabled():
        torch.empty(0, requires_grad=True).view(0)  # Reserves a node's number for `Unrolled`.
    outputs: Sequence[Tensor] = _TimeLoop.apply(cell, is_reversed, *inputs)
    return outputs


def _on_engine(function: Callable[..., Any], *arguments: object) -> Any:
    def run() -> Any:
        e = engines.current()
        assert isinstance(e, FastEngine)
        return function(e, *arguments)

    return arrays.on_torch_threads(run)


def _array(tensor: Tensor | None, order: int = 1) -> Any:
    if tensor is None:
        return None
    return arrays.values(tensor)[::order]


def _tensor(array: Array) -> Tensor:
    """A tensor with memory of its own, and the strides of a contiguous one."""
    return arrays.tensor_of(array, torch.float32)


class _TimeLoop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cell: int, is_reversed: bool, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.cell, ctx.order, ctx.unrolled = cell, -1 if is_reversed else 1, None
        x, *others = inputs
        saved = _on_engine(recurrent.forward, cell, _array(x, ctx.order), *map(_array, others))
        if any(ctx.needs_input_grad):
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(*inputs, *map(torch.from_numpy, saved))
        lasts = [history[-1] for history in saved[: len(inputs) - 3]]
        return _tensor(saved.states[1:][:: ctx.order]), *map(_tensor, lasts)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        *inputs, states, cells, planes = ctx.saved_tensors
        given = [g for g in cotangents if g is not None]
        if (ctx.unrolled is not None and ctx.unrolled.takes_over(cotangents)) or not given:
            return (None,) * (2 + len(inputs))
        is_usual = cotangents[0] is not None or cotangents[1] is not None
        is_usual = is_usual and not torch.is_grad_enabled()
        if is_usual and conditions.is_allowed() and conditions.are_plain(given):
            saved = recurrent.Saved(states.numpy(), cells.numpy(), planes.numpy())
            gradients, sums = _by_kernels(ctx, inputs[1], saved, cotangents)
        else:
            unrolled = ctx.unrolled or Unrolled(ctx, ctx.cell, ctx.order, inputs)
            ctx.unrolled = unrolled if torch.is_grad_enabled() else ctx.unrolled
            gradients, sums = unrolled.gradients(cotangents)
        if len(states) > 2:
            # Autograd adds what a node returns to its totals before it restores the modes.
            internals.push_mode(_Regrouping(zip(gradients[1:3], sums, strict=True)))
        return None, None, *gradients


def _by_kernels(
    ctx: Any, weight: Tensor, saved: recurrent.Saved, cotangents: Sequence[Tensor | None]
) -> tuple[Gradients, list[Sum]]:
    of_outputs, *of_lasts = (*cotangents, None)[:3]
    given = _array(of_outputs, ctx.order), *map(_array, of_lasts)
    of_x, of_products, *of_firsts = _on_engine(
        recurrent.backward, ctx.cell, _array(weight), saved, *given
    )
    sums = [
        partial(_summed, recurrent.weight_gradient, ctx.cell, saved.states, of_products),
        partial(_summed, recurrent.bias_gradient, of_products),
    ]
    makers = [
        partial(_tensor, of_x[:: ctx.order]),
        *[partial(total, None) for total in sums],
        *[partial(_tensor, of_first) for of_first in of_firsts],
    ]
    wanted = zip(makers, ctx.needs_input_grad[2:], strict=False)
    return [make() if is_wanted else None for make, is_wanted in wanted], [*sums]


def _summed(function: Callable[..., Array], *arguments: Any) -> Tensor:
    *others, start = arguments
    return _tensor(_on_engine(function, *others, _array(start)))


class _Regrouping(internals.TorchDispatchMode):  # type: ignore[misc]
    """Keeps the order of a sum when a weight is used elsewhere too, as by a second call.

    Op by op, autograd adds each step's term to the gradient so far: `(earlier + a) + b`. Given
    only `a + b` it would group them otherwise, so this mode redoes the sum from `earlier`.
    """

    def __init__(self, sums: Iterable[tuple[Tensor | None, Sum]]) -> None:
        super().__init__()
        self._sums = list(sums)

    def __torch_dispatch__(
        self, op: Overload, types: Any, args: Args = (), kwargs: Keywords | None = None
    ) -> Any:
        for gradient, total in self._sums:
            if op in _ADDS and args[1] is gradient and args[0].layout is torch.strided:
                return total(args[0]) if op is _ADDS[0] else args[0].copy_(total(args[0]))
        return op(*args, **kwargs or {})
