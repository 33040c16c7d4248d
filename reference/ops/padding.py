"""Padding."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from samebits.reference.dtypes import FLOAT64, FORMATS, INT64, DType
from samebits.reference.engines.base import Engine
from samebits.reference.native.memory import Array
from samebits.reference.operands import named_array
from samebits.reference.ops.indexing import scattered
from samebits.reference.ops.op import Inferred, Movable, Shape, Shaped, Traced, op
from samebits.reference.ops.rules import choice, integer, integers

Widths: TypeAlias = Sequence[Sequence[int]]
_MODES = ("constant", "reflect", "edge", "wrap")


def _for_every_axis(shape: Shape, widths: Widths) -> list[list[int]]:
    if not isinstance(widths, list | tuple) or len(widths) > len(shape):
        raise ValueError(f"widths needs at most one pair for each axis of {shape}, got {widths!r}")
    pairs = [integers("each width", pair) for pair in widths]
    if any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise ValueError(f"widths must be pairs (before, after), none negative; got {widths!r}")
    return [[0, 0]] * (len(shape) - len(pairs)) + pairs


def _pad_shape(x: Shaped, widths: Widths, value: Any, mode: str) -> Inferred:
    choice("mode", mode, _MODES)
    pairs = _for_every_axis(x.shape, widths)
    if x.dtype in FORMATS:
        if isinstance(value, bool) or not isinstance(value, int | float | np.float32):
            raise TypeError(f"value must be a number, got {value!r}")
    else:
        whole = int(value) if isinstance(value, bool) else integer("value", value)
        low, high = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        if not low <= whole <= high:
            raise ValueError(f"value {value} does not fit {x.dtype}")
    for length, pair in zip(x.shape, pairs, strict=True):
        if mode != "constant" and length == 0 and max(pair) > 0:
            raise ValueError(f"mode {mode!r} cannot extend an empty axis of shape {x.shape}")
    return tuple(n + sum(pair) for n, pair in zip(x.shape, pairs, strict=True)), x.dtype


def _filler(e: Engine, value: Any, dtype: DType) -> Array:
    if dtype not in FORMATS:
        return np.array(value, dtype)
    return e.cast(named_array("pad", "value", value, (FLOAT64, *FORMATS)), dtype)


def _sources(shape: Shape, pairs: list[list[int]], mode: Any) -> Array:
    """The flat position in x of each element of the result."""
    positions = np.arange(math.prod(shape), dtype=INT64).reshape(shape)
    return np.pad(positions, pairs, mode) if shape else positions


@op(_pad_shape)
def pad(e: Engine, x: Movable, widths: Widths, value: Any = 0, mode: str = "constant") -> Traced:
    """x widened by a pair (before, after) for each of its last axes. The modes are NumPy's."""
    shape, pairs = x.shape, _for_every_axis(x.shape, widths)
    if mode != "constant":
        sources = _sources(shape, pairs, mode)
        return np.asarray(x.take(sources)), (lambda e, g: scattered(e, shape, sources, g),)
    inside: Any = (*[slice(a, a + n) for n, (a, _) in zip(shape, pairs, strict=True)], ...)
    y = np.full(_pad_shape(x, widths, value, mode)[0], _filler(e, value, x.dtype))
    y[inside] = x
    return y, (lambda e, g: g[inside],)
