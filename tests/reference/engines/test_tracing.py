"""A traced function's kernel calls give its bits on new values, or else it is not traced."""

import numpy as np
import pytest

from samebits.reference import engine, engines, ops
from samebits.reference.engines.fast import tracing
from samebits.reference.ops import products
from samebits.reference.ops.softmax import log_softmax_backward

TRACED = {
    "product": (ops.matmul, [(5, 7), (7, 3)]),
    "product on two threads": (lambda a, b: ops.matmul(a, b.T), [(300, 200), (310, 200)]),
    "product of few rows": (ops.matmul, [(1, 200), (200, 300)]),
    "batch of products": (ops.matmul, [(4, 5, 7), (7, 3)]),
    "addmm": (
        lambda *x: products.addmm(engines.current(), *x, 0.5, -3),
        [(3,), (5, 7), (7, 3)],
    ),
    "sum of several passes": (lambda x: ops.sum(x, 0), [(700, 900)]),
    "sum around an axis": (lambda x: ops.sum(x, (0, 2)), [(5, 3, 70)]),
    "mean": (ops.mean, [(9, 11)]),
    "formula": (lambda *x: log_softmax_backward(engines.current(), *x, (1,)), [(4, 9)] * 2),
}
NOT_TRACED = {
    "a copy": lambda x: ops.sum(x.copy()),
    "a copy inside a primitive": lambda x: ops.sum(x[:, ::2]),
    "a part of a buffer": lambda x: ops.exp(x[1:]),
    "a part of the result": lambda x: ops.exp(x)[:2],
    "a transposed result": lambda x: ops.exp(x).T,
    "an input as the result": lambda x: x,
    "zeros from NumPy": lambda x: ops.add(x, np.zeros(6, np.float32)),
    "booleans": lambda x: engines.current().less(x, x),
    "a fused kernel": ops.softmax,
    "another width": lambda x: engines.current().at(np.dtype(np.float64)).cast(x, x.dtype),
}


@pytest.mark.parametrize("name", TRACED)
def test_the_calls_give_the_functions_bits_on_other_values(name):
    (function, shapes), source = TRACED[name], np.random.default_rng(0)
    with engine("fast", threads=2):
        calls = tracing.prepared(function, [np.zeros(shape, np.float32) for shape in shapes])
    for _ in range(2):
        inputs = [source.standard_normal(shape, np.float32) for shape in shapes]
        calls.run((*inputs, y := np.empty(calls.shape, np.float32)), 2)
        with engine("soft" if y.size < 1000 else "fast"):
            assert y.tobytes() == function(*inputs).tobytes()


def test_operands_that_were_one_array_may_differ_later():
    x, other, y = (np.full((2, 2), value, np.float32) for value in (2, 3, 0))
    tracing.prepared(ops.matmul, [x, x]).run((x, other, y), 1)
    assert y.tolist() == [[12, 12], [12, 12]]


@pytest.mark.parametrize("name", NOT_TRACED)
def test_work_that_is_not_only_kernel_calls_is_not_traced(name):
    assert tracing.prepared(NOT_TRACED[name], [np.ones((4, 6), np.float32)]) is None


def test_a_small_view_of_a_huge_buffer_is_not_traced():
    x = np.lib.stride_tricks.as_strided(np.ones(8, np.float32), (2, 2), (1 << 40, 4))
    assert tracing.prepared(ops.matmul, [x, x]) is None


def test_an_empty_or_reversed_input_is_not_traced():
    x = np.ones(4, np.float32)
    assert tracing.prepared(ops.exp, [x[:1]]) is not None
    assert tracing.prepared(ops.exp, [x[:0]]) is tracing.prepared(ops.exp, [x[::-1]]) is None
