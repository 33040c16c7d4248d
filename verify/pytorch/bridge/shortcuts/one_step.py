"""One autograd node for one step of a recurrent cell, whose gradients equal those of its ops.

Autograd adds up a node's gradients in the order of its inputs. So the inputs are listed as the ops'
gradients would arrive, and a tensor that is used twice is listed twice: the carried state, then the
bias, input and weight of the later product, and then those of the earlier one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from samebits.reference import engines
from samebits.reference.engines.cells import GATES, GRU, LSTM
from samebits.reference.native.memory import Array
from samebits.reference.ops import recurrent
from samebits.reference.ops.arithmetic import add_formula
from samebits.reference.ops.recurrent import Ops, Values
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge.shortcuts import array_ops, conditions, totals
from samebits.verify.pytorch.bridge.shortcuts.rebuilding import (
    Gradients,
    Rebuilt,
    as_one_node,
    rebuilding,
)
from samebits.verify.pytorch.bridge.shortcuts.tensor_ops import ON_TENSORS

_Kind: TypeAlias = tuple[int, bool]  # The cell, and whether PyTorch multiplies x before h.

_INPUTS = 7
_LATER, _EARLIER = slice(1, 4), slice(4, 7)
_BIASES, _WEIGHTS = slice(1, _INPUTS, 3), slice(3, _INPUTS, 3)


class _Saved(NamedTuple):
    inputs: list[Any]
    weights: Values  # Like PyTorch's own views, these keep their memory if `data` is replaced.
    intermediates: Tensor  # Side by side. A tanh or relu cell has only its result here.


def is_supported(x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor]) -> bool:
    """Whether one node gives the layouts that the ops would, and saves no more than they would.

    With a frozen weight PyTorch does not save its input, which the user may then overwrite.
    """
    tensors = x, *states, *weights
    needs_graph = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    is_trained = weights[0].requires_grad and weights[1].requires_grad
    is_row_major = x.is_contiguous() or x.stride(0) != 1
    are_contiguous = all(tensor.is_contiguous() for tensor in tensors[1:])
    return (is_trained or not needs_graph) and is_row_major and are_contiguous


def one_step(
    cell: int, x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], is_x_first: bool
) -> Sequence[Tensor]:
    """The next states. `is_x_first` says whether PyTorch multiplies x before h."""
    biases = weights[2:] or (None, None)
    with_x, with_h = (biases[0], x, weights[0]), (biases[1], states[0], weights[1])
    carried = states[-1] if cell in (LSTM, GRU) else None
    operands = (*with_h, *with_x) if is_x_first else (*with_x, *with_h)
    return as_one_node(_Step, (cell, is_x_first), carried, *operands)


def _transposed(inputs: Values, weights: Values) -> list[Any]:
    """The inputs, with the transposes of `weights` in the weights' places."""
    operands = list(inputs)
    operands[_WEIGHTS] = [weight.T for weight in weights[::-1]][::-1]  # The earlier one first.
    return operands


def _forward(ops: Ops, kind: _Kind, operands: Values) -> tuple[Values, Values]:
    cell, is_x_first = kind
    earlier, later = (recurrent.linear(ops, *operands[place]) for place in (_EARLIER, _LATER))
    from_x, from_h = (earlier, later) if is_x_first else (later, earlier)
    return recurrent.forward(ops, cell, from_x, from_h, operands[0])


def _backward(
    ops: Ops, kind: _Kind, wanted: Values, operands: Values, saved: Values, cotangents: Values
) -> Values:
    cell, is_x_first = kind
    of_x, of_h, of_carried = recurrent.backward(ops, cell, operands[0], saved, cotangents)
    later, earlier = (of_h, of_x) if is_x_first else (of_x, of_h)
    return (
        of_carried if wanted[0] else None,
        *recurrent.linear_backward(ops, later, operands[_LATER], wanted[_LATER]),
        *recurrent.linear_backward(ops, earlier, operands[_EARLIER], wanted[_EARLIER]),
    )


def _forward_on_arrays(ops: Ops, kind: _Kind, inputs: Values) -> Values:
    """The next states, and then the intermediates as one array, if there are any."""
    outputs, intermediates = _forward(ops, kind, _transposed(inputs, inputs[_WEIGHTS]))
    return *outputs, ops.join(*intermediates) if intermediates else None


