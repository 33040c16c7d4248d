"""Work that is cut into pieces to bound its memory has the bits that it has when whole."""

import sys

import numpy as np
import pytest
from values import bits

from samebits.reference import Tensor, engine, engines, ops, random
from samebits.reference.engines.base import MATMUL_BLOCK
from samebits.reference.ops import sparse, windows


def with_gradients(function, shapes, **options):
    leaves = [Tensor(random.normal(shape, seed=n), True) for n, shape in enumerate(shapes)]
    (y := function(*leaves, **options)).backward(random.normal(y.shape, seed=9))
    return [bits(y), *[bits(leaf.grad) for leaf in leaves]]


def test_attention_a_key_head_at_a_time(monkeypatch):
    shapes = (2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 7), (3, 6)
    with engine("soft"):
        whole = with_gradients(ops.attention, shapes, causal=True)
        monkeypatch.setattr(sys.modules[ops.attention.__module__], "SCORES_AT_ONCE", 1)
        assert with_gradients(ops.attention, shapes, causal=True) == whole


@pytest.mark.parametrize("chunk", [1, 200, 700])
def test_windows_a_few_at_a_time(monkeypatch, chunk):
    def results():
        convolved = with_gradients(ops.conv2d, [(3, 4, 5, 6), (6, 2, 2, 3)], groups=2)
        return convolved, with_gradients(ops.max_pool2d, [(3, 4, 5, 6)], kernel_size=2)

    whole = results()
    monkeypatch.setattr(windows, "CHUNK", chunk)
    assert results() == whole


@pytest.mark.parametrize("blocks", [3, 4, 6, 7])
def test_the_blocks_of_a_long_product_are_added_pairwise(blocks):
    a, b = random.normal((2, 8, blocks * MATMUL_BLOCK), seed=0)
    parts = zip(np.split(a, blocks, 1), np.split(b, blocks, 1), strict=True)
    wanted = ops.sum(np.stack([ops.matmul(x, y.T) for x, y in parts]), 0)
    assert bits(ops.matmul(a, b.T)) == bits(wanted)


@pytest.mark.parametrize("length", [MATMUL_BLOCK, MATMUL_BLOCK + 2])
def test_a_sparse_row_is_cut_into_the_same_blocks(length):
    a, b = random.normal(length, seed=0), random.normal((length, 9), seed=1)
    rows, columns = np.zeros(length, np.int64), np.arange(length)
    got = sparse.sparse_matmul(engines.current(), rows, columns, a, b, 1)
    assert bits(got[0]) == bits(ops.matmul(a, b))


@pytest.mark.parametrize("name", ["soft", "fast"])
@pytest.mark.parametrize("hidden", [slice(0, 9), slice(-9, None)])
def test_hidden_keys_do_not_move_the_blocks(name, hidden):
    q, (k, v) = random.normal((1, 3), seed=0), random.normal((2, MATMUL_BLOCK + 20, 3), seed=1)
    mask = np.ones(len(k), bool)
    mask[hidden] = False
    with engine(name):
        assert bits(ops.attention(q, k, v, mask)) == bits(ops.attention(q, k[mask], v[mask]))


@pytest.mark.parametrize("name", ["soft", "fast"])
def test_an_infinite_value_reaches_only_the_queries_that_see_it(name):
    q, k, v = random.normal((3, 2, 4, 3), seed=0)
    v[:, 2] = np.inf
    with engine(name):
        got = ops.attention(q, k, v, causal=True)
        for n in range(1, 5):
            assert bits(got[:, n - 1 : n]) == bits(
                ops.attention(q[:, n - 1 : n], k[:, :n], v[:, :n])
            )
