"""The threads and processes beside a block, which it may not cover."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any

# Modules whose threads run no op.
_IDLE = ("IPython", "ipykernel", "multiprocessing.queues", "samebits", "tqdm")
_NOT_STARTED_BY_PYTHON = (threading._MainThread, threading._DummyThread)  # type: ignore[attr-defined]

_listeners: list[Callable[[BaseProcess], None]] = []


def _target_of(worker: Any) -> Any:
    return getattr(worker, "_target", None) or type(worker)


def _module_of(worker: Any) -> str:
    return str(getattr(_target_of(worker), "__module__", ""))


def work_of(process: BaseProcess) -> str:
    target = _target_of(process)
    return str(getattr(target, "__qualname__", type(target).__name__))


def serves_a_loader(process: BaseProcess) -> bool:
    return _module_of(process).startswith("torch.utils.data")


def other_threads(covered: tuple[str, ...] = ()) -> list[threading.Thread]:
    """Those that could run an op, but for the threads of the `covered` modules."""
    return [
        thread
        for thread in threading.enumerate()
        if thread is not threading.current_thread()
        and not isinstance(thread, _NOT_STARTED_BY_PYTHON)
        and not _module_of(thread).startswith(_IDLE + covered)
    ]


@contextmanager
def telling_of_deaths(listener: Callable[[str], None]) -> Iterator[None]:
    """Pass it the name of each exception that ends a thread, which leaves the exit status at 0."""
    earlier, is_open = threading.excepthook, True

    def hook(death: Any) -> None:
        earlier(death)
        if is_open and death.exc_type is not SystemExit:
            listener(death.exc_type.__name__)

    threading.excepthook = hook
    try:
        yield
    finally:
        is_open = False
        if threading.excepthook is hook:
            threading.excepthook = earlier


@contextmanager
def telling_of_processes(listener: Callable[[BaseProcess], None]) -> Iterator[None]:
    """Pass it each process that `multiprocessing` is about to start."""
    _watch_processes()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@functools.cache
def _watch_processes() -> None:
    """The wrapper stays for good, since others may wrap it in turn."""
    start = BaseProcess.start

    @functools.wraps(start)
    def start_told(process: BaseProcess) -> None:
        for listener in list(_listeners):
            listener(process)
        start(process)

    BaseProcess.start = start_told  # type: ignore[method-assign, assignment]
