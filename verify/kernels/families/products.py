"""Matrix products and convolution: each result is a sum of products."""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from samebits.reference.native.memory import Array
from samebits.verify.kernels.bounded import Bounded, Products, bilinear
from samebits.verify.kernels.inputs import NOT_FINITE
from samebits.verify.kernels.subject import Arguments, Drawing, Shape, subject

_KINDS = (
    *("normal", "integers", "counts", "positive", "sparse", "spike", "offset", "row scales"),
    *("constant", "zeros", "small", "large", "tiny", "huge", "infinities", "NaN"),
)
_ON_BOTH_SIDES = ("integers", "counts", "positive", "constant")
_SHARED: dict[str, Any] = {"kinds": _KINDS, "sharpest": "integers"}
_CUBES = [dict.fromkeys("mnk", side) for side in (64, 128, 256)]


def _factors(drawing: Drawing, left: Shape, right: Shape) -> tuple[Array, Array]:
    """Both with k last. Either side may be the one with the trial's kind."""
    kinds = [drawing.kind, drawing.kind if drawing.kind in _ON_BOTH_SIDES else "normal"]
    if drawing.kind not in NOT_FINITE or len(right) < 4:  # Kernels differ on NaN times padding.
        drawing.random("side").shuffle(kinds)
    return drawing.floats(left, kinds[0]), drawing.floats(right, kinds[1])


def _matrix_cost(sizes: Mapping[str, int]) -> int:
    m, k, n = (sizes[name] for name in "mkn")
    return sizes.get("batch", 1) * (m * k + k * n + m * n)


def _draw_matmul(drawing: Drawing) -> Arguments:
    left = drawing.shape("m", "k")
    a, b = _factors(drawing, left, (*drawing.narrowed(left[:-2]), drawing.size("n"), left[-1]))
    return {"a": a, "b": b.mT}


def _matmul_gradient(g: Array, a: Array, b: Array) -> dict[str, Bounded]:
    rows, of_rows = np.atleast_2d(a), Bounded(g if a.ndim > 1 else g[None])
    return {"a": of_rows @ Bounded(b.mT), "b": Bounded(rows.mT) @ of_rows}


subject(
    "matmul",
    sizes=("m", "n", "k"),
    draw=_draw_matmul,
    value=lambda a, b: Bounded(a) @ Bounded(b),
    gradient=_matmul_gradient,
    large=_CUBES,
    ranks=(2, 3, 4),
    other_ranks=(1,),
    cost=_matrix_cost,
    batched=lambda arguments: ["a"] * (arguments["a"].ndim == 2),
    can_broadcast=True,
    **_SHARED,
)


def _draw_linear(drawing: Drawing) -> Arguments:
    x, weight = _factors(drawing, drawing.shape("m", "k"), (drawing.size("n"), drawing.size("k")))
    return {
        "x": x,
        "weight": weight,
        "bias": drawing.optional("bias", weight.shape[:1], "integers"),
    }


def _with_ones(x: Array, axis: int) -> Array:
    return np.concatenate([x, np.ones_like(x.take([0], axis))], axis)


def _linear(x: Array, weight: Array, bias: Array | None) -> Bounded:
    """The bias is one more term, wherever in the sum it goes."""
    plain = Bounded(x) @ Bounded(weight.T)
    if bias is None:
        return plain
    whole = Bounded(_with_ones(x, -1)) @ Bounded(np.vstack([weight.T, bias]))
    return whole.looser(plain.stored().error - plain.error)


def _linear_gradient(g: Array, x: Array, weight: Array, bias: Any) -> dict[str, Bounded]:
    rows, of_rows = (v.reshape(math.prod(x.shape[:-1]), v.shape[-1]) for v in (x, g))
    return {
        "x": Bounded(g) @ Bounded(weight),
        "weight": Bounded(of_rows.T) @ Bounded(rows),
        "bias": Bounded(g),
    }


subject(
    "linear",
    sizes=("m", "n", "k"),
    draw=_draw_linear,
    value=_linear,
    gradient=_linear_gradient,
    large=_CUBES,
    ranks=(2, 3),
    other_ranks=(1, 4),
    cost=_matrix_cost,
    batched=lambda arguments: ["x"] * (arguments["x"].ndim > 1),
    **_SHARED,
)


