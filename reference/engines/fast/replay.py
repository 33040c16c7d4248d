"""An engine that records its kernel calls, so that one compiled call can replay them all.

Its results hold no values until `play` is called. So the recorded code must never look at a value
or copy an array: between two primitives there may be views and nothing else. The arrays stay where
they are, and a caller writes new inputs into them before each `play`.
"""

from typing import NoReturn

import numpy as np

from samebits.reference.dtypes import INT64
from samebits.reference.engines.base import SIGNATURES
from samebits.reference.engines.fast import loops
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native import parallel
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Longs, address, as_words, unnested
from samebits.reference.native.parallel import call_with, trampoline

_HEADER = 4  # A call starts with its kernel, two arguments, and the count of its other arguments.
_WORK_QUEUE = -1  # A placeholder for the work queue's address, which changes in a forked child.
# It multiplies the estimate of time that decides how many threads to use. It is higher than usual,
# since no Python runs between one kernel and the next.
_POLLING_GAIN = 16


@Kernel
def make_calls(count: int, calls: Longs, queue: int, scratch: Longs) -> None:
    for _ in range(count):
        first = queue if calls[1] == _WORK_QUEUE else calls[1]
        call_with(calls[0], first, calls[2], calls + _HEADER, calls[3], scratch)
        calls = calls + (_HEADER + calls[3])


class Replay(FastEngine):
    def __init__(self, threads: int) -> None:
        super().__init__(threads if parallel.IS_AVAILABLE else 1)
        self._calls: list[int] = []
        self._table = np.empty(0, INT64)
        self._count, self._most_threads = 0, 1
        self._kept: list[object] = []  # Keeps alive all that the calls point to.

    def _words(self, arguments: tuple[object, ...]) -> Array:
        flat = unnested(arguments)
        self._kept += arguments, flat
        return as_words(flat)

    def _record(self, kernel: Kernel, *arguments: object) -> None:
        first, second, *others = self._words(arguments).tolist()
        others = others or [0]  # `call_with` reads at least one word.
        self._calls += kernel.code.address, first, second, len(others), *others
        self._count += 1

    def split_range(
        self,
        kernel: Kernel,
        length: int,
        threads: int,
        *arguments: object,
        piece: int = 0,
        scratch: int = 0,
    ) -> None:
        """Record what `parallel.split_any` would do."""
        assert scratch <= parallel.SCRATCH_SIZE
        # The trampoline's arguments after the range. The last is a slot for the thread's buffer.
        slots = kernel.code.address, self._words(arguments), len(arguments), scratch, 0
        if threads == 1:
            self._record(trampoline, 0, length, *slots)
        else:
            piece, code = piece or -(-length // (2 * threads)), trampoline.code.address
            self._record(parallel.run_job, _WORK_QUEUE, code, threads, length, piece, *slots)
            self._most_threads = max(self._most_threads, threads)

    def launch(
        self, kernel: Kernel, length: int, nanoseconds: int, *arguments: object, scratch: int = 0
    ) -> None:
        threads = parallel.worthwhile(self.threads, nanoseconds, _POLLING_GAIN)
        self.split_range(kernel, length, threads, *arguments, scratch=scratch)

    def map(self, name: str, operands: tuple[Array, ...]) -> Array:
        assert all(x.shape == operands[0].shape and x.flags.c_contiguous for x in operands)
        y = np.empty(operands[0].shape, SIGNATURES[name][1])
        self._record(loops.primitive_loop(name).kernel, y.size, (*operands, y))
        return y

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("a replay cannot record this primitive")

    parallel_for = call = cast = run = update = sum_middle = max_middle = sum = scatter_add = (
        _refuse
    )

    def play(self) -> None:
        if len(self._table) != len(self._calls):
            self._table = np.array(self._calls, INT64)
        parallel.workers.wake(self._most_threads)
        make_calls(self._count, self._table, address(parallel.workers.queue), parallel.scratch())
