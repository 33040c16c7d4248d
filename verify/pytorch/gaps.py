"""What a recorded run does that its trace cannot cover. Each is warned of once, by name."""

import functools
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from samebits.verify.pytorch import callers
from samebits.verify.pytorch.positions import frames
from samebits.verify.traces.events import OTHER_PROCESS, THREAD_DIED

_MOST = 100
_DYNAMO = os.path.join("torch", "_dynamo", "eval_frame.py")  # noqa: PTH118
# Under any dispatch mode, PyTorch takes formulas for these that round in another way.
_OTHER_GRADIENTS = {
    **dict.fromkeys(("ProdBackward0", "ProdBackward1"), "the gradient of prod"),
    "CumprodBackward0": "the gradient of cumprod",
}
# For these it also finds the vectors. We cannot tell that from a call of svd or eigh.
_OTHER_VALUES = {
    "_linalg_svd": "svdvals and the norms built on it (but not svd)",
    "_linalg_eigh": "eigvalsh (but not eigh)",
}
# Packages whose threads run no op. The last is that of the main thread, and of foreign ones.
_IDLE = {"IPython", "ipykernel", "multiprocessing", "samebits", "tqdm", "threading"}
_open: list["Gaps"] = []


class RecordWarning(UserWarning):
    pass


class Gaps:
    def __init__(self, found: list[str]) -> None:
        self._found, self._process = found, os.getpid()

    @contextmanager
    def watching(self) -> Iterator[None]:
        _watch_processes()
        for thread in threading.enumerate():
            package = _module_of(thread).partition(".")[0]
            if thread is not threading.current_thread() and package not in _IDLE:
                self.add(f"the thread {thread.name!r} was started before, and is not recorded")
        _open.append(self)
        try:
            with self._watching_deaths():
                yield
        finally:
            _open.remove(self)

    @contextmanager
    def _watching_deaths(self) -> Iterator[None]:
        """A thread that crashes leaves the exit status at 0."""
        earlier = threading.excepthook

        def hook(death: Any) -> None:
            earlier(death)
            if death.exc_type is not SystemExit and self in _open:
                self.add(f"a thread {THREAD_DIED} {death.exc_type.__name__}")

        threading.excepthook = hook
        try:
            yield
        finally:
            if threading.excepthook is hook:
                threading.excepthook = earlier

    def add(self, text: str) -> None:
        if text not in self._found and len(self._found) < _MOST and os.getpid() == self._process:
            self._found.append(text)
            line = next(filter(None, callers.lines()), callers.Line("samebits", 0))
            warnings.warn_explicit(f"record: {text}", RecordWarning, *line)

    def look_for_compiling(self) -> None:
        for frame in frames():
            code = frame.f_code
            if code.co_name == "compile_wrapper" and code.co_filename.endswith(_DYNAMO):
                self.add("torch.compile is off while recording, so these are eager mode's bits")

    def look_for_other_formulas(self, op: str, tensors: list[Any]) -> None:
        if (node := torch._C._current_autograd_node()) is not None:
            changed = _OTHER_GRADIENTS.get(node.name())
        else:
            changed = None if tensors and tensors[0].requires_grad else _OTHER_VALUES.get(op)
        if changed:
            self.add(f"while recording, PyTorch rounds {changed} in another way")

    def add_thread(self, thread: threading.Thread) -> None:
        if thread.daemon:
            self.add(f"the ops of the daemon thread {thread.name!r} are not recorded")
        else:
            self.add(
                f"the ops of the thread {thread.name!r} are recorded only as one sum, at the end"
            )


def _target_of(worker: Any) -> Any:
    return getattr(worker, "_target", None) or type(worker)


def _module_of(worker: Any) -> str:
    return str(getattr(_target_of(worker), "__module__", ""))


def _started(process: Any) -> None:
    target = _target_of(process)
    if _module_of(process).startswith("torch.utils.data"):
        text = "the ops of DataLoader workers are not recorded; their batches are, as inputs"
    else:
        name = getattr(target, "__qualname__", type(target).__name__)
        text = f"{OTHER_PROCESS} that runs {name} are not recorded"
    for gaps in list(_open):
        gaps.add(text)


@functools.cache
def _watch_processes() -> None:
    """The wrapper stays for good, since others may wrap it in turn."""
    start = BaseProcess.start

    @functools.wraps(start)
    def start_noted(process: BaseProcess) -> None:
        _started(process)
        start(process)

    BaseProcess.start = start_noted  # type: ignore[method-assign, assignment]
