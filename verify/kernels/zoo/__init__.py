"""Kernels known to be right or wrong, by which the checker is judged. It knows nothing of them."""

from samebits.verify.kernels.zoo import right, right_torch, wrong, wrong_torch  # noqa: F401
from samebits.verify.kernels.zoo.entry import ZOO

__all__ = ["ZOO"]
