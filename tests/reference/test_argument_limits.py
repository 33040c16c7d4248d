"""Each limit on an argument: the last value that is taken, and the first that is refused."""

from dataclasses import replace

import numpy as np
import pytest

from samebits.reference import Tensor, catalog, checkpoint, f32, graph, llama, narrow, ops, optim
from samebits.reference import random as rng
from samebits.reference.graph import options
from samebits.verify.gates.llama.files import SMALL

X = np.ones((2, 4), np.float32)
QUERY = catalog.Query("softmax", "f32", {"rows": 2, "columns": 4})


def above(number):
    return np.nextafter(number, np.inf).item()


def below(number):
    return np.nextafter(number, -np.inf).item()


def nested(depth, wrap):
    return wrap(nested(depth - 1, wrap)) if depth else None


def weights():
    return {"w": Tensor([1.0], requires_grad=True)}


def config(name):
    return lambda value: replace(SMALL, **{name: value})


def decoder(name):
    return lambda value: llama.Decoder(llama.Llama.from_seed(SMALL, 0), [1], **{name: value})


def padded(dtype, mode="constant"):
    return lambda value: ops.pad(X.astype(dtype), [(1, 1)], value, mode)


def attention(shapes):
    return ops.attention(*(np.ones(shape, np.float32) for shape in shapes))


def softmax_kernel(axis):
    return catalog.select(QUERY)(X, axis)


