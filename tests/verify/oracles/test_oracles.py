"""The judges, judged: a wrong oracle or a lax comparison would give a false PASS."""

import math

import numpy as np
import pytest
from values import floats

from samebits.verify.gates.findings import Findings
from samebits.verify.gates.sweeps import pow_pairs
from samebits.verify.oracles import binary64, functions, special
from samebits.verify.oracles.rounding import FLOAT_FORMATS, INF, NAN, decode, encode, mp
from samebits.verify.specs import bit_patterns
from samebits.verify.specs.bounds import Expected, nearest, reals


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_rounding_agrees_with_numpy(dtype):
    x = bit_patterns.floats(np.random.default_rng(1), 20_000, FLOAT_FORMATS["float64"]).view(
        np.float64
    )
    x = x[~np.isnan(x)]
    with np.errstate(all="ignore"):
        assert nearest(reals(x), dtype).tobytes() == x.astype(dtype).tobytes()


def test_the_oracle_does_not_round_twice():
    x = np.array([0x41178FEB], np.uint32)
    assert np.log(x.view("f").astype("d")).astype("f").view("u4") == 0x400FE5E8
    assert [part.tolist() for part in binary64.expected("log", x)] == [[0x400FE5E7], [0]]


def test_special_values_come_from_the_table():
    assert functions.correctly_rounded("rsqrt", 0x80000000) == 0xFF800000
    for name in ("gelu", "gelu_tanh", "silu"):
        assert binary64.expected(name, np.array([0xFF800000], np.uint32))[0] == 0x80000000


def test_the_patterns_reach_ties_subnormals_and_cancellation():
    a, b = (bits.view("f").astype("d") for bits in _quiet_operands())
    with np.errstate(all="ignore"):
        total, product = a + b, np.abs(a * b)
    assert np.sum(total.view("u8") % 2**29 == 2**28) > 200
    assert np.sum((product > 2.0**-150) & (product < 2.0**-126)) > 200
    assert np.sum(np.abs(total) < np.abs(a) * 2.0**-20) > 200


def _quiet_operands():
    a, b = bit_patterns.operands(np.random.default_rng(2), 10_000, 2)
    finite = np.isfinite(a.view("f")) & np.isfinite(b.view("f"))
    return a[finite], b[finite]


def test_pows_exact_cases_are_exact_and_include_ties():
    cases = list(pow_pairs.exact_cases(stride=37))
    assert all(encode(functions.power(x, y)) == encode(value) for x, y, value in cases)
    ties = [v for _, _, v in cases if encode(v) != encode(v, mode="nearest_away")]
    assert len([v for v in ties if abs(v) < decode(0x00800000)]) > 50
    assert len([v for v in ties if abs(v) > 1]) > 20


@pytest.mark.parametrize(
    ("got", "value", "tolerance", "verdict"),
    [
        (1.0, 1.25, 0.25, "PASS"),
        (1.0, 1.25, 0.24, "FAIL"),
        (1.0, 1.25, 0, "FAIL"),
        (math.nan, 1, 1e30, "FAIL"),
        (1.0, NAN, 1e30, "FAIL"),
        (math.nan, NAN, 0, "PASS"),
        (math.inf, 1, 1e30, "FAIL"),
        (math.inf, 1e39, 1, "PASS"),
        (-math.inf, 1e39, 1, "FAIL"),
        (3e38, INF, 1e38, "FAIL"),
        (1.0, 2, INF, "NOT RUN"),
    ],
)
def test_comparison_with_a_bound(got, value, tolerance, verdict):
    findings = Findings()
    findings.within_bound("x", floats(got), Expected([mp.mpf(value)], mp.mpf(tolerance)))
    assert findings.result().verdict == verdict


@pytest.mark.parametrize("a", [3, 1e9, 1e15])
def test_the_beta_gradient_tends_to_trigamma_as_b_and_the_upper_tail_vanish(a):
    a, tiny = mp.mpf(a), mp.ldexp(1, -150)
    assert abs(special.beta_gradient(a, tiny, 1 - tiny) / tiny / mp.psi(1, a) - 1) < 1e-20
