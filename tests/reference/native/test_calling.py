"""The checks that stand between a wrong call and a kernel's raw pointers, and the threads' use."""

import signal
import threading

import numpy as np
import pytest

from samebits.reference import engines
from samebits.reference.engines import complex_numbers
from samebits.reference.engines.fast import kernels64, loops
from samebits.reference.native import broadcast, compiler, memory, pool
from samebits.reference.native.kernel import Kernel
from samebits.reference.ops.optimizers import sgd

X = np.ones((4, 6), np.float32)


def test_a_loop_takes_eight_inputs_and_24_operands():
    vector = (2,), (4,), 4
    assert broadcast.plan((vector,) * 8, (4,), 15)[0] == (2,)
    for inputs, constants in ((9, 0), (8, 16)):
        with pytest.raises(AssertionError):
            broadcast.plan((vector,) * inputs, (4,), constants)


def test_a_kernel_takes_twenty_arguments():
    def with_parameters(count):
        return Kernel(eval(f"lambda {', '.join(f'x{n}' for n in range(count))}: None"))

    assert with_parameters(20).count == 20
    with pytest.raises(AssertionError):
        with_parameters(21)


@pytest.mark.parametrize("target", [X[:1].copy(), X.copy(order="F")])
def test_an_update_needs_a_whole_contiguous_target(target):
    e = engines.current()
    with pytest.raises(ValueError, match="in place"):
        e.update(sgd, target, X, e.constant(1), e.constant(1))


def test_a_procedure_needs_contiguous_arrays():
    with pytest.raises(ValueError, match="contiguous"):
        kernels64.add_rows.bound(loops.SCALARS[X.dtype], (X.T, np.zeros(1, np.int64), X, 1, 1))


def test_an_empty_loop_is_not_prepared():
    assert loops.primitive_loop("neg").prepared([X[:0]], X.dtype) is None


def test_aligned_floats_start_on_a_cache_line():
    arrays = [memory.aligned_floats(count) for count in range(1, 40)]
    assert [(len(x), memory.address(x) % 64) for x in arrays] == [(n, 0) for n in range(1, 40)]


def test_complex_numbers_from_pairs_that_are_not_neighbours():
    pairs = np.arange(6, dtype=np.float32).reshape(2, 3).T
    assert complex_numbers.from_pairs(pairs).tolist() == [3j, 1 + 4j, 2 + 5j]


def test_complex_engines_are_equal_only_in_one_kind_and_width():
    def of(name, dtype, **options):
        with engines.engine(name, **options):
            return complex_numbers.at(engines.current(), np.dtype(dtype))

    one = of("fast", "complex64", threads=1)
    assert one == of("fast", "complex64", threads=2)
    assert one not in (of("soft", "complex64"), of("fast", "complex128"), one.real, None)


@pytest.mark.parametrize(("shares", "threads"), [(0.5, 1), (1.99, 1), (2, 2), (3, 3), (9, 3)])
def test_each_thread_gets_a_tenth_of_a_millisecond(shares, threads):
    assert pool.worthwhile(3, int(shares * 100_000)) == threads


def test_the_pools_threads_do_not_keep_the_process_alive():
    own = pool._Pool()
    before = set(threading.enumerate())
    assert own.grow(2) and own.grow(2)
    assert [thread.daemon for thread in set(threading.enumerate()) - before] == [True, True]


def test_ctrl_c_waits_for_the_compiler(request):
    before = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    finished = []
    with pytest.raises(KeyboardInterrupt), compiler._interrupts_deferred():
        signal.raise_signal(signal.SIGINT)
        finished.append(True)
    assert finished
