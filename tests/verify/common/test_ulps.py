import json
import subprocess
import sys
from dataclasses import asdict

import ml_dtypes
import numpy as np
import pytest

from samebits.verify import digest
from samebits.verify.common import ulps
from samebits.verify.common.ulps import as_float32, compare

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def bits(array):
    return array.view(f"u{array.itemsize}")


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_kind_of_difference_is_counted(dtype):
    a = np.array([[1, 2, 0.0], [np.nan, np.nan, -3]], dtype)
    b = np.array([[1, 2, -0.0], [-np.nan, 5, -3]], dtype)
    bits(b)[0, 1] += 1
    bits(b)[1, 2] -= 7
    found = compare(a, b)
    assert (found.count, found.size, found.nans, found.zero_signs) == (4, 6, 1, 1)
    assert (found.first.index, found.distance, found.farthest.index) == ((0, 1), 7, (1, 2))
    assert found.first.decimal[0] == "2.0" != found.first.decimal[1]
    json.dumps(asdict(found))


def test_the_text():
    a, b = np.float32([1, 0.1, -1e-45]), np.float32([1, 0.10000001, 1e-45])
    assert str(compare(a, b)).splitlines() == [
        "2 of 3 elements differ",
        "first at [1]: 0.1 (0x3dcccccd) against 0.10000001 (0x3dccccce)",
        "largest distance 2 ULP, at [2]: -1e-45 (0x80000001) against 1e-45 (0x00000001)",
    ]


@pytest.mark.parametrize(
    ("a", "b", "distance"),
    [
        (np.float64(np.inf), np.float64(-np.inf), 0x7FF << 53),
        (np.int64(-(2**63)), np.int64(2**63 - 1), 2**64 - 1),
        (np.int8(-1), np.int8(1), 2),
        (np.uint8(255), np.uint8(0), 255),
        (np.True_, np.False_, 1),
        (np.complex64(1 - 1j), np.complex64(1 - 1.0000002j), 2),
        (np.float32(0), np.float32(-0.0), 0),
    ],
)
def test_distances_at_the_ends(a, b, distance):
    found = compare(np.asarray(a), np.asarray(b))
    assert (found.count, found.distance, found.first.index) == (1, distance, ())
    assert found.first.decimal[1] == str(b).strip("()").replace("1-", "1.0-")


@pytest.mark.parametrize("dtype", [*FLOATS, np.complex128, np.int16, np.bool_])
def test_equal_means_what_it_does_for_a_digest(dtype):
    rng = np.random.default_rng(0)
    for _ in range(200):
        raw = rng.choice(np.uint8([0, 0x7F, 0x80, 0xFF]), (2, 16), p=[0.1, 0.05, 0.05, 0.8])
        a, b = raw.view(dtype)[:, :1]
        assert (compare(a, b) is None) == (digest(a) == digest(b))


def test_layout_and_chunks_change_nothing():
    a = np.arange(300_000, dtype=np.float32).reshape(500, 600)
    b = np.asfortranarray(a).astype(">f4")
    assert compare(a, b) is None
    assert compare(a[:0], b[:0]) is None
    b[499, 0], b[200, 599] = 0, np.nan
    found = compare(a, b)
    assert (found.count, found.first.index, found.farthest.index) == (2, (200, 599), (499, 0))
    assert found.first.hex[1] == "0x7fc00000"


def test_arrays_that_cannot_be_compared_are_refused():
    with pytest.raises(ValueError, match=r"float32 \(2,\) with float64 \(2,\)"):
        compare(np.zeros(2, np.float32), np.zeros(2))
    with pytest.raises(TypeError, match="dtype object"):
        compare(np.zeros(2, object), np.zeros(2, object))


def test_it_loads_neither_numba_nor_torch():
    code = (
        "import sys, samebits.verify.common.ulps; assert not {'numba', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dtype", [*FLOATS, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize(
    ("a", "b", "counts"),
    [(0.0, -0.0, (0, 0, 1)), (1, np.nan, (0, 1, 0)), (np.nan, 1, (0, 1, 0)), (0.0, -2, None)],
)
def test_a_nan_or_a_zeros_sign_is_no_distance(dtype, a, b, counts):
    x, y = np.array([a], dtype), np.array([b], dtype)
    found = compare(x, y)
    steps_from_zero = int(bits(-y)[0]), 0, 0
    assert (found.distance, found.nans, found.zero_signs) == (counts or steps_from_zero)


def test_only_two_float64_arrays_are_narrowed():
    wide, narrow = np.ones(2), np.ones(2, np.float32)
    assert as_float32(wide, wide) and not as_float32(wide, narrow) and not as_float32(narrow, wide)


def test_the_farthest_element_is_the_first_of_its_distance(monkeypatch):
    monkeypatch.setattr(ulps, "_CHUNK", 2)
    assert ulps.compare(np.zeros(6, int), np.array([1, 0, 5, 0, 5, 0])).farthest.index == (2,)


@pytest.mark.parametrize(("a", "b"), [(0.5, 0.1), (0.1, 0.5)])
def test_both_arrays_must_fit_float32_to_be_compared_in_it(a, b):
    assert ulps.as_float32(np.array([a]), np.array([b])) is None
