"""The kernel catalog: schedules, queries and the autotuner."""

import threading
import tracemalloc

import numpy as np
import pytest
from values import bits

from samebits.reference import Tensor, catalog, engine, hooks, no_grad, ops, random
from samebits.reference.catalog import Query, tuning
from samebits.reference.catalog.operations import OPERATIONS
from samebits.reference.engines.fast import matmul
from samebits.reference.native.kernel import Kernel

LOSS = "row_sparse_cross_entropy"
X, TARGETS = random.normal((12, 5), seed=1), np.arange(12) % 5
CALLS = {
    LOSS: ({"rows": 12, "classes": 5}, [TARGETS], "loss_rows", "loss_gradient_rows"),
    "softmax": ({"rows": 12, "columns": 5}, [], "softmax_rows", "softmax_gradient_rows"),
    "matmul": ({"rows": 12, "depth": 5, "columns": 12}, [X.T], "packed", "packed"),
}


def select(operation, schedule=None):
    return catalog.select(Query(operation, "f32", CALLS[operation][0], schedule))


def rows_by_thread(patch, kernel_name, threads, work):
    """The ranges that each thread gave the compiled kernel."""
    seen, together, call = {}, threading.Barrier(threads, timeout=60), Kernel.__call__

    def spy(kernel, *arguments):
        if kernel.name.endswith(kernel_name):
            is_first = threading.get_ident() not in seen
            seen.setdefault(threading.get_ident(), []).append(arguments[:2])
            if is_first:
                together.wait()  # Or the caller could take a slow thread's share.
        call(kernel, *arguments)

    with patch.context() as patched, engine("fast", threads):
        patched.setattr(Kernel, "__call__", spy)
        result = work()
    return sorted(seen.values()), result


@pytest.mark.parametrize("operation", CALLS)
@pytest.mark.parametrize(
    ("schedule", "wanted"),
    [
        (1, [[(0, 12)]]),
        (2, [[(0, 6)], [(6, 12)]]),
        (5, [[(0, 2), (4, 7), (9, 12)], [(2, 4), (7, 9)]]),
    ],
)
def test_a_schedule_deals_rows_to_threads(operation, schedule, wanted, monkeypatch):
    _, others, forward, backward = CALLS[operation]
    kernel, x = select(operation, schedule), Tensor(X, requires_grad=True)
    seen, y = rows_by_thread(monkeypatch, forward, len(wanted), lambda: kernel(x, *others))
    assert seen == wanted
    g = np.ones(y.shape, np.float32)
    assert rows_by_thread(monkeypatch, backward, len(wanted), lambda: y.backward(g))[0] == wanted


def test_the_soft_engine_stays_soft_under_a_schedule(monkeypatch):
    monkeypatch.delattr("samebits.reference.engines.fast.engine.ScheduledEngine")
    with engine("soft"):
        assert bits(select("softmax", 3)(X)) == bits(ops.softmax(X))


def test_a_schedule_with_every_row_ignored():
    x = Tensor(X, requires_grad=True)
    loss = select(LOSS, 12)(x, np.full(12, -100))
    loss.backward()
    assert np.isnan(loss.item()) and not x.grad.any()


def test_a_kernel_refuses_what_it_was_not_selected_for():
    with pytest.raises(ValueError, match=r"selected for .*'rows': 12.* got .*'rows': 3"):
        select("softmax")(X[:3])
    with pytest.raises(ValueError, match="last axis"):
        select("softmax")(X, axis=0)
    with pytest.raises(TypeError, match="selected for float32, got int64"):
        select("matmul")(np.ones((12, 5), np.int64), np.ones((5, 12), np.int64))


@pytest.mark.parametrize(
    "arguments",
    [
        (ops.softmax, "f32", {}),
        ("softmax", None, {}),
        ("softmax", "f32", (3, 4)),
        ("softmax", "f32", {"rows": 2.0}),
        ("softmax", "f32", {"rows": 2}, True),
    ],
)
def test_a_malformed_query_raises(arguments):
    with pytest.raises(TypeError, match="Query: "):
        Query(*arguments)


@pytest.mark.parametrize("fastest", [None, 4, 8])
def test_the_tuner_picks_the_least_median_time(fastest, monkeypatch):
    lucky = iter([0, 0])  # One good round does not win.

    def seconds(kernel, *_):
        schedule = kernel.specialization.schedule
        return next(lucky, 3) if schedule == 2 else 1 if schedule == fastest else 2

    monkeypatch.setattr(tuning, "_seconds", seconds)
    assert catalog.autotune(Query(LOSS, "f32", CALLS[LOSS][0])) == select(LOSS, fastest)


def test_tuning_is_not_traced_and_checks_its_arguments():
    query, spans = Query("matmul", "f32", CALLS["matmul"][0]), []
    with hooks.listening(spans.append):
        assert catalog.autotune(query, backward=True, rounds=1) in catalog.candidates(query)
    assert not spans
    assert catalog.autotune(Query("matmul", "f16", query.sizes)) is None
    with pytest.raises(ValueError, match="rounds"):
        catalog.autotune(query, rounds=0)
    with no_grad(), pytest.raises(RuntimeError, match="no_grad"):
        catalog.autotune(query, backward=True)


def test_cross_entropy_makes_nothing_of_the_logits_size():
    x = Tensor(random.normal((64, 20_000), seed=1), requires_grad=True)
    targets = np.where(np.arange(64) % 5, 7, -100)
    ops.cross_entropy(x, targets, label_smoothing=0.1)  # Compiles.
    tracemalloc.start()
    try:
        ops.cross_entropy(x, targets, label_smoothing=0.1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.data.nbytes / 50


def test_one_row_packs_nothing(monkeypatch):
    monkeypatch.delattr(matmul, "packed_kernel")
    x, weight = np.ones((1, 64), np.float32), np.ones((64, 64), np.float32)
    assert (ops.matmul(x, weight) == 64).all() and (ops.matmul(x, weight.T) == 64).all()


def test_the_usual_schedules_go_up_to_the_rows():
    for rows, count in ((255, 8), (256, 9), (1000, 9)):
        found = catalog.candidates(Query("softmax", "f32", {"rows": rows, "columns": 2}))
        assert [each.specialization.schedule for each in found[1:]] == [2**n for n in range(count)]


@pytest.mark.parametrize(
    ("operation", "shapes", "wanted"),
    [
        ("matmul", [(7, 2, 3), (3, 5)], [2, 3, 5]),
        ("matmul", [(3,), (3,)], [1, 3, 1]),
        (LOSS, [(2, 3, 5), (2, 3)], [6, 5]),
    ],
)
def test_the_sizes_of_a_call(operation, shapes, wanted):
    assert [*OPERATIONS[operation].sizes_of([*map(np.ones, shapes)]).values()] == wanted


def test_each_operation_is_at_version_one():
    assert [select(operation).version for operation in CALLS] == [1, 1, 1]


@pytest.mark.parametrize("backward", [False, True])
def test_the_tuner_takes_the_faster_of_two_by_their_own_times(monkeypatch, backward):
    ticks = iter([0, 1, 10, 15, 20, 21])  # A warm-up, 5 seconds for the first, 1 for the second.
    monkeypatch.setattr(tuning, "perf_counter", lambda: next(ticks))
    query = Query(LOSS, "f32", {"rows": 1, "classes": 3})
    assert catalog.autotune(query, backward=backward, rounds=1) == catalog.candidates(query)[1]
