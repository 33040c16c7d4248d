"""Gates on FFTs and window functions."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from samebits.reference import engines
from samebits.reference.dtypes import LIMITS, DType
from samebits.reference.engines.complex_numbers import PART_DTYPES, as_pairs
from samebits.reference.native.memory import Array
from samebits.reference.ops import fourier, fourier_roots, fourier_windows
from samebits.verify.common.result import Measure, Result, judged
from samebits.verify.gates.contexts import running_on
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.goldens.runs import BOTH_ENGINES
from samebits.verify.gates.ops.complex_workloads import TRANSFORMS, engine_for
from samebits.verify.gates.registry import Run, gate
from samebits.verify.oracles import fourier as oracle
from samebits.verify.oracles.rounding import mp
from samebits.verify.specs import calling
from samebits.verify.specs.bounds import each, nearest

# Every radix by itself, prime powers, products, and primes on each side of the largest radix.
_LENGTHS = (*range(1, 14), 16, 17, 19, 23, 27, 29, 31, 32, 37, 49, 62, 74, 97, 121, 125, 210, 400)
_GROUPING = (2048, 2310)  # The most elements that are transformed together, and a longer row.
_SHAPES = (*[(n,) for n in _LENGTHS + _GROUPING], (3, 4), (6, 5), (37, 2), (1, 7), (2, 3, 10))
_LONG_SHAPES = (*[(n,) for n in (961, 1009, 1369, 4096, 6561, 44100, 1 << 16)], (41, 86))
_FRACTION_BITS = 100  # Of the oracle's numbers, below an input's largest.

Signal = Callable[[np.random.Generator, int, DType], Array]


def _noise(rng: np.random.Generator, n: int, _: object = None) -> Array:
    return rng.standard_normal(n) + 1j * rng.standard_normal(n)


_SIGNALS: dict[str, Signal] = {
    "noise": _noise,
    "a constant": lambda rng, n, _: np.full(n, _noise(rng, 1)[0]),
    "an impulse": lambda rng, n, _: _noise(rng, n) * (np.arange(n) == rng.integers(n)),
    "a tone": lambda rng, n, _: np.exp(2j * np.pi * rng.integers(n) * np.arange(n) / n),
    "an offset": lambda rng, n, _: _noise(rng, n) + 1e5,
    "any scale": lambda rng, n, _: _noise(rng, n) * np.exp2(rng.integers(-40, 40, n)),
    "huge": lambda rng, n, part: _noise(rng, n) * (LIMITS[part].largest / 16 / n),
    "tiny": lambda rng, n, part: _noise(rng, n) * LIMITS[part].smallest_normal * 8,
}


def _integers(z: Array, exponent: int) -> tuple[Array, Array]:
    """Each part, in units of 2**exponent."""
    real, imaginary = (each(int, np.ldexp(x.astype(float), -exponent)) for x in (z.real, z.imag))
    return real, imaginary


def _exact(name: str, z: Array, exponent: int) -> tuple[Array, Array]:
    """A transform of `TRANSFORMS` over every axis, without its division."""
    real, imaginary = _integers(z.real if name in ("rfft", "two_sided") else z, exponent)
    if name == "irfft":  # A frequency that stands for its mirror image counts twice.
        n, k = z.shape[-1], np.arange(z.shape[-1])
        weights = (2 * k <= n).astype(int) + ((k > 0) & (2 * k < n))
        real, imaginary = real * weights, imaginary * weights
    sign = -1 if name.startswith("i") else 1
    for _ in z.shape:
        real, imaginary = (np.moveaxis(x, -1, 0) for x in oracle.dft(real, sign * imaginary))
        imaginary = sign * imaginary
    kept = z.shape[-1] // 2 + 1 if name == "rfft" else None
    return real[..., :kept], imaginary[..., :kept] * (name != "irfft")


def _norm(*parts: Array) -> Any:
    return mp.sqrt(sum((x * x).sum() for x in parts))


def _share_of_bound(name: str, z: Array, norm: fourier.Norm) -> float:
    """The error's Euclidean norm, over (4 + log2(n)) roundings of sqrt(n) times the input's."""
    got = TRANSFORMS[name](engine_for(z.dtype), z, range(z.ndim), norm)
    if not np.isfinite(got).all():
        return math.inf
    limits, divisor = LIMITS[z.real.dtype], {"none": 1, "root": mp.sqrt(z.size), "count": z.size}
    exponent = math.frexp(float(np.abs(as_pairs(z)).max()))[1] - _FRACTION_BITS
    exact = _exact(name, z, exponent)
    if got.shape != exact[0].shape:
        return math.inf
    scale = int(mp.ldexp(divisor[norm], _FRACTION_BITS))
    pairs = zip(_integers(got, exponent), exact, strict=True)
    error = _norm(*((ours * scale >> _FRACTION_BITS) - wanted for ours, wanted in pairs))
    read = {"rfft": z.real, "two_sided": z.real}.get(name, z)
    size = _norm(*_integers(read, exponent)) * mp.sqrt(z.size)
    underflows = mp.ldexp(limits.smallest_normal, -exponent) * z.size * mp.sqrt(z.size)
    return float(error / (((4 + math.log2(z.size)) * size + underflows) * limits.epsilon / 2))


@gate(
    "fft.accuracy",
    "On hard inputs and awkward lengths, every transform is within its bound of an exact DFT, in "
    "complex64 and in complex128.",
)
def accuracy(run: Run) -> Result:
    rng, choose, shares = run.generator(), run.random(), {}
    for shape in (*_SHAPES, *run.at_full_size(*_LONG_SHAPES)):
        count = run.size(2, len(_SIGNALS)) if math.prod(shape) < 500 else 1
        for dtype, part in PART_DTYPES.items():
            for name in TRANSFORMS:
                for kind in ["noise", *choose.sample(list(_SIGNALS)[1:], count - 1)]:
                    z = _SIGNALS[kind](rng, math.prod(shape), part).astype(dtype).reshape(shape)
                    norm: fourier.Norm = choose.choice(("none", "root", "count"))
                    label = f"{name} of {kind}, {dtype}{list(shape)}, norm {norm}"
                    shares[label] = _share_of_bound(name, z, norm)
    problems = [f"{label}: {share:.3g} bounds" for label, share in shares.items() if share > 1]
    measure = Measure("worst error over bound", max(shares.values()), "<=", 1)
    return judged(len(shares), "transforms", [measure], problems)


def _variants(name: str, z: Array, rng: np.random.Generator) -> Iterator[tuple[str, Array, Any]]:
    """Other ways to transform the middle axis: a label, the result, and its index in the whole."""

    def transformed(z: Array, axis: int) -> Array:
        return TRANSFORMS[name](engine_for(z.dtype), z, [axis], "root")

    for threads, mode in ((1, None), *((3, mode) for mode in calling.FLOAT_MODES), (7, None)):
        with running_on("fast", threads, mode):
            y = transformed(z, 1)
        yield f"on {threads} threads, in mode {mode}", y, ...
    yield "in column-major order", transformed(np.asfortranarray(z), 1), ...
    yield "as the last axis", transformed(z.swapaxes(1, 2).copy(), 2).swapaxes(1, 2), ...
    row = np.s_[rng.integers(len(z)), :, rng.integers(z.shape[2])]
    yield "of one row", transformed(z[row], 0), row


@gate(
    "fft.invariance",
    "A row's transform has the same raw bits on both engines, with any threads, layout or "
    "floating-point mode, and whatever the other rows hold.",
)
def invariance(run: Run) -> Result:
    findings, rng = Findings(), run.generator()
    for n in (1, 2, 6, 35, 74, 77, 400, *run.at_full_size(*_LENGTHS, 1009, 4096, 20_000)):
        for dtype, part in PART_DTYPES.items():
            z = _noise(rng, 15 * n).astype(dtype).reshape(5, n, 3)
            z[0, -1, 0], z[1, 0, 1] = complex(math.inf, 0), complex(0, -math.nan)
            z[2] *= LIMITS[part].smallest_normal
            for name, transform in TRANSFORMS.items():
                with engines.engine("soft"):
                    wanted = transform(engine_for(dtype), z, [1], "root")
                for label, got, index in _variants(name, z, rng):
                    for side, take in (("real", np.real), ("imaginary", np.imag)):
                        label = f"{name} of {n} {dtype} {label}, {side} part"
                        findings.same_bits(label, take(got), take(wanted[index]))
    return findings.result()


@gate("fft.roots", "Each part of each root of unity is the float64 nearest to mpmath's value.")
def roots(run: Run) -> Result:
    findings = Findings()
    for n in (*range(1, 41), 400, 2048, *run.at_full_size(2018, 44100, 1 << 16, 100_003)):
        exact = np.array([(w.real, w.imag) for w in oracle.roots(n)], object)
        got = as_pairs(fourier_roots.roots_of_unity(n))
        findings.same_bits(f"roots of order {n}", got, nearest(exact, np.float64))
    return findings.result("parts")


def _windows() -> Iterator[tuple[str, Callable[..., Array], Callable[..., Any]]]:
    """Each window's name, recipe, and textbook value at a share t of its period."""
    yield "bartlett", fourier_windows.bartlett_window, lambda t: 1 - abs(2 * t - 1)
    yield (
        "hamming",
        lambda e, n, periodic: fourier_windows.hamming_window(e, n, periodic, 0.54, 0.46),
        lambda t: mp.mpf("0.54") - mp.mpf("0.46") * mp.cospi(2 * t),
    )
    yield (
        "blackman",
        fourier_windows.blackman_window,
        lambda t: mp.mpf("0.42") - mp.cospi(2 * t) / 2 + mp.mpf("0.08") * mp.cospi(4 * t),
    )


