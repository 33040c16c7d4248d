"""Helpers for kernels that work a row at a time: the sum of a row, and the launch over rows.

A row is summed in aligned blocks, which are subtrees of the pairwise sum, so the stack is enough.
The sums are inlined: as calls, they slow a layer norm by up to 15%.
"""

from collections.abc import Callable

import numpy as np

from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.engines.fast.reductions import sum_block
from samebits.reference.native.compiler import inline
from samebits.reference.native.instructions import canonical, stack
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Floats
from samebits.reference.native.transposing import contiguous

BLOCK = 512
# For `launch_rows`: the cost of an element with an exponential, and with plain arithmetic.
EXP_COST, PLAIN_COST = 1500, 400

new_block = stack(Floats, BLOCK)
new_levels = stack(Floats, 64)


@inline
def add_block(levels: Floats, first: int, terms: Floats, count: int) -> None:
    """Add the block at `first`. `levels` has a partial sum for each set bit of the block count."""
    total, level = sum_block(terms, count), 0
    while (first // BLOCK) >> level & 1:
        total, level = levels[level] + total, level + 1
    levels[level] = total


@inline
def total_of(levels: Floats, n: int) -> np.float32:
    """The sum of n elements, once `add_block` has taken all of their blocks."""
    blocks, total, level = (n + BLOCK - 1) // BLOCK, np.float32(-0.0), 0
    while blocks >> level:
        if blocks >> level & 1:
            total = levels[level] + total
        level += 1
    return canonical(total)


def summed(term: Callable[..., np.float32]) -> Callable[..., np.float32]:
    """From `term(i, *arguments)`, the compiled `total(n, *arguments)`: its sum over `range(n)`."""
    each = inline(term)

    def total(n: int, *arguments: object) -> np.float32:
        levels, terms = new_levels(), new_block()
        if n <= BLOCK:  # Skipping the levels saves a tenth of the time of a short row's norm.
            for i in range(n):
                terms[i] = each(i, *arguments)
            return canonical(sum_block(terms, n))
        for first in range(0, n, BLOCK):
            count = min(BLOCK, n - first)
            for i in range(count):
                terms[i] = each(first + i, *arguments)
            add_block(levels, first, terms, count)
        return total_of(levels, n)

    total.__qualname__ = f"total_of_{term.__name__}"  # Closures need symbols of their own.
    return inline(total)


@summed
def dot(i: int, a: Floats, b: Floats) -> np.float32:
    return a[i] * b[i]


def launch_rows(
    e: FastEngine, kernel: Kernel, rows: int, n: int, cost: int, *arrays: Array
) -> None:
    """Run `kernel(start, stop, n, *arrays)`. `cost` is one element's rough time in picoseconds.

    Inputs are made contiguous. The arrays for the results must be so already.
    """
    if rows:
        e.launch(kernel, rows, rows * n * cost // 1000, n, *map(contiguous, arrays))
