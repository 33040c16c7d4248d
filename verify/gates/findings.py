"""Gathers a gate's comparisons, and turns them into its Result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from samebits.reference import f32
from samebits.reference.native.memory import Array
from samebits.verify.common.digests import FLOAT_PATTERNS
from samebits.verify.common.result import ULP_BINS, Measure, Result, judged
from samebits.verify.gates.goldens import change_size
from samebits.verify.gates.goldens.change_size import Change
from samebits.verify.oracles.rounding import is_finite, mp
from samebits.verify.specs import calling
from samebits.verify.specs.bounds import Expected, excess, nearest, reals

K = TypeVar("K")


@dataclass
class Findings:
    """The number of cases or array elements that a gate has checked, and the problems found."""

    cases: int = 0
    problems: list[str] = field(default_factory=list)
    _unbounded: int = 0  # Elements that were skipped because they have no finite bound.
    _worst: float | None = None  # The largest error, as a share of its bound.
    _ulps: dict[str, Array] = field(default_factory=dict)
    _changes: dict[str, Change] = field(default_factory=dict)  # By problem, if it is in floats.

    def expect(self, holds: bool, problem: str) -> None:
        self.cases += 1
        if not holds:
            self.problems.append(problem)

    def equal(self, label: object, got: object, wanted: object) -> None:
        self.expect(got == wanted, f"{label}: {got}, not {wanted}")

    def refused(self, load: Callable[[], object], cause: str) -> None:
        """`load` must raise a ValueError whose message includes `cause`."""
        try:
            load()
        except ValueError as error:
            self.expect(cause in str(error), f"the error does not say {cause!r}: {error}")
        else:
            self.expect(False, f"a file was loaded, and should have been refused with {cause!r}")

    def same_bits(self, label: object, got: Array, wanted: Array) -> None:
        self.cases += wanted.size
        self.same_bits_uncounted(label, got, wanted)

    def same_bits_uncounted(self, label: object, got: Array, wanted: Array) -> None:
        """Compare elements that another comparison has already counted."""
        if difference := calling.first_difference(got, wanted):
            self.problems.append(problem := f"{label}: {difference}")
            if wanted.dtype.name in FLOAT_PATTERNS:
                self._changes[problem] = change_size.between(got, wanted)

    def same_arrays(self, label: object, got: Mapping[K, Array], wanted: Mapping[K, Array]) -> None:
        if got.keys() != wanted.keys():
            self.problems.append(f"{label}: has {list(got)}, not {list(wanted)}")
            return
        for key, array in wanted.items():
            self.same_bits(f"{label}, {key}", got[key], array)

    def within_bound(self, label: object, got: Array, expected: Expected) -> None:
        expected = expected.map(lambda x: x)  # Broadcasts the value and tolerance to one shape.
        if got.shape != expected.value.shape:
            self.problems.append(f"{label}: shape {got.shape}, not {expected.value.shape}")
            return
        values = reals(got.astype(np.int64) if got.dtype == bool else got)
        triples = zip(values.flat, expected.value.flat, expected.tolerance.flat, strict=True)
        covered = {place: triple for place, triple in enumerate(triples) if is_finite(triple[2])}
        self.cases += len(covered)
        self._unbounded += got.size - len(covered)
        if covered:
            share, place = max((excess(*triple), place) for place, triple in covered.items())
            self._worst = max(self._worst or 0.0, share)
            if share > 1:
                index = list(map(int, np.unravel_index(place, got.shape)))
                value, exact, bound = (mp.nstr(number, 10) for number in covered[place])
                self.problems.append(f"{label}: {value} at {index}, not {exact} within {bound}")

    def share_of_bound(self, label: str, share: float) -> None:
        """Note an error that was measured against its bound. The caller counts the cases."""
        self._worst = max(self._worst or 0.0, share)
        if share > 1:
            self.problems.append(f"{label} is off by {share:.3g} bounds")

    def count_ulps(self, label: str, got: Array, exact: Expected) -> None:
        """Add to the report's histogram of errors in ULP. It has no effect on the verdict."""
        wanted = nearest(exact.value)
        finite = np.isfinite(wanted) & np.isfinite(got)
        steps = f32.ulp_distance(calling.raw(got[finite]), calling.raw(wanted[finite]))
        counts = np.bincount(np.searchsorted(ULP_BINS, steps), minlength=len(ULP_BINS) + 1)
        self._ulps[label] = self._ulps.get(label, 0) + counts

    def result(self, what: str = "values", label: str = "mismatches", **extras: Any) -> Result:
        """In the summary, `what` names the cases, and `label` the count of problems."""
        if self._unbounded:
            what += f", and {self._unbounded:,} that overflow or have no derivative left out"
        if self._worst is None:
            measure = Measure(label, len(self.problems), "==", 0)
        else:
            measure = Measure("worst error over bound", self._worst, "<=", 1)
        ulps = {name: counts.tolist() for name, counts in self._ulps.items()}
        if self.problems and all(problem in self._changes for problem in self.problems):
            extras["change"] = str(max(self._changes[problem] for problem in self.problems))
        return judged(self.cases, what, [measure], self.problems, ulps=ulps, **extras)
