"""Makes `torch.linalg`'s failures follow from the reference's arithmetic, and not from LAPACK's."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from samebits.reference.native.memory import Array
from samebits.verify.pytorch.bridge import dry_run
from samebits.verify.pytorch.bridge.mapping import maps
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload

F = TypeVar("F", bound=Callable[..., Any])


def _layouts_on_identities(op: Overload, args: Args, kwargs: Keywords) -> dry_run.Layouts:
    return dry_run.result_layouts(op, tuple(map(_identities, args)), kwargs)


def _identities(value: object) -> object:
    if not isinstance(value, torch.Tensor):
        return value
    matrices = torch.zeros(value.shape, dtype=value.dtype, device="cpu")
    if value.dim() >= 2:
        matrices.diagonal(0, -2, -1).fill_(1)
    return matrices


def maps_fallible(name: str, *overloads: str, **traits: Any) -> Callable[[F], F]:
    """`maps`, for an op that fails on some values. Its dry run gets identity matrices instead.

    The strides of its results must not depend on those of its operands.
    """
    packet = getattr(torch.ops.aten, name, None)  # From PyTorch 2.14, `cholesky` is gone.

    def register(function: F) -> F:
        for overload in () if packet is None else overloads or packet.overloads():
            maps(f"{name}.{overload}", layouts=_layouts_on_identities, **traits)(function)
        return function

    return register


def check_info(info: Array, api_name: str) -> None:
    """Raise PyTorch's error for the first matrix whose `info` is not 0."""
    if info.any():
        codes = torch.from_numpy(np.array(info, np.int32, order="C"))
        torch.ops.aten._linalg_check_errors(codes, api_name, is_matrix=info.ndim == 0)


def check_pivots(pivots: Array) -> None:
    """PyTorch's check, at every call, since the recipe's kernel checks no bounds."""
    for is_wrong, limit in (
        (pivots < 1, "greater or equal to 1"),
        (pivots > pivots.shape[-1], "smaller or equal to LU.size(-2)"),
    ):
        if is_wrong.any():
            raise RuntimeError(
                f"Pivots given to lu_solve must all be {limit}. "
                "Did you properly pass the result of lu_factor?"
            )
