"""Says when a shortcut may be taken."""

from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.reference import engines
from samebits.reference.engines.fast.engine import FastEngine
from samebits.verify.pytorch import internals, series
from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.dispatch import interception

IS_TRIED = series.warning(torch.__version__) is None


def is_allowed() -> bool:
    """Whether this thread's ops would go straight to the fast engine, unseen and unchanged."""
    return (
        IS_TRIED
        and interception.is_unobserved()
        and type(engines.current()) is FastEngine
        and not (torch.is_autocast_enabled("cpu") or torch.jit.is_tracing())
        and not internals.is_transformed()
    )


def are_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether they are non-empty float32 tensors, and no subclass or mode takes over their ops."""
    return not torch.overrides.has_torch_function(tensors) and all(
        type(x) in (Tensor, torch.nn.Parameter)
        and internals.has_storage(x)  # A batch of cotangents has none.
        and arrays.is_plain_float32(x)
        and x.numel()
        for x in tensors
    )
