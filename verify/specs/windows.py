"""Specs of convolution and pooling. The oracles list each window's pixels by hand."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from samebits.reference.native.memory import Array
from samebits.verify.oracles import ieee, orders
from samebits.verify.oracles.rounding import ZERO, Real, encode, mp
from samebits.verify.specs.bounds import Expected, each, exactly, nearest, reals
from samebits.verify.specs.cases import Case, Draw, Shape
from samebits.verify.specs.movement import FILLED, added_up, flat_positions
from samebits.verify.specs.products import product_in_order
from samebits.verify.specs.propagation import Approx
from samebits.verify.specs.spec import Part, Spec, register


class _Windows:
    """`places` is [batch, channels, taps, windows]: flat positions in x, or FILLED for padding."""

    def __init__(
        self, shape: Shape, kernel_size: Any, stride: Any, padding: Any, dilation: Any = 1, **_: Any
    ) -> None:
        self._shape, reach = shape, []
        settings = (kernel_size, stride or kernel_size, padding, dilation)
        for n, taps, step, pad, gap in zip(
            shape[2:], *(np.broadcast_to(pair, 2).tolist() for pair in settings), strict=True
        ):
            starts = range(-pad, n + pad - (taps - 1) * gap, step)
            rows = ([start + tap * gap for start in starts] for tap in range(taps))
            reach.append([[i if 0 <= i < n else FILLED for i in row] for row in rows])
        self.grid = tuple(len(taps[0]) for taps in reach)
        outer = [(0, range(shape[0])), (1, range(shape[1]))]
        taps = [
            flat_positions(shape, [*outer, (2, i), (3, j)]) for i, j in itertools.product(*reach)
        ]
        self.places = np.stack(taps, 2).reshape(*shape[:2], len(taps), math.prod(self.grid))

    def values(self, x: Array) -> Array:
        taken: Array = np.append(x.ravel(), ZERO)[self.places]
        return taken

    def images(self, y: Array) -> Array:
        return y.reshape(self._shape[0], -1, *self.grid)

    def folded(self, shares: Approx) -> Expected:
        count, places = math.prod(self._shape), self.places
        sums = added_up(shares.value.reshape(places.shape), places, count)
        inherited = np.zeros(count + 1)
        np.add.at(inherited, places, shares.error.reshape(places.shape))
        overflows = np.zeros(count + 1, bool)
        overflows[places[(shares.size > 3.4e38).reshape(places.shape)]] = True
        tolerance = sums.tolerance + each(mp.mpf, inherited[:-1] * 1.001)
        whole = Expected(sums.value, tolerance).unless(overflows[:-1])
        return whole.map(lambda v: v.reshape(self._shape))


def _geometry(draw: Draw, pooling: bool) -> tuple[Shape, dict[str, Any]]:
    """An image's height and width, and a window's settings. PyTorch pools pad at most by half."""
    random, room = draw.random, 14 if draw.level == "large" else 3
    sides, settings = [], []
    for _ in range(2):
        taps, step, gap = (
            random.choice([1, 2, 3, 3]),
            random.choice([1, 1, 2, 3]),
            1 + draw.chance(0.3),
        )
        pad = random.randint(0, taps // 2) if pooling else random.choice([0, 1, 2, 2, 3, 5])
        sides.append(
            max((taps - 1) * gap + 1 - (0 if pooling else 2 * pad), 1) + random.randint(0, room)
        )
        settings.append((taps, step, pad, gap))
    names = ("kernel_size", "stride", "padding", "dilation")
    return tuple(sides), dict(zip(names, zip(*settings, strict=True), strict=True))


def _conv_case(draw: Draw) -> Case:
    (sides, options), most = _geometry(draw, False), 9 if draw.level == "large" else 2
    groups = draw.random.choice([1, 1, 2, 3])
    batch, inputs, outputs = (draw.random.randint(1, most) for _ in range(3))
    shape = (groups * outputs, inputs, *options.pop("kernel_size"))
    weight = draw.floats(shape, "normal") if draw.chance(0.5) else draw.floats(shape)
    x = draw.floats((batch, groups * inputs, *sides))
    return Case(x, weight, draw.maybe(shape[:1]), groups=groups, **options)


def _as_product(x: Array, weight: Array, groups: int, **options: Any) -> tuple[Any, Array, Array]:
    """The windows, [groups, outputs, terms] filters and [batch, groups, terms, windows] pixels."""
    windows, terms = _Windows(x.shape, weight.shape[2:], **options), math.prod(weight.shape[1:])
    pixels = windows.values(x).reshape(len(x), groups, terms, -1)
    return windows, weight.reshape(groups, -1, terms), pixels


def _conv(x: Array, weight: Array, bias: Any, **options: Any) -> Expected:
    windows, filters, pixels = _as_product(x, weight, **options)
    y = (Approx(filters) @ Approx(pixels)).map(windows.images)
    return (y if bias is None else y + Approx(bias[:, None, None])).expected()


def _conv_in_order(x: Array, weight: Array, bias: Any, **options: Any) -> Array:
    windows, filters, pixels = _as_product(reals(x), reals(weight), **options)
    bias = None if bias is None else reals(bias).reshape(len(filters), -1, 1)
    images: Array = windows.images(product_in_order(filters, pixels, bias))
    return images


def _conv_gradient(g: Array, x: Array, weight: Array, bias: Any, **options: Any) -> list[Expected]:
    windows, filters, pixels = _as_product(x, weight, **options)
    of_y = g.reshape(*pixels.shape[:2], filters.shape[1], -1)
    left, right = (Approx(np.concatenate(list(v), axis=-1)) for v in (of_y, pixels))
    return [
        windows.folded(Approx(filters.mT) @ Approx(of_y)),
        (left @ right.map(np.matrix_transpose)).expected().map(lambda v: v.reshape(weight.shape)),
        Approx(g).sum((0, 2, 3)).expected().map(np.ravel),
    ]


def _last_image(case: Case, draw: Draw) -> Part:
    x, *others = case.operands
    return case.with_operands([x[-1:], *others]), slice(-1, None)


_IMAGES, _FILTERS = (2, 4, 5, 5), (6, 4, 3, 3)

register(
    Spec(
        "conv2d",
        _conv_case,
        _conv,
        _conv_gradient,
        lambda torch, *tensors, **options: torch.nn.functional.conv2d(*tensors, **options),
        [
            Case((3, 5, 9, 8), (7, 5, 3, 3), (7,), padding=1),
            Case((2, 6, 11, 9), (4, 3, 2, 3), stride=(3, 2), padding=(2, 0), dilation=2, groups=2),
            Case((3, 1, 41, 40), (1, 1, 2, 2)),
            Case((1, 460, 3, 3), (2, 460, 3, 3)),
        ],
        bits=_conv_in_order,
        part=_last_image,
        misuse=[
            Case((4, 5, 5), _FILTERS),
            Case(_IMAGES, (6, 4, 3)),
            Case(_IMAGES, (6, 3, 3, 3)),
            Case(_IMAGES, (6, 4, 6, 3)),
            Case(_IMAGES, (6, 4, 0, 3)),
            Case(_IMAGES, (5, 2, 3, 3), groups=2),
            Case(_IMAGES, _FILTERS, (4,)),
            *(Case(_IMAGES, _FILTERS, **{name: 0}) for name in ("stride", "dilation", "groups")),
            *(Case(_IMAGES, _FILTERS, padding=bad) for bad in (-1, (1, 1, 1), "same")),
        ],
    )
)


def _pool_case(draw: Draw, averages: bool) -> Case:
    sides, options = _geometry(draw, True)
    x = draw.floats((draw.random.randint(1, 2), draw.random.randint(1, 3), *sides))
    if draw.chance(0.3):
        options["stride"] = None
    if averages:
        del options["dilation"]
        options["count_include_pad"] = draw.chance(0.5)
    return Case(x, **options)


def _for_each_window(windows: _Windows, x: Array, function: Any) -> Array:
    """`function(values, places)`, given a window's taps."""
    values, places = windows.values(x).mT, windows.places.mT
    results = [function(values[index], places[index]) for index in np.ndindex(places.shape[:-1])]
    return windows.images(np.array(results, object))


