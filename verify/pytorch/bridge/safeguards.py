"""Guards against results that depend on the machine even in stock ops that cannot round."""

import functools
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.dispatch.schemas import (
    Args,
    Keywords,
    Overload,
    aten_name,
    schema,
    tensors_in,
)

SIXTEEN_BITS = (torch.float16, torch.bfloat16)


@functools.cache
def writes_values(op: Overload) -> bool:
    """Whether the op changes a tensor's elements. A foreach op is guarded through its parts."""
    is_view = torch.Tag.inplace_view in op.tags or aten_name(op) == "set_"
    return bool(schema(op).written) and not is_view and "_foreach_" not in aten_name(op)


def extent(tensor: Tensor) -> tuple[int, int]:
    """The range of addresses that a dense CPU tensor spans. It is empty for any other tensor."""
    if not (
        tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested and tensor.numel()
    ):
        return 0, 0
    if tensor.is_contiguous():
        return (start := tensor.data_ptr()), start + tensor.nbytes
    last = sum([(n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True)])
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _copied_if_overlapping(target: Tensor, value: object) -> object:
    if type(value) is list:
        return [_copied_if_overlapping(target, item) for item in value]
    if not isinstance(value, torch.Tensor) or value is target:
        return value
    (start, stop), (other_start, other_stop) = extent(target), extent(value)
    return value.clone() if start < other_stop and other_start < stop else value


def without_overlap(op: Overload, args: Args, kwargs: Keywords) -> Args:
    """The arguments, with a copy of each that overlaps what the op writes.

    PyTorch does not notice `x[:, 1:] = x[:, :-1]`, whose result depends on threads and vectors.
    """
    names, written = (signature := schema(op)).names, signature.written
    if written == ("self",) and isinstance(target := args[0], torch.Tensor):  # The usual case.
        return target, *[_copied_if_overlapping(target, x) for x in args[1:]]
    named = signature.named(args, kwargs)
    for target in (named[name] for name in written if isinstance(named[name], torch.Tensor)):
        if schema(op).outs and target.is_cpu and not target.numel():
            arrays.make_resizable(target, math.inf)
        pairs = zip(names, args, strict=False)
        args = tuple(
            [x if name in written else _copied_if_overlapping(target, x) for name, x in pairs]
        )
    return args


def with_canonical_nans(results: Any, dtypes: tuple[torch.dtype, ...]) -> Any:
    """Make each NaN of these dtypes canonical, since PyTorch's vector and scalar code differ."""
    for result in tensors_in(results):
        if result.dtype in dtypes and result.is_cpu and result.layout is torch.strided:
            result.masked_fill_(result.isnan(), math.nan)
    return results


_switching = threading.RLock()


@contextmanager
def one_thread() -> Iterator[None]:
    if torch.get_num_threads() == 1:  # If `openmp` set that, it must not become the global count.
        yield
        return
    with _switching:
        before = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@contextmanager
def deterministic() -> Iterator[None]:
    """Use deterministic algorithms. Other threads see the switch too, so it is set to warn only."""
    with _switching:
        before = torch.are_deterministic_algorithms_enabled()
        warns = torch.is_deterministic_algorithms_warn_only_enabled()
        internals.set_deterministic(True, warn_only=warns or not before)
        try:
            yield
        finally:
            internals.set_deterministic(before, warn_only=warns)
