"""The narrow formats' rules for overflow and bad input. The gates `narrow.*` judge their values."""

import numpy as np
import pytest

from samebits.reference import narrow, tensor_cores


@pytest.mark.parametrize(
    ("name", "saturated", "not_saturated"),
    [
        ("float8_e4m3fn", 448, np.nan),
        ("float8_e5m2", 57344, np.inf),
        ("float8_e4m3fnuz", 240, np.nan),
    ],
)
def test_both_overflow_rules(name, saturated, not_saturated):
    x = np.array([1e6, np.inf], np.float32)
    for saturate, wanted in ((True, saturated), (False, not_saturated)):
        np.testing.assert_array_equal(narrow.widen(narrow.cast(x, name, saturate=saturate)), wanted)


def test_a_block_that_is_short_or_not_finite():
    x = np.full((2, 35), 3, np.float32)
    x[1, 0] = np.inf
    quantized = narrow.quantize(x, "mxfp4")
    assert quantized.scales.shape == (2, 2)
    x[1, :32] = np.nan
    np.testing.assert_array_equal(narrow.dequantize(quantized), x)


ONES = np.ones((2, 2), np.float32)
HALVES = ONES.astype(np.float16)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: narrow.cast(ONES, "float4_e2m1fn", saturate=False), "must saturate"),
        (lambda: narrow.cast(ONES * np.nan, "float6_e2m3fn", saturate=True), "has a NaN"),
        (lambda: narrow.cast(ONES, np.float16, saturate=True), "dtype"),
        (lambda: narrow.quantize(ONES * np.inf, "nvfp4"), "an infinity"),
        (lambda: narrow.quantize([1.0], "mxfp4"), "a NumPy array"),
        (lambda: tensor_cores.matmul(ONES, ONES, gpu="v100"), "v100 has no instruction for TF32"),
        (lambda: tensor_cores.matmul(*[ONES.astype("float8_e5m2")] * 2, gpu="a2"), "float8_e5m2"),
        (lambda: tensor_cores.matmul(ONES, ONES, dtype=np.float16), "gives float16"),
        (lambda: tensor_cores.matmul([1.0], ONES), "a must be an array of .*got list"),
        (lambda: tensor_cores.matmul(ONES, ONES.astype(float)), "b must be .*got float64"),
        (lambda: tensor_cores.matmul(ONES, HALVES), "b is float16"),
        (lambda: tensor_cores.matmul(HALVES, HALVES, HALVES), "c must be an array of float32"),
        (lambda: tensor_cores.matmul(ONES, ONES[:1]), "do not fit"),
        (lambda: tensor_cores.matmul(ONES, ONES, gpu="mi300"), "gpu"),
    ],
)
def test_a_refusal_names_its_cause(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()


@pytest.mark.parametrize(
    "shapes",
    [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 1, 5, 3), (4, 3, 2)), ((5, 0), (0, 2)), ((0, 3), (3,))],
)
@pytest.mark.parametrize(("gpu", "dtype"), [("a100", "bfloat16"), ("b200", "float8_e4m3fn")])
def test_tensor_cores_batch_as_matmul_does(shapes, gpu, dtype):
    a, b = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) for shape in shapes)
    got = tensor_cores.matmul(a.astype(dtype), b.astype(dtype), np.float32(2), gpu)
    np.testing.assert_array_equal(got, np.asarray(a @ b + 2), strict=True)


@pytest.mark.parametrize(
    "scheme", ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8"]
)
def test_a_block_has_32_elements_and_zeros_if_it_is_not_finite(scheme):
    x = np.full(33, -1.999, np.float32)
    x[32] = np.nan
    elements, scales, _ = narrow.quantize(x, scheme)
    assert (scales.shape, elements[32]) == ((2,), 0)
    assert scheme != "mxint8" or elements[0] == -128


def test_nvfp4_of_nothing_but_zeros_has_a_scale_of_one():
    assert narrow.quantize(np.zeros(16, np.float32), "nvfp4").tensor_scale == 1


def test_scales_of_another_shape_are_refused():
    quantized = narrow.quantize(np.ones((3, 64), np.float32), "mxfp4")
    with pytest.raises(ValueError, match=r"has shape \[1, 2\], not \[3, 2\]"):
        narrow.dequantize(quantized._replace(scales=quantized.scales[:1]))


def test_tf32_keeps_an_infinity_and_drops_the_low_bits():
    a = np.array([[np.inf], [1 + 2**-10 + 2**-11 + 2**-23]], np.float32)
    assert tensor_cores.matmul(a, ONES[:1, :1]).tolist() == [[np.inf], [1 + 2**-10]]
