"""One step of a recurrent cell and its gradient, as the ops that PyTorch calls, in their order.

They are written once, and run on either arrays or PyTorch's tensors. The order of two ops that do
not depend on each other matters too, since it decides how gradients of gradients are added up.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from samebits.reference.engines.base import Engine
from samebits.reference.engines.cells import GRU, LSTM, TANH
from samebits.reference.ops.activations import threshold_backward
from samebits.reference.ops.functions_derived import sigmoid_backward, tanh_backward

_Function = Callable[..., Any]
Values = Sequence[Any]


class Ops(NamedTuple):
    add: _Function
    sub: _Function
    mul: _Function
    mm: _Function
    addmm: _Function
    sum_rows: _Function
    sigmoid: _Function
    tanh: _Function
    relu: _Function
    sigmoid_backward: _Function
    tanh_backward: _Function
    relu_backward: _Function
    chunk: _Function
    join: _Function
    zeros_like: _Function


def on_arrays(e: Engine, join: _Function) -> Ops:
    zero = e.constant(0.0)
    return Ops(
        add=e.add,
        sub=e.sub,
        mul=e.mul,
        mm=e.matmul,
        addmm=lambda bias, a, b: e.add(e.matmul(a, b), bias),
        sum_rows=lambda x: e.sum(x, (0,))[0],
        sigmoid=e.sigmoid,
        tanh=e.tanh,
        relu=lambda x: e.maximum(x, zero),
        sigmoid_backward=partial(e.run, sigmoid_backward),
        tanh_backward=partial(e.run, tanh_backward),
        relu_backward=lambda g, y: e.run(threshold_backward, g, y, zero),
        chunk=lambda x, count: tuple(x.reshape(len(x), count, -1).swapaxes(0, 1)),
        join=join,
        zeros_like=np.zeros_like,
    )


def linear(ops: Ops, bias: Any, x: Any, transposed: Any) -> Any:
    return ops.mm(x, transposed) if bias is None else ops.addmm(bias, x, transposed)


def linear_backward(ops: Ops, g: Any, operands: Values, wanted: Sequence[bool]) -> Values:
    """The gradients of `linear`'s bias and x, if they are wanted, and of its weight."""
    bias, x, transposed = operands
    if bias is None:  # `mm` takes its operands' gradients in the other order.
        of_weight = ops.mm(g.T, x)
        return None, ops.mm(g, transposed.T) if wanted[1] else None, of_weight
    of_x, of_weight = ops.mm(g, transposed.T) if wanted[1] else None, ops.mm(g.T, x)
    return ops.sum_rows(g) if wanted[0] else None, of_x, of_weight


def forward(ops: Ops, cell: int, from_x: Any, from_h: Any, carried: Any) -> tuple[Values, Values]:
    """The next states, and what `backward` needs. `carried` is an LSTM's c, or a GRU's h."""
    if cell == LSTM:
        z = ops.chunk(ops.add(from_h, from_x), 4)
        input_gate, forget = ops.sigmoid(z[0]), ops.sigmoid(z[1])
        candidate, output = ops.tanh(z[2]), ops.sigmoid(z[3])
        c = ops.add(ops.mul(forget, carried), ops.mul(input_gate, candidate))
        squashed = ops.tanh(c)
        return (ops.mul(output, squashed), c), (input_gate, forget, candidate, output, squashed)
    if cell == GRU:
        x, h = ops.chunk(from_x, 3), ops.chunk(from_h, 3)
        reset, update = ops.sigmoid(ops.add(h[0], x[0])), ops.sigmoid(ops.add(h[1], x[1]))
        candidate = ops.tanh(ops.add(x[2], ops.mul(h[2], reset)))
        change = ops.sub(carried, candidate)
        return (ops.add(ops.mul(change, update), candidate),), (
            reset,
            update,
            candidate,
            h[2],
            change,
        )
    return ((ops.tanh if cell == TANH else ops.relu)(ops.add(from_h, from_x)),), ()


def backward(ops: Ops, cell: int, carried: Any, saved: Values, cotangents: Values) -> Values:
    """The gradients of `from_x`, `from_h` and `carried`.

    For a tanh or relu cell, the caller passes its result as `saved`.
    """
    if cell == LSTM:
        return _lstm_backward(ops, carried, saved, *cotangents)
    if cell == GRU:
        return _gru_backward(ops, saved, *cotangents)
    of_z = (ops.tanh_backward if cell == TANH else ops.relu_backward)(*cotangents, *saved)
    return of_z, of_z, None


def _lstm_backward(ops: Ops, c: Any, saved: Values, of_h: Any, of_c: Any) -> Values:
    input_gate, forget, candidate, output, squashed = saved
    if of_h is not None:
        of_squashed, of_output = ops.mul(of_h, output), ops.mul(of_h, squashed)
        term = ops.tanh_backward(of_squashed, squashed)
        of_c = term if of_c is None else ops.add(of_c, term)
    of_candidate, of_input_gate = ops.mul(of_c, input_gate), ops.mul(of_c, candidate)
    of_carried, of_forget = ops.mul(of_c, forget), ops.mul(of_c, c)
    of_z = ops.join(
        ops.sigmoid_backward(of_input_gate, input_gate),
        ops.sigmoid_backward(of_forget, forget),
        ops.tanh_backward(of_candidate, candidate),
        ops.zeros_like(output) if of_h is None else ops.sigmoid_backward(of_output, output),
    )
    return of_z, of_z, of_carried


def _gru_backward(ops: Ops, saved: Values, g: Any) -> Values:
    reset, update, candidate, h_part, change = saved
    of_update, of_change = ops.mul(g, change), ops.mul(g, update)
    of_candidate = ops.tanh_backward(ops.sub(g, of_change), candidate)
    of_reset, of_h_part = ops.mul(of_candidate, h_part), ops.mul(of_candidate, reset)
    gates = ops.sigmoid_backward(of_reset, reset), ops.sigmoid_backward(of_update, update)
    return ops.join(*gates, of_candidate), ops.join(*gates, of_h_part), of_change
