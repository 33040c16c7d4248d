"""Gates of what the specs leave out: int64 arithmetic, the order of scatters, and masks."""

from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import Any

import numpy as np

from samebits.reference import engine, ops
from samebits.reference.engines.base import MATMUL_BLOCK
from samebits.reference.native.memory import Array
from samebits.reference.ops.attention import SCORES_AT_ONCE
from samebits.verify.common.result import Result
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.registry import Run, gate
from samebits.verify.specs import bit_patterns, calling
from samebits.verify.specs.bounds import each
from samebits.verify.specs.cases import Case

_IN_PYTHON: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "relu": lambda x: each(lambda n: max(n, 0), x),
    "matmul": lambda a, b: a @ b,
}


def _integer_cases(rng: np.random.Generator) -> Iterator[tuple[str, list[Array]]]:
    def drawn(*shape: int) -> Array:
        return bit_patterns.integers(rng, int(np.prod(shape)), 64).reshape(shape)

    m, k, n = rng.integers(1, 9, 3).tolist()
    for name in ("add", "mul"):
        yield from ((name, [drawn(*a), drawn(*b)]) for a, b in (((m, k), (k,)), ((), ())))
    yield "relu", [drawn(m, k)]
    for a, b in (((m, k), (k, n)), ((2, m, k), (k,)), ((k,), (k,)), ((m, 0), (0, n))):
        yield "matmul", [drawn(*a), drawn(*b)]


@gate("op.int64", "On int64, add, mul, relu, matmul and pad give Python's integers, modulo 2**64.")
def int64(run: Run) -> Result:
    findings, rng = Findings(), run.generator()
    for _ in range(run.size(30, 2000)):
        for name, operands in _integer_cases(rng):
            exact = _IN_PYTHON[name](*(x.astype(object) for x in operands))
            wanted = each(lambda n: (n + 2**63) % 2**64 - 2**63, np.array(exact, object))
            for engine_name in ("soft", "fast"):
                with engine(engine_name):
                    got = getattr(ops, name)(*operands)
                findings.same_bits(f"{name}{Case(*operands)}", got, wanted.astype(np.int64))
    for value in -(2**63), 2**63 - 1:
        padded = ops.pad(np.array([7]), [(1, 0)], value)
        findings.same_bits(f"pad with {value}", padded, np.array([value, 7]))
    return findings.result()


@gate(
    "op.cross_entropy.smoothing",
    "With a label smoothing of 1 the target has no share of its own, even if its logit is -inf.",
)
def whole_smoothing(run: Run) -> Result:
    findings, logits = Findings(), np.array([[0, -np.inf, 2]], np.float32)
    for engine_name, target in product(("soft", "fast"), range(3)):
        with engine(engine_name):
            loss = ops.cross_entropy(logits, [target], label_smoothing=1.0)
        findings.same_bits(f"target {target}, {engine_name}", loss, np.array(np.inf, np.float32))
    return findings.result()


