"""Times samebits beside NumPy and PyTorch, on one thread, interleaved so that noise hits all."""

import importlib.util
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import threadpoolctl

from samebits.reference import Tensor, engine, ops
from samebits.reference.engines.soft import ELEMENTARY
from samebits.reference.native.memory import Array
from samebits.verify import environment

_ELEMENTS = 1 << 20
_ROUNDS = 21
NAME_WIDTH = 26
_POSITIVE_ONLY = ("log", "log1p", "rsqrt", "pow")

Work = Callable[..., Any]


@dataclass(frozen=True)
class Row:
    name: str
    shapes: Sequence[tuple[int, ...]]
    ours: Work
    numpy: Work | None
    torch: Work | None  # Takes the module first.
    engine: str = "fast"
    is_correctly_rounded: bool = False  # Then a peer that differs has misrounded.

    def inputs(self) -> list[Array]:
        rng = np.random.default_rng(0)
        first, *others = (rng.standard_normal(shape, np.float32) for shape in self.shapes)
        return [np.abs(first) if self.name in _POSITIVE_ONLY else first, *others]


def _in_torch(name: str) -> Work:
    def work(torch: Any, *tensors: Any) -> Any:
        if name == "gelu_tanh":
            return torch.nn.functional.gelu(*tensors, approximate="tanh")
        return (getattr(torch, name, None) or getattr(torch.nn.functional, name))(*tensors)

    return work


def _decoding() -> Iterator[Row]:
    """One token through 32 weights, which do not fit the caches."""

    def each(matmul: Work, is_weight: bool, x: Any, weights: Any) -> Any:
        return [matmul(x, w.T if is_weight else w) for w in weights][-1]

    def in_torch(is_weight: bool, torch: Any, *tensors: Any) -> Any:
        return each(torch.matmul, is_weight, *tensors)

    for label, is_weight, shape in (("", False, (576, 1536)), (", b.T", True, (1536, 576))):
        ours, numpy = (partial(each, matmul, is_weight) for matmul in (ops.matmul, np.matmul))
        shapes = [(1, 576), (32, *shape)]
        yield Row(f"matmul 1 row{label}", shapes, ours, numpy, partial(in_torch, is_weight))


def _row_kernels() -> Iterator[Row]:
    square, targets = (1024, 1024), np.arange(1024)

    def our_loss(x: Any) -> Any:
        return ops.cross_entropy(x, targets, reduction="none")

    def their_loss(torch: Any, x: Any) -> Any:
        return torch.nn.functional.cross_entropy(x, torch.from_numpy(targets), reduction="none")

    for name, ours, theirs, result in (
        ("softmax", ops.softmax, lambda torch, x: torch.softmax(x, -1), square),
        ("cross-entropy", our_loss, their_loss, square[:1]),
    ):
        yield Row(name, [square], ours, None, theirs)
        gradients = partial(_our_gradient, ours), None, partial(_their_gradient, theirs)
        yield Row(f"{name}, backward", [square, result], *gradients)


def _our_gradient(work: Work, x: Array, g: Array) -> Any:
    """Forward and backward. Both sides copy x, since making a Tensor does."""
    work(leaf := Tensor(x, requires_grad=True)).backward(g)
    return leaf.grad


def _their_gradient(work: Work, torch: Any, x: Any, g: Any) -> Any:
    work(torch, leaf := x.clone().requires_grad_()).backward(g)
    return leaf.grad


def rows() -> Iterator[Row]:
    for side in (256, 1024):
        squares = [(side, side)] * 2
        yield Row(f"matmul {side}", squares, ops.matmul, np.matmul, _in_torch("matmul"))
    yield from _decoding()
    flat: list[tuple[int, ...]] = [(_ELEMENTS,)]
    yield Row("sum", flat, ops.sum, np.sum, _in_torch("sum"))
    yield from _row_kernels()
    for name in ELEMENTARY:
        shapes, in_numpy = flat * (1 + (name == "pow")), getattr(np, name, None)
        yield Row(name, shapes, getattr(ops, name), in_numpy, _in_torch(name), "fast", True)
    yield Row("soft add", flat * 2, ops.add, np.add, None, "soft")
    yield Row("soft mul", flat * 2, ops.mul, np.multiply, None, "soft")


@dataclass(frozen=True)
class Timing:
    row: Row
    seconds: dict[str, Array]  # For each round, ours first.
    results: dict[str, Array]

    @property
    def agrees(self) -> bool:
        """Loosely: this guards against timing different work, and proves nothing else."""
        ours = self.results["ours"]
        return all(
            np.allclose(other, ours, rtol=1e-3, atol=1e-3) for other in self.results.values()
        )

    def line(self) -> str:
        (_, ours), *peers = self.seconds.items()
        cells = [self._beside(peer, ours / theirs) for peer, theirs in peers]
        warning = ["RESULTS DISAGREE"] * (not self.agrees)
        text = "; ".join(cells + warning) or "no peer: install the extra samebits[torch]"
        return f"{self.row.name:<{NAME_WIDTH}}{np.median(ours) * 1e3:9.3f} ms   {text}"

    def _beside(self, peer: str, ratios: Array) -> str:
        low, middle, high = np.percentile(ratios, [25, 50, 75])
        text = f"{middle:.2f}x {peer} ({low:.2f} to {high:.2f})"
        if self.row.is_correctly_rounded:
            text += f", which misrounds {np.mean(self.results[peer] != self.results['ours']):.2%}"
        return text


def _torch() -> Any:
    return importlib.import_module("torch") if importlib.util.find_spec("torch") else None


@contextmanager
def _one_thread(engine_name: str) -> Iterator[None]:
    with ExitStack() as stack:
        if torch := _torch():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpoolctl.threadpool_limits(1))
        stack.enter_context(engine(engine_name, threads=1))
        yield


def measure(row: Row) -> Timing:
    inputs = row.inputs()
    works = {"ours": partial(row.ours, *inputs)}
    if row.numpy:
        works["NumPy"] = partial(row.numpy, *inputs)
    if row.torch and (torch := _torch()):
        works["PyTorch"] = partial(row.torch, torch, *map(torch.from_numpy, inputs))
    with _one_thread(row.engine), np.errstate(all="ignore"):
        results = {name: np.asarray(work()) for name, work in works.items()}  # This warms up, too.
        rounds = [[seconds(work) for work in works.values()] for _ in range(_ROUNDS)]
    return Timing(row, dict(zip(works, np.array(rounds).T, strict=True)), results)


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def heading() -> str:
    facts = environment.describe()
    blas = [
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'unknown kernel')})"
        for pool in threadpoolctl.threadpool_info()
        if pool["user_api"] == "blas"
    ]
    return (
        f"{facts['processor']}; compiled for {facts['compiled for']}\n"
        f"NumPy {facts['numpy']} with {', '.join(blas) or 'its own BLAS'}; "
        f"PyTorch {facts['torch']}\n"
        f"One thread, {_ELEMENTS:,} elements. Our time over each peer's: the median of "
        f"{_ROUNDS} interleaved rounds, and its quartiles."
    )
