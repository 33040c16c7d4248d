"""The default step of `torch.optim.Adam` and `AdamW`, in two passes instead of about ten ops."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.reference import engines
from samebits.reference.native.memory import Array
from samebits.reference.ops.optimizers import AdamConstants, torch_adam_with
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.bridge.dry_run import TensorLayout
from samebits.verify.pytorch.bridge.shortcuts import conditions

_SETTINGS = "lr", "beta1", "beta2", "eps", "weight_decay", "decoupled_weight_decay"
_UNSUPPORTED = "capturable", "differentiable", "maximize"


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
        if (views := _views(tensors)) is None:
            original(*[own[place : place + 1] for own in lists], **options)
        else:
            arrays.on_torch_threads(_update, constants, *views)
            whole += tensors[0], *tensors[2:]
    torch.autograd.graph.increment_version(whole)


def _takes(options: dict[str, Any]) -> bool:
    return (
        conditions.is_allowed()
        and not torch.is_grad_enabled()
        and not any(options[name] for name in _UNSUPPORTED)
        and options["grad_scale"] is options["found_inf"] is None
        and all(isinstance(options[name], int | float) for name in _SETTINGS)
    )


def _views(tensors: tuple[Tensor, ...]) -> list[Array] | None:
    """Their memory as contiguous arrays. None unless they are plain, and share one dense layout."""
    if not conditions.are_plain(tensors):
        return None
    *operands, count = map(arrays.view, tensors)
    p, g = operands[:2]
    if count.ndim or any(x.shape != p.shape for x in operands) or np.may_share_memory(p, g):
        return None
    if not p.flags.c_contiguous:
        order = TensorLayout.of(tensors[0]).memory_order()
        operands = [x.transpose(order or range(x.ndim)) for x in operands]
    return [count, *operands] if all(x.flags.c_contiguous for x in operands) else None


def _constants(options: dict[str, Any], step: float) -> AdamConstants:
    """The corrections are PyTorch's own expressions, so they use the C library's `pow` too."""
    lr, beta1, beta2, eps, decay, is_decoupled = (options[name] for name in _SETTINGS)
    rate, root = lr / (1 - beta1**step), (1 - beta2**step) ** 0.5
    return AdamConstants.of(
        engines.current(), lr, beta1, beta2, eps, decay, is_decoupled, rate, root
    )


def _update(constants: Callable[[float], AdamConstants], count: Array, *operands: Array) -> None:
    count[()] = count.item() + 1
    torch_adam_with(engines.current(), constants(count.item()), *operands)
