"""What a recorded run does that its trace cannot cover. Each is warned of once, by name."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from samebits.verify.pytorch import callers, concurrency
from samebits.verify.traces.events import OTHER_PROCESS, THREAD_DIED

_MOST = 100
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


class RecordWarning(UserWarning):
    pass


class Gaps:
    def __init__(self, found: list[str]) -> None:
        self._found, self._process = found, os.getpid()

    @contextmanager
    def watching(self) -> Iterator[None]:
        for thread in concurrency.other_threads():
            self.add(f"the thread {thread.name!r} was started before, and is not recorded")
        with (
            concurrency.telling_of_processes(self._add_process),
            concurrency.telling_of_deaths(lambda kind: self.add(f"a thread {THREAD_DIED} {kind}")),
        ):
            yield

    def add(self, text: str) -> None:
        if text not in self._found and len(self._found) < _MOST and os.getpid() == self._process:
            self._found.append(text)
            warnings.warn_explicit(f"record: {text}", RecordWarning, *callers.nearest())

    def look_for_compiling(self) -> None:
        if callers.is_compiled():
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

    def _add_process(self, process: BaseProcess) -> None:
        if concurrency.serves_a_loader(process):
            self.add("the ops of DataLoader workers are not recorded; their batches are, as inputs")
        else:
            self.add(f"{OTHER_PROCESS} that runs {concurrency.work_of(process)} are not recorded")
