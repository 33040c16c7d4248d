"""One spec for each op, a file for each family. Importing a family registers its specs."""

from samebits.verify.specs import (  # noqa: F401
    attending,
    casts,
    comparisons,
    elementwise,
    functions,
    indexing,
    joining,
    logarithms,
    losses,
    norms,
    probability,
    products,
    reductions,
    rotary,
    selection,
    shapes,
    spreads,
    stochastic,
    windows,
)
from samebits.verify.specs.spec import SPECS

__all__ = ["SPECS"]
