"""Extends `exact()` to executors, scripts and child processes, or warns where it cannot."""

import functools
import sys
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeAlias

import torch

from samebits.verify.common.escaping import printable
from samebits.verify.common.patching import wrap
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge.allowance import Allowance
from samebits.verify.pytorch.bridge.shortcuts import adam, layers
from samebits.verify.pytorch.dispatch import callers, interception, switches
from samebits.verify.pytorch.dispatch.interception import Block, is_exact
from samebits.verify.pytorch.monitoring import children
from samebits.verify.pytorch.monitoring.children import ChildJob

_RANGES_KEPT = 1024

_Entry: TypeAlias = Callable[..., AbstractContextManager[None]]

# For each `exact` block: how to enter one with the same options.
_entries: weakref.WeakKeyDictionary[Block, _Entry] = weakref.WeakKeyDictionary()
_local = threading.local()
_warned: dict[Any, Any] = {}


def _warn(message: str) -> None:
    text = printable(f"exact(): {message}")
    warnings.warn_explicit(text, UserWarning, *callers.nearest(), registry=_warned)


@contextmanager
def guarded(block: Block, allow_inexact: Allowance, exact: _Entry) -> Iterator[None]:
    _install()
    _entries[block] = functools.partial(exact, allow_inexact=allow_inexact)
    # A block in another thread is meant for that thread alone.
    is_monitor = not is_exact() and threading.current_thread() is threading.main_thread()
    if is_monitor:
        block.outside = _warn_of_thread
    job, first = ChildJob("exact", {"allow_inexact": allow_inexact}), internals.next_node_number()
    monitor = children.for_block(job, lambda: block in interception.open_blocks(), is_monitor)
    try:
        with (
            switches.NO_LAYER_KERNELS.held(),
            # Compiled and fused code would compute without dispatching a single op.
            switches.EAGER.held(),
            switches.UNOPTIMIZED_SCRIPTS.held(),
            layers.WHOLE_LAYERS.held(),
        ):
            yield
    finally:
        _node_ranges().append(range(first, internals.next_node_number()))
        if not monitor.is_whole:  # Otherwise `samebits run` reports them.
            for text in monitor.close().unseen:
                _warn(f"{text}. Any PyTorch op that it ran is not exact.")


def _node_ranges() -> deque[range]:
    """The numbers that autograd gave this thread's nodes in its past blocks."""
    spans: deque[range] = _local.__dict__.setdefault("spans", deque(maxlen=_RANGES_KEPT))
    return spans


def _warn_of_thread() -> None:
    _warn(
        f"the thread {threading.current_thread().name!r} was started before the block, so its "
        "PyTorch ops are not exact. Start it within the block, or enter exact() in it."
    )


@functools.cache
def _install() -> None:
    wrap(ThreadPoolExecutor, "submit", _submit)
    internals.wrap_backward(_run_backward)
    adam.install()
    for kind in (torch.jit.ScriptFunction, torch.ScriptMethod):
        wrap(kind, "__call__", _call_script)
    capability = torch.backends.cpu.get_cpu_capability
    wrap(torch.backends.cpu, "get_cpu_capability", _capability)
    torch.backends.cpu.get_cpu_capability.__prepare_scriptable__ = lambda: capability


def _capability(original: Callable[[], str]) -> str:
    """torchvision resizes bytes through floats, unless this says that the processor is modern."""
    caller = sys._getframe(2).f_globals.get("__name__", "")
    return "AVX2" if is_exact() and caller.startswith("torchvision.") else original()


def _submit(
    original: Any, executor: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Run the task in a block of its own, since the executor's threads may be older than ours."""
    if blocks := [block for block in interception.open_blocks() if block in _entries]:
        function = functools.partial(_exactly, _entries[blocks[-1]], function)
    return original(executor, function, *args, **kwargs)


def _exactly(enter: _Entry, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with enter():
        return function(*args, **kwargs)


def _call_script(original: Any, script: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Drop the script's plan, in which stock PyTorch may have folded constants before the block."""
    if is_exact():
        with suppress(RuntimeError):  # A method of a C++ class has no plan.
            internals.flush_script_cache(script)
    return original(script, *args, **kwargs)


def _run_backward(original: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
    numbers = [internals.node_number(r.grad_fn) for r in roots if getattr(r, "grad_fn", None)]
    if not is_exact() and any(n in span for n in numbers for span in _node_ranges()):
        _warn("backward() runs outside the block of its forward pass, so it is not exact.")
    return original(roots, *args, **kwargs)
