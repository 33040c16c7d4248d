"""From aten ops to the formulas of `check_kernel`, a file for each family."""

from samebits.verify.pytorch.auditing.rules import (  # noqa: F401
    attention,
    elementwise,
    losses,
    norms,
    optimizers,
    pooling,
    products,
    recurrent,
    rows,
    scatters,
)
from samebits.verify.pytorch.auditing.rules.table import RULES, rule_for

__all__ = ["RULES", "rule_for"]
