"""Digests of results at the points where a recipe changes its formula, its method or its pieces.

Both sides of such a point are accurate, so no bound shows that it has moved, but users' goldens
would. To add a case, run `python -m edge_bits` in tests/support. No recorded digest may change.
"""

import json
import operator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from samebits.reference import Tensor, ops, random
from samebits.verify import digest, exact

FILE = Path(__file__).parents[1] / "data" / "edge-bits.json"

_ORDINARY = (
    0,
    0.25,
    0.5,
    0.7,
    1,
    2,
    3,
    10,
    10.2,
    20,
    27.3,
    30,
    128,
    200,
    355,
    355.1,
    700,
    700.5,
    705,
    1000,
)
_POWERS = 23, 24, 25, 40, 52, 53, 54, 100, 126, 400, 700, 1022
_POWERS += tuple(-n for n in (*_POWERS, 30, 31, 59, 60, 80, 103, 140, 600, 970, 1060))
_UNARY = """
    acos acosh asin asinh atan atanh cosh erfc erfinv exp2 expm1 log10 log2 logit round sinc sinh
    special.entr nn.functional.silu nn.functional.gelu nn.functional.softplus nn.functional.mish
"""
_BINARY = "atan2 floor_divide fmod hypot logaddexp pow remainder xlogy"
_COMPLEX = "abs cosh exp exp2 log log10 log1p reciprocal sigmoid sinh sqrt tanh"
_LOSSES = F.binary_cross_entropy_with_logits, F.huber_loss, F.smooth_l1_loss


def _points(dtype, with_neighbours=True):
    with np.errstate(all="ignore"):
        x = np.unique(np.array([*_ORDINARY, *[2.0**n for n in _POWERS], np.inf]).astype(dtype))
        x = np.concatenate([x, [np.finfo(dtype).max / n for n in (1, 3, 4, 5)]], dtype=dtype)
        if with_neighbours:
            x = np.concatenate([x, np.nextafter(x, dtype(0)), np.nextafter(x, dtype(np.inf))])
    return np.concatenate([x, -x])


def _pairs(dtype):
    return [x.ravel() for x in np.meshgrid(*[_points(dtype, False)] * 2)]


def _complex_points(dtype):
    return np.stack(_pairs(dtype), -1).view(np.result_type(dtype, 1j))[:, 0]


def _normal(*shape, scale=1, dtype=np.float32):
    return random.normal(shape, seed=len(shape)).astype(dtype) * dtype(scale)


def _in_torch(function, *arrays, **options):
    """The results, and the gradients of the first."""
    with exact():
        inputs = [torch.from_numpy(np.array(x)) for x in arrays]
        leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
        results = function(*inputs, **options)
        y, *others = results if isinstance(results, tuple) else [results]
        if not y.requires_grad or function is torch.floor_divide:  # That has no gradient.
            return [y.detach(), *others]
        g = (torch.arange(y.numel()).reshape(y.shape) % 7 - 2).to(y.dtype)
        gradients = torch.autograd.grad(y, leaves, g, allow_unused=True)
        return [x if x is None else x.detach() for x in (y, *others, *gradients)]


def _on_the_tape(function, *arrays, g=3, **options):
    leaves = [Tensor(x, requires_grad=True) for x in arrays]
    (y := function(*leaves, **options)).backward(np.full(y.shape, g, np.float32))
    return [y.data, *[leaf.grad for leaf in leaves]]


def _named(name):
    return operator.attrgetter(name)(torch)


def _pointwise(dtype):
    x, pairs, z = _points(dtype), _pairs(dtype), _complex_points(dtype)
    yield from ((name, _named(name), [x]) for name in _UNARY.split())
    yield from ((name, _named(name), pairs) for name in _BINARY.split())
    yield from ((f"complex {name}", _named(name), [z]) for name in _COMPLEX.split())
    yield from ((loss.__name__, partial(loss, reduction="none"), pairs) for loss in _LOSSES)
    for loss, name in (F.huber_loss, "delta"), (F.smooth_l1_loss, "beta"):
        function = partial(loss, reduction="none", **{name: 10.2})
        yield f"{loss.__name__} at 10.2", function, pairs
    for n in (-309, -308, -1, 0, 1, 308, 309):
        yield f"round to {n} decimals", partial(torch.round, decimals=n), [x]
    for n in (-65, -64, -1, 0, 0.5, 1, 64, 65):
        yield f"complex power {n}", partial(torch.pow, exponent=n), [z]
    yield "complex to a complex number", partial(torch.pow, exponent=2 + 1j), [z]
    yield "complex to real powers", torch.pow, [z, z.imag.round()]
    yield "complex quotient", torch.div, [z, np.roll(z, 1001)]
    yield "complex powers", torch.pow, [z, np.roll(z, 1001)]


