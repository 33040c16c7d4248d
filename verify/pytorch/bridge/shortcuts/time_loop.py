"""One autograd node for a recurrent layer's time loop, whose gradients equal those of its ops."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.reference import engines
from samebits.reference.engines.fast import recurrent
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native.memory import Array
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge import arrays, openmp
from samebits.verify.pytorch.bridge.shortcuts import conditions
from samebits.verify.pytorch.bridge.shortcuts.rebuilding import Gradients, as_one_node
from samebits.verify.pytorch.bridge.shortcuts.unrolled import Steps, Sum, Unrolled, unbatched
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload

_ADDS = torch.ops.aten.add.Tensor, torch.ops.aten.add_.Tensor


def time_loop(steps: Steps, *inputs: Tensor | None) -> Sequence[Tensor]:
    """All h and the last states, from the gates' inputs, weight, bias and first states."""
    return as_one_node(_TimeLoop, steps, *inputs)


def _engine() -> FastEngine:
    e = engines.current()
    assert isinstance(e, FastEngine)
    return e


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else arrays.values(tensor)


def _tensor(array: Array) -> Tensor:
    """A contiguous tensor. One that the kernels keep must be copied first."""
    dense = np.ascontiguousarray(array).reshape(-1).reshape(array.shape)
    return torch.from_numpy(dense)


def _is_running(steps: Steps) -> Array:
    return np.array(steps.batches)[:, None] > np.arange(steps.batches[0])


def _by_step(steps: Steps, tensor: Tensor | None) -> Any:
    """A sequence as [steps, batch, ...], in the order in which its steps run."""
    if (x := _array(tensor)) is None:
        return None
    if steps.is_packed:
        rows, is_running = x, _is_running(steps)
        x = np.zeros((*is_running.shape, rows.shape[1]), rows.dtype)
        x[is_running] = rows
    return x[:: steps.order]


def _as_sequence(steps: Steps, x: Array) -> Array:
    """Undoes `_by_step`, in a copy."""
    x = x[:: steps.order]
    return x[_is_running(steps)] if steps.is_packed else x.copy()


class _TimeLoop(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, steps: Steps, *inputs: Any) -> tuple[Tensor, ...]:
        x, weight, ctx.bias, *first = inputs
        ctx.steps, ctx.unrolled = steps, None
        ctx.set_materialize_grads(False)
        saved, lasts = arrays.on_torch_threads(_forward, steps, *inputs)
        # Like PyTorch's own nodes, a view keeps the weight even if its `data` is replaced.
        # They do not save the bias, so changing that before the backward pass is no error.
        is_needed, clone = any(ctx.needs_input_grad), partial(openmp.without_competing, torch.clone)
        copies = [clone(w) if is_needed and w is not None else None for w in inputs[1:3]]
        kept = weight.detach(), *copies, *map(torch.from_numpy, saved)
        ctx.save_for_backward(x, weight, None, *first, *kept)
        outputs = _as_sequence(steps, saved.states[1:]), *[last.copy() for last in lasts]
        return tuple(map(_tensor, outputs))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        count, given = len(ctx.needs_input_grad) - 1, [g for g in cotangents if g is not None]
        if (ctx.unrolled is not None and ctx.unrolled.try_hand_over(cotangents)) or not given:
            return (None,) * (1 + count)
        tensors, has_graph = ctx.saved_tensors, torch.is_grad_enabled()
        inputs = *tensors[:2], ctx.bias, *tensors[3:count]
        weight, values, others = (
            tensors[count],
            tensors[count + 1 : count + 3],
            tensors[count + 3 :],
        )
        is_usual = not has_graph and (cotangents[0] is not None or cotangents[1] is not None)
        if is_usual and conditions.is_allowed() and conditions.are_plain(given):
            with internals.without_dispatch():
                saved = recurrent.Saved(*[tensor.numpy() for tensor in others])
                gradients, sums = arrays.on_torch_threads(_backward, ctx, weight, saved, cotangents)
        else:
            unrolled = ctx.unrolled or Unrolled(ctx, ctx.steps, inputs, values, weight)
            ctx.unrolled = unrolled if has_graph else ctx.unrolled
            gradients, sums = unrolled.gradients(cotangents)
        if len(ctx.steps.batches) > 1:
            # Autograd adds what a node returns to its totals, and only then restores the modes.
            internals.push_mode(_Regrouping(zip(gradients[1:3], sums, strict=True)))
        return None, *gradients


def _forward(
    steps: Steps, x: Tensor, *others: Tensor | None
) -> tuple[recurrent.Saved, list[Array]]:
    batches = np.array(steps.batches[:: steps.order], np.int64)
    return recurrent.forward(
        _engine(), steps.cell, batches, _by_step(steps, x), *map(_array, others)
    )


def _backward(
    ctx: Any, weight: Tensor, saved: recurrent.Saved, cotangents: Sequence[Tensor | None]
) -> tuple[Gradients, list[Sum]]:
    e, steps, (of_outputs, *of_lasts) = _engine(), ctx.steps, (*cotangents, None)[:3]
    given = _by_step(steps, of_outputs), *map(_array, of_lasts)
    of_x, of_products, *of_firsts = recurrent.backward(e, steps.cell, _array(weight), saved, *given)
    sums: list[Sum] = [
        partial(_summed, partial(recurrent.weight_gradient, e, steps.cell, saved, of_products)),
        partial(_summed, partial(recurrent.bias_gradient, e, of_products)),
    ]

    def of_inputs() -> Tensor:
        rows = _as_sequence(steps, of_x)
        return _tensor(recurrent.plus_zero(e, rows) if steps.is_packed and len(of_x) > 1 else rows)

    makers: list[Callable[[], Tensor]] = [
        of_inputs,
        *[partial(total, None) for total in sums],
        *[partial(_tensor, of_first.copy()) for of_first in of_firsts],
    ]
    wanted = zip(makers, ctx.needs_input_grad[1:], strict=False)
    return [make() if is_wanted else None for make, is_wanted in wanted], sums


def _summed(function: Callable[[Array | None], Array], start: Tensor | None) -> Tensor:
    return _tensor(function(_array(start)))


class _Regrouping(internals.DispatchMode):
    """Keeps the order of a sum when a weight is used elsewhere too, as by a second call.

    Op by op, autograd adds each step's term to the gradient so far: `(earlier + a) + b`. Given
    only `a + b` it would group them otherwise, so this mode redoes the sum from `earlier`.
    """

    def __init__(self, sums: Iterable[tuple[Tensor | None, Sum]]) -> None:
        super().__init__()
        self._sums = [(unbatched(g), total) for g, total in sums if g is not None]

    def __torch_dispatch__(
        self, op: Overload, types: Any, args: Args = (), kwargs: Keywords | None = None
    ) -> Any:
        for gradient, total in self._sums:
            if op in _ADDS and args[0].layout is torch.strided and args[1].is_set_to(gradient):
                return total(args[0]) if op is _ADDS[0] else args[0].copy_(total(args[0]))
        return op(*args, **kwargs or {})