def _scattering_cases(rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    x, image = np.zeros((3, 4), np.float32), rng.standard_normal((1, 2, 5, 5), np.float32)
    yield "embedding", Case(x, rng.integers(0, 3, (5, 4)))
    yield "gather", Case(x, rng.integers(0, 4, (3, 20)))
    yield "pad", Case(x, widths=((4, 3), (5, 2)), mode="edge")
    yield "max_pool2d", Case(image, kernel_size=3, stride=1, padding=1)
    yield "avg_pool2d", Case(image, kernel_size=3, stride=1, padding=1)
    yield "conv2d", Case(image, rng.standard_normal((1, 2, 3, 3), np.float32), padding=1)


@gate(
    "op.scatters",
    "Where the results of an op share an input, their gradients add onto +0 by ascending index.",
)
def scatters(run: Run) -> Result:
    """A cotangent with one nonzero element gives that element's term. NumPy adds the terms."""
    findings, rng = Findings(), run.generator()
    for _ in range(run.size(1, 20)):
        for name, case in _scattering_cases(rng):
            whole = calling.forward_and_backward(
                name, case, lambda shape: rng.standard_normal(shape, np.float32)
            )
            g, wanted = np.asarray(whole.cotangent), np.zeros_like(whole.gradients[0])
            for place in range(g.size):
                alone = np.where(np.arange(g.size) == place, g.ravel(), 0)
                wanted += calling.forward_and_backward(name, case, alone.reshape).gradients[0]
            findings.same_bits(f"{name}{case}", whole.gradients[0], wanted)
    return findings.result("gradients")


def _attend(arrays: list[Array], mask: Array | None, causal: bool) -> list[Array]:
    """The output, and the gradients of q, k and v. The cotangent comes last in `arrays`."""
    case = Case(*arrays[:3], mask, causal=causal)
    outcome = calling.forward_and_backward("attention", case, arrays[3].reshape)
    return [outcome.value, *(outcome.gradients[place] for place in range(3))]


def _padded(x: Array, real: Array, junk: float) -> Array:
    padded = np.full((len(x), len(real), x.shape[-1]), junk, np.float32)
    padded[:, real] = x
    return padded


def _check_padding(
    findings: Findings, rng: np.random.Generator, queries: int, keys: int, junk: float
) -> None:
    """Padding goes before, between and after the positions, in the queries and in the keys."""
    causal, shapes = queries == keys, [(4, queries), (2, keys), (2, keys), (4, queries)]
    arrays = [rng.standard_normal((*shape, 3), np.float32) for shape in shapes]
    of_q, of_k = (rng.permutation(n + 1 + n // 8 + 5) < n for n in (queries, keys))
    real = [of_q, of_q if causal else of_k, of_q if causal else of_k, of_q]
    mask = real[0][:, None] & real[1]
    if rng.random() < 0.5:
        mask = np.where(mask, 0, -np.inf).astype(np.float32)
    padded = [_padded(x, kept, junk) for x, kept in zip(arrays, real, strict=True)]
    pairs = zip(_attend(padded, mask, causal), _attend(arrays, None, causal), strict=True)
    for name, kept, (got, plain) in zip("yqkv", [of_q, *real], pairs, strict=False):
        label = f"{name} of {queries} queries and {keys} keys, padded with {junk}"
        findings.same_bits(label, got, _padded(plain, kept, 0))


def _check_caching(findings: Findings, rng: np.random.Generator, length: int) -> None:
    q, k, v = (rng.standard_normal((heads, length, 8), np.float32) for heads in (6, 2, 2))
    whole = ops.attention(q, k, v, causal=True)
    cuts = sorted({0, length, *rng.integers(1, length, 5)})
    for start, stop in [*pairwise(cuts), (length - 1, length)]:
        got = ops.attention(q[:, start:stop], k[:, :stop], v[:, :stop], causal=True)
        findings.same_bits(f"positions {start} to {stop} of {length}", got, whole[:, start:stop])


@gate(
    "op.attention.masks",
    "Neither padding, even with NaN and across blocks of the product, nor caching changes a bit of "
    "attention or its gradients.",
)
def masks(run: Run) -> Result:
    findings = Findings()
    for name in ("fast", "soft"):  # One runs a kernel, and the other the recipe.
        with engine(name):
            _check_masks(findings, run)
    return findings.result()


def _check_masks(findings: Findings, run: Run) -> None:
    rng = run.generator()
    for _ in range(run.size(2, 40)):
        for junk in (7.0, np.nan):
            length = int(rng.integers(2, 40))
            _check_padding(findings, rng, length, length, junk)
            _check_padding(findings, rng, length, length + 9, junk)
        _check_caching(findings, rng, int(rng.integers(2, 100)))
    _check_caching(findings, rng, int((SCORES_AT_ONCE / 5) ** 0.5))
    _check_padding(findings, rng, 2, MATMUL_BLOCK + 300, 7.0)
    if run.full:
        _check_padding(findings, rng, MATMUL_BLOCK + 300, 2, 7.0)
