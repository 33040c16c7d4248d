"""Finds autograd's running totals for a node's inputs, so that the node can add to them itself.

In a loop over a cell, autograd would add each step's term for each weight as an op of its own,
which takes about a third of a small cell's time. It keeps the first gradient that it gets for an
input as the total, until it has another to add. So while it holds that tensor, a later node may add
its term there and return None. The terms and their order stay the same.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from samebits.verify.common import patching
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.dispatch import interception

# Where an input's gradient goes: the next node, and the number of that node's input.
_Edge: TypeAlias = tuple[Any, int]

_HOLDERS = 2  # Of a total: autograd, and the tensor's own Python object.


def watch_hooks(function: type[torch.autograd.Function]) -> None:
    """Give the function's nodes a flag `has_hook`, since PyTorch has no way to ask."""

    def register(original: Callable[..., Any], node: Any, hook: Callable[..., Any]) -> Any:
        node.has_hook = True
        return original(node, hook)

    (node_class := internals.node_class(function)).has_hook = False
    patching.wrap(node_class, "register_hook", register)


def edges_of(node: Any, inputs: Sequence[Tensor | None]) -> list[_Edge | None]:
    """For each input of a running node, its edge, or None if its total must be left alone.

    A hook and anomaly detection look at what the node returns. Another device's nodes run on
    another thread, where autograd could be adding to the same total.
    """
    is_lenient = any(block.is_lenient for block in interception.open_blocks())
    if node.has_hook or torch.is_anomaly_enabled() or is_lenient:
        return [None] * len(inputs)
    edges = iter(node.next_functions)
    return [None if x is None or (edge := next(edges))[0] is None else edge for x in inputs]


def held(edge: _Edge) -> Tensor | None:
    """The edge's total, if that is still a tensor that was noted in this backward pass."""
    noted_in, reference = edge[0].metadata.get((__name__, edge[1]), (None, None))
    if noted_in != internals.backward_pass_id() or (total := reference()) is None:
        return None
    return total if internals.holder_count(total) == _HOLDERS else None


def note(edge: _Edge, gradient: Tensor) -> None:
    """Remember a new, contiguous tensor that is about to be returned, and may become the total."""
    edge[0].metadata[__name__, edge[1]] = internals.backward_pass_id(), weakref.ref(gradient)
