"""`nn.LSTM`, `nn.GRU` and `nn.RNN`, with each layer's time loop as one autograd node.

All else is the ops of PyTorch's own RNN.cpp, in its order, since autograd adds up gradients in the
reverse order of the ops. Packed sequences and projections are left to PyTorch.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from samebits.reference.engines.fast import recurrent
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge.shortcuts import conditions
from samebits.verify.pytorch.bridge.shortcuts.time_loop import time_loop
from samebits.verify.pytorch.dispatch.switches import SharedContext

_CELLS = {
    "lstm": recurrent.LSTM,
    "gru": recurrent.GRU,
    "rnn_tanh": recurrent.TANH,
    "rnn_relu": recurrent.RELU,
}
_ARGUMENTS = 9  # Of the overloads for padded and for packed sequences alike.


def _layer_op(name: str, *args: Any, **kwargs: Any) -> Any:
    is_padded = len(args) == _ARGUMENTS and not kwargs and type(args[3]) is bool
    if (
        is_padded
        and conditions.is_allowed()
        and (call := _Call(_CELLS[name], *args)).is_supported()
    ):
        return call.run()
    return getattr(torch, name)(*args, **kwargs)


_LAYER_OPS = {name: functools.partial(_layer_op, name) for name in _CELLS}


@contextmanager
def _replaced() -> Iterator[None]:
    with ExitStack() as stack:
        for name, function in _LAYER_OPS.items():
            stack.enter_context(internals.layer_op_replaced(name, function))
        yield


WHOLE_LAYERS = SharedContext(_replaced)


class _Call:
    def __init__(
        self,
        cell: int,
        x: Tensor,
        first: Any,
        weights: Sequence[Tensor],
        has_biases: bool,
        layers: int,
        dropout: float,
        is_training: bool,
        is_bidirectional: bool,
        is_batch_first: bool,
    ) -> None:
        self._cell, self._x, self._weights = cell, x, weights
        self._first: Sequence[Tensor] = first if cell == recurrent.LSTM else [first]
        self._layers, self._directions = layers, 2 if is_bidirectional else 1
        self._per_direction = 4 if has_biases else 2
        self._dropout, self._is_batch_first = dropout if is_training else 0, is_batch_first

    def is_supported(self) -> bool:
        """Whether every shape is as it should be, since the kernels check none."""
        x, first = self._x, self._first
        if (
            not conditions.are_plain([x, *first, *self._weights])
            or not x.dim() == first[0].dim() == 3
        ):
            return False
        batch, size = x.shape[0 if self._is_batch_first else 1], first[0].shape[2]
        width, shapes = recurrent.GATES[self._cell] * size, []
        for layer in range(self._layers):
            inputs = size * self._directions if layer else x.shape[2]
            own = [(width, inputs), (width, size), (width,), (width,)]
            shapes += own[: self._per_direction] * self._directions
        states = [(self._layers * self._directions, batch, size)] * (
            1 + (self._cell == recurrent.LSTM)
        )
        given = [tensor.shape for tensor in (*first, *self._weights)]
        return given == states + shapes and recurrent.fits(self._cell, batch, size)

    def run(self) -> tuple[Tensor, ...]:
        x = self._x.transpose(0, 1) if self._is_batch_first else self._x
        firsts = list(zip(*[state.unbind(0) for state in self._first], strict=True))
        lasts = []
        for layer in range(self._layers):
            outputs = []
            for direction in range(self._directions):
                index = layer * self._directions + direction
                output, *last = self._one_direction(x, index, firsts[index], direction == 1)
                outputs.append(output)
                lasts.append(last)
            x = torch.cat(outputs, 2) if len(outputs) > 1 else outputs[0]
            if self._dropout and layer < self._layers - 1:
                x = torch.dropout(x, self._dropout, True)
        states = [torch.stack(parts) for parts in zip(*lasts, strict=True)]
        return x.transpose(0, 1) if self._is_batch_first else x, *states

    def _one_direction(
        self, x: Tensor, index: int, first: Sequence[Tensor], is_reversed: bool
    ) -> Sequence[Tensor]:
        own = self._weights[index * self._per_direction :][: self._per_direction]
        input_bias, bias = own[2:] or (None, None)
        gates = torch.nn.functional.linear(x, own[0], input_bias)
        return time_loop(self._cell, is_reversed, gates, own[1], bias, *first)
