"""Runs the ops whose kernels only call simpler ones, which come back to the bridge."""

from typing import Any

from samebits.verify.pytorch import internals
from samebits.verify.pytorch.dispatch.interception import Redirect
from samebits.verify.pytorch.dispatch.schemas import (
    Args,
    Keywords,
    Overload,
    Proceed,
    base_name,
    listed,
)

# The kernels of these ops, of foreach ops on the CPU and of torch.nn's only call other aten ops.
BY_CALLS = listed("""
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale _chunk_cat _grouped_mm _trilinear
    _unsafe_masked_index _unsafe_masked_index_put_accumulate allclose linear log_softmax softmax
""")


def composite_key(op: Overload) -> internals.DispatchKey | None:
    """The key of a kernel that only calls other ops, or None.

    Autograd decomposes implicit composites before they reach us, except under `inference_mode`.
    """
    if internals.has_kernel(op.name(), internals.CPU):
        return None
    name, keys = base_name(op), [internals.IMPLICIT_COMPOSITE]
    is_listed = op.namespace == "aten" and (name in BY_CALLS or name.startswith("_foreach_"))
    if is_listed or op.namespace in ("prims", "torch_nn"):
        keys += internals.EXPLICIT_COMPOSITES
    return next((key for key in keys if internals.has_kernel(op.name(), key)), None)


def redirected(function: Any, compute: Proceed, args: Args, kwargs: Keywords) -> Any:
    """Call the function, and pass each of its ops to `compute`."""
    with Redirect(compute):
        return function(*args, **kwargs)


def by_kernel(
    key: internals.DispatchKey, compute: Proceed, op: Overload, args: Args, kwargs: Keywords
) -> Any:
    """Run the op's kernel for that key, and pass each of its ops to `compute`."""
    return redirected(internals.kernel_caller(op), compute, (key, *args), kwargs)
