"""The goldens of the special functions, of the samplers, and of the draws in float64.

Changing anything here changes the goldens' inputs, and so the goldens.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from samebits.reference import engines, random
from samebits.reference.dtypes import FLOAT32, FLOAT64
from samebits.reference.engines.base import Engine
from samebits.reference.native.memory import Array
from samebits.reference.ops import distributions, special
from samebits.reference.ops import random as draws
from samebits.verify.goldens.store import Recording

_COUNT = 100
_EDGES = (0.0, -0.0, 1.0, 2.0, -1.0, -2.0, -1.5, 0.5, math.inf, -math.inf, math.nan)


def _spread(e: Engine, seed: int, reach: float) -> Array:
    """Positive values, whose logarithms have that standard deviation."""
    return e.exp(e.mul(random.normal_on(e, _COUNT, seed), e.constant(reach)))


def _line(e: Engine, seed: int) -> Array:
    """Special values, ordinary ones of both signs, positive ones, and any bit patterns."""
    edges = np.array([e.constant(x) for x in _EDGES])[random.integers(0, 11, _COUNT, seed=seed)]
    ordinary = e.mul(random.normal_on(e, _COUNT, seed, 1), e.constant(15))
    patterns = random.bits(_COUNT * e.dtype.itemsize // 4, seed=seed, stream=2).view(e.dtype)
    return np.concatenate([edges, ordinary, _spread(e, seed, 1), _spread(e, seed, 6), patterns])


def _about_the_mean(e: Engine, a: Array, seed: int) -> Array:
    return e.abs(e.fma(random.normal_on(e, a.shape, seed), e.sqrt(a), a))


def _functions(e: Engine) -> Iterator[tuple[str, Array]]:
    x, y = _line(e, 1), _line(e, 2)
    for function in (special.lgamma, special.digamma, special.erfcx, special.log_ndtr):
        yield function.__name__, function(e, x)
    for function in (special.i0, special.i0e, special.i1, special.i1e):
        yield function.__name__, function(e, x)
    for n in (1, 2, 7, 200):
        yield f"polygamma {n}", special.polygamma(e, n, x)
    for pair in (special.zeta, special.igamma, special.igammac):
        yield pair.__name__, pair(e, x, y)
    yield "igamma about the mean", special.igamma(e, x, _about_the_mean(e, x, 3))
    whole = np.repeat(np.arange(1, 65), 16).astype(e.dtype)  # The methods change at such shapes.
    yield "igamma of whole shapes", special.igamma(e, whole, _about_the_mean(e, whole, 12))
    yield "mvlgamma", special.mvlgamma(e, x, 5)
    yield "ndtri", special.ndtri(e, np.concatenate([x, random.uniform_on(e, _COUNT, 4)]))
    yield "kaiser_window", special.kaiser_window(e, 33, True, 8.5)


def _samplers(e: Engine) -> Iterator[tuple[str, Array]]:
    a, p = _line(e, 5), random.uniform_on(e, 5 * _COUNT, 6)
    yield "standard_gamma", (x := distributions.standard_gamma(e, a, 7))
    yield "standard_gamma_grad", distributions.standard_gamma_grad(e, a, x)
    yield "poisson", distributions.poisson(e, a, 8)
    whole = np.repeat(np.arange(1, 33), 16).astype(e.dtype)  # The method changes at such a rate.
    yield "poisson of whole rates", distributions.poisson(e, whole, 13)
    yield "binomial", distributions.binomial(e, a, p, 9)
    rows = np.concatenate([a, _spread(e, 10, 4)]).reshape(-1, 2)
    yield "dirichlet", (x := distributions.dirichlet(e, rows, 11))
    yield "dirichlet_grad", distributions.dirichlet_grad(e, x, rows, e.sum(rows, (1,)))


def _draws(e: Engine) -> Iterator[tuple[str, Array]]:
    shape, one, three = (1001,), e.constant(1), e.constant(3)
    for draw in (random.uniform_on, random.normal_on):
        yield draw.__name__, draw(e, shape, 2**64 - 1, 2**40 + 3, 2**34 - 5)
    yield "uniform_half_open", draws.uniform_half_open(e, shape, -3, 5, e.dtype, 1)
    yield "log_normal", draws.log_normal(e, one, three, shape, 2)
    yield "exponential", draws.exponential(e, three, shape, 3)
    yield "cauchy", draws.cauchy(e, one, three, shape, 4)
    yield "native_dropout", draws.native_dropout(e, _line(e, 5), 0.5, 5)[0]


def _recorded(results: Callable[[Engine], Iterator[tuple[str, Array]]]) -> Callable[[], Recording]:
    def make() -> Recording:
        recording = Recording()
        for dtype in (FLOAT32, FLOAT64):
            for name, array in results(engines.current().at(dtype)):
                recording.add(f"{dtype}/{name}", array)
        return recording

    return make


GOLDENS = {
    "special": _recorded(_functions),
    "random.samplers": _recorded(_samplers),
    "random.draws": _recorded(_draws),
}
