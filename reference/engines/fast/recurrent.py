"""Kernels for the time loop of an LSTM, a GRU or a plain RNN, forward and backward.

They must round exactly as the ops that PyTorch calls for each step do under `exact()`, and the
gate `exact.shortcuts` holds them to that. Threads split the batch.

All arrays are float32, with the steps in the order in which they run. x is the input's share of
the gates, [steps, batch, gates * size]. Step i runs the first `batches[i]` rows.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite.ir import IRBuilder, Value

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import MATMUL_BLOCK
from samebits.reference.engines.cells import GATES, GRU, LSTM, RELU, TANH
from samebits.reference.engines.fast import loops, matmul, scalars, tile
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.engines.fast.tile import COLUMNS, ROWS
from samebits.reference.native.broadcast import call_loop
from samebits.reference.native.compiler import builtin, inline, routine
from samebits.reference.native.instructions import INT64, canonical, copy_floats, stack
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Floats, Longs, aligned_floats
from samebits.reference.native.transposing import contiguous

Float = np.float32

# What a step saves, in planes of [batch, size]. An LSTM saves its four gates and tanh(c). A GRU
# saves its reset, update and new gates, and the state's share of the new gate.
_PLANES = {LSTM: 5, GRU: 4, TANH: 0, RELU: 0}
_CACHED_FLOATS = 1 << 17  # So much of the packed weights is used for all rows before the next part.
_FMAS_PER_NANOSECOND = 32
_ZERO, _ONE = Float(0), Float(1)

_two_words = stack(Longs, 2)


class _Sizes(NamedTuple):
    cell: int
    steps: int
    batch: int
    size: int
    gates: int
    planes: int


class Saved(NamedTuple):
    batches: Array
    states: Array  # [steps + 1, batch, size], from the first state on.
    cells: Array  # The same for an LSTM's c.
    planes: Array


def fits(cell: int, batch: int, size: int) -> bool:
    """Whether each product is one chain of fma, which is all that these kernels compute."""
    return max(batch, GATES[cell] * size) <= MATMUL_BLOCK


@builtin(int, Floats)
def _address(builder: IRBuilder, pointer: Value) -> Value:
    return builder.ptrtoint(pointer, INT64)


@inline
def _unpacked(n: Longs) -> _Sizes:
    return _Sizes(n[0], n[1], n[2], n[3], n[4], n[5])


@Kernel
def pack_matrix(n: int, depth: int, across: int, along: int, b: Floats, packed: Floats) -> None:
    matmul.pack(packed, (b, across, along), n, depth)


def _packed(b: Array) -> Array:
    (depth, n), (along, across) = b.shape, b.strides
    packed = aligned_floats(depth * -(-n // COLUMNS) * COLUMNS)
    pack_matrix(n, depth, across // b.itemsize, along // b.itemsize, b, packed)
    return packed


@routine
def _multiply(m: int, n: int, depth: int, a: Floats, packed: Floats, c: Floats) -> None:
    block = max(_CACHED_FLOATS // (depth * COLUMNS), 1) * COLUMNS
    for j in range(0, n, block):
        for i in range(0, m, ROWS):
            rows, columns, band = min(ROWS, m - i), min(block, n - j), (a + i * depth, depth, 1)
            panels, corner = packed + j * depth, c + (i * n + j)
            matmul.multiply_band(
                rows, columns, depth, band, panels, depth * COLUMNS, corner, n, False
            )


@inline
def _apply(function: int, count: int, x: Floats, y: Floats) -> None:
    """Run the compiled loop of an elementary function."""
    addresses = _two_words()
    addresses[0], addresses[1] = _address(x), _address(y)
    call_loop(function, count, addresses)


@routine
def _gate_input(
    z: Floats, gate: int, rows: int, n: _Sizes, product: Floats, bias: Floats, x: Floats
) -> None:
    for row in range(rows):
        at, first, target = (row * n.gates + gate) * n.size, gate * n.size, z + row * n.size
        for i in range(n.size):
            target[i] = (product[at + i] + bias[first + i]) + x[at + i]


@Kernel
def forward_rows(
    start: int,
    stop: int,
    words: Longs,
    sigmoid: int,
    tanh: int,
    inputs: Floats,
    packed: Floats,
    bias: Floats,
    batches: Longs,
    states: Floats,
    cells: Floats,
    planes: Floats,
    product: Floats,
) -> None:
    n = _unpacked(words)
    width, plane = n.gates * n.size, n.batch * n.size
    for step in range(n.steps):
        rows = max(min(stop, batches[step]) - start, 0)
        count, z = rows * n.size, product + rows * width
        at, x = step * plane + start * n.size, inputs + (step * n.batch + start) * width
        h, saved = states + at, planes + (step * n.planes * plane + start * n.size)
        _multiply(rows, width, n.size, h, packed, product)
        if n.cell == LSTM:
            for gate in range(4):
                _gate_input(z, gate, rows, n, product, bias, x)
                _apply(tanh if gate == 2 else sigmoid, count, z, saved + gate * plane)
            _lstm_states(count, plane, tanh, saved, cells + at, h + plane)
        elif n.cell == GRU:
            for gate in range(2):
                _gate_input(z, gate, rows, n, product, bias, x)
                _apply(sigmoid, count, z, saved + gate * plane)
            _gru_new_gate_input(z, rows, n, product, bias, x, saved)
            _apply(tanh, count, z, saved + 2 * plane)
            update, new = saved + plane, saved + 2 * plane
            for i in range(count):
                h[plane + i] = canonical((h[i] - new[i]) * update[i] + new[i])
        else:
            _gate_input(z, 0, rows, n, product, bias, x)
            if n.cell == TANH:
                _apply(tanh, count, z, h + plane)
            else:
                for i in range(count):
                    h[plane + i] = canonical(scalars.maximum(z[i], _ZERO))


@inline
def _lstm_states(count: int, plane: int, tanh: int, saved: Floats, c: Floats, h: Floats) -> None:
    """Write the next c, which follows this one in memory, and the next h."""
    for i in range(count):
        c[plane + i] = canonical(saved[plane + i] * c[i] + saved[i] * saved[2 * plane + i])
    _apply(tanh, count, c + plane, saved + 4 * plane)
    for i in range(count):
        h[i] = canonical(saved[3 * plane + i] * saved[4 * plane + i])


@inline
def _gru_new_gate_input(
    z: Floats, rows: int, n: _Sizes, product: Floats, bias: Floats, x: Floats, saved: Floats
) -> None:
    for row in range(rows):
        at, own = (row * 3 + 2) * n.size, row * n.size
        reset, share = saved + own, saved + (3 * n.batch * n.size + own)
        for i in range(n.size):
            share[i] = product[at + i] + bias[2 * n.size + i]
        for i in range(n.size):
            z[own + i] = x[at + i] + share[i] * reset[i]


@inline
def _through_sigmoid(g: Float, y: Float) -> Float:
    return canonical(g * scalars.fma(-y, y, y))


@inline
def _through_tanh(g: Float, y: Float) -> Float:
    return canonical(g * scalars.fma(-y, y, _ONE))


@routine
def _lstm_backward(
    size: int, plane: int, saved: Floats, c: Floats, dh: Floats, dc: Floats, dz: Floats
) -> None:
    """One row of one step. dc is carried to the step before."""
    entry, forget, new = saved, saved + plane, saved + 2 * plane
    output, squashed = saved + 3 * plane, saved + 4 * plane
    for i in range(size):
        dc[i] += _through_tanh(dh[i] * output[i], squashed[i])
    for i in range(size):
        dz[i] = _through_sigmoid(dc[i] * new[i], entry[i])
    for i in range(size):
        dz[size + i] = _through_sigmoid(dc[i] * c[i], forget[i])
    for i in range(size):
        dz[2 * size + i] = _through_tanh(dc[i] * entry[i], new[i])
    for i in range(size):
        dz[3 * size + i] = _through_sigmoid(dh[i] * squashed[i], output[i])
    for i in range(size):
        dc[i] = canonical(dc[i] * forget[i])


@routine
def _gru_backward(
    size: int, plane: int, saved: Floats, h: Floats, dh: Floats, dx: Floats, dz: Floats
) -> None:
    """One row of one step. dh becomes the part of h's gradient that skips the gates."""
    reset, update, new, share = saved, saved + plane, saved + 2 * plane, saved + 3 * plane
    of_new = dx + 2 * size
    for i in range(size):
        of_new[i] = _through_tanh(dh[i] - dh[i] * update[i], new[i])
    for i in range(size):
        dx[i] = _through_sigmoid(of_new[i] * share[i], reset[i])
    for i in range(size):
        dx[size + i] = _through_sigmoid(dh[i] * (h[i] - new[i]), update[i])
    copy_floats(dz, dx, 2 * size)
    for i in range(size):
        dz[2 * size + i] = of_new[i] * reset[i]
    for i in range(size):
        dh[i] *= update[i]