def _backward_on_arrays(ops: Ops, settings: tuple[_Kind, Values], values: Values) -> Values:
    """`values` has the inputs, their totals, the joined intermediates, and the cotangents."""
    inputs, held = values[:_INPUTS], values[_INPUTS : 2 * _INPUTS]
    joined, *cotangents = values[2 * _INPUTS :]
    operands = _transposed(inputs, inputs[_WEIGHTS])
    intermediates = ops.chunk(joined, joined.shape[1] // _size(inputs, settings[0]))
    gradients = _backward(ops, *settings, operands, intermediates, cotangents)
    return [_unless_added(*pair) for pair in zip(gradients, held, strict=True)]


def _unless_added(gradient: Array | None, total: Array | None) -> Array | None:
    """The gradient, or None if it went into the total."""
    if gradient is None or total is None or total.shape != gradient.shape:
        return gradient
    engines.current().update(add_formula, total, gradient)
    return None


def _size(inputs: Values, kind: _Kind) -> int:
    rows: int = inputs[_WEIGHTS][0].shape[0]
    return rows // GATES[kind[0]]


def _can_use_arrays(given: list[Tensor], saved: _Saved) -> bool:
    """Assigning to `data` may have changed x or a state since the forward pass."""
    carried, *factors = saved.inputs[0], saved.inputs[_LATER][1], saved.inputs[_EARLIER][1]
    rows = given[0].shape[:-1]
    if not factors[0].shape[:-1] == factors[1].shape[:-1] == rows:
        return False
    if carried is not None:
        factors.append(carried)
    return conditions.are_plain([*given, *factors, *saved.weights, saved.intermediates])


class _RebuiltStep(Rebuilt):
    """It gets the forward pass's values, since the weights' `data` may have changed since then."""

    def __init__(self, node: Any, saved: _Saved) -> None:
        with rebuilding():
            self._operands = _transposed(saved.inputs, saved.inputs[_WEIGHTS])
            for view, weight in zip(self._operands[_WEIGHTS], saved.weights, strict=True):
                view.data = weight.T
            outputs, self._intermediates = _forward(ON_TENSORS, node.kind, self._operands)
            news = self._intermediates or outputs
            for new, old in zip(news, saved.intermediates.chunk(len(news), 1), strict=True):
                new.data.copy_(old.data)
        super().__init__(node, outputs)

    def gradients(self, node: Any, saved: _Saved, cotangents: Gradients) -> Gradients:
        # A saved result must be the user's own tensor, since that has other uses too.
        intermediates = self._intermediates or [saved.intermediates]
        settings = node.kind, node.needs_input_grad[1:]
        return self.tied(
            _backward(ON_TENSORS, *settings, self._operands, intermediates, cotangents)
        )


def _unpacked(ctx: Any) -> _Saved:
    with internals.without_dispatch():
        tensors = ctx.saved_tensors
    inputs = list(tensors[:_INPUTS])
    inputs[_BIASES] = ctx.biases
    return _Saved(inputs, tensors[_INPUTS : _INPUTS + 2], tensors[-1])


def _gradients_on_arrays(node: Any, saved: _Saved, cotangents: Gradients) -> Gradients:
    edges, settings = totals.edges_of(node, saved.inputs), (node.kind, node.needs_input_grad[1:])
    held = [edge and totals.held(edge) for edge in edges]
    values = [*saved.inputs, *held, saved.intermediates, *cotangents]
    values[_WEIGHTS] = saved.weights
    with internals.without_dispatch():
        gradients = array_ops.call(_backward_on_arrays, settings, values)
    for edge, gradient in zip(edges, gradients, strict=True):
        if edge and gradient is not None:
            totals.note(edge, gradient)
    return gradients


class _Step(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, kind: _Kind, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.kind, ctx.rebuilt = kind, None
        ctx.set_materialize_grads(False)
        *outputs, joined = array_ops.call(_forward_on_arrays, kind, inputs)
        weights = [weight.detach() for weight in inputs[_WEIGHTS]]
        # PyTorch does not save a bias, so changing one before the backward pass is no error.
        checked, ctx.biases = list(inputs), inputs[_BIASES]
        checked[_BIASES] = None, None
        ctx.save_for_backward(*checked, *weights, outputs[0] if joined is None else joined)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        given, has_graph = [g for g in cotangents if g is not None], torch.is_grad_enabled()
        if (ctx.rebuilt is not None and ctx.rebuilt.try_hand_over(cotangents)) or not given:
            return (None,) * (1 + _INPUTS)
        saved = _unpacked(ctx)
        if not has_graph and conditions.is_allowed() and _can_use_arrays(given, saved):
            return None, *_gradients_on_arrays(ctx, saved, cotangents)
        rebuilt = ctx.rebuilt or _RebuiltStep(ctx, saved)
        ctx.rebuilt = rebuilt if has_graph else ctx.rebuilt
        return None, *rebuilt.gradients(ctx, saved, cotangents)


totals.watch_hooks(_Step)