@gate(
    "fft.windows",
    "Before they are rounded to their dtype, the windows are symmetric and within 2**-51 of "
    "mpmath's, and the frequencies are within two float64 roundings.",
)
def windows(run: Run) -> Result:
    findings, e, unit = Findings(), engines.current(), mp.ldexp(1, -53)
    for n in (0, 1, 2, 3, 8, 25, 400, *run.at_full_size(1001, 4096)):
        for name, recipe, exact in _windows():
            for periodic in (False, True):
                got, period = recipe(e, n, periodic), n - (not periodic)
                wanted = [exact(mp.mpf(k) / period) if n > 1 else 1 for k in range(n)]
                label = f"{name}({n}, periodic={periodic})"
                findings.expect(_are_near(got, wanted, lambda _: 4 * unit), f"{label} is wrong")
                findings.same_bits(f"{label} reversed", got[periodic:][::-1], got[periodic:])
        for onesided in (False, True) if n else ():
            cycles = range(n // 2 + 1) if onesided else np.fft.ifftshift(np.arange(n) - n // 2)
            wanted = [int(k) / (n * mp.mpf(0.3)) for k in cycles]
            got = fourier_windows.frequencies(e, n, 0.3, onesided)
            is_near = _are_near(got, wanted, lambda x: 2 * unit * abs(x))
            findings.expect(is_near, f"the frequencies of {n} points are wrong")
    return findings.result("checks")


def _are_near(got: Array, wanted: list[Any], bound: Callable[[Any], Any]) -> bool:
    pairs = zip(got.tolist(), wanted, strict=False)
    return len(got) == len(wanted) and all(abs(x - y) <= bound(y) for x, y in pairs)


@gate("fft.golden", "On both engines, the transforms and the windows have the recorded bits.")
def golden(run: Run) -> Result:
    return BOTH_ENGINES.check("fft")
