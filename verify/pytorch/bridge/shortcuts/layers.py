"""`nn.LSTM`, `nn.GRU`, `nn.RNN` and their cells, with each time loop or step as one autograd node.

So is the product before a time loop. All else is the ops of PyTorch's own RNN.cpp, in its order,
since autograd adds up gradients in the reverse order of the ops. An LSTM with `proj_size` is left
to PyTorch.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.reference.engines import cells
from samebits.reference.engines.fast import recurrent
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge import openmp
from samebits.verify.pytorch.bridge.shortcuts import conditions, one_step
from samebits.verify.pytorch.bridge.shortcuts.projection import projected
from samebits.verify.pytorch.bridge.shortcuts.time_loop import time_loop
from samebits.verify.pytorch.bridge.shortcuts.unrolled import Steps
from samebits.verify.pytorch.dispatch.switches import SharedContext

_CELLS = {
    "lstm": cells.LSTM,
    "gru": cells.GRU,
    "rnn_tanh": cells.TANH,
    "rnn_relu": cells.RELU,
}
_ARGUMENTS = 9  # Of the overloads for padded and for packed sequences alike.
_CELL_ARGUMENTS = 6
# For so few rows in all, packing so large a weight takes longer than the ops do.
_FEW_ROWS, _WIDE = 4, 256


def _layer_op(name: str, *args: Any, **kwargs: Any) -> Any:
    if len(args) == _ARGUMENTS and not kwargs and conditions.is_allowed():
        is_padded = type(args[3]) is bool
        alike: Sequence[Any] = (args[0], None, *args[1:]) if is_padded else (*args, False)
        if (call := _Call(_CELLS[name], *alike)).is_supported():
            return call.run()
    return getattr(torch, name)(*args, **kwargs)


def _cell_op(name: str, *args: Any, **kwargs: Any) -> Any:
    cell = _CELLS[name]
    if len(args) == _CELL_ARGUMENTS and not kwargs and conditions.is_allowed():
        x, states = args[0], args[1] if cell == cells.LSTM else args[1:2]
        weights = args[2:4] if args[4] is args[5] is None else args[2:]
        if _is_a_step(cell, x, states, weights) and one_step.is_supported(x, states, weights):
            results = one_step.one_step(cell, x, states, weights, cell == cells.GRU)
            return results if cell == cells.LSTM else results[0]
    return getattr(torch, f"{name}_cell")(*args, **kwargs)


def _is_a_step(cell: int, x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor]) -> bool:
    tensors = x, *states, *weights
    return conditions.are_plain(tensors) and _fit(cell, len(states), *[t.shape for t in tensors])


@functools.lru_cache(maxsize=256)
def _fit(cell: int, states: int, x: torch.Size, *others: torch.Size) -> bool:
    """Whether these are the shapes of a step's input, states and weights."""
    if states != _state_count(cell) or not len(x) == len(others[0]) == 2:
        return False
    size = others[0][1]
    wanted = [(x[0], size)] * states + _weight_shapes(cell, x[1], size)
    return list(others) == wanted[: len(others)]


def _state_count(cell: int) -> int:
    return 2 if cell == cells.LSTM else 1


def _weight_shapes(cell: int, inputs: int, size: int) -> list[tuple[int, ...]]:
    width = cells.GATES[cell] * size
    return [(width, inputs), (width, size), (width,), (width,)]


def _stacked(states: Sequence[Tensor]) -> Tensor:
    return openmp.without_competing(torch.stack, states)


_LAYER_OPS = {name: functools.partial(_layer_op, name) for name in _CELLS}
_LAYER_OPS |= {f"{name}_cell": functools.partial(_cell_op, name) for name in _CELLS}

WHOLE_LAYERS = SharedContext(functools.partial(internals.layer_ops_replaced, _LAYER_OPS))


class _Call:
    def __init__(
        self,
        cell: int,
        x: Tensor,
        batch_sizes: Tensor | None,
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
        self._first: Sequence[Tensor] = first if cell == cells.LSTM else [first]
        self._layers, self._directions = layers, 2 if is_bidirectional else 1
        self._per_direction = 4 if has_biases else 2
        self._dropout, self._is_batch_first = dropout if is_training else 0, is_batch_first
        self._is_packed = batch_sizes is not None
        self._batches: list[int] = [] if batch_sizes is None else batch_sizes.tolist()
        if batch_sizes is None and x.dim() == 3:
            steps, batch = x.shape[1::-1] if is_batch_first else x.shape[:2]
            self._batches = [batch] * steps

    def is_supported(self) -> bool:
        """Whether every shape is as it should be, since the kernels check none."""
        x, first, batches = self._x, self._first, self._batches
        if not (batches and conditions.are_plain([x, *first, *self._weights])):
            return False
        is_sorted = batches == sorted(batches, reverse=True) and batches[-1] > 0
        if self._is_packed and not (is_sorted and x.shape[:-1] == (sum(batches),)):
            return False
        batch, size = batches[0], first[0].size(-1)
        if len(batches) > 1 and sum(batches) < _FEW_ROWS and size >= _WIDE:
            return False
        shapes = []
        for layer in range(self._layers):
            inputs = size * self._directions if layer else x.shape[-1]
            own = _weight_shapes(self._cell, inputs, size)
            shapes += own[: self._per_direction] * self._directions
        states = [(self._layers * self._directions, batch, size)] * _state_count(self._cell)
        given = [tensor.shape for tensor in (*first, *self._weights)]
        return given == states + shapes and recurrent.fits(self._cell, batch, size)

    def run(self) -> tuple[Tensor, ...]:
        with internals.without_dispatch():  # Ops that only move data need no bridge.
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
            x = torch.cat(outputs, -1) if len(outputs) > 1 else outputs[0]
            if self._dropout and layer < self._layers - 1:
                x = torch.dropout(x, self._dropout, True)
        with internals.without_dispatch():
            states = [_stacked(parts) for parts in zip(*lasts, strict=True)]
            return x.transpose(0, 1) if self._is_batch_first else x, *states

    def _one_direction(
        self, x: Tensor, index: int, first: Sequence[Tensor], is_reversed: bool
    ) -> Sequence[Tensor]:
        own = self._weights[index * self._per_direction :][: self._per_direction]
        is_one_step = len(x) == 1 and not self._is_packed and x.is_contiguous()
        if is_one_step and one_step.is_supported(x, first, own):
            with internals.without_dispatch():
                last = one_step.one_step(self._cell, x.squeeze(0), first, own, is_x_first=True)
                return _stacked(last[:1]), *last
        input_bias, bias = own[2:] or (None, None)
        gates = projected(x, own[0], input_bias)
        steps = Steps(self._cell, self._batches, self._is_packed, -1 if is_reversed else 1)
        return time_loop(steps, gates, own[1], bias, *first)