def _winner(values: Array, places: Array) -> int:
    real = [(v, place) for v, place in zip(values, places, strict=True) if place != FILLED]
    top = encode(functools.reduce(ieee.maximum, [v for v, _ in real]))
    return int(next(place for v, place in real if encode(v) == top))


def _winners(x: Array, **options: Any) -> Array:
    return _for_each_window(_Windows(x.shape, **options), x, _winner).astype(np.int64)


def _max_pool_gradient(g: Array, x: Array, **options: Any) -> list[Expected]:
    return [added_up(g, _winners(x, **options), x.size).map(lambda v: v.reshape(x.shape))]


def _counts(windows: _Windows, count_include_pad: bool, **_: Any) -> Array:
    counted = (windows.places != FILLED) | count_include_pad
    return each(mp.mpf, counted.sum(2, keepdims=True))


def _avg_pool(x: Array, **options: Any) -> Expected:
    windows = _Windows(x.shape, **options)
    means = Approx(windows.values(x)).sum((2,)) / Approx(_counts(windows, **options))
    return means.expected().map(windows.images)


def _avg_pool_in_order(x: Array, **options: Any) -> Array:
    def total(values: Array, places: Array) -> Real:
        return orders.pairwise_sum(list(values))

    windows = _Windows(x.shape, **options)
    counts = windows.images(_counts(windows, **options))
    return nearest(each(ieee.div, _for_each_window(windows, reals(x), total), counts))


