"""Calls whose arguments lie on a boundary: of a domain, between two formulas, or of a size."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, linalg, tensor

from samebits.reference.engines.base import MATMUL_BLOCK

Call = partial[Any]  # Its positional tensors are the inputs.
_Pair = tuple[Call, Call]


def _normal(*shape: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape, np.float32))


def _scaled_exp2(z: Tensor) -> Tensor:
    """Passes through a float64 near overflow."""
    return (torch.exp2(z.to(torch.complex128) + 1000) * 2.0**-1000).to(z.dtype)


def _functions() -> Iterator[Call]:
    marks = tensor([0, 0.125, 0.25, 0.5, 0.75, 1])
    yield partial(torch.special.entr, marks[:2])
    yield from (partial(torch.logit, marks, eps) for eps in (None, 0.0, 0.25))
    yield partial(torch.logit, tensor([-1.0, 2]), 0.0)
    yield partial(torch.pow, torch.zeros(3), tensor([0.0, 1, 2]))
    for decimals in (-1, 0, 1, 38):
        yield partial(torch.round, tensor([0.5, 1.5, -2.5]), decimals=decimals)
    for power in (-2, -1, 0, 1, 2, 3):
        yield partial(torch.pow, marks + 1, power)
        yield partial(torch.pow, torch.complex(marks + 1, marks), power)
    yield partial(torch.exp2, tensor([100 + 1j]))
    yield partial(_scaled_exp2, tensor([1 + 1j]))
    yield partial(torch.lerp, _normal(6), _normal(1), marks)
    for loss in (F.huber_loss, F.smooth_l1_loss):
        yield partial(loss, marks * 2, torch.ones(6), reduction="none")
    yield partial(torch.renorm, tensor([[3.0, 4], [6, 8], [0, 1]]), 2, 0, 5.0)


def _made(function: Callable[..., Tensor], like: Tensor, *arguments: Any) -> Tensor:
    return function(*arguments, dtype=like.dtype)


def _fractional_maxima(x: Tensor, count: int) -> Tensor:
    return F.fractional_max_pool2d(x, 2, count, _random_samples=x.new_full((1, 2, 2), 0.3))


def _sizes() -> Iterator[Call]:
    for count in range(4):
        yield partial(_made, torch.linspace, _normal(1), 1, 4, count)
        yield partial(_made, torch.hann_window, _normal(1), count)
    image = _normal(1, 2, 5, 6)
    for count, corners in product((1, 2), (False, True)):
        resized = partial(F.interpolate, size=(count, 3), align_corners=corners, antialias=True)
        yield from (partial(resized, image, mode=mode) for mode in ("bilinear", "bicubic"))
        sampled = partial(F.grid_sample, padding_mode="reflection", align_corners=corners)
        yield partial(sampled, image[..., :count], _normal(1, 2, 3, 2))
    for count in (1, 2):
        yield partial(F.affine_grid, _normal(1, 2, 3), [1, 1, count, 3], False)
        yield partial(_fractional_maxima, image, count)
    yield partial(F.interpolate, image, scale_factor=1.7, mode="nearest-exact")
    yield partial(F.adaptive_avg_pool2d, image, (3, 4))
    yield partial(torch.prod, _normal(2, 0), 1)
    yield from (partial(torch.cummax, _normal(n), 0) for n in (1, 2, 3, 4, 5))
    yield partial(
        torch.sparse.mm, _normal(2, MATMUL_BLOCK + 1).to_sparse(), _normal(MATMUL_BLOCK + 1, 2)
    )


def _options() -> Iterator[Call]:
    x, square = _normal(3, 4), _normal(4, 4)
    for factor in (0, 1, 2):
        yield partial(torch.index_add, x, 0, tensor([2, 2, 0]), x.flip(0), alpha=factor)
        yield partial(torch.addmm, x, x, square, beta=factor, alpha=0.5)
        yield partial(torch.var, x, 1, correction=factor)
    yield from (partial(linalg.vector_norm, x, order) for order in (-math.inf, 0, 1, math.inf))
    yield partial(_counts, torch.full((4,), 3.0), 3, 0, 0)
    yield partial(_counts, tensor([2.25, 2.75, 3.5]), 4, 2, 4)
    for labels in (0, 1, 2):
        yield partial(_ctc_loss, _normal(3, 1, 4), tensor([[1, 2]]), [3], [labels])
    yield partial(F.embedding_bag, tensor([0, 2]), x, tensor([0, 2]), mode="sum")


def _counts(x: Tensor, *arguments: int) -> Tensor:
    return torch.histc(x.detach(), *arguments)


def _ctc_loss(logits: Tensor, *arguments: Any) -> Tensor:
    return F.ctc_loss(logits.log_softmax(-1), *arguments)


def _matrices() -> Iterator[Call]:
    for n in (1, 2, 4):
        yield partial(linalg.matrix_exp, _normal(2, n, n))
    corner = torch.zeros(4, 4)
    corner[:2, 2:] = 1e6
    yield partial(linalg.matrix_exp, _normal(4, 4).triu() + corner)
    yield partial(linalg.matrix_exp, _normal(4, 4) + corner / 1e5)
    yield partial(linalg.pinv, torch.diag(tensor([400.0, 100, 25])), atol=50)
    for rows in (2, 3, 4):
        yield partial(_least_squares, _normal(rows, 3), _normal(rows, 2))


def _least_squares(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    found = linalg.lstsq(a, b, driver="gelsd")
    return found.solution, found.rank


def accepted() -> list[Call]:
    return [*_functions(), *_sizes(), *_options(), *_matrices()]


def _pairs(call: Callable[[Any], object], inside: object, *beyond: object) -> Iterator[_Pair]:
    return ((partial(call, inside), partial(call, value)) for value in beyond)


def refused() -> Iterator[_Pair]:
    """A call just inside a boundary, and one with the same shapes just beyond it."""
    x = _normal(3, 4)
    targets = [tensor([0, 1, last]) for last in (3, -1, 4)]
    for loss, weight in product((F.cross_entropy, F.nll_loss), (None, torch.ones(4))):
        yield from _pairs(partial(loss, x, weight=weight), *targets)
    yield from _pairs(partial(F.embedding, weight=x.T), *targets)
    weights = [tensor([1.0, last]) for last in (0, -1, math.inf, math.nan)]
    yield from _pairs(partial(torch.multinomial, num_samples=1), *weights)
    ctc_loss = partial(_ctc_loss, x[:, None], tensor([[1, 2]]))
    yield from _pairs(lambda lengths: ctc_loss(*lengths), ([3], [2]), ([4], [2]), ([3], [3]))
    yield from _pairs(partial(F.embedding_bag, tensor([0, 2]), x), tensor([0, 2]), tensor([0, 3]))
    values = [tensor([0.0, last]) for last in (1, math.inf, math.nan)]
    yield from _pairs(partial(torch.histc, bins=2), *values)
    yield from _pairs(partial(torch.histc, x, 2, 1), 2, 0)
