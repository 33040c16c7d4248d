"""Tensors on their way into `torch.save` or a pickle, which no op need ever read."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

# By process and thread: the order of other threads' saves would change from run to run.
_listeners: list[tuple[tuple[int, int], Callable[[Any], None]]] = []


def _here() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


@contextmanager
def telling(listener: Callable[[Any], None]) -> Iterator[None]:
    """Pass it each tensor that this thread pickles. Its own torch calls go unseen."""
    _watch_pickling()
    _listeners.append(entry := (_here(), listener))
    try:
        yield
    finally:
        _listeners.remove(entry)


@functools.cache
def _watch_pickling() -> None:
    """The wrapper stays for good, since others may wrap it in turn."""
    reduce = torch.Tensor.__reduce_ex__

    @functools.wraps(reduce)
    def reduce_told(tensor: Any, protocol: int) -> Any:
        for listener in [listener for place, listener in _listeners if place == _here()]:
            with _disable_current_modes():
                listener(tensor)
        return reduce(tensor, protocol)

    torch.Tensor.__reduce_ex__ = reduce_told
