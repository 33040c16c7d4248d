"""The calls of the complex recipes that their gates share, and the goldens `complex` and `fft`."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from samebits.reference import engines, random
from samebits.reference.dtypes import DType
from samebits.reference.engines.complex_numbers import PART_DTYPES, ComplexEngine, from_pairs
from samebits.reference.native.memory import Array
from samebits.reference.ops import complex_functions as functions
from samebits.reference.ops import complex_statistics as statistics
from samebits.reference.ops import fourier, fourier_windows
from samebits.verify.goldens.store import Recording


def engine_for(dtype: DType) -> ComplexEngine:
    return ComplexEngine(engines.current().at(PART_DTYPES[dtype]))


def _irfft(e: ComplexEngine, z: Array, axes: Sequence[int], norm: fourier.Norm) -> Array:
    n = z.shape[axes[-1]]
    return fourier.irfft(e, z.take(range(n // 2 + 1), axes[-1]), axes, norm, n)


def _two_sided(e: ComplexEngine, z: Array, axes: Sequence[int], norm: fourier.Norm) -> Array:
    return fourier.two_sided(e, fourier.rfft(e, z.real, axes, norm), axes, z.shape[axes[-1]])


# Each takes an engine, a complex array of the signal's shape, axes and a norm.
TRANSFORMS: dict[str, Callable[..., Array]] = {
    "fft": partial(fourier.fft, inverse=False),
    "ifft": partial(fourier.fft, inverse=True),
    "rfft": lambda e, z, *rest: fourier.rfft(e, z.real, *rest),
    "irfft": _irfft,
    "two_sided": _two_sided,
}


def _of_one(function: functions.Function) -> Callable[..., Array]:
    return lambda e, z, w: function(e, z)


def _power(exponent: float) -> Callable[..., Array]:
    return lambda e, z, w: functions.power(e, z, e.constant(exponent))


# Each takes an engine and two complex vectors.
ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "add": lambda e, z, w: e.add(z, w),
    "sub": lambda e, z, w: e.sub(z, w.real),
    "mul": lambda e, z, w: e.mul(z, w),
    "mul by a real": lambda e, z, w: e.mul(w.real, z),
    "div": lambda e, z, w: e.div(z, w),
    "div by a real": lambda e, z, w: e.div(z, w.real),
    "fma": lambda e, z, w: e.fma(z, w, z),
    "fma of reals": lambda e, z, w: e.fma(w.real, w.imag, z),
    "abs": _of_one(functions.modulus),
    "angle": _of_one(functions.angle),
    "angle of a real": lambda e, z, w: functions.angle_of_real(e.real, z.real),
    "sgn": _of_one(functions.sgn),
    "polar": lambda e, z, w: functions.polar(e.real, z.real, z.imag),
    "pow": functions.power,
    **{f"pow {exponent}": _power(exponent) for exponent in (-3, 0, 0.5, 2, 2.5, 13)},
    **{name: _of_one(function) for name, function in functions.FUNCTIONS.items()},
}
# Each takes an engine and two complex matrices of one shape.
REDUCTIONS: dict[str, Callable[..., Array]] = {
    "sum": lambda e, z, w: e.sum(z, (1,)),
    "matmul": lambda e, z, w: e.matmul(z, w.T),
    "variance": lambda e, z, w: statistics.variance(e, z, (1,), 1),
    "std": lambda e, z, w: statistics.std(e, z, (1,), 0),
    "norm": lambda e, z, w: statistics.vector_norm(e, z, (1,), 2),
    "power_sum": lambda e, z, w: statistics.power_sum(e, z, (1,), 3),
    "dist": lambda e, z, w: statistics.dist(e, z, w, 1),
}


def _normal(e: ComplexEngine, shape: tuple[int, ...], seed: int) -> Array:
    return statistics.normal(e, e.constant(0.5), e.constant(3), shape, seed)


def _raw(dtype: DType, count: int, seed: int) -> Array:
    """Any bit patterns, with zeros, ones and infinities among them."""
    part = PART_DTYPES[dtype]
    values = random.bits(count * dtype.itemsize // 4, seed=seed).view(part)
    special = np.array([0, -0.0, 1, -1, 2, np.inf, -np.inf, np.nan], part)
    chosen = random.integers(0, 3 * len(special), len(values), seed=seed, stream=1)
    mixed = np.where(chosen < len(special), special[chosen % len(special)], values)
    return from_pairs(mixed.reshape(count, 2))


def _grid(dtype: DType) -> Array:
    """Round parts, at which the functions change their formulas, and some near overflow."""
    parts = np.array([*range(-16, 17), 5600, 5608, -5608, 8000], PART_DTYPES[dtype]) / 8
    return from_pairs(np.stack(np.meshgrid(parts, parts), -1).reshape(-1, 2))


def _arithmetic() -> Recording:
    recording = Recording()
    for dtype in PART_DTYPES:
        e = engine_for(dtype)
        z, w = (np.append(_normal(e, (200,), seed), _raw(dtype, 600, seed)) for seed in (1, 2))
        for name, function in ELEMENTWISE.items():
            recording.add(f"{dtype}/{name}", function(e, z, w))
        grid = _grid(dtype)
        for name, function in functions.FUNCTIONS.items():
            recording.add(f"{dtype}/{name} on a grid", function(e, grid))
        for name, function in REDUCTIONS.items():  # A row is longer than a block of the product.
            recording.add(f"{dtype}/{name}", function(e, *_normal(e, (2, 3, 2100), 3)))
        recording.add(f"{dtype}/uniform", statistics.uniform(e, (99,), -1, 2, 4))
    return recording


def _transforms() -> Recording:
    recording = Recording()
    lengths = 1, 2, 3, 8, 37, 74, 77, 97, 400, 441, 961, 2048
    norms: tuple[fourier.Norm, ...] = ("none", "root", "count")
    for dtype in PART_DTYPES:
        e = engine_for(dtype)
        for number, shape in enumerate([*[(n,) for n in lengths], (6, 41), (3, 5, 4)]):
            z, axes = _normal(e, (2, *shape), number), range(1, len(shape) + 1)
            for name, transform in TRANSFORMS.items():
                y = transform(e, z, axes, norms[number % 3])
                recording.add(f"{dtype}/{name}/{'x'.join(map(str, shape))}", y)
    real = engines.current()
    for n, periodic in ((25, False), (400, True)):
        recording.add(f"bartlett/{n}", fourier_windows.bartlett_window(real, n, periodic))
        recording.add(f"blackman/{n}", fourier_windows.blackman_window(real, n, periodic))
        recording.add(f"hamming/{n}", fourier_windows.hamming_window(real, n, periodic, 0.54, 0.46))
        recording.add(f"frequencies/{n}", fourier_windows.frequencies(real, n, 0.3, periodic))
    return recording


GOLDENS: dict[str, Callable[[], Recording]] = {"complex": _arithmetic, "fft": _transforms}
