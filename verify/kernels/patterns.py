"""What the wrong elements of a result have in common."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from samebits.reference.native.memory import Array
from samebits.verify.kernels.faults import Mismatch

_ENOUGH = 8  # Fewer elements than this make no pattern.


def _run_along(hit: Any) -> tuple[str, int] | None:
    """Whether the rows or columns with a wrong element are the first or the last, and how many."""
    places = np.flatnonzero(hit)
    if len(places) == len(hit) or len(places) != places[-1] - places[0] + 1:
        return None
    if places[-1] == len(hit) - 1:
        return "last", len(places)
    return ("first", len(places)) if places[0] == 0 else None


def shared_places(mismatches: Sequence[Mismatch]) -> Iterator[str]:
    """A place is a pattern if every failure that has room to show it does."""
    every = [m.excess > 1 for m in mismatches]
    for noun, axis in (("column", -1), ("row", -2)):
        roomy = [x for x in every if x.ndim >= -axis and x.shape[axis] >= _ENOUGH]
        runs = [
            _run_along(np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1).any(1)) for x in roomy
        ]
        ends, counts = ({run and run[part] for run in runs} for part in (0, 1))
        if len(runs) >= 2 and len(ends) == 1 and runs[0]:
            yield f"only the {runs[0][0]} {noun}{'s' * (counts != {1})}"


def _values(mismatch: Mismatch, wrong: Array) -> Iterator[str]:
    got, expected = mismatch.got[wrong], mismatch.expected[wrong]
    if not np.isfinite(expected).any():
        yield "a NaN or an infinity is lost"
    elif not np.isfinite(got).any():
        has_own = not np.isfinite(mismatch.expected).all()
        yield (
            "a NaN or an infinity leaks to other elements"
            if has_own
            else "NaN or infinity where the result is finite"
        )
    elif not got.any():
        yield "zero where it should not be"
    elif wrong.sum() >= _ENOUGH and np.isfinite(got - expected).all():
        yield from _sizes_of_errors(mismatch, got, expected)


def _sizes_of_errors(mismatch: Mismatch, got: Array, expected: Array) -> Iterator[str]:
    ratios = got / expected
    middle = np.median(ratios)
    is_general = len(got) > max(
        mismatch.got.size / 2, mismatch.got.shape[-1] * (mismatch.got.ndim > 1)
    )
    if is_general and np.abs(ratios - middle).max() < abs(middle - 1) / 50:
        yield f"the values are {middle:.6g} times the right ones"


@np.errstate(all="ignore")
def shared_precision(mismatches: Sequence[Mismatch], stored_bits: int) -> list[str]:
    """Short arithmetic costs about as much on any input. A wrong formula does not."""
    found = []
    for mismatch in mismatches:
        gaps, wrong = mismatch.got - mismatch.expected, np.count_nonzero(mismatch.excess > 1)
        if wrong >= max(_ENOUGH, gaps.size / 20) and np.isfinite(gaps).all():
            # A typical rounding is half the worst.
            found.append(-np.log2(np.linalg.norm(gaps) / np.linalg.norm(mismatch.expected)) - 1)
    if len(found) > 1 and np.ptp(found) < 3 and 5 <= (bits := np.median(found)) < stored_bits - 1:
        return [f"about {bits:.0f} bits of precision"]
    return []


@np.errstate(all="ignore")
def patterns(mismatch: Mismatch) -> list[str]:
    return list(_values(mismatch, mismatch.excess > 1))
