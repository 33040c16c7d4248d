"""What can be wrong with one call of a kernel."""

from typing import NamedTuple

import numpy as np

from samebits.reference.native.memory import Array


class Mismatch(NamedTuple):
    """One result beside its oracle. `excess` is each error over its bound."""

    got: Array
    expected: Array
    bound: Array
    excess: Array

    @property
    def worst(self) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(np.argmax(self.excess), self.excess.shape)))

    def __str__(self) -> str:
        got, expected, bound = (x[self.worst] for x in self[:3])
        return (
            f"at {list(self.worst)}: expected {expected:.9g}, got {got:.9g}, bound {bound:.3g}; "
            f"{np.count_nonzero(self.excess > 1):,} of {self.excess.size:,} elements are wrong"
        )


class Fault(Exception):
    """`category` is a few words, by which one fault is known from another while it is shrunk."""

    def __init__(self, category: str, details: str, mismatch: Mismatch | None = None) -> None:
        super().__init__(f"{category}: {details}")
        self.category, self.details, self.mismatch = category, details, mismatch