def _transforms(dtype):
    for n in (13, 17, 19, 23, 29, 31, 37, 41, 43, 53, 97, 129, 257, 641, 13 * 17, 2 * 19 * 23):
        yield f"fft of {n}", torch.fft.fft, [_normal(3, n, dtype=dtype)]
    for power in (-140, -20, -3, -1, 0, 1, 2, 3, 5):
        a = _normal(7, 4, 4, scale=2.0**power, dtype=dtype)
        a[1], a[2, 2:, :2], a[3, 2:, :2] = np.triu(a[1], 1) * 64, 0, 0
        a[3, :2, 2:] *= 1024
        yield f"matrix_exp at 2**{power}", torch.linalg.matrix_exp, [a]
    yield "matrix_exp of 1 x 1", torch.linalg.matrix_exp, [_normal(3, 1, 1, dtype=dtype)]
    for m, n in ((4, 4), (5, 3), (3, 5)):
        a, b = _normal(2, m, n, dtype=dtype), _normal(m, 2, dtype=dtype)
        a[1, :, 0] = a[1, :, 1]
        yield f"pinv of {m} x {n}", torch.linalg.pinv, [a]
        yield f"svd of {m} x {n}", torch.linalg.svdvals, [a]
        for driver in ("gels", "gelsd"):
            solve = partial(torch.linalg.lstsq, driver=driver)
            count = 1 if driver == "gels" else 2
            yield f"{driver} of {m} x {n}", solve, [a[:count], np.stack([b] * count)]


def _ties(dtype):
    """Equal entries tie the choice of a pivot, and of the end from which a sweep starts."""
    for n in (2, 3, 6):
        bidiagonal = (2 * np.eye(n) + np.eye(n, k=1)).astype(dtype)
        signs = np.where(np.tri(n, k=-1), -1, 1).astype(dtype)
        a = np.stack([bidiagonal, bidiagonal + bidiagonal.T, signs])
        for name in ("eigh", "svd", "lu", "qr"):
            yield f"{name} of {n} x {n} with ties", partial(_factors, name), [a]


def _factors(name, a):
    return torch.cat([part.detach().flatten() for part in getattr(torch.linalg, name)(a)])


def _images(dtype):
    image, volume = _normal(1, 2, 5, 7, dtype=dtype), _normal(1, 2, 3, 1, 4, dtype=dtype)
    image[0, 0, 0, 0], volume[0, 0, 0, 0, 0] = -1, -1
    places = np.array([0, -1, 1, -1.25, -0.0, 1.5, -3, 0.3, 260.3, 261.7, -263.2, 400.1], dtype)
    for x in (image, volume):
        axes = np.meshgrid(*[places] * (x.ndim - 2))
        grid = np.stack(axes, -1)[None]
        for mode in ("bilinear", "nearest", "bicubic")[: 7 - x.ndim]:
            for padding in ("zeros", "border", "reflection"):
                for corners in (False, True):
                    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
                    label = f"grid_sample, rank {x.ndim}, {mode}, {padding}, {corners}"
                    yield label, partial(F.grid_sample, **options), [x, grid]
    theta = _normal(2, 2, 3, dtype=dtype)
    for size in ((1, 3), (5, 1)):
        make = partial(F.affine_grid, size=(2, 1, *size), align_corners=False)
        yield f"affine_grid of {size}", make, [theta]
    for mode in ("bilinear", "bicubic"):
        for size in ((1, 1), (2, 3), (5, 14), (15, 7)):
            for antialias in (False, True):
                resize = partial(F.interpolate, size=size, mode=mode, antialias=antialias)
                yield f"{mode} to {size}, {antialias}", resize, [image]
    for size in ((3, 4), (4, 9), (1, 1)):
        yield f"adaptive_avg to {size}", partial(F.adaptive_avg_pool2d, output_size=size), [image]
    for size in ((1, 1), (2, 5), (4, 6)):
        samples = torch.from_numpy(np.array([[[0, 0.999], [0.5, 0.25]]], dtype))
        pool = partial(F.fractional_max_pool2d, kernel_size=2, _random_samples=samples)
        yield f"fractional to {size}", partial(pool, output_size=size), [image]


