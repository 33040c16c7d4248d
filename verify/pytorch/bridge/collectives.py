"""Runs `torch.distributed`'s collectives: those that compute, in the contract's order over ranks.

Each rank gets one slice of every rank's tensor, and reduces that with the bridge's own op. The call
returns only once it is complete, so that a callback on its future runs in the caller's block.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge import decomposing, passing
from samebits.verify.pytorch.bridge.refusals import Refusal
from samebits.verify.pytorch.dispatch.schemas import (
    Args,
    Keywords,
    Overload,
    Proceed,
    listed,
    schema,
    tensors_in,
)
from samebits.verify.pytorch.distributed.exchange import Ranks

aten = torch.ops.aten

_MOVING = listed("""
    _allgather_base_ allgather_ allgather_coalesced_ allgather_into_tensor_coalesced_ alltoall_
    alltoall_base_ barrier broadcast_ check_for_nan gather_ monitored_barrier_ recv_
    recv_any_source_ scatter_ send
""")
# The kernels in these namespaces only call aten's ops and c10d's.
_BY_CALLS = "_c10d_functional", "_c10d_functional_autograd", "_dtensor"
_WITHOUT_PARTS = listed("_wrap_tensor_autograd mesh_get_process_group wait_tensor")
_REDUCTIONS = {
    "SUM": aten.sum.dim_IntList,
    "AVG": aten.mean.dim,
    "PRODUCT": aten.prod.dim_int,
    "MAX": aten.amax.default,
    "MIN": aten.amin.default,
}


class _Reduction:
    """One call's group and operation."""

    def __init__(self, compute: Proceed, named: Keywords) -> None:
        self.ranks = Ranks(dist.ProcessGroup.unbox(named["process_group"]))
        self._compute, self._name = compute, internals.reduction_name(named["reduce_op"])
        if self._name not in _REDUCTIONS:
            raise Refusal(f"the bridge does not map the reduction {self._name}")

    def own_slice(self, x: Tensor, slices: Sequence[int]) -> Tensor:
        x = x.resolve_conj().resolve_neg().contiguous().view(-1)
        rows = self.ranks.scattered(x, slices, range(self.ranks.count))
        return self._compute(
            _REDUCTIONS[self._name], (rows, 0 if self._name == "PRODUCT" else [0]), {}
        )

    def in_place(self, x: Tensor, root: int | None = None) -> None:
        if x.is_sparse:
            return self._of_sparse(x)
        own = self.own_slice(x, self.ranks.slices(x.numel()))
        if self.ranks.count == 1:
            x.copy_(own.view(x.shape))
            return None
        whole = x.contiguous()
        self.ranks.gather(whole.view(-1), own, root)
        if whole is not x:
            x.copy_(whole)
        return None

    def _of_sparse(self, x: Tensor) -> None:
        """It is sent as a dense tensor. The result has each index that any rank has."""
        indices = tuple(internals.coo_indices(x))
        is_present = torch.zeros(x.shape[: x.sparse_dim()], dtype=torch.uint8)
        is_present[indices] = 1
        found = self.ranks.combine(is_present, dist.ReduceOp.MAX).nonzero().T
        self.in_place(dense := self._compute(aten._to_dense.default, (x,), {}))
        values = dense[tuple(found)]
        x.copy_(
            torch.sparse_coo_tensor(
                found, values, x.shape, is_coalesced=True, check_invariants=False
            )
        )

    def scatter(self, out: Tensor, x: Tensor | list[Tensor]) -> None:
        if isinstance(x, list):
            slices, x = [part.numel() for part in x], torch.cat([part.reshape(-1) for part in x])
        else:
            slices = [out.numel()] * self.ranks.count
        if len(slices) != self.ranks.count or (sum(slices), slices[self.ranks.own]) != (
            x.numel(),
            out.numel(),
        ):
            raise ValueError("reduce_scatter needs one part of its output's size for each rank")
        if x.dtype != out.dtype:
            raise TypeError(f"reduce_scatter got {x.dtype}, and an output of {out.dtype}")
        out.copy_(self.own_slice(x, slices).view(out.shape))


def _all_reduce(reduction: _Reduction, args: Args, root: int | None) -> None:
    for x in args[0]:
        reduction.in_place(x, root)


def _reduce_scatter(reduction: _Reduction, args: Args, root: int | None) -> None:
    pairs = [args[:2]] if isinstance(args[0], Tensor) else zip(*args[:2], strict=True)
    for out, x in pairs:
        reduction.scatter(out, x)


_COMPUTING = {
    **dict.fromkeys(listed("allreduce_ allreduce_coalesced_ reduce_"), _all_reduce),
    **dict.fromkeys(
        listed("_reduce_scatter_base_ reduce_scatter_ reduce_scatter_tensor_coalesced_"),
        _reduce_scatter,
    ),
}


def _computed(compute: Proceed, op: Overload, args: Args, kwargs: Keywords) -> Any:
    named, tensors = schema(op).named(args, kwargs), list(tensors_in(args[:2]))
    if all(passing.is_integer(x.dtype) for x in tensors) or passing.holds_no_values(tensors, {}):
        return op(*args, **kwargs)
    name = op.overloadpacket.__name__
    if name in ("allreduce_", "reduce_") and len(tensors) > 1:
        raise Refusal("it reduces several tensors of one rank together")
    is_sparse_sum = name == "allreduce_" and tensors[0].is_sparse and tensors[0].is_cpu
    passing.require_plain([] if is_sparse_sum else tensors, {})
    with torch.no_grad():
        _COMPUTING[name](_Reduction(compute, named), args, named.get("root_rank"))
    work = internals.finished_work(list(tensors_in(args[0])))
    return work if len(schema(op).returns) == 1 else (args[0], work)


def only_moves(op: Overload) -> bool:
    name = op.overloadpacket.__name__
    return (
        name in _MOVING
        if op.namespace == "c10d"
        else op.namespace in _BY_CALLS and name in _WITHOUT_PARTS
    )


def runner(op: Overload) -> Callable[[Proceed, Overload, Args, Keywords], Any] | None:
    """How to run a collective that computes, or that may. None for any other op."""
    if op.namespace in _BY_CALLS:
        return partial(decomposing.by_kernel, internals.EXPLICIT_COMPOSITES[0])
    return (
        _computed if op.namespace == "c10d" and op.overloadpacket.__name__ in _COMPUTING else None
    )
