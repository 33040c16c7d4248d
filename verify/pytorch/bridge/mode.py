"""`exact`, and the switches that it holds while any such block is open."""

import os
import threading
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from samebits.verify import extras


@contextmanager
def exact(*, allow_inexact: bool = False) -> Iterator[None]:
    """Run PyTorch's CPU ops on the reference's arithmetic, in this thread and those that it starts.

    An op that could round and is not mapped raises `NotExactError`. With `allow_inexact` it runs
    on stock PyTorch, and a warning lists all such ops as the block ends.
    """
    if reason := extras.missing(["torch"]):
        raise ImportError(f"exact() {reason}")
    from samebits.verify.pytorch import interception
    from samebits.verify.pytorch.bridge import escapes, routing

    inexact = _Inexact()
    bridge = routing.Bridge(inexact.note if allow_inexact else None)
    block = interception.Block(bridge, bridge, computes=True)
    _open.append(inexact)
    try:
        with _SWITCHES.held(), escapes.guarded(allow_inexact), interception.intercepting(block):
            yield
    finally:
        _open.remove(inexact)
        if inexact.counts:
            warnings.warn(str(inexact), stacklevel=3)


def unlisted() -> list[str]:
    """The warnings that the open blocks owe, for a process that will end without leaving them."""
    return [str(inexact) for inexact in list(_open) if inexact.counts]


class _Inexact:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self._places: dict[tuple[str, str], str] = {}
        self._process = os.getpid()

    def note(self, op: str, reason: str) -> None:
        from samebits.verify.pytorch import callers

        if (op, reason) not in self._places:
            self._places[op, reason] = place = callers.place()
            if os.getpid() != self._process:  # A forked child never reaches the block's end.
                text = f"exact() let {op} through in a forked process, at {place}: {reason}"
                warnings.warn_explicit(text, UserWarning, *callers.nearest())
        self.counts[op, reason] += 1

    def __str__(self) -> str:
        lines = [
            f"  {op}, {count} call{'s' * (count > 1)}, first at {self._places[op, why]}: {why}"
            for (op, why), count in list(self.counts.items())
        ]
        heading = "exact() let these ops through, so the bits may differ on another machine:"
        return "\n".join([heading, *lines])


_open: list[_Inexact] = []


class _Switches:
    """With these on, PyTorch would choose whole-layer kernels by what the machine supports.

    They belong to the process, so the first block turns them off and the last restores them.
    """

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._usual: list[bool] = []

    @staticmethod
    def _accessors() -> list[tuple[Any, Any]]:
        import torch

        return [
            (torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled),
            (torch._C._get_nnpack_enabled, torch._C._set_nnpack_enabled),
            (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled),
        ]

    def _set(self, values: list[bool]) -> None:
        for (_, write), value in zip(self._accessors(), values, strict=True):
            write(value)

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._usual = [read() for read, _ in self._accessors()]
            self._holders += 1
            self._set([False] * len(self._usual))
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._set(self._usual)


_SWITCHES = _Switches()