# A function of one value, values that it takes, and values that it refuses.
LIMITS = {
    "a seed": (lambda n: rng.bits(1, seed=n), [0, 2**64 - 1], [-1, 2**64]),
    "a stream": (lambda n: rng.bits(1, seed=0, stream=n), [2**64 - 1], [2**64]),
    "a start": (lambda n: rng.bits(0, seed=0, start=n), [2**66 - 1], [2**66]),
    "the end of a stream": (lambda n: rng.bits(n, seed=0, start=2**66 - 2), [2], [3]),
    "the start of an empty draw": (lambda n: rng.normal(0, seed=0, start=n), [0], [2**66 - 1 + 2]),
    "a range's size": (lambda n: rng.integers(5, 5 + n, 1, seed=0), [1, 2**32], [0, 2**32 + 1]),
    "a range's start": (lambda n: rng.integers(n, n + 2, 1, seed=0), [-(2**63)], [-(2**63) - 1]),
    "a range's end": (lambda n: rng.integers(n - 2, n, 1, seed=0), [2**63], [2**63 + 1]),
    "a generator's draws": (
        lambda n: rng.Generator(0).load_state_dict({"seed": 0, "draws": n}),
        [2**63 - 1],
        [2**63],
    ),
    "dropout's stream": (lambda n: ops.dropout.infer(X, 0.5, 0, n), [2**64 - 1], [2**64]),
    "a packed optimizer's seed": (
        lambda n: optim.PackedAdamW(weights(), seed=n),
        [2**64 - 1],
        [2**64],
    ),
    "betas": (lambda betas: optim.Adam(weights(), betas=betas), [[0, 0]], [[0], [0] * 3, {0, 0.5}]),
    "a norm's eps": (lambda eps: ops.rms_norm(X, eps=eps), [1e38], [above(1e38)]),
    "rope's factor": (lambda factor: ops.rope(X, factors=factor), [1e-6], [below(1e-6)]),
    "a huge integer": (lambda n: optim.SGD(weights(), lr=0.1).checked("lr", n), [1], [2**1023]),
    "floats beside integers": (
        lambda n: ops.cast([0.5, n], np.float32),
        [2**53, -(2**53), 2.0**60],
        [2**53 + 1, -(2**53) - 1],
    ),
    "a NumPy scalar in a list": (lambda x: ops.exp([x]), [np.float32(1)], [np.int64(1)]),
    "an index in a list": (lambda x: ops.embedding(X, [x]), [np.int8(1)], [np.float32(1)]),
    "padding for booleans": (padded(bool), [0, 1, False, True], [-1, 2]),
    "padding for floats": (padded(np.float32), [1, np.float32(1)], [True, "1"]),
    "pad's widths": (lambda widths: ops.pad(X, widths), [[(0, 0)] * 2], [[(0, 0)] * 3, {(0, 0)}]),
    "padding an empty axis": (
        lambda pair: ops.pad(X[:, :0], [pair], 0, "edge"),
        [(0, 0)],
        [(0, 1)],
    ),
    "attention's shapes": (
        attention,
        [[(0, 4), (3, 4), (3, 2)], [(4, 1, 2), (2, 3, 2), (2, 3, 2)], [(0, 1, 2)] * 3],
        [[(2, 0), (3, 0), (3, 2)], [(3, 1, 2), (2, 1, 2), (2, 1, 2)]],
    ),
    "a softmax kernel's axis": (softmax_kernel, [-1, 1], [0, 3]),
    "a pattern": (lambda n: f32.neg(n), [0, 2**32 - 1], [-1, 2**32]),
    "an array of patterns": (lambda n: f32.neg(np.array([n])), [0, 2**32 - 1], [-1, 2**32]),
    "widening": (lambda dtype: narrow.widen(X.astype(dtype)), [np.float16], [float, np.int32]),
    "a model's size": (config("hidden"), [1, 2**32 - 1], [0, 2**32]),
    "a model's rope_base": (config("rope_base"), [1, 1e37], [below(1), above(1e37)]),
    "a model's rope_scale": (config("rope_scale"), [1e-3], [below(1e-3)]),
    "a temperature": (decoder("temperature"), [0, 1e30], [above(1e30)]),
    "a decoder's seed": (decoder("seed"), [2**64 - 1], [2**64]),
    "a token": (
        lambda n: llama.Decoder(llama.Llama.from_seed(SMALL, 0), [n]),
        [0, SMALL.vocabulary - 1],
        [SMALL.vocabulary],
    ),
    "a batch for a decoder": (
        lambda ids: llama.Decoder(llama.Llama.from_seed(SMALL, 0), ids),
        [[1]],
        [[[1]]],
    ),
    "a length in a graph": (lambda n: graph.Graph().input("x", shape=(n,)), [0, None], [-1]),
    "an option's integer": (options.encode, [2**64, -(2**64)], [2**64 + 1, -(2**64) - 1]),
    "an option's lists": (lambda n: options.encode(nested(n, lambda x: [x])), [32], [33]),
    "an option's slices": (lambda n: options.encode(nested(n, slice)), [32], [33]),
    "a stored option's lists": (lambda n: options.decode(nested(n, lambda x: [x])), [32], [33]),
}


@pytest.mark.parametrize(("call", "taken", "refused"), LIMITS.values(), ids=LIMITS)
def test_limit(call, taken, refused):
    for value in taken:
        call(value)
    for value in refused:
        with pytest.raises((TypeError, ValueError)):
            call(value)


def test_a_checkpoints_step_fits_int64(tmp_path):
    checkpoint.save(path := tmp_path / "run", weights(), step=2**63 - 1)
    assert checkpoint.load(path, weights()) == 2**63 - 1
    with pytest.raises(ValueError, match="step"):
        checkpoint.save(path, weights(), step=2**63)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ops.exp(np.ones(1)), "got float64; narrow it on purpose with ops.cast$"),
        (lambda: ops.exp(np.ones(1, np.int8)), "got int8$"),
        (lambda: ops.exp(["1"]), "only Python ints and floats, got str"),
        (lambda: ops.embedding(X, [0.5]), "only Python ints, got float"),
        (lambda: ops.embedding(X, [0, 1, 0, 2]), r"\[3\]"),
        (lambda: ops.exp(), "exp: missing"),
        (lambda: ops.exp(X, X), "exp: too many"),
    ],
)
def test_a_refusal_names_the_value(call, cause):
    with pytest.raises((TypeError, ValueError, IndexError), match=cause):
        call()
