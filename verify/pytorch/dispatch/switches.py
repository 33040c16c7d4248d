"""Settings of PyTorch that hold while any block needs them, in whatever order the blocks end."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch

from samebits.verify.common import patching
from samebits.verify.pytorch import internals


class SharedContext:
    """A context that its first holder enters and its last holder leaves."""

    def __init__(self, context: Callable[[], AbstractContextManager[object]]) -> None:
        self._context, self._stack = context, ExitStack()
        self._lock, self._holders = threading.Lock(), 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._stack.enter_context(self._context())
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._stack.close()


@contextmanager
def _forced_eager() -> Iterator[None]:
    """Under a dispatch mode Dynamo runs eagerly anyway, but it would raise for `fullgraph=True`.

    It takes seconds to import, so the stance waits until something else imports it.
    """

    def force() -> None:
        if is_held:
            stance.enter_context(torch.compiler.set_stance("force_eager"))

    with ExitStack() as stance:
        is_held = True
        try:
            patching.after_import(internals.COMPILER, force)
            yield
        finally:
            is_held = False


EAGER = SharedContext(_forced_eager)


@contextmanager
def _without_layer_kernels() -> Iterator[None]:
    """Turn off the whole-layer kernels that PyTorch chooses by what the machine supports."""
    accessors = [
        (internals.is_mkldnn_enabled, internals.set_mkldnn_enabled),
        (internals.is_nnpack_enabled, internals.set_nnpack_enabled),
        (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled),
    ]
    with ExitStack() as restoring:
        for read, write in accessors:
            restoring.callback(write, read())
            write(False)
        yield


NO_LAYER_KERNELS = SharedContext(_without_layer_kernels)


class _Unoptimized(threading.local):
    """Each thread has its own, since TorchScript's switch is per thread."""

    def __init__(self) -> None:
        self.held = SharedContext(lambda: torch.jit.optimized_execution(False)).held


UNOPTIMIZED_SCRIPTS = _Unoptimized()
