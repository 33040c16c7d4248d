"""Schedules of laying windows out and of adding them back, whose recipes are in `ops/windows.py`.

Neither makes a padded copy: for each tap, the windows that reach the image are a rectangle.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native.compiler import builtin, inline
from samebits.reference.native.instructions import FLOAT, canonical, copy_floats
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Floats, Longs
from samebits.reference.native.transposing import contiguous

_LENGTH, _TAPS, _GRID, _STRIDE, _DILATION, _PADDING = range(6)  # Places in an axis.
_RUN = 8
_ZERO = np.float32(0)


@inline
def _reach(axis: Longs, tap: int) -> tuple[int, int, int]:
    """The first window whose tap is in the image, the count of those, and where the first's is."""
    offset, stride = tap * axis[_DILATION] - axis[_PADDING], axis[_STRIDE]
    first = min(max(stride - 1 - offset, 0) // stride, axis[_GRID])
    stop = min(max(axis[_LENGTH] - offset + stride - 1, 0) // stride, axis[_GRID])
    return first, max(stop - first, 0), offset + first * stride


@inline
def _clear(x: Floats, count: int) -> None:
    for i in range(count):
        x[i] = _ZERO


@inline
def _copy(target: Floats, source: Floats, stride: int, count: int) -> None:
    if stride == 1 and count >= _RUN:  # Rows are short, so the last vector overlaps.
        for i in range(0, count - _RUN, _RUN):
            copy_floats(target + i, source + i, _RUN)
        copy_floats(target + (count - _RUN), source + (count - _RUN), _RUN)
    elif stride == 2:  # As a constant, it vectorises.
        for i in range(count):
            target[i] = source[2 * i]
    else:
        for i in range(count):
            target[i] = source[i * stride]


@Kernel
def unfold_planes(
    start: int, stop: int, down: Longs, across: Longs, inner: int, count: int, x: Floats, y: Floats
) -> None:
    """[inner, count, height, width] to [count, taps, taps, inner, *grid]."""
    width, columns, places = across[_LENGTH], across[_GRID], down[_GRID] * across[_GRID]
    for plane in range(start, stop):
        for i in range(down[_TAPS]):
            top, rows, row = _reach(down, i)
            for j in range(across[_TAPS]):
                left, n, column = _reach(across, j)
                tap = (plane * down[_TAPS] + i) * across[_TAPS] + j
                for image in range(inner):
                    source = x + (((image * count + plane) * down[_LENGTH] + row) * width + column)
                    target = y + (tap * inner + image) * places
                    _clear(target, places if rows * n < places else 0)
                    for r in range(rows):
                        run = source + r * down[_STRIDE] * width
                        _copy(target + ((top + r) * columns + left), run, across[_STRIDE], n)


@Kernel
def fold_planes(start: int, stop: int, down: Longs, across: Longs, x: Floats, y: Floats) -> None:
    width, columns, stride = across[_LENGTH], across[_GRID], across[_STRIDE]
    area, places = down[_LENGTH] * width, down[_GRID] * columns
    for plane in range(start, stop):
        image = y + plane * area
        _clear(image, area)
        for i in range(down[_TAPS] - 1, -1, -1):
            top, rows, row = _reach(down, i)
            for j in range(across[_TAPS] - 1, -1, -1):
                left, n, column = _reach(across, j)
                tap = (plane * down[_TAPS] + i) * across[_TAPS] + j
                for r in range(rows):
                    shares = x + (tap * places + (top + r) * columns + left)
                    _add(image + ((row + r * down[_STRIDE]) * width + column), stride, shares, n)
        for index in range(area):
            image[index] = canonical(image[index])


@inline
def _add(totals: Floats, stride: int, terms: Floats, count: int) -> None:
    done = count - count % _RUN if stride == 1 else 0
    for i in range(0, done, _RUN):
        _add_run(totals + i, terms + i)
    for i in range(done, count):
        totals[i * stride] += terms[i]


@builtin(type(None), Floats, Floats)
def _add_run(builder: Any, totals: Any, terms: Any) -> None:
    """LLVM's own vector loops take too long to start, for rows so short."""
    home, source = (
        builder.bitcast(p, ir.VectorType(FLOAT, _RUN).as_pointer()) for p in (totals, terms)
    )
    builder.store(
        builder.fadd(builder.load(home, align=4), builder.load(source, align=4)), home, align=4
    )


def unfold(e: FastEngine, windows: Any, x: Array, by_channel: bool) -> Array:
    inner, planes = (x.shape[:1], x.shape[1:-2]) if by_channel else ((), x.shape[:-2])
    y = np.empty((*planes, *windows.kernel, *inner, *windows.grid), FLOAT32)
    arguments = *windows.axes, math.prod(inner), math.prod(planes), contiguous(x), y
    e.share(lambda *some: unfold_planes(*some, *arguments), math.prod(planes), y.size // 3)
    return y


def fold(e: FastEngine, windows: Any, shares: Array) -> Array:
    y = np.empty((*shares.shape[:-4], *windows.shape[2:]), FLOAT32)
    arguments, planes = (*windows.axes, contiguous(shares), y), math.prod(shares.shape[:-4])
    e.share(lambda *some: fold_planes(*some, *arguments), planes, shares.size // 2)
    return y
