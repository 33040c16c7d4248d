"""A recurrent layer's time loop, op by op, for the backward passes that its kernels cannot do.

Those are a pass with `create_graph=True`, one that is watched or batched, and one that starts from
c alone.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from samebits.reference.ops import recurrent
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge.shortcuts.rebuilding import Gradients, Rebuilt, rebuilding
from samebits.verify.pytorch.bridge.shortcuts.tensor_ops import ON_TENSORS
from samebits.verify.pytorch.dispatch import interception
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload

# Adds each step's term of a weight's gradient in turn, to the given start if there is one.
Sum: TypeAlias = Callable[[Tensor | None], Tensor]
_States: TypeAlias = Sequence[Tensor]


class Steps(NamedTuple):
    cell: int
    batches: list[int]  # The number of sequences at each position.
    is_packed: bool
    order: int  # It is -1 for the reverse direction.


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


class Unrolled(Rebuilt):
    def __init__(
        self, node: Any, steps: Steps, inputs: Sequence[Any], values: Sequence[Any], weight: Tensor
    ) -> None:
        """`values` are the weight's and the bias's in the forward pass. As in PyTorch, the
        gradients read `weight`, which is the memory that the weight then had."""
        self._values = values
        # The gradients stop at views of the inputs, and so never run the nodes before them.
        with rebuilding():
            x, *first = [tensor.view_as(tensor) for tensor in (inputs[0], *inputs[3:])]
            self._stops: list[list[Tensor]] = [[x], [], [], *[[state] for state in first]]
            step = functools.partial(self._step, steps.cell, *inputs[1:3])
            self._outputs = (_packed if steps.is_packed else _padded)(step, steps, x, first)
            for view in self._stops[1]:
                view.data = weight.t()
        super().__init__(node, self._outputs)

    def _step(
        self, cell: int, weight: Tensor, bias: Tensor | None, x: Tensor, *states: Tensor
    ) -> _States:
        weights, biases = self._stops[1:3]
        weights.append(weight.t())
        weights[-1].data = self._values[0].t()
        if bias is not None:
            biases.append(bias := bias.view_as(bias))
            bias.data = self._values[1]
        from_h = recurrent.linear(ON_TENSORS, bias, states[0], weights[-1])
        return recurrent.forward(ON_TENSORS, cell, x, from_h, states[-1])[0]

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
        return self.tied(totals), [
            functools.partial(_chained, [*map(unbatched, own)]) for own in terms[1:3]
        ]


def unbatched(x: Tensor) -> Tensor:
    """The tensor that a dispatch mode gets in its place, which differs under `is_grads_batched`."""
    if internals.has_storage(x):
        return x
    seen: list[Tensor] = []

    def noted(op: Overload, args: Args, kwargs: Keywords) -> Any:
        seen.append(args[0])
        return op(*args, **kwargs)

    with torch.no_grad(), interception.unwatched(), interception.Redirect(noted):
        x.add(x)
    return seen[-1]


def _chained(terms: list[Tensor], start: Tensor | None) -> Tensor:
    return functools.reduce(operator.add, terms if start is None else [start, *terms])
