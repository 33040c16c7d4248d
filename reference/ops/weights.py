"""exp(x - max(x)), from which softmax and all its relatives start."""

from typing import Any

import numpy as np

from samebits.reference.engines.base import Engine, formula
from samebits.reference.native.memory import Array


@formula()
def restore_lost_digits(e: Engine, x: Any, top: Any, rough: Any) -> Any:
    """What rounding took from x - top, found by Knuth's two-sum, can cost exp 64 ULP."""
    difference = e.sub(x, top)
    x_part = e.add(difference, top)
    top_part = e.sub(x_part, difference)
    lost = e.add(e.sub(x, x_part), e.sub(top_part, top))
    return e.where(e.equal(rough, e.constant(0.0)), rough, e.fma(rough, lost, rough))


def shifted_exp(e: Engine, x: Array, top: Array) -> Array:
    """exp(x - top)."""
    return e.run(restore_lost_digits, x, top, e.exp(e.sub(x, top)))


class RowWeights:
    """The weights of [rows, n] logits, n at least 1.

    The first largest logit has weight 1, and `rest` is the sum of the other weights. Keeping the
    two apart saves the logarithm and the gradient of a confident row from cancelling.
    """

    def __init__(self, e: Engine, x: Array) -> None:
        self.top = e.max(x, (1,))
        self.winners = np.arange(len(x))[:, None], e.same(x, self.top).argmax(1, keepdims=True)
        self.each = shifted_exp(e, x, self.top)
        ones = self.each[self.winners]
        self.each[self.winners] = e.sub(ones, e.constant(1))  # +0, or NaN if the row is undefined.
        self.rest = e.sum(self.each, (1,))
        self.each[self.winners] = ones

    def total(self, e: Engine) -> Array:
        return e.add(self.rest, e.constant(1))
