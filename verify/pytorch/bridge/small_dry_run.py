"""Finds the layouts of a large call's results from a dry run on small tensors.

With dynamic padding or generation, nearly every call has new shapes, and a full dry run would do
stock PyTorch's work too. For an op that only compares its sizes, each distinct size is replaced by
a small prime, and each stride by the product of the primes that stand for its factors. The results'
sizes and strides are then products of those primes, which give the real ones. An op that computes
with its sizes must say how far to crop each tensor, and what its results then lose.
"""

import itertools
import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import torch
from torch import Tensor

from samebits.verify.pytorch.bridge import dry_run
from samebits.verify.pytorch.bridge.dry_run import Layouts, TensorLayout
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload, schema

_Factors: TypeAlias = tuple[int, ...]
Crop: TypeAlias = Sequence[int]  # How much shorter each axis becomes. It may be empty.

LEAST_ELEMENTS = 1 << 13  # With fewer in every tensor, a full dry run is as quick.
_PRIMES = 2, 3, 5, 7, 11, 13, 17, 19
_SIZE_LISTS = ("normalized_shape",)  # Arguments that repeat a tensor's sizes.
_KEPT = 4096

_found: dict[Hashable, Layouts | None] = {}


def shrunk_layouts(op: Overload, args: Args, kwargs: Keywords) -> Layouts | None:
    """None if the call needs a full dry run, which also raises its errors with the real sizes."""
    named = dict(zip(schema(op).names, args, strict=False)) | kwargs
    if not (tensors := _large_tensors(op, named)):
        return None
    # Some kernels refuse to write to an expanded tensor only if it is large.
    if any(0 in tensors[name].stride() for name in schema(op).written if name in tensors):
        return None
    strides = {name: _factored(x.shape, x.stride()) for name, x in tensors.items()}
    sizes = {n for x in tensors.values() for n in x.shape}
    sizes.update(n for name in _SIZE_LISTS for n in named.get(name, ()))
    for own in strides.values():
        if own is None:
            return None
        sizes.update(*own)
    if len(ordered := sorted(sizes - {0, 1})) > len(_PRIMES):
        return None
    primes = dict(zip(ordered, _PRIMES, strict=False))
    small = {name: _shrunk(name, x, strides.get(name), primes) for name, x in named.items()}
    layouts = _on_small(op, len(args), small)
    try:
        return layouts and [layout and _grown(layout, primes) for layout in layouts]
    except ValueError:
        return None


def cropped_layouts(
    op: Overload, args: Args, kwargs: Keywords, crops: dict[str, Crop], losses: Sequence[Crop]
) -> Layouts | None:
    """As `shrunk_layouts`. `crops` are by argument, and `losses` are the results' crops."""
    named = dict(zip(schema(op).names, args, strict=False)) | kwargs
    tensors = _large_tensors(op, named)
    small = {
        name: _resized(TensorLayout.of(x), crops.get(name, ()), -1) for name, x in tensors.items()
    }
    if (
        not small
        or None in small.values()
        or not (found := _on_small(op, len(args), named | small))
    ):
        return None
    grown = [
        layout and _resized(layout, loss, 1) for layout, loss in zip(found, losses, strict=True)
    ]
    return grown if grown.count(None) == found.count(None) else None


def _large_tensors(op: Overload, named: Keywords) -> dict[str, Tensor]:
    """The call's tensors, or none if a small dry run is not worth trying."""
    tensors = {name: x for name, x in named.items() if isinstance(x, Tensor)}
    counts = [x.numel() for x in tensors.values()]
    is_small = not counts or max(counts) < LEAST_ELEMENTS or 0 in counts
    return {} if is_small or schema(op).outs else tensors


def _resized(layout: TensorLayout, crop: Crop, sign: int) -> TensorLayout | None:
    """A dense layout in the same order. None if it has gaps, or a cropped axis would be 1."""
    if not any(crop):
        return layout
    if len(crop) != len(layout.shape):
        return None
    shape = tuple([n + sign * change for n, change in zip(layout.shape, crop, strict=True)])
    strides, old, new = list(layout.strides), 1, 1
    for stride, n, axis in sorted(zip(layout.strides, layout.shape, itertools.count())):
        if stride != old or (crop[axis] and min(n, shape[axis]) < 2):
            return None
        strides[axis], old, new = new, old * n, new * shape[axis]
    return TensorLayout(layout.dtype, shape, tuple(strides))


@lru_cache(maxsize=256)
def _factored(shape: tuple[int, ...], strides: tuple[int, ...]) -> list[_Factors] | None:
    """Each stride as a product of the inner axes' sizes and the gaps between them, if it is."""
    factors: _Factors = ()
    known: dict[int, _Factors] = {0: (0,), 1: ()}
    for stride, n in sorted(zip(strides, shape, strict=True)):
        if stride and n > 1:
            gap, rest = divmod(stride, math.prod(factors))
            if rest:
                return None
            known[stride] = factors = (*factors, gap)
            known[stride * n] = factors = (*factors, n)
    return [known[stride] for stride in strides] if known.keys() >= set(strides) else None


def _shrunk(name: str, value: Any, strides: list[_Factors] | None, primes: dict[int, int]) -> Any:
    if name in _SIZE_LISTS:
        return [primes.get(n, n) for n in value]
    if strides is None:
        return value
    shape = tuple([primes.get(n, n) for n in value.shape])
    steps = tuple([math.prod([primes.get(n, n) for n in factors]) for factors in strides])
    return TensorLayout(value.dtype, shape, steps)


def _on_small(op: Overload, positional: int, small: Keywords) -> Layouts | None:
    with_numbers = torch.Tag.pointwise not in op.tags
    options = dry_run.signature(small.values(), with_numbers)
    if (key := (op, *small, options, torch.get_default_dtype())) not in _found:
        if len(_found) >= _KEPT:
            _found.clear()
        values = [_ones(x) if type(x) is TensorLayout else x for x in small.values()]
        kwargs = dict(list(zip(small, values, strict=True))[positional:])
        try:
            _found[key] = dry_run.result_layouts(op, tuple(values[:positional]), kwargs)
        except Exception:
            return None
    return _found.get(key)


def _ones(layout: TensorLayout) -> Tensor:
    last = sum([(n - 1) * step for n, step in zip(layout.shape, layout.strides, strict=True)])
    memory = torch.ones(last + 1, dtype=layout.dtype, device="cpu")
    return memory.as_strided(layout.shape, layout.strides)


def _grown(layout: TensorLayout, primes: dict[int, int]) -> TensorLayout:
    def real(small: int) -> int:
        product = 1
        for size, prime in primes.items():
            while small and small % prime == 0:
                small, product = small // prime, product * size
        if small > 1:
            raise ValueError("the op made a size of its own")
        return product * small

    return TensorLayout(
        layout.dtype, tuple(map(real, layout.shape)), tuple(map(real, layout.strides))
    )
