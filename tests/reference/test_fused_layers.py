"""The fused layers and the crew, at sizes and values that the ops' own gates seldom draw."""

import threading

import numpy as np
import pytest
from trees import python

from samebits.reference import engine, ops, random
from samebits.verify import calls
from samebits.verify.specs.cases import Case


def assert_engines_agree(name, case):
    def outcome():
        return calls.forward_and_backward(name, case, lambda shape: random.normal(shape, seed=9))

    with engine("soft"):
        wanted = outcome().arrays()
    for threads in (1, 3):
        with engine("fast", threads), calls.eager_threads():
            for part, array in outcome().arrays().items():
                assert calls.first_difference(array, wanted[part]) is None, part


@pytest.mark.parametrize("n", [0, 1, 511, 512, 513, 1537, 4100])
@pytest.mark.parametrize("eps", [0.0, 1e-5, 1e38])
def test_rms_norm(n, eps):
    x = ops.mul(random.normal((7, n), seed=n), np.float32([[1, 1e-42, 1e37, 0, 1, 1, 1]]).T)
    x[4, -1:], x[5, :1], x[6] = np.inf, np.nan, random.bits(n, seed=1).view(np.float32)
    assert_engines_agree("rms_norm", Case(x[:, ::-1], random.normal(n, seed=2), eps=eps))


@pytest.mark.parametrize("layout", ["half", "interleaved"])
@pytest.mark.parametrize("n", [2, 4, 66])
@pytest.mark.parametrize("shape", [(), (5,), (3, 1), (2, 1, 5)])
def test_rope(layout, n, shape):
    x = random.bits((2, 5, 3, n), seed=n).view(np.float32).swapaxes(1, 2)
    assert_engines_agree("rope", Case(x, random.integers(-9, 10**6, shape, seed=1), layout=layout))


@pytest.mark.parametrize(("keys", "group"), [(1, 1), (7, 3), (67, 8), (4099, 2)])
def test_attention_of_one_query(keys, group):
    q = random.normal((4 * group, 1, 18), seed=1)
    k, v = random.normal((2, 4, keys + 5, 18), seed=2)[:, :, :keys]
    q[:group, 0, 0], k[0, :, 0] = 1, -np.inf  # These queries see nothing, and so no NaN.
    v[0, 0, 0], k[1, -1, 3], v[2, 0, 1], v[3, :, 2] = np.nan, np.nan, np.inf, -0.0
    assert_engines_agree("attention", Case(q, k, v, None, causal=True))
    assert not ops.attention(q, k, v)[:group].view(np.uint32).any()


def test_callers_on_several_threads_share_the_crew():
    weight, rows, wrong = random.normal((700, 300), seed=0), random.normal((4, 1, 300), seed=1), []

    def multiply(x):
        with engine("fast", 1):
            wanted = ops.linear(x, weight).tobytes()
        with engine("fast", 3):
            wrong.append(sum(ops.linear(x, weight).tobytes() != wanted for _ in range(150)))

    callers = [threading.Thread(target=multiply, args=(x,)) for x in rows]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert wrong == [0] * 4


def test_the_crew_sleeps_survives_a_fork_and_lets_python_exit(tmp_path):
    script = """
import os
from samebits.reference import engine, ops, random
from samebits.reference.engines.fast.crew import _crew

x, weight = random.normal((1, 500), seed=0), random.normal((900, 500), seed=1)
with engine("fast", 3):
    wanted = ops.linear(x, weight).tobytes()
    if not (child := os.fork()):
        os._exit(ops.linear(x, weight).tobytes() != wanted or len(_crew.helpers) != 2)
    print(os.waitpid(child, 0)[1])
    for helper in _crew.helpers:
        print(helper.polling.acquire(timeout=300))
        helper.polling.release()
    ops.linear(x, weight)
"""
    assert python(script, tmp_path) == "0\nTrue\nTrue\n"