class Convolution:
    """The three products of a convolution, one tap of the filter at a time."""

    def __init__(
        self, x: Array, weight: Array, stride: Any, padding: Any, dilation: Any, groups: int
    ) -> None:
        self._stride, self._pad, self._gap = (
            np.broadcast_to(v, 2) for v in (stride, padding, dilation)
        )
        self._x, self._weight, self._groups = x.shape, weight.shape, groups
        spans = (np.array(weight.shape[2:]) - 1) * self._gap + 1
        self._grid = (x.shape[2:] + 2 * self._pad - spans) // self._stride + 1

    def limited_to(self, grid: Shape) -> "Convolution":
        """A transposed convolution's `output_padding` may leave room for windows that it lacks."""
        self._grid = np.array(grid)
        return self

    def _padded(self, x: Array) -> Array:
        padded = np.pad(x, [(0, 0), (0, 0), *((n, n) for n in self._pad)])
        return padded.reshape(len(x), self._groups, -1, *padded.shape[2:])

    def _taps(self, padded: Array) -> Iterator[tuple[int, int, Array]]:
        for i, j in itertools.product(*map(range, self._weight[2:])):
            view = padded[
                ..., i * self._gap[0] :: self._stride[0], j * self._gap[1] :: self._stride[1]
            ]
            yield i, j, view[..., : self._grid[0], : self._grid[1]]

    def _filters(self, weight: Array) -> Array:
        return weight.reshape(self._groups, -1, *weight.shape[1:])

    def _flat(self, images: Array) -> Array:
        return images.reshape(self._x[0], self._groups, -1, math.prod(self._grid))

    def forward(self, x: Array, weight: Array) -> Array:
        taps, filters = self._taps(self._padded(x)), self._filters(weight)
        y = sum(filters[..., i, j] @ self._flat(view) for i, j, view in taps)
        return np.reshape(y, (len(x), len(weight), *self._grid))

    def of_input(self, g: Array, weight: Array) -> Array:
        padded, filters = self._padded(np.zeros(self._x)), self._filters(weight)
        for i, j, view in self._taps(padded):
            view += (filters[..., i, j].mT @ self._flat(g)).reshape(view.shape)
        (top, left), (height, width) = self._pad, self._x[2:]
        return padded[..., top : top + height, left : left + width].reshape(self._x)

    def of_weight(self, g: Array, x: Array) -> Array:
        shares = [
            (self._flat(g) @ self._flat(view).mT).sum(0)
            for _, _, view in self._taps(self._padded(x))
        ]
        return np.stack(shares, -1).reshape(self._weight)


def image_sides(drawing: Drawing, kernel: Any, dilation: Any) -> list[int]:
    """The trial's height and width, or more if one window needs it."""
    spans = (np.broadcast_to(kernel, 2) - 1) * np.broadcast_to(dilation, 2) + 1
    return [
        max(drawing.size(name), int(span))
        for name, span in zip(("height", "width"), spans, strict=True)
    ]


def _draw_conv2d(drawing: Drawing) -> Arguments:
    options = {name: drawing.option(name, 1, 2, 3) for name in ("stride", "dilation", "groups")}
    kernel = drawing.random("kernel").choice([(3, 3), (3, 3), (1, 1), (2, 3), (5, 2)])
    channels, filters = drawing.size("channels"), drawing.size("filters") * options["groups"]
    sides = image_sides(drawing, kernel, options["dilation"])
    image = (drawing.size("batch"), *sides, channels * options["groups"])
    x, weight = (
        np.moveaxis(v, -1, 1) for v in _factors(drawing, image, (filters, *kernel, channels))
    )
    bias, padding = (
        drawing.optional("bias", (filters,), "integers"),
        drawing.option("padding", 0, 1, 2),
    )
    return {"x": x, "weight": weight, "bias": bias, "padding": padding, **options}


def _conv2d(x: Array, weight: Array, bias: Array | None, **options: Any) -> Bounded:
    product = partial(bilinear, Convolution(x, weight, **options).forward)
    return biased(product(Bounded(x), Bounded(weight)), bias, weight[0].size)


def biased(images: Bounded, bias: Array | None, terms: int) -> Bounded:
    """Wherever in the sum the bias goes, it may meet every rounding."""
    if bias is None:
        return images
    return images.stored() + Bounded(bias[:, None, None]).rounded(terms * bool(images.error.any()))


def _conv2d_gradient(
    g: Array, x: Array, weight: Array, bias: Any, **options: Any
) -> dict[str, Bounded]:
    def partly_stored(product: Any, other: Array, times: int) -> Bounded:
        """In 16 bits, PyTorch stores its total after each tap, or each image."""
        return Products().add(product, Bounded(g), Bounded(other)).total(times)

    convolution = Convolution(x, weight, **options)
    return {
        "x": partly_stored(convolution.of_input, weight, weight[0, 0].size + 1),
        "weight": partly_stored(convolution.of_weight, x, len(x) + 1),
        "bias": Bounded(g).sum_in_storage((0, 2, 3)).map(np.ravel),
    }


subject(
    "conv2d",
    sizes=("channels", "filters", "height", "width"),
    draw=_draw_conv2d,
    value=_conv2d,
    gradient=_conv2d_gradient,
    large=[{"channels": 64, "filters": 64, "height": 16, "width": 16}],
    ranks=(4,),
    budget=40_000,
    cost=lambda s: (
        s["batch"] * (s["height"] + 4) * (s["width"] + 4) * (s["channels"] + s["filters"])
    ),
    batched=lambda _: ["x"],
    **_SHARED,
)
