"""The one dispatch mode behind `exact`, `record` and `audit`.

They share it so that they nest in any order. Blocks that only watch see the ops as PyTorch issued
them, and the block that computes comes after those, in the place of PyTorch's kernels.
"""

import _thread
import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from samebits.verify.common import patching
from samebits.verify.common.children import worker_code
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge.refusals import NotExactError
from samebits.verify.pytorch.dispatch import callers, higher_order, interrupts
from samebits.verify.pytorch.dispatch.roles import computes
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload, Proceed
from samebits.verify.pytorch.internals import CONJUGATE, NEGATIVE, set_key_excluded

# A handler gets each call of an op, and the function that passes it on. The handler's own torch
# calls run on stock PyTorch, unseen by any handler.
Handler: TypeAlias = Callable[[Proceed, Overload, Args, Keywords], Any]

_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_TRACING = (
    "the graph would hold the reference's results as constants. "
    'Trace with fake tensors, as make_fx(tracing_mode="fake") does, or before the block.'
)


@dataclass(eq=False)
class Block:
    """One `with` block, such as `exact()` or `record()`, and how it handles ops."""

    handle: Handler
    in_threads: Handler  # For the ops of threads that are started within the block.
    computes: bool = False  # Otherwise it only watches, and is closed in a forked child.
    is_lenient: bool = False  # It lets some ops run on stock PyTorch, perhaps on another device.
    is_open: bool = True
    # Called once in each thread that runs ops and that the block does not cover.
    outside: Callable[[], None] | None = None
    threads_outside: set[int] = field(default_factory=set)
    job: str = ""  # "exact", "record" or "audit", if it is one of those.
    process: int = field(default_factory=os.getpid)
    # The threads that were started within a `record` or `audit` block.
    threads: dict[threading.Thread, worker_code.Work] = field(default_factory=dict)


def stock(op: Overload, args: Args, kwargs: Keywords) -> Any:
    """Run the op on PyTorch's own kernel."""
    return op(*args, **kwargs)


def _link(block: Block, handle: Handler, below: Proceed) -> Proceed:
    def proceed(op: Overload, args: Args, kwargs: Keywords) -> Any:
        # A thread may outlive the block that started it.
        return handle(below, op, args, kwargs) if block.is_open else below(op, args, kwargs)

    return proceed


class _Mode(internals.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, inherited: tuple[Block, ...] = ()) -> None:
        super().__init__()
        self._inherited = inherited
        self.arrange(inherited)

    def arrange(self, blocks: tuple[Block, ...]) -> None:
        """Chain the blocks' handlers. Of several blocks that compute, only the innermost does."""
        self.blocks = blocks
        computing = [block for block in blocks if block.computes][-1:]
        self._first: Proceed = stock
        for block in computing + [block for block in blocks if not block.computes]:
            handle = block.in_threads if block in self._inherited else block.handle
            self._first = _link(block, handle, self._first)

    def __torch_dispatch__(
        self, op: Overload, types: Any, args: Args = (), kwargs: Keywords | None = None
    ) -> Any:
        if internals.mode_count():
            if internals.mode_in_slot(internals.FAKE_SLOT):  # No tensor has values.
                return op(*args, **kwargs or {})
            if internals.mode_in_slot(internals.TRACING_SLOT) and is_exact():
                raise NotExactError(f"exact() cannot trace {op} at {callers.place()}: {_TRACING}")
        if type(op) is not Overload and isinstance(op, internals.HigherOrderOperator):
            return _unknown_higher_order(op, args, kwargs or {})
        if types and any(kind.__torch_dispatch__ is not _PLAIN_DISPATCH for kind in types):
            return NotImplemented  # The subclass takes the op apart, and the parts come back here.
        for block in _monitors:
            if block not in self.blocks and block not in open_blocks():
                _report_outside(block, op)
        # Under a mode, the ops that a kernel calls in turn would ignore lazy conjugation and
        # negation. Then `linalg.pinv` of a complex matrix, for one, is plainly wrong.
        with set_key_excluded(CONJUGATE, False), set_key_excluded(NEGATIVE, False):
            result = self._first(op, args, kwargs or {})
        if _is_foreach_in_place(op):
            torch.autograd.graph.increment_version(args[0])
        return result