def _avg_pool_gradient(g: Array, x: Array, **options: Any) -> list[Expected]:
    windows = _Windows(x.shape, **options)
    counts = _counts(windows, **options)
    shares = Approx(g.reshape(counts.shape)) / Approx(counts)
    return [windows.folded(shares.map(lambda v: np.broadcast_to(v, windows.places.shape)))]


_BAD_POOLS = [
    Case((4, 5, 5), kernel_size=2),
    *(Case(_IMAGES, kernel_size=bad) for bad in (0, 6, 2.0, (2, 2, 2))),
    Case(_IMAGES, kernel_size=2, stride=0),
    Case(_IMAGES, kernel_size=2, padding=2),
]
_POOLS = [Case((2, 3, 9, 8), kernel_size=2), Case((1, 2, 9, 8), kernel_size=3, stride=1, padding=1)]

register(
    Spec(
        "max_pool2d",
        lambda draw: _pool_case(draw, averages=False),
        lambda x, **options: exactly(x.ravel()[_winners(x, **options)]),
        _max_pool_gradient,
        lambda torch, x, **options: torch.nn.functional.max_pool2d(x, **options),
        [*_POOLS, Case((1, 2, 9, 8), kernel_size=(3, 2), stride=(2, 1), dilation=2)],
        bits=lambda x, **options: nearest(reals(x).ravel()[_winners(reals(x), **options)]),
        part=_last_image,
        misuse=_BAD_POOLS,
    )
)
register(
    Spec(
        "avg_pool2d",
        lambda draw: _pool_case(draw, averages=True),
        _avg_pool,
        _avg_pool_gradient,
        lambda torch, x, **options: torch.nn.functional.avg_pool2d(x, **options),
        [*_POOLS, Case((1, 2, 9, 8), kernel_size=(3, 2), padding=1, count_include_pad=False)],
        bits=_avg_pool_in_order,
        part=_last_image,
        misuse=[*_BAD_POOLS, Case(_IMAGES, kernel_size=2, count_include_pad=0)],
    )
)