@inline
def _plain_backward(cell: int, size: int, y: Floats, dh: Floats, dz: Floats) -> None:
    if cell == TANH:
        for i in range(size):
            dz[i] = _through_tanh(dh[i], y[i])
    else:
        for i in range(size):
            dz[i] = _ZERO if y[i] <= _ZERO else canonical(dh[i])


@Kernel
def backward_rows(
    start: int,
    stop: int,
    words: Longs,
    packed: Floats,
    batches: Longs,
    states: Floats,
    cells: Floats,
    planes: Floats,
    of_states: Floats,
    of_cell: Floats,
    zero: Floats,
    of_inputs: Floats,
    of_products: Floats,
    product: Floats,
) -> None:
    """`of_states` starts with the cotangents from outside, and each step adds to the one before.

    Where the batch changes, a step's terms are first added to each other, and `zero` to c's.
    """
    n = _unpacked(words)
    size, width, plane = n.size, n.gates * n.size, n.batch * n.size
    for step in range(n.steps - 1, -1, -1):
        rows = max(min(stop, batches[step]) - start, 0)
        for row in range(start, start + rows):
            at, wide = step * plane + row * size, (step * n.batch + row) * width
            saved, dh = planes + (step * n.planes * plane + row * size), of_states + (at + plane)
            dz = of_products + wide
            if n.cell == LSTM:
                _lstm_backward(size, plane, saved, cells + at, dh, of_cell + row * size, dz)
            elif n.cell == GRU:
                _gru_backward(size, plane, saved, states + at, dh, of_inputs + wide, dz)
            else:
                _plain_backward(n.cell, size, states + (at + plane), dh, dz)
        own, before = (step * n.batch + start) * width, of_states + (step * plane + start * size)
        _multiply(rows, size, width, of_products + own, packed, product)
        changes = step > 0 and batches[step] != batches[step - 1]
        if n.cell == GRU:
            _add_to(product if changes else before, before + plane, rows * size)
        _add_to(before, product, rows * size)
        for i in range(rows * size if changes else 0):
            of_cell[start * size + i] += zero[0]


