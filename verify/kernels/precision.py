"""How a kernel stores its numbers, and how finely it says that it computes."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from samebits.reference.native.memory import Array

STORAGE = ("float32", "bfloat16", "float16")
ACCUMULATION = ("float32", "tf32", "bfloat16", "float16")
SMALLEST_NORMAL = 2.0**-126
_TF32_UNIT = 2.0**-10  # Tensor cores may cut their inputs short, not round them.


def limits(dtype: Any) -> Any:
    return ml_dtypes.finfo(np.dtype(dtype))  # type: ignore[no-untyped-call]


def _unit(dtype: str) -> float:
    return float(limits(dtype).eps) / 2


@dataclass(frozen=True)
class Precision:
    storage: str
    accumulation: str

    @property
    def unit(self) -> float:
        """The relative error of one step of arithmetic."""
        return _unit("float32" if self.accumulation == "tf32" else self.accumulation)

    @property
    def stored_unit(self) -> float:
        """The same for a value kept in storage between two steps, beyond what `unit` covers."""
        return 0.0 if self.storage == "float32" else _unit(self.storage)

    @property
    def factor_unit(self) -> float:
        """The same for a factor on its way into a matrix product."""
        return _TF32_UNIT if self.accumulation == "tf32" else 0.0

    @property
    def floor(self) -> float:
        """What a result may lose to underflow. Flushing float32's subnormals is allowed."""
        return 2.0**-24 if "float16" in (self.storage, self.accumulation) else SMALLEST_NORMAL

    @property
    def largest(self) -> float:
        return float(limits(self.storage).max)

    def held(self, x: Array) -> Array:
        """The nearest values that storage holds, as binary64. Only infinities stay infinite."""
        within = np.where(np.isfinite(x), np.clip(x, -self.largest, self.largest), x)
        return np.asarray(within.astype(np.float32).astype(self.storage), np.float64)