class Redirect(internals.DispatchMode):
    """Sends the ops that a composite op calls to one function, so that no block sees them."""

    def __init__(self, run: Proceed) -> None:
        super().__init__()
        self._run = run

    def __torch_dispatch__(
        self, op: Overload, types: Any, args: Args = (), kwargs: Keywords | None = None
    ) -> Any:
        return self._run(op, args, kwargs or {})


def _unknown_higher_order(op: internals.HigherOrderOperator, args: Args, kwargs: Keywords) -> Any:
    if not open_blocks():
        return op(*args, **kwargs)
    raise (NotExactError if is_exact() else NotImplementedError)(
        f"samebits cannot see the work of the higher-order op {op.name()} at {callers.place()}. "
        "Call it outside exact(), record() and audit()."
    )


def _dispatch_higher_order(
    original: Callable[..., Any],
    op: internals.HigherOrderOperator,
    key: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    is_real = open_blocks() and not internals.mode_in_slot(internals.FAKE_SLOT)
    if is_real and (plain := higher_order.plain_form(op, key)):
        return plain(*args, **kwargs)
    return original(op, key, *args, **kwargs)


@functools.cache
def _is_foreach_in_place(op: Overload) -> bool:
    """These ops rely on their parts to bump version counters, and under a mode none does."""
    name: str = op.overloadpacket.__name__
    return op.namespace == "aten" and name.startswith("_foreach_") and name.endswith("_")


_local = threading.local()
_blocks: list[Block] = []  # The open blocks of all threads.
_monitors: tuple[Block, ...] = ()  # The open blocks that have an `outside` callback.
_lock = threading.RLock()


def open_blocks() -> tuple[Block, ...]:
    """The blocks that cover this thread, the outermost first."""
    mode = getattr(_local, "mode", None)
    return tuple([block for block in mode.blocks if block.is_open]) if mode else ()


def is_exact() -> bool:
    """Whether the reference computes this thread's ops."""
    return any(block.computes for block in open_blocks())


def is_unobserved() -> bool:
    """Whether `exact` is open, and no other block or dispatch mode sees this thread's ops."""
    if {block.job for block in open_blocks()} != {"exact"}:
        return False
    return internals.mode_count() == 1 and internals.innermost_mode() is _local.mode


@contextmanager
def unwatched() -> Iterator[None]:
    """Hide this thread's ops from the blocks that only watch."""
    if (mode := getattr(_local, "mode", None)) is None:
        yield
        return
    blocks = mode.blocks
    mode.arrange(tuple([block for block in blocks if block.computes]))
    try:
        yield
    finally:
        mode.arrange(blocks)


@contextmanager
def _entered(mode: _Mode) -> Iterator[None]:
    _local.mode = mode
    try:
        # `with mode` also saves and restores flags that all threads share.
        with mode if threading.current_thread() is threading.main_thread() else pushed(mode):
            yield
    finally:
        _local.mode = None


@contextmanager
def pushed(mode: internals.DispatchMode) -> Iterator[None]:
    internals.push_mode(mode)
    try:
        yield
    finally:
        internals.pop_mode()


@contextmanager
def intercepting(block: Block) -> Iterator[None]:
    """Send this thread's ops to the block. Blocks may end in any order."""
    _install()
    if getattr(_local, "mode", None) is None:
        _local.entry = ExitStack()
        _local.entry.enter_context(_entered(_Mode()))
    mode = _local.mode
    mode.arrange((*mode.blocks, block))
    _blocks.append(block)
    try:
        _update_monitors()
        yield
    finally:
        block.is_open = False
        _blocks.remove(block)
        mode.arrange(tuple([other for other in mode.blocks if other is not block]))
        if not mode.blocks:
            _local.entry.close()
        _update_monitors()
        _update_probe()


def _update_monitors() -> None:
    global _monitors
    with _lock:
        had_any = bool(_monitors)
        _monitors = tuple([block for block in list(_blocks) if block.is_open and block.outside])
        if had_any != bool(_monitors):
            interrupts.call_in_others(_update_probe)


def _report_outside(block: Block, op: Overload | None) -> None:
    """Tell a block of an op in a thread that it does not cover. None stands for unknown ops.

    The main thread, and a thread with such a block of its own, are doing unrelated work.
    """
    thread = threading.get_ident()
    if thread in block.threads_outside or thread == threading.main_thread().ident:
        return
    has_its_own = any(other.job == block.job for other in open_blocks())
    if block.outside and not has_its_own and (op is None or computes(op)):
        block.threads_outside.add(thread)
        block.outside()


class _Probe:
    """A mode with no block, which reports the ops of an uncovered thread to the monitors.

    The mode stays for as long as this object does, which is at most until the thread ends.
    """

    def __init__(self) -> None:
        self._mode, self._thread = _Mode(), threading.get_ident()
        internals.push_mode(self._mode)

    def __del__(self, current_thread: Callable[[], int] = threading.get_ident) -> None:
        if current_thread() == self._thread and internals.innermost_mode() is self._mode:
            internals.pop_mode()


def _update_probe() -> None:
    """Give this thread a probe if it needs one, and take away one that it does not need."""
    if getattr(_local, "mode", None) or threading.get_ident() == threading.main_thread().ident:
        return
    if not _monitors:
        _local.probe = None
    elif getattr(_local, "probe", None) is None:
        if internals.innermost_mode() is None and internals.running_node() is None:
            _local.probe = _Probe()
        else:  # A mode pushed now would be popped in the place of another, or undone by autograd.
            for block in _monitors:
                _report_outside(block, None)


@functools.cache
def _install() -> None:
    patching.wrap(internals.HigherOrderOperator, "dispatch", _dispatch_higher_order)
    # New threads inherit the open blocks, since a dispatch mode belongs to one thread.
    patching.wrap(threading.Thread, "start", _start)
    for name in ("start_new_thread", "start_new"):
        patching.wrap(_thread, name, _start_raw)


def _start(original: Callable[..., None], thread: threading.Thread) -> None:
    if (open_blocks() or _monitors) and thread.name != "samebits":
        for block in open_blocks():
            if block.job and not block.computes:
                block.threads[thread] = worker_code.work_of(thread)
        run = _covered(thread.run, open_blocks())

        def run_once() -> None:
            try:
                run()
            finally:
                del thread.run

        thread.run = run_once  # type: ignore[method-assign]
    original(thread)


def _start_raw(original: Callable[..., int], function: Callable[..., Any], *arguments: Any) -> int:
    is_threading = isinstance(getattr(function, "__self__", None), threading.Thread)
    if (open_blocks() or _monitors) and not is_threading:
        function = _covered(function, open_blocks())
    return original(function, *arguments)


def _covered(function: Callable[..., Any], blocks: tuple[Block, ...]) -> Callable[..., Any]:
    def run_covered(*args: Any, **kwargs: Any) -> Any:
        if not blocks:
            _update_probe()
            return function(*args, **kwargs)
        with _entered(_Mode(blocks)):
            return function(*args, **kwargs)

    return run_covered


def _stop_watching() -> None:
    """Close the watching blocks in a forked child, which must write none of its parent's files."""
    global _lock, _monitors
    for block in _blocks:
        if block.process != os.getpid():
            block.is_open &= block.computes
            block.outside = None
    _lock, _monitors = threading.RLock(), tuple([b for b in _blocks if b.outside])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_watching)