@routine
def _add_to(totals: Floats, terms: Floats, count: int) -> None:
    for i in range(count):
        totals[i] = canonical(totals[i] + terms[i])


@Kernel
def add_weight_terms(
    start: int,
    stop: int,
    words: Longs,
    batches: Longs,
    states: Floats,
    packed: Floats,
    totals: Floats,
) -> None:
    """Add each step's product to panels of `totals`, the last step first.

    `states` is [size, steps * batch], and `totals` is [size, gates * size] padded to whole tiles.
    """
    n, term, total = _unpacked(words), tile.spare_like(totals), tile.spare_like(totals)
    depth, pitch = n.steps * n.batch, (n.gates * n.size + COLUMNS - 1) // COLUMNS * COLUMNS
    for panel in range(start, stop):
        for top in range(0, n.size, ROWS):
            rows, corner = min(ROWS, n.size - top), totals + (top * pitch + panel * COLUMNS)
            for row in range(ROWS):
                copy_floats(total + row * COLUMNS, corner + row * pitch, COLUMNS)
            for step in range(n.steps - 1, -1, -1):
                k = step * n.batch
                a, b = states + (top * depth + k), packed + (panel * depth + k) * COLUMNS
                tile.multiply(rows, batches[step], a, depth, 1, b, term, COLUMNS, False)
                for i in range(ROWS * COLUMNS):
                    total[i] += term[i]
            for row in range(rows):
                for i in range(COLUMNS):
                    corner[row * pitch + i] = canonical(total[row * COLUMNS + i])


def _sizes(cell: int, states: Array) -> _Sizes:
    count, batch, size = states.shape
    return _Sizes(cell, count - 1, batch, size, GATES[cell], _PLANES[cell])


