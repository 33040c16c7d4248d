"""Scatter-add, on one thread: terms that land on one row must arrive in order."""

from samebits.reference.native.instructions import canonical
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Floats, Longs


@Kernel
def add_rows(count: int, width: int, target: Floats, rows: Longs, source: Floats) -> None:
    for i in range(count):
        totals, terms = target + rows[i] * width, source + i * width
        for j in range(width):
            totals[j] = canonical(totals[j] + terms[j])
