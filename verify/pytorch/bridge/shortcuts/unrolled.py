"""A recurrent layer's time loop, op by op, for the backward passes that its kernels cannot do.

Those are a pass with `create_graph=True`, one that is watched, and one that starts from c alone.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from samebits.reference.engines.fast import recurrent
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.dispatch import interception

Gradients: TypeAlias = Sequence[Tensor | None]
# Adds each step's term of a weight's gradient in turn, to the given start if there is one.
Sum: TypeAlias = Callable[[Tensor | None], Tensor]
_States: TypeAlias = Sequence[Tensor]


class Steps(NamedTuple):
    cell: int
    batches: list[int]  # The number of sequences at each position.
    is_packed: bool
    order: int  # It is -1 for the reverse direction.


def _next_states(cell: int, x: Tensor, product: Tensor, h: Tensor, *c: Tensor) -> _States:
    if cell == recurrent.LSTM:
        entry, forget, new, output = product.add_(x).unsafe_chunk(4, 1)
        entry, forget, new, output = (
            entry.sigmoid_(),
            forget.sigmoid_(),
            new.tanh_(),
            output.sigmoid_(),
        )
        following = (forget * c[0]).add_(entry * new)
        return output * following.tanh(), following
    if cell == recurrent.GRU:
        inputs, products = x.unsafe_chunk(3, 1), product.unsafe_chunk(3, 1)
        reset, update = (products[gate].add_(inputs[gate]).sigmoid_() for gate in (0, 1))
        new = inputs[2].add(products[2].mul_(reset)).tanh_()
        return ((h - new).mul_(update).add_(new),)
    return ((torch.tanh if cell == recurrent.TANH else torch.relu)(product.add_(x)),)


def _padded(step: Callable[..., _States], steps: Steps, x: Tensor, states: _States) -> _States:
    outputs = []
    for own in x.unbind(0)[:: steps.order]:
        states = step(own, *states)
        outputs.append(states[0])
    return torch.stack(outputs[:: steps.order]), *states


def _packed(step: Callable[..., _States], steps: Steps, x: Tensor, first: _States) -> _States:
    starts = itertools.accumulate(steps.batches, initial=0)
    spans = list(zip(starts, steps.batches, strict=False))[:: steps.order]
    states = first if steps.order == 1 else _rows(first, 0, steps.batches[-1])
    outputs, finished = [], []
    for start, batch in spans:
        if (before := len(states[0])) < batch:
            states = _joined(states, _rows(first, before, batch))
        own = x.narrow(0, start, batch)
        if batch < before:
            finished.append(_rows(states, batch, before))
            states = _rows(states, 0, batch)
        states = step(own, *states)
        outputs.append(states[0])
    y = torch.cat(outputs[:: steps.order])
    return y, *(_joined(states, *finished[::-1]) if steps.order == 1 else states)


def _rows(states: _States, start: int, stop: int) -> _States:
    return [state.narrow(0, start, stop - start) for state in states]


def _joined(*parts: _States) -> _States:
    return [torch.cat(own) for own in zip(*parts, strict=True)]


class Unrolled:
    """The graph that PyTorch would have built in place of the node `whole`.

    Gradients of gradients flow into this graph. To be added up in PyTorch's own order, the
    cotangents that then reach `whole` must flow into it too, and `takes_over` passes them on.
    """

    def __init__(self, whole: Any, steps: Steps, inputs: Sequence[Any]) -> None:
        self._handed_over: list[Gradients] = []
        # The gradients stop at views of the inputs, and so never run the nodes before them.
        with torch.enable_grad(), interception.unwatched():
            x, *first = [tensor.view_as(tensor) for tensor in (inputs[0], *inputs[3:])]
            self._stops: list[list[Tensor]] = [[x], [], [], *[[state] for state in first]]
            step = functools.partial(self._step, steps.cell, *inputs[1:3])
            self._outputs = (_packed if steps.is_packed else _padded)(step, steps, x, first)
            self._token = _Entry.apply(self._handed_over, *self._outputs)
        # Autograd runs nodes by descending number, so the entry comes straight after `whole`.
        internals.set_node_number(self._token.grad_fn, internals.node_number(whole) - 1)

    def _step(
        self, cell: int, weight: Tensor, bias: Tensor | None, x: Tensor, *states: Tensor
    ) -> _States:
        weights, biases = self._stops[1:3]
        weights.append(weight.t())
        if bias is None:
            return _next_states(cell, x, states[0].mm(weights[-1]), *states)
        biases.append(bias.view_as(bias))
        return _next_states(cell, x, torch.addmm(biases[-1], states[0], weights[-1]), *states)

    def takes_over(self, cotangents: Gradients) -> bool:
        """Whether the backward pass that is running reaches this graph, which then keeps them."""
        if is_reached := internals.will_run(self._token.grad_fn):
            self._handed_over[:] = [cotangents]
        return is_reached

    def gradients(self, cotangents: Gradients) -> tuple[Gradients, list[Sum]]:
        """The gradient of each input, and the sums that made those of the weight and the bias."""
        pairs = zip(self._outputs, cotangents, strict=True)
        roots, given = zip(*[(y, g) for y, g in pairs if g is not None], strict=True)
        stops = [[x for x in own if x.requires_grad] for own in self._stops]
        options = {
            "retain_graph": True,
            "create_graph": torch.is_grad_enabled(),
            "allow_unused": True,
        }
        found = iter(
            torch.autograd.grad(roots, [x for own in stops for x in own], given, **options)
        )
        terms = [[next(found) for _ in own][::-1] for own in stops]
        terms[1] = [term.t() for term in terms[1]]
        totals = [_chained(own, None) if own else None for own in terms]
        if torch.is_grad_enabled():
            totals = _Tie.apply(self._token, *totals)
        return totals, [functools.partial(_chained, own) for own in terms[1:3]]


def _chained(terms: list[Tensor], start: Tensor | None) -> Tensor:
    return functools.reduce(operator.add, terms if start is None else [start, *terms])


class _Entry(torch.autograd.Function):  # type: ignore[misc]
    """Gives the outputs the cotangents that were handed over, if any."""

    @staticmethod
    def forward(ctx: Any, handed_over: list[Gradients], *outputs: Tensor) -> Tensor:
        ctx.handed_over, ctx.count = handed_over, len(outputs)
        ctx.set_materialize_grads(False)
        return torch.empty(0)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, ...]:
        return None, *(ctx.handed_over.pop() if ctx.handed_over else [None] * ctx.count)


class _Tie(torch.autograd.Function):  # type: ignore[misc]
    """Makes a backward pass that reaches these gradients reach the token's node too."""

    @staticmethod
    def forward(ctx: Any, token: Tensor, *gradients: Tensor | None) -> Gradients:
        ctx.set_materialize_grads(False)
        return tuple([None if g is None else g.detach() for g in gradients])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *cotangents
