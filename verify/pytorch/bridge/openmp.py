"""Keeps PyTorch's OpenMP threads asleep while stock PyTorch does a small op for the bridge.

After each parallel op those threads spin for milliseconds, on the cores that our own threads need.
That cost a small BERT a third of its time. `torch.set_num_threads` is too slow to call for each op.
"""

from collections.abc import Callable
from typing import Any

import torch

from samebits.verify.pytorch import internals
from samebits.verify.pytorch.dispatch.schemas import Args, tensors_in

_LARGE = 1 << 22  # With more elements, an op gains more from its threads than their spinning costs.

_set_threads = internals.openmp_thread_setter()


def would_compete(args: Args) -> bool:
    if _set_threads is None or torch.get_num_threads() == 1:
        return False
    return sum([tensor.numel() for tensor in tensors_in(args[:1])]) < _LARGE


def on_one_thread(function: Callable[..., Any], *arguments: object) -> Any:
    """The setting is the calling thread's own, so no other thread sees it."""
    assert _set_threads is not None
    before = torch.get_num_threads()
    _set_threads(1)
    try:
        return function(*arguments)
    finally:
        _set_threads(before)


def without_competing(function: Callable[..., Any], *args: Any) -> Any:
    """Call a stock op that a shortcut makes with dispatch off, as the bridge would call it."""
    return on_one_thread(function, *args) if would_compete(args) else function(*args)
