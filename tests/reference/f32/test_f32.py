import pickle

import numpy as np
import pytest

from samebits.reference import f32
from samebits.reference.f32 import Class, Flags
from samebits.reference.f32 import text as f32_text

ONE, TWO, LARGEST, INF, NAN, SIGNALING = (
    0x3F800000,
    0x40000000,
    0x7F7FFFFF,
    0x7F800000,
    0x7FC00000,
    0x7F800001,
)


def test_integers_give_an_integer_and_arrays_an_array():
    assert type(f32.add(ONE, ONE)) is int
    assert f32.add(ONE, ONE) == TWO
    assert f32.lt(ONE, TWO) is True
    result = f32.add(np.array([[ONE], [0]], np.uint32), np.array([ONE, 0]))
    assert (result.dtype, result.tolist()) == (np.uint32, [[TWO, ONE], [ONE, 0]])


def test_the_mode_and_the_flags_leave_no_state():
    assert f32.add.with_flags(ONE, 1, rounding="up") == (ONE + 1, Flags.INEXACT)
    assert f32.add.with_flags(ONE, 0) == (ONE, 0)
    assert f32.add(ONE, 1) == ONE


@pytest.mark.parametrize(
    ("operation", "operands", "value", "flags"),
    [
        (f32.fma, (0x3F800001, 0x337FFFFE, 0x3F800001), 0x3F800001, Flags.INEXACT),
        (f32.mul, (LARGEST, TWO), INF, Flags.OVERFLOW | Flags.INEXACT),
        (f32.mul, (1, 0x3F000000), 0, Flags.UNDERFLOW | Flags.INEXACT),
        (
            f32.mul,
            (0x007FFFFF, 0x3F800001),
            0x00800000,
            Flags.INEXACT,
        ),  # Tiny only before rounding.
        (f32.div, (ONE, 0), INF, Flags.DIVIDE_BY_ZERO),
        (f32.to_i32, (0xFFC00000,), 2**31 - 1, Flags.INVALID),
        (f32.to_i32, (0xCF000000,), -(2**31), 0),
        (f32.from_i64, (-(2**63),), 0xDF000000, 0),
        (f32.maximum, (SIGNALING, ONE), NAN, Flags.INVALID),
        (f32.minimum, (NAN + 5, ONE), NAN, 0),
        (f32.next_up, (SIGNALING,), NAN, Flags.INVALID),
        (f32.next_up, (LARGEST,), INF, 0),
        (f32.neg, (SIGNALING,), 0xFF800001, 0),
    ],
)
def test_known_values_and_flags(operation, operands, value, flags):
    assert operation.with_flags(*operands) == (value, flags)


def test_log_is_not_rounded_through_binary64():
    assert f32.log(f32.parse("0x1.2f1fd6p+3")) == 0x400FE5E7


@pytest.mark.parametrize(
    ("text", "bits"),
    [
        (" +1.0\r\n", ONE),
        (".5E1", 0x40A00000),
        ("-0", 0x80000000),
        ("0X1.P1", TWO),
        ("-Infinity", 0xFF800000),
        ("-nan", NAN),
        ("1e" + "9" * 6000, INF),
        ("1e-" + "9" * 6000, 0),
        ("0e999999999", 0),
        ("0." + "0" * 9000 + "1e9001", ONE),
        ("16777217." + "0" * 9000 + "1", 0x4B800001),
    ],
    ids=lambda value: str(value)[:16],
)
def test_parse(text, bits):
    assert f32.parse(text) == bits


@pytest.mark.parametrize("text", ["", ".", "1,5", "1_000", "0x", "1e", "--1", "\u0661", "1 2"])
def test_parse_refuses(text):
    with pytest.raises(ValueError, match="not a decimal or hexadecimal number"):
        f32.parse(text)


@pytest.mark.parametrize(
    "text", ["0.1", "100.0", "1e-45", "3.4028235e+38", "0.0001", "-0.0", "inf"]
)
def test_decimals_are_laid_out_as_python_does(text):
    assert f32.to_decimal(f32.parse(text)) == text


def test_operations_can_go_to_a_process_pool():
    assert pickle.loads(pickle.dumps(f32.add)) is f32.add


def test_classes_and_distances():
    assert f32.classify(0x80000001) is Class.NEGATIVE_SUBNORMAL
    assert f32.ulp_distance(0xFF800000, INF) == 2 * INF
    with pytest.raises(ValueError, match="NaN"):
        f32.ulp_distance(NAN, NAN)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: f32.add(1.0, 1), "f32.add takes integers.*got float"),
        (lambda: f32.add(np.ones(2, np.float32), 1), "got float32"),
        (lambda: f32.add(2**32, 1), "0x100000000 does not fit uint32"),
        (lambda: f32.add(np.array([-1]), 1), "-0x1 does not fit"),
        (lambda: f32.exp(1, rounding="up"), "f32.exp always rounds to nearest"),
        (lambda: f32.add(1), "takes 2 operands, got 1"),
        (lambda: f32.add(1, 1, rounding="even"), "rounding is one of nearest_even"),
        (lambda: f32.add(np.ones(2, int), np.ones(3, int)), "f32.add: shapes .* do not broadcast"),
    ],
)
def test_bad_operands(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    ("text", "pattern"), [("-inf", 0xFF800000), ("Infinity", 0x7F800000), ("nan", 0x7FC00000)]
)
def test_a_word_is_read_with_no_flags_and_written_back(text, pattern):
    assert f32_text.parse(text, 0) == (pattern, 0)
    assert f32.to_hex(pattern) == text.lower()[: 3 + text.startswith("-")]
