"""Our thread pool.

Numba's parallel layers hang after a fork, abort under two calling threads, or reset PyTorch's
thread count. Kernels release the GIL, so plain threads serve.
"""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

import numpy as np

# Waking a thread takes tens of microseconds, so a smaller share is not worth handing over.
MIN_SHARE_NANOSECONDS = 100_000
# Goes up whenever the pool wants back the threads that it has lent. Compiled code watches it.
RECALLS = np.zeros(1, np.int64)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worthwhile(threads: int, nanoseconds: int) -> int:
    """How many of `threads` to use for work that takes one thread about that long."""
    shares = nanoseconds // MIN_SHARE_NANOSECONDS
    return threads if shares > threads else shares or 1


class Share:
    """Part of a job. Whoever claims it first runs it, so a caller never waits on a busy pool."""

    def __init__(self, work: Callable[[int, int], None], start: int, stop: int) -> None:
        self._unclaimed = [(work, start, stop)]
        self._running = threading.Lock()
        self.error: Exception | None = None

    def run(self) -> None:
        """Run the share, or wait for the thread that has it."""
        with self._running:
            if self._unclaimed:
                work, start, stop = self._unclaimed.pop()
                try:
                    work(start, stop)
                except Exception as error:
                    self.error = error

    @property
    def is_over(self) -> bool:
        return not self._unclaimed and not self._running.locked()

    def cancel(self) -> None:
        with self._running:
            self._unclaimed.clear()


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.queue: SimpleQueue[Share] = SimpleQueue()
        self._size = 0
        self._growing = threading.Lock()

    def grow(self, size: int) -> bool:
        with self._growing:
            while self._size < size:
                try:
                    threading.Thread(target=self._serve, name="samebits", daemon=True).start()
                except RuntimeError:  # No thread to be had: callers run their own shares.
                    return False
                self._size += 1
        return True

    def _serve(self) -> None:
        while True:
            self.queue.get().run()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def lend(work: Callable[[], None], number: int) -> Share:
    """Have a thread run `work`, with `number` in all. It must end soon after `RECALLS` changes."""
    share = Share(lambda *_: work(), 0, 0)
    if _pool.grow(number):
        _pool.queue.put(share)
    return share


def split(work: Callable[[int, int], None], count: int, threads: int) -> None:
    """Call `work(start, stop)` on up to `threads` even ranges that cover `range(count)`."""
    parts = min(threads, count)
    if parts <= 1:
        work(0, count)
        return
    RECALLS[0] += 1
    shares = [Share(work, count * i // parts, count * (i + 1) // parts) for i in range(parts)]
    _pool.grow(parts - 1)
    try:
        for share in shares[1:]:
            _pool.queue.put(share)
        for share in shares:
            share.run()
    finally:
        for share in shares:  # After Ctrl-C, no thread goes on writing to the caller's arrays.
            share.cancel()
    for share in shares:
        if share.error is not None:
            raise share.error
