"""Uninitialised memory is zeroed, so that a tensor that is written in part reads alike each run.

Zero is one of the things that such memory may hold. That would hide a read of it, so those are
looked out for.
"""

import ctypes
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from samebits.verify.pytorch.values import is_plain


def size_of(tensor: Any) -> int:
    return tensor.untyped_storage().nbytes() if is_plain(tensor) else 0


def _bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class Allocations:
    def __init__(self) -> None:
        self._unwritten: weakref.WeakSet[Any] = weakref.WeakSet()

    def clear(self, tensor: Any, start: int = 0) -> None:
        """Its storage, from that byte on."""
        if (size := size_of(tensor)) > start:
            storage = tensor.untyped_storage()
            if tensor.is_cpu:
                ctypes.memset(storage.data_ptr() + start, 0, size - start)
            else:
                _bytes(storage)[start:].zero_()
            if not start:
                self._unwritten.add(storage)

    def any_unwritten(self, tensors: Iterable[Any]) -> bool:
        """Of tensors about to be read. NumPy may have filled one unseen, hence the look at it."""
        return any(not _bytes(storage).any() for storage in self._taken(tensors))

    def note_copied(self, source: Any, copy: Any) -> None:
        """`deepcopy` and `to` hand on a parameter that was never initialised."""
        is_unwritten = is_plain(source) and source.untyped_storage() in self._unwritten
        if is_unwritten and is_plain(copy):
            self._unwritten.add(copy.untyped_storage())

    def note_written(self, tensors: Iterable[Any]) -> None:
        self._taken(tensors)

    def _taken(self, tensors: Iterable[Any]) -> list[Any]:
        if not self._unwritten:
            return []
        storages = [t.untyped_storage() for t in tensors if is_plain(t) and t.numel()]
        found = [storage for storage in storages if storage in self._unwritten]
        self._unwritten.difference_update(found)
        return found