def _reductions(dtype):
    rows = np.array([[3, 4], [0.6, 0.8], [30, 40], [0, 0]], dtype)
    yield "renorm", partial(torch.renorm, p=2, dim=0, maxnorm=5), [rows]
    lookup = partial(F.embedding, torch.arange(4), max_norm=5)
    yield "embedding's max_norm", lambda table: lookup(table.detach()), [rows]
    for correction in (0, 1, 0.5, -1):
        variance = partial(torch.var, dim=1, correction=correction)
        for scale in (1, 2.0**-70, 2.0**-130, 2.0**62):
            x = _normal(9, 11, scale=scale, dtype=dtype)
            yield f"var, {correction}, at {scale}", variance, [x]
    for n in (1, 2, 3):
        yield f"linspace of {n}", partial(_linspace, n, dtype), []


def _draws(dtype):
    def seeded(function, *inputs):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return function(*[x.detach() for x in inputs])

    most, x = float(np.finfo(np.float32).max), np.zeros(50, dtype)
    for low, high in ((0, 3e38), (0, 3.1e38), (-1e38, 1e38), (2e38, 3e38), (-most / 2, most / 2)):
        draw = partial(torch.Tensor.uniform_, **{"from": low, "to": high})
        yield f"uniform from {low:g} to {high:g}", partial(seeded, draw), [x]
    shapes = np.array([1, np.nextafter(dtype(1), 0), np.nextafter(dtype(1), 2)] * 9, dtype)
    yield "gamma near a shape of 1", partial(seeded, torch._standard_gamma), [shapes]
    # At the least rate that is drawn by rejection, about 9 of so many counts are 0.
    yield "poisson at a rate of 10", partial(seeded, torch.poisson), [np.full(200_000, 10, dtype)]
    draw = partial(torch.multinomial, num_samples=99, replacement=True)
    yield "multinomial", partial(seeded, draw), [np.array([0, 1, 2.0**-60, 3, 0.1], dtype)]


def _linspace(count, dtype):
    return torch.linspace(0.1, 0.7, count, dtype=getattr(torch, dtype.__name__))


def _resized_bytes(size, mode):
    image = random.integers(0, 256, (1, 3, 9, 40), seed=0).astype(np.uint8)
    return _in_torch(F.interpolate, image, size=size, mode=mode, antialias=True)


def _cases():
    for dtype in (np.float32, np.float64):
        for family in (_pointwise, _transforms, _ties, _images, _reductions, _draws):
            for label, function, arrays in family(dtype):
                yield f"{label}, {dtype.__name__}", partial(_in_torch, function, *arrays)
    for mode in ("bilinear", "bicubic"):
        for size in ((9, 1), (4, 13), (18, 40), (9, 20)):
            yield f"bytes, {mode} to {size}", partial(_resized_bytes, size, mode)
    x, pairs = _points(np.float32), _pairs(np.float32)
    for op in (ops.silu, ops.gelu, ops.gelu_tanh, ops.sigmoid, ops.tanh, ops.erf, ops.abs):
        yield f"ops.{op.name}", partial(_on_the_tape, op, x)
    yield "ops.pow", partial(_on_the_tape, ops.pow, *pairs)
    for power in (-140, -126, -70, -1, 0, 1, 62):
        for g in (3, 2.0**-125, 2.0**-100):
            rows = _normal(9, 11, scale=2.0**power)
            yield f"ops.var at 2**{power}, {g}", partial(_on_the_tape, ops.var, rows, g=g, axis=1)


CASES = dict(_cases())


def digest_of(name):
    return digest(CASES[name]())[:12]


if __name__ == "__main__":
    FILE.write_text(json.dumps({name: digest_of(name) for name in CASES}, indent=0) + "\n")
