"""Adapters for the random ops.

Each takes one integer from PyTorch's generator as the seed of a Philox stream. So `manual_seed`,
saved states and `generator=` keep their meaning.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Generator, Tensor

from samebits.reference import engines, ops, random
from samebits.reference.native.memory import Array
from samebits.reference.ops import random as draws
from samebits.verify.pytorch.bridge import arrays, dry_run
from samebits.verify.pytorch.bridge.dry_run import TensorLayout
from samebits.verify.pytorch.bridge.mapping import Real, Stored, maps
from samebits.verify.pytorch.bridge.small_dry_run import shrunk_layouts

_SHAPED_BY = ("self", "size")  # These arguments only decide the result's layout.


def draw_seed(generator: Generator | None) -> int:
    with dry_run.generator_lock:
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


@maps("rand", "rand_like", ignores=_SHAPED_BY)
def _rand(result: TensorLayout, generator: Generator | None = None) -> Array:
    return _uniform(None, 0, 1, result, generator)


@maps("uniform")
def _uniform(
    x: object, low: float, high: float, /, result: TensorLayout, generator: Generator | None = None
) -> Array:
    dtype, seed = arrays.DTYPES[result.dtype], draw_seed(generator)
    return draws.uniform_half_open(engines.current(), result.shape, low, high, dtype, seed)


@maps("randn", "randn_like", ignores=_SHAPED_BY)
def _randn(result: TensorLayout, generator: Generator | None = None) -> Array:
    return random.normal_on(engines.current(), result.shape, draw_seed(generator))


def _check_std(std: Array) -> None:
    if not ops.greater_equal(std, 0).all():
        raise RuntimeError("normal expects all elements of std >= 0.0")


@maps("normal", "normal_functional", ignores=_SHAPED_BY)
def _normal(
    mean: Real, std: Real, result: TensorLayout, generator: Generator | None = None
) -> Array:
    _check_std(std)
    return draws.scaled_normal(engines.current(), mean, std, result.shape, draw_seed(generator))


@maps("log_normal", ignores=_SHAPED_BY)
def _log_normal(mean: Real, std: Real, result: TensorLayout, generator: Generator | None) -> Array:
    _check_std(std)
    return draws.log_normal(engines.current(), mean, std, result.shape, draw_seed(generator))


@maps("exponential", ignores=_SHAPED_BY)
def _exponential(lambd: Real, result: TensorLayout, generator: Generator | None) -> Array:
    return draws.exponential(engines.current(), lambd, result.shape, draw_seed(generator))


@maps("geometric", ignores=_SHAPED_BY, any_dtype=True)
def _geometric(p: Real, result: TensorLayout, generator: Generator | None) -> Array:
    return draws.geometric(engines.current(), p, result.shape, draw_seed(generator))


@maps("cauchy", ignores=_SHAPED_BY)
def _cauchy(median: Real, sigma: Real, result: TensorLayout, generator: Generator | None) -> Array:
    return draws.cauchy(engines.current(), median, sigma, result.shape, draw_seed(generator))


@maps("bernoulli", any_dtype=True, layouts=shrunk_layouts)
def _bernoulli(
    x: Tensor, /, result: TensorLayout, p: Real | None = None, generator: Generator | None = None
) -> Array:
    chances = arrays.real(x) if p is None else p
    if not (ops.greater_equal(chances, 0) & ops.less_equal(chances, 1)).all():
        raise RuntimeError("bernoulli expects every probability to be in [0, 1]")
    return draws.bernoulli(engines.current(), chances, result.shape, draw_seed(generator))


@maps("native_dropout", layouts=shrunk_layouts)
def _dropout(x: Real, /, p: float, train: bool | None) -> tuple[Array, Array | bool]:
    if train is False:
        return x, True
    return draws.native_dropout(engines.current(), x, p, draw_seed(None))


@maps("native_dropout_backward")
def _dropout_backward(g: Real, kept: Stored, scale: Real, /) -> Array:
    return engines.current().run(draws.scale_kept, g, np.asarray(kept, bool), scale)


@maps("randint", "randint_like", ignores=_SHAPED_BY, any_dtype=True)
def _randint(
    high: int | Tensor, result: TensorLayout, low: int = 0, generator: Generator | None = None
) -> Array:
    seed = draw_seed(generator)
    return draws.random_integers(engines.current(), result.shape, low, int(high), seed)


def _largest_integer(dtype: torch.dtype) -> int:
    """The default upper limit of `random_`. A float dtype holds every integer up to it."""
    if dtype.is_floating_point:
        return 1 << (2 - math.frexp(torch.finfo(dtype).eps)[1])
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max


@maps("random.from", "random.from_out", any_dtype=True)
def _random_from(
    x: object, low: int, high: int | None, /, result: TensorLayout, generator: Generator | None
) -> Array:
    high = _largest_integer(result.dtype) + 1 if high is None else high
    return _randint(high, result, low, generator)


@maps("random", any_dtype=True)
def _random(
    x: object, /, result: TensorLayout, to: int | None = None, generator: Generator | None = None
) -> Array:
    return _random_from(x, 0, to, result, generator)


@maps("randperm", any_dtype=True)
def _randperm(n: int, /, generator: Generator | None = None) -> Array:
    return random.permutation(n, seed=draw_seed(generator))


@maps("multinomial", any_dtype=True)
def _multinomial(
    weights: Stored, /, num_samples: int, replacement: bool, generator: Generator | None
) -> Array:
    seeds = iter(partial(draw_seed, generator), None)  # Each is drawn only when it is needed.
    e = engines.current()
    return draws.multinomial(e, np.atleast_2d(weights), num_samples, replacement, seeds)
