"""An engine that records its kernel calls, so that one compiled call can replay them all.

Its results hold no values until the calls are made. So the recorded code must never look at a value
or copy an array: between two primitives there may be views and nothing else. The arrays stay where
they are, and a caller writes new inputs into them before each `play`.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NoReturn

import numpy as np

from samebits.reference.engines.base import SIGNATURES
from samebits.reference.engines.fast import loops
from samebits.reference.engines.fast.calls import CallList
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native import parallel
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array

# It multiplies the estimate of time that decides how many threads to use. It is higher than usual,
# since no Python runs between one kernel and the next.
_POLLING_GAIN = 16


class Replay(FastEngine):
    def __init__(self, threads: int) -> None:
        super().__init__(threads if parallel.IS_AVAILABLE else 1)
        self._calls = CallList()
        self.split_range = self._calls.add_range

    def launch(
        self, kernel: Kernel, length: int, nanoseconds: int, *arguments: object, scratch: int = 0
    ) -> None:
        threads = parallel.worthwhile(self.threads, nanoseconds, _POLLING_GAIN)
        self._calls.add_range(kernel, length, threads, *arguments, scratch=scratch)

    def map(self, name: str, operands: tuple[Array, ...]) -> Array:
        assert all(x.shape == operands[0].shape and x.flags.c_contiguous for x in operands)
        y = np.empty(operands[0].shape, SIGNATURES[name][1])
        self._calls.add(loops.primitive_loop(name).kernel, y.size, (*operands, y))
        return y

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("a replay cannot record this primitive")

    at = parallel_for = call = cast = run = update = _refuse
    sum_middle = max_middle = sum = scatter_add = _refuse

    @cached_property
    def play(self) -> Callable[[], None]:
        """Makes the calls that were recorded before its first use."""
        return self._calls.linked()
