"""The one dispatch mode behind `exact`, `record` and `audit`.

They share it so that they nest in any order: those that watch see the ops that PyTorch issued, and
the one that computes stands below them, in the place of PyTorch's kernels.
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

Overload: TypeAlias = Any  # Such as torch.ops.aten.add.Tensor.
Proceed: TypeAlias = Callable[[Overload, tuple[Any, ...], dict[str, Any]], Any]
# A handler's own torch calls run on stock PyTorch, unseen by any handler.
Handler: TypeAlias = Callable[[Proceed, Overload, tuple[Any, ...], dict[str, Any]], Any]

_PLAIN = torch.Tensor.__torch_dispatch__
_KEYS, _exclude = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard


@dataclass(eq=False)
class Block:
    """One `with` block's part in the mode."""

    handle: Handler
    in_threads: Handler  # For the ops of threads that are started within the block.
    computes: bool = False  # If not, it only watches, and is closed in a forked child.
    is_open: bool = True


def stock(op: Overload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return op(*args, **kwargs)


def _link(block: Block, handle: Handler, below: Proceed) -> Proceed:
    def proceed(op: Overload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A thread may outlive the block that started it.
        return handle(below, op, args, kwargs) if block.is_open else below(op, args, kwargs)

    return proceed


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, inherited: tuple[Block, ...] = ()) -> None:
        super().__init__()
        self._inherited = inherited
        self.arrange(inherited)

    def arrange(self, blocks: tuple[Block, ...]) -> None:
        """Of several blocks that compute, the innermost does."""
        self.blocks = blocks
        computing = [block for block in blocks if block.computes][-1:]
        self._first: Proceed = stock
        for block in computing + [block for block in blocks if not block.computes]:
            handle = block.in_threads if block in self._inherited else block.handle
            self._first = _link(block, handle, self._first)

    def __torch_dispatch__(
        self, op: Overload, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if any(kind.__torch_dispatch__ is not _PLAIN for kind in types):
            return NotImplemented  # The subclass takes the op apart, and the parts come back here.
        # Under a mode, the ops that a kernel calls in turn would ignore lazy conjugation and
        # negation. Then `linalg.pinv` of a complex matrix, for one, is plainly wrong.
        with _exclude(_KEYS.Conjugate, False), _exclude(_KEYS.Negative, False):
            result = self._first(op, args, kwargs or {})
        if _is_foreach_in_place(op):
            torch.autograd.graph.increment_version(args[0])
        return result


@functools.cache
def _is_foreach_in_place(op: Overload) -> bool:
    """These leave it to their parts to tell autograd of the change, and under a mode none does."""
    name: str = op.overloadpacket.__name__
    return name.startswith("_foreach_") and name.endswith("_")


_here = threading.local()
_blocks: weakref.WeakSet[Block] = weakref.WeakSet()


def open_blocks() -> tuple[Block, ...]:
    """Those that cover this thread, the outermost first."""
    mode = getattr(_here, "mode", None)
    return tuple([block for block in mode.blocks if block.is_open]) if mode else ()


@contextmanager
def _entered(mode: _Mode) -> Iterator[None]:
    _here.mode = mode
    try:
        # `with mode` also saves and restores flags that all threads share.
        with mode if threading.current_thread() is threading.main_thread() else _pushed(mode):
            yield
    finally:
        _here.mode = None


@contextmanager
def _pushed(mode: _Mode) -> Iterator[None]:
    _push_mode(mode)
    try:
        yield
    finally:
        _pop_mode()


@contextmanager
def intercepting(block: Block) -> Iterator[None]:
    _follow_threads()
    _blocks.add(block)
    with ExitStack() as stack:
        if getattr(_here, "mode", None) is None:
            stack.enter_context(_entered(_Mode()))
        mode = _here.mode
        mode.arrange((*mode.blocks, block))
        try:
            yield
        finally:
            block.is_open = False
            mode.arrange(tuple([other for other in mode.blocks if other is not block]))


@functools.cache
def _follow_threads() -> None:
    """A dispatch mode belongs to one thread, so `Thread.start` hands it on.

    The wrapper stays for good, since others may wrap it in turn. Outside a block it does nothing.
    """
    start = threading.Thread.start

    @functools.wraps(start)
    def start_covered(thread: threading.Thread) -> None:
        if (blocks := open_blocks()) and thread.name != "samebits":
            thread.run = _covered(thread, blocks)  # type: ignore[method-assign]
        start(thread)

    threading.Thread.start = start_covered  # type: ignore[method-assign, assignment]


def _covered(thread: threading.Thread, blocks: tuple[Block, ...]) -> Callable[[], None]:
    run = thread.run

    def run_covered() -> None:
        try:
            with _entered(_Mode(blocks)):
                run()
        finally:
            del thread.run

    return run_covered


def _stop_watching() -> None:
    for block in _blocks:
        block.is_open &= block.computes


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_watching)
