"""Pooling in two dimensions. A window is a set of rows by a set of columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from samebits.verify.kernels.bounded import Bounded, Products
from samebits.verify.pytorch.auditing.calls import Call
from samebits.verify.pytorch.auditing.rules.scatters import scattered
from samebits.verify.pytorch.auditing.rules.table import Claims, rule
from samebits.verify.pytorch.auditing.tiles import (
    ALL,
    Target,
    Tensor,
    Tile,
    take,
    tiles,
    whole_numbers,
)


def _planes(x: Tensor) -> Tensor:
    return x.reshape(-1, *x.shape[-2:])


def _tiles(x: Tensor) -> Iterator[Tile]:
    return ((cut, ALL, ALL) for (cut,) in tiles(x.shape[:1], cost=x.shape[1] * x.shape[2]))


def _option(call: Call, name: str, axis: int) -> int:
    given = call.get(name, [1]) or call["kernel_size"]
    return int(np.broadcast_to(given, 2)[axis])


def _taps(call: Call, axis: int, windows: int) -> Any:
    """[windows, taps]: positions along an axis, some of which may be padding."""
    size, stride, pad, gap = (
        _option(call, name, axis) for name in ("kernel_size", "stride", "padding", "dilation")
    )
    return np.arange(windows)[:, None] * stride - pad + np.arange(size) * gap


def _windows(call: Call, axis: int, length: int, windows: int) -> tuple[Any, Any]:
    """[windows, length] of 0 and 1, and how many elements each window counts."""
    positions = np.arange(length)
    if "kernel_size" not in call.given:
        ends = np.arange(windows + 1)[:, None] * length
        member = (ends[:-1] // windows <= positions) & (positions < -(-ends[1:] // windows))
        return 1.0 * member, member.sum(1)
    taps = _taps(call, axis, windows)
    member = (taps[:, :1] <= positions) & (positions <= taps[:, -1:])
    padded = (taps < length + _option(call, "padding", axis)).sum(1)
    return 1.0 * member, padded if call["count_include_pad"] else member.sum(1)


def _averaging(call: Call, y: Tensor) -> tuple[Any, Any, Bounded]:
    sides = zip(call["self"].shape[-2:], y.shape[-2:], strict=True)
    (rows, down), (columns, across) = (_windows(call, axis, *n) for axis, n in enumerate(sides))
    return rows, columns, Bounded(call.get("divisor_override", np.outer(down, across)))


def _summed(rows: Any, x: Bounded, columns: Any) -> Bounded:
    """These few additions may be made in storage."""
    sums = Products().add(lambda v, one: rows @ (v * one) @ columns.T, x, Bounded(1))
    return sums.total(sums.terms)


@rule("avg_pool2d", "_adaptive_avg_pool2d")
def _average(call: Call) -> Claims:
    x, y = _planes(call["self"]), call.results[0]
    result = Target("result", y, (len(x), *y.shape[-2:]))
    rows, columns, counts = _averaging(call, y)
    for tile in _tiles(x):
        total = _summed(rows, Bounded(take(x, tile)), columns)
        yield result.claim((total / counts).stored(), tile)


@rule("avg_pool2d_backward", "_adaptive_avg_pool2d_backward")
def _average_backward(call: Call) -> Claims:
    x, g = _planes(call["self"]), _planes(call["grad_output"])
    result = Target("result", call.results[0], x.shape)
    rows, columns, counts = _averaging(call, g)
    for tile in _tiles(x):
        shares = (Bounded(take(g, tile)) / counts).stored(2)
        yield result.claim(_summed(rows.T, shares, columns.T), tile)


@rule("max_pool2d_with_indices", is_lax=False)
def _maximum(call: Call) -> Claims:
    """Each index must be of a maximum in its own window, but any of a tie will do."""
    x, y = _planes(call["self"]), call.results[0]
    result, indices = (
        Target(name, found, (len(x), *y.shape[-2:]))
        for name, found in zip(("result", "indices"), call.results, strict=True)
    )
    (height, width), taps = x.shape[1:], [_taps(call, a, n) for a, n in enumerate(y.shape[-2:])]
    rows, columns = taps[0][:, None, :, None], taps[1][None, :, None, :]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    places = np.where(is_inside, rows * width + columns, -1).reshape(*y.shape[-2:], -1)
    for tile in _tiles(x):
        flat = take(x, tile).reshape(-1, height * width)
        values = np.where(places >= 0, flat[:, places], -np.inf)
        best = values.max(-1, keepdims=True)
        wins = ((values == best) | np.isnan(values)) & (places >= 0)
        given = take(indices.seen, tile)
        first = np.where(wins, places, height * width).min(-1)
        yield result.claim(Bounded(best[..., 0]), tile)
        is_right = (wins & (places == given[..., None])).any(-1)
        yield indices.claim(Bounded(np.where(is_right, given, first)), tile)


@rule("max_pool2d_with_indices_backward")
def _maximum_backward(call: Call) -> Claims:
    x, indices = _planes(call["self"]), whole_numbers(_planes(call["indices"]))
    indices += np.arange(len(x))[:, None, None] * x.shape[1] * x.shape[2]
    return scattered(call.results[0], None, indices.ravel(), call["grad_output"].reshape(-1, 1))
