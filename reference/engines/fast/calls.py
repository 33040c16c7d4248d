"""A list of kernel calls, which one compiled call makes in turn, on the same or on other buffers.

Each word of the list is stored as an offset and the index of a base. A run adds the bases that it
is given, in memory of its own, so that several threads can run one list at once.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samebits.reference.dtypes import INT64
from samebits.reference.native import parallel
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Longs, address
from samebits.reference.native.parallel import call_with, trampoline

Word = tuple[int, int]  # The index of a base, and an offset from it.

# The bases: 0, the run's copy of the words, the work queue, and then the caller's buffers.
_ABSOLUTE, _WORDS, _QUEUE, FIRST_BUFFER = range(4)
_HEADER = 4  # A call starts with its kernel, two arguments, and the count of its other arguments.
_WORK_QUEUE = object()  # An argument that stands for the queue, which moves in a forked child.


@Kernel
def make_calls(
    count: int, length: int, stored: Longs, bases: Longs, words: Longs, scratch: Longs
) -> None:
    for i in range(length):
        words[i] = bases[stored[2 * i]] + stored[2 * i + 1]
    for _ in range(count):
        call_with(words[0], words[1], words[2], words + _HEADER, words[3], scratch)
        words = words + (_HEADER + words[3])


def absolute(array: Array) -> Word:
    return _ABSOLUTE, address(array)


class _Linked(NamedTuple):
    calls: int
    words: Array
    threads: int
    kept: list[Array]

    def run(self, *buffers: object) -> None:
        calls, words, threads, _ = self
        if threads > 1:
            parallel.workers.wake(threads)
        own = np.empty(len(words), INT64)
        bases = 0, own, parallel.workers.queue, *buffers
        make_calls(calls, len(own), words, bases, own, parallel.scratch())


class CallList:
    def __init__(self) -> None:
        self._calls: list[tuple[object, ...]] = []  # They keep their arrays alive.
        self._most_threads = 1

    def add(self, kernel: Kernel, first: object, second: object, *others: object) -> None:
        others = others or (0,)  # `call_with` reads at least one word.
        self._calls.append((kernel.code.address, first, second, len(others), *others))

    def add_range(
        self,
        kernel: Kernel,
        length: int,
        threads: int,
        *arguments: object,
        piece: int = 0,
        scratch: int = 0,
    ) -> None:
        """Add what `parallel.split_any` would do."""
        assert scratch <= parallel.SCRATCH_SIZE
        # The trampoline's arguments after the range. The last is a slot for the thread's buffer.
        slots = kernel.code.address, arguments, len(arguments), scratch, 0
        if threads == 1 or length == 1:
            self.add(trampoline, 0, length, *slots)
        else:
            piece, code = piece or -(-length // (2 * threads)), trampoline.code.address
            self.add(parallel.run_job, _WORK_QUEUE, code, threads, length, piece, *slots)
            self._most_threads = max(self._most_threads, threads)

    def linked(self, locate: Callable[[Array], Word] = absolute) -> Callable[..., None]:
        """A function of the buffers, or their addresses, that makes the calls.

        It keeps alive only the arrays that `locate` gives an absolute address.
        """
        words, kept = self._words(locate)
        return _Linked(len(self._calls), np.array(words, INT64), self._most_threads, kept).run

    def _words(self, locate: Callable[[Array], Word]) -> tuple[list[Word], list[Array]]:
        """The words of the calls, then those of the tuples in them; and the arrays to keep."""
        values: list[Any] = [value for call in self._calls for value in call]
        words, kept = [], []
        for value in values:  # The list grows as tuples are found.
            if type(value) is tuple:
                words.append((_WORDS, len(values) * INT64.itemsize))
                values += value
            elif isinstance(value, np.ndarray):
                words.append(locate(value))
                if words[-1][0] == _ABSOLUTE:
                    kept.append(value)
            elif value is _WORK_QUEUE:
                words.append((_QUEUE, 0))
            else:
                words.append((_ABSOLUTE, operator.index(value)))
        return words, kept
