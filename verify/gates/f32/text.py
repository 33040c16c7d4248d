"""Gates of how soft binary32 parses, prints and classifies values, and counts ULP."""

import re
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np

from samebits.reference import f32
from samebits.verify.common.result import Result
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.registry import Run, gate
from samebits.verify.oracles.rounding import decode, encode, mp, signed
from samebits.verify.specs import bit_patterns


def _finite_patterns(run: Run, count: int) -> list[int]:
    drawn = np.concatenate([bit_patterns.SPECIAL, bit_patterns.floats(run.generator(), count)])
    return drawn[np.isfinite(drawn.view(np.float32))].tolist()


def _as_float(bits: int) -> np.float32:
    return np.uint32(bits).view(np.float32)


def _texts_near(bits: int) -> list[str]:
    """The value, the tie above it, and a number just to each side of that tie."""
    value = float(_as_float(bits))
    tie = value + np.copysign(2.0 ** (max(bits >> 23 & 0xFF, 1) - 151), value)
    with localcontext(prec=400):
        offset = Decimal(tie).scaleb(-200)
        decimals = [Decimal(value), Decimal(tie), Decimal(tie) + offset, Decimal(tie) - offset]
    return [*map(str, decimals), f"{value:.7e}", float(tie).hex()]


@gate("f32.parse.mpmath", "f32.parse rounds text once, even very near a tie, in every mode.")
def parsing(run: Run) -> Result:
    patterns, problems = _finite_patterns(run, run.size(300, 20_000)), []
    texts = [text for bits in patterns for text in _texts_near(bits)]
    for text in texts:
        exact = abs(Fraction(float.fromhex(text) if "x" in text else text))
        with mp.workprec(2000):
            value = signed(mp.mpf(exact.numerator) / exact.denominator, text.startswith("-"))
        for mode in f32.Rounding:
            bits, flags = f32.parse.with_flags(text, rounding=mode)
            inexact = decode(bits) != value
            if bits != encode(value, mode=mode) or inexact != (f32.Flags.INEXACT in flags):
                problems.append(f"parse({text!r}) rounding {mode} is {bits:#x} with {flags!r}")
    return Findings(len(f32.Rounding) * len(texts), problems).result("cases", "wrong")


@gate(
    "f32.to_decimal.numpy",
    "Decimals have NumPy's digits and repr's layout; they and hex read back.",
)
def printing(run: Run) -> Result:
    powers_of_two = [field << 23 for field in range(1, 255)]
    every, problems = powers_of_two + _finite_patterns(run, run.size(1500, 200_000)), []
    for bits in every:
        decimal, hexadecimal, value = f32.to_decimal(bits), f32.to_hex(bits), _as_float(bits)
        shortest = Decimal(np.format_float_scientific(value, unique=True))
        exact = Decimal(decimal) == shortest and float.fromhex(hexadecimal) == float(value)
        # Nine digits come back from binary64 as they were, so `repr` shows the layout.
        exact = exact and decimal == repr(float(shortest))
        exact = exact and hexadecimal == re.sub(r"\.?0*p", "p", float(value).hex())
        if not exact or not f32.parse(decimal) == f32.parse(hexadecimal) == bits:
            problems.append(f"{bits:#x} is {shortest}, not {decimal} and {hexadecimal}")
    return Findings(len(every), problems).result("values", "wrong")


@gate("f32.classify.numpy", "f32.classify and f32.ulp_distance agree with NumPy.")
def classes(run: Run) -> Result:
    drawn = bit_patterns.floats(run.generator(), run.size(5000, 10**6))
    bits = np.concatenate([bit_patterns.SPECIAL, drawn])
    x, findings = bits.view(np.float32), Findings()
    with np.errstate(all="ignore"):
        # The classes are numbered: two NaNs, then from -inf at 2 up to +inf at 9.
        size = np.select([x == 0, np.abs(x) < 2.0**-126, np.isfinite(x)], [0, 1, 2], 3)
        wanted = np.where(np.isnan(x), bits >> 22 & 1, np.where(np.signbit(x), 5 - size, 6 + size))
        findings.same_bits("classify", f32.classify(bits), wanted.astype(np.uint8))
        start = moved = x[~np.isnan(x)]
        steps = np.zeros(len(start), np.int64)
        for _ in range(5):
            steps += moved != np.inf
            moved = np.nextafter(moved, np.float32(np.inf))
            distance = f32.ulp_distance(moved.view(np.uint32), start.view(np.uint32))
            findings.same_bits("ulp_distance", distance, steps)
    return findings.result()
