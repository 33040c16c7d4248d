"""The default step of `torch.optim.Adam` and `AdamW`, in two passes instead of about ten ops."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.reference import engines
from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.fast import tracing
from samebits.reference.native.memory import Array
from samebits.reference.ops.optimizers import AdamConstants, torch_adam_with
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.bridge.dry_run import TensorLayout
from samebits.verify.pytorch.bridge.shortcuts import conditions

_SETTINGS = "lr", "beta1", "beta2", "eps", "weight_decay", "decoupled_weight_decay"
_UNSUPPORTED = "capturable", "differentiable", "maximize"
_SMALL = 1 << 14  # Up to so many elements, a second thread would not help.


def install() -> None:
    internals.wrap_unfused_adam(_step)


def _step(original: Callable[..., None], *lists: list[Tensor], **options: Any) -> None:
    """`lists` has the parameters, gradients, two moments, AMSGrad's peaks and the step counts."""
    if len(lists) != 6 or not _takes(options):
        original(*lists, **options)
        return
    used = lists if options["amsgrad"] else (*lists[:4], lists[5])
    whole: list[Tensor] = []
    constants = functools.cache(functools.partial(_constants, options))
    for place, tensors in enumerate(zip(*used, strict=False)):
        if arrays.on_torch_threads(_try_update, constants, tensors):
            whole += tensors[0], *tensors[2:]
        else:
            original(*[own[place : place + 1] for own in lists], **options)
    torch.autograd.graph.increment_version(whole)


def _takes(options: dict[str, Any]) -> bool:
    return (
        conditions.is_allowed()
        and not torch.is_grad_enabled()
        and not any(options[name] for name in _UNSUPPORTED)
        and options["grad_scale"] is options["found_inf"] is None
        and all(isinstance(options[name], int | float) for name in _SETTINGS)
    )


def _try_update(constants: Callable[[float], AdamConstants], tensors: tuple[Tensor, ...]) -> bool:
    """Take one parameter's step, if its tensors are plain and share one dense layout.

    Otherwise, or if its gradient overlaps it, change nothing and return False.
    """
    *operands, count = tensors
    if not conditions.are_plain(tensors) or count.dim() or not _share_a_layout(operands):
        return False
    addresses, size = [x.data_ptr() for x in operands], operands[0].numel()
    if abs(addresses[0] - addresses[1]) < size * FLOAT32.itemsize:
        return False
    step = arrays.view(count)
    step[()] = step.item() + 1
    own = constants(step.item())
    # AMSGrad assigns to its fifth array, which a trace would not see.
    if size <= _SMALL and len(operands) == 4 and (trace := _traced(size, own.coupled_decay)):
        trace.run(*addresses, *own.of_moments, *own.of_move)
    else:
        flat = [arrays.flat_view(address, size) for address in addresses]
        torch_adam_with(engines.current(), own, *flat)
    return True


def _share_a_layout(tensors: list[Tensor]) -> bool:
    """Whether they have one shape, and fill their memory in the same order."""
    if any(x.shape != tensors[0].shape for x in tensors):
        return False
    if tensors[0].is_contiguous():
        return all(x.is_contiguous() for x in tensors)
    order = TensorLayout.of(tensors[0]).memory_order() or range(tensors[0].dim())
    return all(arrays.view(x).transpose(order).flags.c_contiguous for x in tensors)


@functools.lru_cache(maxsize=1024)
def _traced(size: int, coupled_decay: float) -> tracing.Trace | None:
    """Its inputs are p, g, m, v, the three constants of the moments, and the four of the move."""

    def update(p: Array, g: Array, m: Array, v: Array, *others: Array) -> tuple[()]:
        constants = AdamConstants(coupled_decay, others[:3], others[3:])
        torch_adam_with(engines.current(), constants, p, g, m, v)
        return ()

    vector: tracing.Layout = (size,), (FLOAT32.itemsize,)
    return tracing.traced(update, [vector] * 4 + [((), ())] * 7)


def _constants(options: dict[str, Any], step: float) -> AdamConstants:
    """The corrections are PyTorch's own expressions, so they use the C library's `pow` too."""
    lr, beta1, beta2, eps, decay, is_decoupled = (options[name] for name in _SETTINGS)
    rate, root = lr / (1 - beta1**step), (1 - beta2**step) ** 0.5
    return AdamConstants.of(
        engines.current(), lr, beta1, beta2, eps, decay, is_decoupled, rate, root
    )
