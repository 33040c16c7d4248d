"""How a leaf differs from its golden, as far as the golden's details can tell."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from samebits.verify import ulps
from samebits.verify.digests import COMPLEX, FLOATS
from samebits.verify.goldens import entries, summaries
from samebits.verify.goldens.store import Entry

# The most ULPs that count as last places: a few in a narrow format are already a real change.
_DRIFT = {"bfloat16": 2, "float16": 4, "float32": 16, "float64": 16}


@dataclass(frozen=True)
class Mismatch:
    cause: str
    lines: list[str] = field(default_factory=list)
    distance: int | None = None  # The largest seen, in ULPs.
    sampled: bool = False  # Whether only a sample was compared.


def explain(leaf: Any, got: Entry | None, wanted: Entry | None) -> Mismatch:
    """In each pair of values, the new one comes first."""
    if got is None or wanted is None:
        return Mismatch("missing from this run" if got is None else "not in the golden")
    causes = [
        f"{key} {got[key]}, not {wanted.get(key)}"
        for key in ("dtype", "shape")
        if got[key] != wanted.get(key)
    ]
    if causes:
        return Mismatch("; ".join(causes))
    try:
        return _in_bits(leaf, wanted)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return Mismatch("bits differ", [f"the golden's entry is damaged: {error!r}"])


def _in_bits(leaf: Any, wanted: Entry) -> Mismatch:
    array = entries.numbers(leaf)
    if array is None:
        return Mismatch(f"value {entries.details(leaf, False)['text']}, not {wanted['text']}")
    recorded = entries.recorded_array(wanted, array)
    return _by_sample(array, wanted) if recorded is None else _by_element(array, recorded)


def _drift(array: np.ndarray) -> int:
    return _DRIFT.get(COMPLEX.get(array.dtype.name, array.dtype.name), 0)


def _is_drift(found: ulps.Difference, array: np.ndarray) -> bool:
    return not found.nans and found.distance <= _drift(array)


def _distance(found: ulps.Difference | None) -> int | None:
    return found.distance if found and (found.dtype in FLOATS or found.dtype in COMPLEX) else None


def _by_element(array: np.ndarray, recorded: np.ndarray) -> Mismatch:
    found = ulps.compare(array, recorded)
    assert found is not None  # The digests differ, and each is that of its array.
    if found.zero_signs == found.count:
        kind = "only in the sign of zero"
    elif _is_drift(found, array):
        kind = "last-place drift"
    elif _cancelled(array, recorded):
        kind = "within the last places of the largest element"
    else:
        kind = "a real change"
    return Mismatch(f"bits differ: {kind}", found.lines(), _distance(found))


def _cancelled(got: np.ndarray, wanted: np.ndarray) -> bool:
    """Whether every change is within the last places of the largest element.

    A sum that nearly cancels is many of its own ULPs off after any change in its order.
    """
    if not _drift(got):
        return False
    with np.errstate(all="ignore"):
        new, old = (array.astype(np.complex128) for array in (got, wanted))
        moved = (new != old) & ~(np.isnan(new) & np.isnan(old))
        largest = np.abs(old[np.isfinite(old)]).max(initial=0)
        allowed = _drift(got) * summaries.epsilon(got.dtype.name) * largest
        return bool((np.abs(new - old)[moved] <= allowed).all())


def _by_sample(array: np.ndarray, wanted: Entry) -> Mismatch:
    new, old = entries.sample(array), entries.recorded_sample(wanted, array)
    found = ulps.compare(new, old)
    totals, recorded = summaries.summary(array), wanted["summary"]
    lines = summaries.recounts(totals, recorded) + summaries.shifts(totals, recorded)
    far = found and not _is_drift(found, array) and not _cancelled(new, old)
    if far or summaries.beyond_rounding(totals, recorded, array, _drift(array)):
        kind = "a real change"
    elif not found and summaries.beyond_noise(totals, recorded, array, _drift(array)):
        kind = "probably a real change in a few elements"
    elif lines or (found and found.distance):
        kind = "probably last-place drift"
    else:
        kind = "the sums are equal, so elements moved, changes cancel or zeros changed sign"
    lines = [_sample_line(array, found), *lines]
    return Mismatch(f"bits differ: {kind}", lines, _distance(found), sampled=True)


def _sample_line(array: np.ndarray, found: ulps.Difference | None) -> str:
    places = entries.places(array.size)
    if found is None:
        return f"the {len(places)} sampled elements of {array.size:,} are unchanged"
    element = found.farthest or found.first
    index = tuple(map(int, np.unravel_index(places[element.index[0]], array.shape)))
    size = f", by up to {found.distance:,} ULP" if _distance(found) else ""
    place = replace(element, index=index)
    return f"{found.count} of {found.size} sampled elements differ{size}, as at {place}"
