"""Specs of concat, stack and split."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.reference.native.memory import Array
from samebits.verify.specs.cases import Case, Draw, Shape
from samebits.verify.specs.movement import flat_positions, movement


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return tuple(length if a == axis % len(shape) else n for a, n in enumerate(shape))


def _concat_case(draw: Draw) -> Case:
    shape = draw.shape(least_rank=1, budget=60)
    axis = draw.random.randrange(-len(shape), len(shape))
    lengths = [shape[axis], *(draw.random.randrange(4) for _ in range(draw.random.randrange(4)))]
    return Case(*(draw.floats(_with_length(shape, axis, n)) for n in lengths), axis=axis)


def _interleaved(shapes: Sequence[Shape], axis: int) -> Array:
    """For each place before the axis, a run from each array in turn."""
    outer, runs = math.prod(shapes[0][:axis]), [math.prod(shape[axis:]) for shape in shapes]
    starts = list(itertools.accumulate((outer * run for run in runs), initial=0))
    places = [
        starts[number] + row * run + i
        for row in range(outer)
        for number, run in enumerate(runs)
        for i in range(run)
    ]
    whole = _with_length(shapes[0], axis, sum(shape[axis] for shape in shapes))
    return np.array(places, np.int64).reshape(whole)


def _stack_case(draw: Draw) -> Case:
    shape = draw.shape(budget=60)
    arrays = [draw.floats(shape) for _ in range(draw.random.randint(1, 4))]
    return Case(*arrays, axis=draw.random.randint(-len(shape) - 1, len(shape)))


def _stack_sources(*arrays: Array, axis: int = 0) -> Array:
    shape, axis = arrays[0].shape, axis % (arrays[0].ndim + 1)
    return _interleaved([(*shape[:axis], 1, *shape[axis:])] * len(arrays), axis)


_UNLIKE = [Case(), Case((2, 3), (2, 4)), Case((2,), (2, 1)), Case((2,), np.arange(2))]

movement(
    "concat",
    lambda *arrays, axis=0: _interleaved([x.shape for x in arrays], axis),
    _concat_case,
    lambda torch, *tensors, axis: torch.cat(tensors, axis),
    moves=None,
    examples=[Case((2, 3, 5), (2, 0, 5), (2, 4, 5), axis=-2), Case((7,))],
    misuse=[*_UNLIKE, Case((), ()), Case((2,), axis=1)],
)
movement(
    "stack",
    _stack_sources,
    _stack_case,
    lambda torch, *tensors, axis: torch.stack(tensors, axis),
    moves=None,
    examples=[Case((2, 5), (2, 5), (2, 5), axis=1), Case((), ())],
    misuse=[*_UNLIKE, Case((2,), axis=2)],
)


def _split_case(draw: Draw) -> Case:
    x = draw.floats(draw.shape(least_rank=1))
    axis = draw.random.randrange(-x.ndim, x.ndim)
    n = x.shape[axis]
    cuts = sorted([0, n, *(draw.random.randint(0, n) for _ in range(draw.random.randrange(4)))])
    lengths = tuple(stop - start for start, stop in itertools.pairwise(cuts))
    size = draw.random.randint(n // 9 + 1, n + 1)
    return Case(x, sizes=lengths if draw.chance(0.5) else size, axis=axis)


def _runs(n: int, sizes: Any) -> list[range]:
    if isinstance(sizes, int):
        return [range(n)[start : start + sizes] for start in range(0, n, sizes)] or [range(0)]
    return [range(sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(len(sizes))]


def _split_pieces(x: Array, sizes: Any, axis: int = 0) -> list[Array]:
    return [
        flat_positions(
            x.shape, [(a, run if a == axis % x.ndim else range(n)) for a, n in enumerate(x.shape)]
        )
        for run in _runs(x.shape[axis], sizes)
    ]


movement(
    "split",
    lambda x, **options: np.concatenate([piece.ravel() for piece in _split_pieces(x, **options)]),
    _split_case,
    lambda torch, x, sizes, axis: torch.cat([y.reshape(-1) for y in x.split(sizes, axis)]),
    moves=1,
    shapes=lambda x, **options: [piece.shape for piece in _split_pieces(x, **options)],
    examples=[Case((2, 7, 3), sizes=(2, 0, 5), axis=1), Case((7, 2), sizes=3)],
    misuse=[Case((), sizes=1), *(Case((4,), sizes=bad) for bad in [0, (1, 2), (5, -1), 2.0, ()])],
)
