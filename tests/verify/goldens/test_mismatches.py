"""What a golden says of an entry that is missing, or whose value has moved by a known amount."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from samebits.verify import digest
from samebits.verify.goldens import (
    drift_sketches,
    entries,
    flattening,
    mismatches,
    store,
    summaries,
)

ULP, TINY = Fraction(1, 2**52), Fraction(1, 2**1074)


def test_an_entry_on_only_one_side_is_a_difference():
    got, wanted = store.Recording(), store.Recording()
    for recording, keys in ((got, "ab"), (wanted, "bc")):
        for key in keys:
            recording.add(key, 1.0)
    assert store.differences(got, wanted) == ["a: not expected", "c: missing"]


@pytest.mark.parametrize(
    ("dtype", "most"), [("bfloat16", 2), ("float16", 4), ("float32", 16), ("float64", 16)]
)
def test_drift_ends_at_the_last_places_of_each_dtype(dtype, most):
    old = np.ones(2, dtype)
    moved = [(old.view(f"u{old.itemsize}") + n).view(dtype) for n in (most, most + 1)]
    found = [mismatches._by_element(new, old) for new in moved]
    assert [own.change for own in found] == [mismatches.DRIFT, mismatches.REAL]
    assert "last-place drift" in found[0].cause


def test_a_change_is_relative_to_the_largest_element_and_at_most_one():
    def change(new, old):
        return mismatches._relative_change(np.float32(new), np.float32(old))

    assert change([np.nan, np.inf, -8, 1.5], [np.nan, np.inf, -8, 1]) == 1 / 16
    assert (change([5], [1]), change([1], [1]), change([np.nan], [1])) == (1, 0, np.inf)


def test_a_small_change_keeps_half_of_the_digits():
    x = np.ones(1, np.float32)
    assert [mismatches._is_small(2.0**power, x) for power in (-12, -11)] == [True, False]


def entry(leaf, keep_values=False):
    return entries.of("key", leaf, True, keep_values)


def explained(new, old):
    return mismatches.explain(new, entry(new), entry(old))


def test_a_missing_entry_matches_nothing():
    for got, wanted, cause in (None, entry(1), "missing"), (entry(1), None, "not in the golden"):
        found = mismatches.explain(1, got, wanted)
        assert not entries.matches(got, wanted) and found.cause.startswith(cause)
        assert not (found.sampled or found.is_small or found.is_numeric)


@pytest.mark.parametrize(("size", "is_sampled"), [(8, False), (9, True)])
def test_an_array_of_eight_elements_is_kept_whole(size, is_sampled):
    assert ("summary" in entry(np.ones(size))) == is_sampled
    assert explained(np.ones(size), np.zeros(size)).sampled == is_sampled


def test_long_texts_and_integers_are_shortened():
    texts = [entry(leaf)["text"] for leaf in ("a" * 78, "a" * 79, 2**128 - 1, 2**128)]
    assert texts == [repr("a" * 78), f"'{'a' * 79}...", str(2**128 - 1), hex(2**128)]


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_a_float_of_one_byte_drifts_by_one_step(name):
    limits, old = ml_dtypes.finfo(name), np.ones(2, name)
    assert summaries._steps(name) == (float(limits.eps), float(limits.smallest_subnormal))
    changes = [explained((old.view(np.uint8) + n).view(name), old).change for n in (1, 2)]
    assert changes == [mismatches.DRIFT, mismatches.REAL]


@pytest.mark.parametrize("size", [2, 20])
def test_a_small_element_may_move_by_the_last_places_of_the_largest(size):
    old = np.float32([0, *[1] * (size - 1)])
    for first, is_real in (16 * 2**-23, False), (17 * 2**-23, True):
        assert (
            explained(np.r_[np.float32(first), old[1:]], old).change == mismatches.REAL
        ) == is_real


def test_the_farthest_sampled_element_is_shown():
    old = np.ones(20, np.float32)
    assert "[19]: 9.0" in explained(np.float32([2, *old[2:], 9]), old).lines[0]


def test_a_summary_counts_what_is_not_finite_apart():
    found = summaries.summary(np.float32([np.inf, -np.inf, np.inf, np.nan, -0.0, 3, -12]))
    sums = {"sum": "-0x9p0", "magnitudes": "0xfp0", "largest": "0x3p2"}
    assert found == {"nans": 1, "infinities": 3, "zeros": 1, **sums}
    assert set(summaries.summary(np.zeros(0)).values()) == {"0x0p0"}
    assert summaries.summary(np.zeros(2))["largest"] == "0x0p0" and not summaries.epsilon("int8")


@pytest.mark.parametrize(
    ("old", "most", "more"),
    [
        # One ULP of the greater of the two, or two of the least subnormal for each element.
        ([2.0**23], [2.0**23 - 1], [2.0**23 - 2]),
        ([0, 0], [4 * 2.0**-149, 0], [5 * 2.0**-149, 0]),
        ([np.nan, 1], [1, np.nan], [0, 1]),
    ],
)
def test_sums_prove_a_change_only_beyond_what_rounding_can_do(old, most, more):
    wanted = summaries.summary(np.float32(old))
    for new, is_proved in (np.float32(most), False), (np.float32(more), True):
        assert summaries.beyond_rounding(summaries.summary(new), wanted, new, 1) == is_proved


def test_sums_that_moved_three_ulps_prove_no_more():
    new, old = np.float32([2**23 - 3]), np.float32([2**23])
    found = [summaries.beyond_rounding(*map(summaries.summary, (new, old)), new, n) for n in (2, 3)]
    assert found == [True, False]


def test_the_shift_of_the_sums_is_relative_to_the_magnitudes():
    def shift(*arrays):
        return summaries.relative_shift(*(summaries.summary(np.float32(x)) for x in arrays))

    assert (shift([4, -4], [4, -2]), shift([0], [-0.0]), shift([np.nan], [0])) == (0.25, 0, np.inf)


def test_sketches_are_nearby_within_four_units_modulo_256():
    def nearby(a, b):
        return drift_sketches.are_nearby(bytes([a, 1, 1, 1]), bytes([b, 1, 1, 1]))

    assert all([nearby(0, 4), nearby(4, 0), nearby(254, 2), nearby(2, 254)])
    assert not any([nearby(0, 5), nearby(5, 0), nearby(253, 2), nearby(2, 253), nearby(0, 128)])


def test_a_sketch_leaves_out_what_is_not_finite():
    found = [drift_sketches.sketch(np.float32([x, 0.25])) for x in (0, -np.inf, np.nan)]
    assert len(set(found)) == 1 and any(found[0])
    assert not any(drift_sketches.sketch(np.full(2, x))[0] for x in (0.0, 1e300))


@pytest.mark.parametrize("walk", [digest, lambda value: list(flattening.leaves(value, "key"))])
def test_a_value_may_nest_100_deep(walk):
    value = 1
    for _ in range(100):
        value = [value]
    walk(value)
    with pytest.raises(ValueError, match="100"):
        walk([value])


@pytest.mark.parametrize(
    ("size", "stride"), [(1, 1), (2**16, 1), (2**16 + 1, 3), (3 * 2**16, 3), (3 * 2**16 + 1, 5)]
)
def test_a_sketch_samples_at_an_odd_stride(size, stride):
    assert drift_sketches.stride_for(size) == stride


def test_sketches_stay_as_stored_outlines_have_them():
    arrays = [
        np.arange(1, n, dtype=dtype) / 8 for n, dtype in [(9, "f2"), (99, "f4"), (10**5, "f8")]
    ]
    assert [drift_sketches.sketch(x).hex() for x in arrays] == ["55c6c5d0", "f7a3626a", "7982034b"]


@pytest.mark.parametrize(
    ("dtype", "values", "total", "magnitudes"),
    [
        ("int8", [-128, 0, 127, -3], -4, 258),
        ("uint8", [255, 0, 128], 383, 383),
        ("int64", [-(2**63), 2**62 + 2**33 + 5, 0], 2**33 + 5 - 2**62, 3 * 2**62 + 2**33 + 5),
        ("float64", [1 + 2**-52, -0.0, -(2.0**-1074)], 1 + ULP - TINY, 1 + ULP + TINY),
    ],
)
def test_a_summarys_sums_are_exact(dtype, values, total, magnitudes):
    found = summaries.summary(np.array(values, dtype))
    sums = [summaries._exact(found[key]) for key in ("sum", "magnitudes", "largest")]
    assert (sums, found["zeros"]) == ([total, magnitudes, max(map(abs, values))], 1)


def test_a_summary_is_written_in_lowest_terms_and_names_what_changed():
    old, new = (summaries.summary(np.float32(x)) for x in ([12, 12, 0], [12, 6, 6]))
    assert old == {"zeros": 1, "sum": "0x3p3", "magnitudes": "0x3p3", "largest": "0x3p2"}
    assert [*summaries.changes(new, old)] == ["zeros: 0, not 1"]


@pytest.mark.parametrize(("shift", "is_beyond"), [(12, False), (12.5, True)])
def test_noise_may_move_a_sum_by_its_ulps_of_the_largest_and_the_root_of_the_rest(shift, is_beyond):
    got = {"largest": "0x2p0", "magnitudes": "0x8p0", "sum": "0x0p0"}  # 2 + 8 / sqrt(16) is 4.
    wanted = got | {"sum": f"{int(2 * shift):#x}p-24"}
    assert summaries.beyond_noise(got, wanted, np.zeros(16, np.float32), 3) == is_beyond


def test_an_array_as_large_as_the_sample_or_as_the_limit_is_kept_whole(monkeypatch):
    x = np.arange(entries._SAMPLE_SIZE, dtype=np.float32)
    entry = entries.details(x, False) | {"shape": [x.size], "dtype": "float32", "digest": digest(x)}
    assert entries.recorded_array(entry, x).tolist() == x.tolist()
    monkeypatch.setattr(entries, "_LARGEST_KEPT", 4000)
    assert "values" in entries.details(np.zeros(1000, np.float32), True)
    with pytest.raises(ValueError, match="keeps at most"):
        entries.details(np.zeros(1001, np.float32), True)


@pytest.mark.parametrize(
    ("steps", "change"),
    [
        ({1: 1}, mismatches.PROBABLY_DRIFT),  # It is outside the sample, and moves the sum.
        ({0: 1, 1: -1}, mismatches.PROBABLY_DRIFT),  # It is in the sample, and the sum stays.
        ({1: 1, 2: -1}, mismatches.MOVED),
        ({1: 2000}, mismatches.PROBABLY_REAL),
        ({0: 1, 1: 2000}, mismatches.PROBABLY_DRIFT),
    ],
)
def test_what_a_sample_and_the_sums_show(steps, change):
    old = np.full(900, 1.5, np.float32)
    old[-1] = 1.75  # The largest element stays as it is.
    new = old.copy()
    new.view(np.int32)[[*steps]] += [*steps.values()]
    found = mismatches._by_sample(new, entries.sample(old), {"summary": summaries.summary(old)})
    assert found.change == change


def test_integers_have_no_distance_in_ulps_and_never_drift():
    found = mismatches._by_element(np.array([5, 6]), np.array([5, 7]))
    assert (found.distance, found.change) == (None, mismatches.REAL)
