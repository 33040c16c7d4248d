"""`exact`, and the list of the ops that `allow_inexact` let through."""

import importlib
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from samebits.verify.common import extras
from samebits.verify.common.escaping import printable
from samebits.verify.common.result import counted
from samebits.verify.pytorch import series
from samebits.verify.pytorch.bridge import allowance


@contextmanager
def exact(*, allow_inexact: bool | Iterable[str] = False) -> Iterator[None]:
    """Run PyTorch's CPU ops on the reference's arithmetic, in this thread and in the threads and
    Python processes that it starts.

    An op that could round and is not mapped raises `NotExactError`. If `allow_inexact` is True
    or names the op, it runs on stock PyTorch, and a warning lists all such ops as the block ends.
    """
    if reason := extras.missing(["torch"]):
        raise ImportError(f"exact() {reason}")
    # Under `samebits run`, importing torch imports the modules below. Doing that first keeps them
    # from being imported while they are only partly initialised.
    version = str(importlib.import_module("torch").__version__)
    from samebits.verify.pytorch import internals
    from samebits.verify.pytorch.bridge import escapes, routing
    from samebits.verify.pytorch.dispatch import interception

    internals.require("exact")
    series.warn_once(version)
    allowed, inexact = allowance.parsed(allow_inexact), _InexactOps()
    bridge = routing.Bridge(allowed, inexact.note)
    block = interception.Block(bridge, bridge, computes=True, is_lenient=bool(allowed), job="exact")
    _open.append(inexact)
    try:
        with escapes.guarded(block, allowed, exact), interception.intercepting(block):
            yield
    finally:
        _open.remove(inexact)
        if inexact.counts:
            warnings.warn(str(inexact), stacklevel=3)


def pending_warnings() -> list[str]:
    """What the open blocks would warn of as they end, for a process that will not end them."""
    return [str(inexact) for inexact in list(_open) if inexact.counts]


class _InexactOps:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self._places: dict[tuple[str, str], str] = {}
        self._process = os.getpid()

    def note(self, op: str, reason: str) -> None:
        from samebits.verify.pytorch.dispatch import callers

        if (op, reason) not in self._places:
            self._places[op, reason] = place = printable(callers.place())
            if os.getpid() != self._process:  # A forked child never reaches the block's end.
                text = f"exact() let {op} through in a forked process, at {place}: {reason}"
                warnings.warn_explicit(text, UserWarning, *callers.nearest())
        self.counts[op, reason] += 1

    def __str__(self) -> str:
        lines = [
            f"  {op}, {counted(count, 'call')}, first at {self._places[op, why]}: {why}"
            for (op, why), count in list(self.counts.items())
        ]
        heading = "exact() let these ops through, so the bits may differ on another machine:"
        return "\n".join([heading, *lines])


_open: list[_InexactOps] = []
