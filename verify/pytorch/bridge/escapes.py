"""The ways in which work could leave an `exact()` block: each is covered, or warned of by name."""

import functools
import multiprocessing.process
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from samebits.verify.pytorch import callers, concurrency, interception
from samebits.verify.pytorch.bridge.mode import exact

_SPANS_KEPT = 1024

_allows_inexact: ContextVar[bool] = ContextVar("samebits.allows_inexact", default=False)
_here = threading.local()
_warned: dict[Any, Any] = {}


def _is_exact() -> bool:
    return any(block.computes for block in interception.open_blocks())


def _warn(message: str) -> None:
    warnings.warn_explicit(f"exact(): {message}", UserWarning, *callers.nearest(), registry=_warned)


@contextmanager
def guarded(allow_inexact: bool) -> Iterator[None]:
    _install()
    is_outermost = not _is_exact()
    if is_outermost:
        _warn_of_running_work()
    token, first = _allows_inexact.set(allow_inexact), torch.autograd._get_sequence_nr()
    try:
        # Compiled and fused code would compute without dispatching a single op.
        with _eager(), torch.jit.optimized_execution(False):
            yield
    finally:
        _allows_inexact.reset(token)
        if is_outermost:
            _spans().append(range(first, torch.autograd._get_sequence_nr()))


@contextmanager
def _eager() -> Iterator[None]:
    """Dynamo skips code under a dispatch mode anyway, but raises if told `fullgraph=True`."""
    from torch._dynamo import eval_frame

    if eval_frame._stance.stance == "force_eager":
        yield
        return
    with torch.compiler.set_stance("force_eager"):
        yield


def _spans() -> deque[range]:
    """The numbers that autograd gave this thread's nodes in its past blocks."""
    spans: deque[range] = _here.__dict__.setdefault("spans", deque(maxlen=_SPANS_KEPT))
    return spans


def _warn_of_running_work() -> None:
    """Only the main thread looks: a block in another is meant for that thread alone."""
    if threading.current_thread() is not threading.main_thread():
        return
    for process in multiprocessing.active_children():
        _warn(
            f"the process {process.name!r} was started before the block, so any PyTorch op that it "
            "runs is not exact. Start it, or the DataLoader that it serves, within the block."
        )
    for thread in concurrency.other_threads(covered=("concurrent",)):  # See `_submit`.
        _warn(
            f"the thread {thread.name!r} was started before the block, so any PyTorch op that "
            "it runs is not exact. Start it within the block, or enter exact() in it."
        )


class _Exactly:
    """A function that enters `exact()` wherever it is called. It can be pickled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._allow_inexact = function, _allows_inexact.get()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with exact(allow_inexact=self._allow_inexact):
            return self._function(*args, **kwargs)


@functools.cache
def _install() -> None:
    """The wrappers stay for good, since others may wrap them in turn."""
    _wrap(ThreadPoolExecutor, "submit", _submit)
    _wrap(multiprocessing.process.BaseProcess, "start", _start)
    _wrap(torch.autograd, "_engine_run_backward", _run_backward)
    for kind in (torch.jit.ScriptFunction, torch.ScriptMethod):
        _wrap(kind, "__call__", _call_script)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    usual = getattr(owner, name)

    @functools.wraps(usual)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(usual, *args, **kwargs)

    setattr(owner, name, wrapped)


def _submit(usual: Any, executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The executor's threads may be older than the block."""
    return usual(executor, _Exactly(function) if _is_exact() else function, *args, **kwargs)


def _start(usual: Any, process: Any) -> None:
    """A forked child has its parent's mode already, but a spawned one starts afresh."""
    method = getattr(process, "_start_method", None) or multiprocessing.get_start_method(True)
    if _is_exact() and (method or multiprocessing.get_all_start_methods()[0]) != "fork":
        if process._target is None:
            _warn(f"the process {process.name!r} has no target to cover: enter exact() in its run.")
        else:
            process._target = _Exactly(process._target)
    usual(process)


def _call_script(usual: Any, script: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its plan may date from before the block, with constants folded by stock PyTorch."""
    if _is_exact():
        script._debug_flush_compilation_cache()
    return usual(script, *args, **kwargs)


def _run_backward(usual: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
    nodes = [root.grad_fn for root in roots if getattr(root, "grad_fn", None)]
    if not _is_exact() and any(n._sequence_nr() in span for n in nodes for span in _spans()):
        _warn("backward() runs outside the block of its forward pass, so it is not exact.")
    return usual(roots, *args, **kwargs)
