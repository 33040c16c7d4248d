"""Puts the graph that PyTorch would have built in the place of a shortcut's autograd node.

Gradients of gradients flow into that graph. To be added up in PyTorch's own order, the cotangents
that then reach the shortcut's node must flow into it too.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import Tensor

from samebits.verify.pytorch import internals
from samebits.verify.pytorch.dispatch import interception

Gradients: TypeAlias = Sequence[Tensor | None]


def as_one_node(function: type[torch.autograd.Function], *inputs: object) -> Sequence[Tensor]:
    """Apply a shortcut's function, with dispatch off, since even saving a result is an op."""
    with internals.without_dispatch():
        if torch.is_grad_enabled():  # A throwaway node keeps the number below free for `Rebuilt`.
            torch.empty(0, requires_grad=True).view(0)
        return function.apply(*inputs)


@contextmanager
def rebuilding() -> Iterator[None]:
    with torch.enable_grad(), interception.unwatched():
        yield


class Rebuilt:
    """The graph that ends in `outputs`, in the place of the shortcut's `node`."""

    def __init__(self, node: Any, outputs: Sequence[Tensor]) -> None:
        self._handed_over: list[Gradients] = []
        with rebuilding():
            self._token = _Entry.apply(self._handed_over, *outputs)
        # Autograd runs nodes by descending number, so the entry comes straight after `node`.
        internals.set_node_number(self._token.grad_fn, internals.node_number(node) - 1)

    def try_hand_over(self, cotangents: Gradients) -> bool:
        """Keep the cotangents, and return True, if the running backward pass reaches this graph."""
        if is_reached := internals.will_run(self._token.grad_fn):
            self._handed_over[:] = [cotangents]
        return is_reached

    def tied(self, gradients: Gradients) -> Gradients:
        """The same gradients. A backward pass that reaches them reaches all of this graph."""
        return _Tie.apply(self._token, *gradients) if torch.is_grad_enabled() else gradients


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
    @staticmethod
    def forward(ctx: Any, token: Tensor, *gradients: Tensor | None) -> Gradients:
        ctx.set_materialize_grads(False)
        return tuple([None if g is None else g.detach() for g in gradients])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *cotangents