def _launch(e: FastEngine, kernel: Kernel, n: _Sizes, length: int, *arguments: object) -> None:
    time = n.steps * n.batch * n.gates * n.size * (n.size // _FMAS_PER_NANOSECOND + 1)
    scratch = 0 if kernel is add_weight_terms else n.batch * (n.gates + 1) * n.size
    e.launch(kernel, length, time, tuple(n), *arguments, scratch=scratch)


def _negative_zeros(*shape: int) -> Array:
    """They stand for an absent term, since adding -0 changes nothing."""
    return np.full(shape, -0.0, FLOAT32)


def _ends(batches: Array) -> tuple[Any, Any]:
    """Indices of each row's first and last state in a history. The batches shrink, or they grow."""
    if batches[0] == batches[-1]:
        return 0, -1
    rows = np.arange(batches.max())
    lengths = (batches[:, None] > rows).sum(0)
    if batches[0] > batches[-1]:
        return 0, (lengths, rows)
    return (len(batches) - lengths, rows), -1


def forward(
    e: FastEngine,
    cell: int,
    batches: Array,
    x: Array,
    weight: Array,
    bias: Array | None,
    *first: Array,
) -> tuple[Saved, list[Array]]:
    """Run all steps from h, and for an LSTM c. It also returns the last of those."""
    (begin, end), shape = _ends(batches), (len(x) + 1, *first[0].shape)
    histories = [np.empty(shape, FLOAT32) for _ in first]
    for history, state in zip(histories, first, strict=True):
        history[begin] = state
    n = _sizes(cell, histories[0])
    planes = np.empty((n.steps, n.planes, n.batch, n.size), FLOAT32)
    saved = Saved(batches, histories[0], histories[-1], planes)
    functions = [loops.primitive_loop(name).kernel.code.address for name in ("sigmoid", "tanh")]
    bias = _negative_zeros(len(weight)) if bias is None else contiguous(bias)
    _launch(e, forward_rows, n, n.batch, *functions, contiguous(x), _packed(weight.T), bias, *saved)
    return saved, [history[end] for history in histories]


def backward(
    e: FastEngine, cell: int, weight: Array, saved: Saved, *cotangents: Array | None
) -> tuple[Array, Array, Array, Array]:
    """The gradients of x, of each step's product with the weight, and of the first h and c.

    The cotangents are those of all outputs, of the last h and of the last c. One of the first two
    must be given.
    """
    n, batches = _sizes(cell, saved.states), saved.batches
    of_states, of_c, zero = _starting_gradients(e, saved, *cotangents)
    of_products = _negative_zeros(n.steps, n.batch, len(weight))
    of_x = np.empty_like(of_products) if cell == GRU else of_products
    gradients = of_states, of_c, zero, of_x, of_products
    _launch(e, backward_rows, n, n.batch, _packed(weight), *saved, *gradients)
    of_h = of_states[_ends(batches)[0]]
    if batches[0] < batches[-1]:
        of_h, of_c = plus_zero(e, of_h), plus_zero(e, of_c)
    return of_x, of_products, of_h, of_c


def plus_zero(e: FastEngine, x: Array) -> Array:
    """The gradient of a slice is padded with +0, so a sum of several has no -0."""
    return e.add(x, e.constant(0.0))


def _starting_gradients(
    e: FastEngine, saved: Saved, of_outputs: Array | None, of_h: Array | None, of_c: Array | None
) -> tuple[Array, Array, Array]:
    """`of_states`, `of_cell` and `zero`, for `backward_rows`."""
    batches, of_states = saved.batches, _negative_zeros(*saved.states.shape)
    of_cell = _negative_zeros(*of_states.shape[1:]) if of_c is None else of_c.copy()
    if of_outputs is not None:
        of_states[1:] = of_outputs
    # Where sequences end, PyTorch slices the states into the rows that end and those that go on.
    if shrinks := batches[0] > batches[-1]:
        steps = np.flatnonzero(batches[1:] < batches[:-1]) + 1
        is_sliced = np.zeros(of_states.shape[:2], bool)
        is_sliced[steps] = np.arange(batches[0]) >= batches[steps, None] if of_h is None else True
        of_states[is_sliced] = plus_zero(e, of_states[is_sliced])
        of_cell[batches[-1] :] = plus_zero(e, of_cell[batches[-1] :])
    if of_h is not None:
        end = _ends(batches)[1]
        of_states[end] = e.add(of_states[end], of_h)
    return of_states, of_cell, e.constant(0.0 if shrinks and of_c is not None else -0.0)


def weight_gradient(
    e: FastEngine, cell: int, saved: Saved, of_products: Array, start: Array | None
) -> Array:
    """`start`, if any, plus each step's term in turn, from the last step to the first."""
    n, width = _sizes(cell, saved.states), of_products.shape[2]
    panels = -(-width // COLUMNS)
    totals = _negative_zeros(n.size + ROWS, panels * COLUMNS)
    own = totals[: n.size, :width].T
    if start is not None:
        own[...] = start
    by_unit = contiguous(saved.states[:-1].reshape(-1, n.size).T)
    packed = _packed(of_products.reshape(-1, width))
    _launch(e, add_weight_terms, n, panels, saved.batches, by_unit, packed, totals)
    return contiguous(own)


def bias_gradient(e: FastEngine, of_products: Array, start: Array | None) -> Array:
    """As `weight_gradient`. A step's term is the sum over its batch."""
    terms = contiguous(e.sum(of_products, (1,))[::-1, 0])
    total = _negative_zeros(1, terms.shape[1]) if start is None else start[None].copy()
    e.scatter_add(total, np.zeros(len(terms), np.int64), terms)
    return total.reshape(-1)
