"""A traced function's kernel calls give its bits on new values, or else it is not traced."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from samebits.reference import engine, engines, ops
from samebits.reference.engines.fast import calls, tracing
from samebits.reference.native import parallel
from samebits.reference.ops import products
from samebits.reference.ops.optimizers import sgd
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
    "parts of an input": (lambda x: ops.add(x[1:, :3], x[:-1, 2:]), [(4, 5)]),
    "parts of a temporary": (lambda x: ops.matmul(*np.split(ops.exp(x), 2)), [(6, 3)]),
    "a product of two blocks": (ops.matmul, [(2, 5000), (5000, 3)]),
    "a loop on two threads": (ops.exp, [(700, 900)]),
    "matrices side by side": (lambda a, b: tracing.join(a[:, 1:], b, a), [(3, 5), (3, 1)]),
    "a column beside a matrix": (lambda x: tracing.join(x[:, ::9], x), [(3, 5)]),
    "one matrix by itself": (tracing.join, [(3, 5)]),
    "mean": (ops.mean, [(9, 11)]),
    "formula": (lambda *x: log_softmax_backward(engines.current(), *x, (1,)), [(4, 9)] * 2),
}
NOT_TRACED = {
    "a copy": lambda x: ops.sum(x.copy()),
    "a copy inside a primitive": lambda x: ops.sum(x[:, ::2]),
    "a part of the result": lambda x: ops.exp(x)[:2],
    "a transposed result": lambda x: ops.exp(x).T,
    "an input as the result": lambda x: x,
    "zeros from NumPy": lambda x: ops.add(x, np.zeros(6, np.float32)),
    "a number that was read": lambda x: engines.current().add(x, x[0, 0]),
    "a transposed matrix beside another": lambda x: tracing.join(x[:, :4].T, x),
    "a constant matrix": lambda x: ops.add(x, np.broadcast_to(np.float32(1), x.shape)),
    "a number from NumPy": lambda x: engines.current().add(x, np.ones((), np.float32)),
    "matrices of other heights": lambda x: tracing.join(x, x[:2]),
    "two columns that are apart": lambda x: tracing.join(x, x[:, ::3]),
    "booleans": lambda x: engines.current().less(x, x),
    "a fused kernel": ops.softmax,
    "another width": lambda x: engines.current().at(np.dtype(np.float64)).cast(x, x.dtype),
}


def traced(function, *inputs):
    return tracing.traced(lambda *x: [function(*x)], [(x.shape, x.strides) for x in inputs])


@pytest.mark.parametrize("name", TRACED)
def test_the_calls_give_the_functions_bits_on_other_values(name):
    (function, shapes), source = TRACED[name], np.random.default_rng(0)
    with engine("fast", threads=2):
        trace = traced(function, *[np.zeros(shape, np.float32) for shape in shapes])
    for _ in range(2):
        inputs = [source.standard_normal(shape, np.float32) for shape in shapes]
        trace.run(*inputs, y := np.empty(trace.shapes[0], np.float32))
        with engine("soft" if y.size < 1000 else "fast"):
            assert y.tobytes() == function(*inputs).tobytes()


def test_operands_that_were_one_array_may_differ_later():
    x, other, y = (np.full((2, 2), value, np.float32) for value in (2, 3, 0))
    traced(ops.matmul, x, x).run(x, other, y)
    assert y.tolist() == [[12, 12], [12, 12]]


def test_inputs_and_results_may_be_absent():
    def function(a, absent, b):
        return ops.add(a, b), absent, ops.sum(ops.mul(a, b))

    trace = tracing.traced(function, [((2,), (4,)), None, ((), ())])
    assert trace.shapes == [(2,), None, ()]
    a, b, y, z = (np.array(value, np.float32) for value in ([1, 2], 3, [0, 0], 0))
    trace.run(a, b, y, z)
    assert (y.tolist(), z.tolist()) == ([4, 5], 9)


def test_one_array_cannot_be_two_results():
    assert tracing.traced(lambda x: [ops.exp(x)] * 2, [((2,), (4,))]) is None


def test_threads_share_a_trace():
    def function(x):
        return ops.matmul(ops.add(x, x), ops.mul(x, x))

    def is_always_right(value):
        x, y = np.full((2, 64, 64), value, np.float32)
        return all(trace.run(x, y) or (y == 128 * value**3).all() for _ in range(300))

    trace = traced(function, np.zeros((64, 64), np.float32))
    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(is_always_right, (1, 2, 3)))


@pytest.mark.parametrize("name", NOT_TRACED)
def test_work_that_is_not_only_kernel_calls_is_not_traced(name):
    assert traced(NOT_TRACED[name], np.ones((4, 6), np.float32)) is None


@pytest.mark.parametrize(("stride", "is_traced"), [(2**24 - 4, True), (2**24, False)])
def test_an_input_may_span_16_mebibytes(stride, is_traced):
    assert (tracing.traced(lambda x: [ops.exp(x)], [((2,), (stride,))]) is not None) == is_traced


def test_an_empty_or_reversed_input_is_not_traced():
    x = np.ones(4, np.float32)
    assert traced(ops.exp, x[:1]) is not None
    assert traced(ops.exp, x[:0]) is traced(ops.exp, x[::-1]) is None


def test_an_update_is_traced_only_on_whole_contiguous_arrays():
    def update(p, g):
        e = engines.current()
        e.update(sgd, p, g, e.constant(0.5), e.constant(1))
        return []

    p, g, vector = *np.array([[1, 2], [4, 8]], np.float32), ((2,), (4,))
    tracing.traced(update, [vector, vector]).run(p, g)
    assert p.tolist() == [-1.5, -3]  # With a decay of 1, p itself is added to g.
    for other in ((1,), (4,)), ((2,), (8,)):
        assert tracing.traced(update, [vector, other]) is None


def test_without_polling_threads_only_work_for_one_thread_is_traced(monkeypatch):
    monkeypatch.setattr(parallel, "IS_AVAILABLE", False)
    with engine("fast", threads=2):
        found = [traced(ops.exp, np.zeros(size, np.float32)) for size in (9, 1 << 21)]
    assert [trace is None for trace in found] == [False, True]


def test_a_list_of_calls_keeps_its_own_arrays_alive():
    recorded, x, y = calls.CallList(), np.ones(3, np.float32), np.zeros(3, np.float32)
    recorded.add(tracing.copy_rows, 1, 3, x, 0, y, 0)
    run, source = recorded.linked(), weakref.ref(x)
    del recorded, x
    run()
    assert source() is not None and y.tolist() == [1, 1, 1]
