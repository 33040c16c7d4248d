"""What a golden says of an entry that is missing, or whose value has moved by a known amount."""

import numpy as np
import pytest

from samebits.verify.goldens import mismatches, store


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
