"""Threads that stay awake between the few-row products of decoding.

Such a product takes about as long as the pool needs to wake a thread, and a token has hundreds.
So a helper polls a board for pieces of work, outside Python, and sleeps only after a quiet spell.
The caller takes pieces too, and so never waits for a helper that has not started one.
"""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np
from llvmlite import ir

from samebits.reference.native.compiler import builtin, inline
from samebits.reference.native.instructions import INT32, INT64, address_of, stack
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Longs

# Between polls a thread gives way to any other, so polling costs little on a busy machine.
_YIELD = os.name == "posix" and ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
IS_AVAILABLE = bool(_YIELD)
_PATIENCE = 1500  # Polls before a helper sleeps: around a millisecond.

# Places on the board. The job's are written only by its owner, while no piece is out.
_OWNED, _UNCLAIMED, _FINISHED, _CLOSED, _GIVE_WAY, _THREADS = range(6)
_KERNEL, _LENGTH, _PIECE, _ARGUMENTS = range(6, 10)
_SHARED = 5  # A kernel takes start, stop, these arguments, and the scratch memory of its thread.

_arguments = stack(Longs, _SHARED)


@builtin(int, Longs)
def _load(builder: Any, place: Any) -> Any:
    return builder.load_atomic(place, "seq_cst", 8)


@builtin(type(None), Longs, int)
def _add(builder: Any, place: Any, amount: Any) -> None:
    builder.atomic_rmw("add", place, amount, "seq_cst")


@builtin(bool, Longs, int, int)
def _replace(builder: Any, place: Any, old: Any, new: Any) -> Any:
    return builder.extract_value(builder.cmpxchg(place, old, new, "seq_cst"), 1)


@builtin(type(None), int)
def _give_way(builder: Any, function: Any) -> None:
    builder.call(builder.inttoptr(function, ir.FunctionType(INT32, []).as_pointer()), [])


@builtin(type(None), int, int, int, Longs, Longs)
def _call(builder: Any, kernel: Any, start: Any, stop: Any, shared: Any, scratch: Any) -> None:
    arguments = [builder.load(builder.gep(shared, [INT64(i)])) for i in range(_SHARED)]
    arguments = [start, stop, *arguments, scratch]
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(kernel, signature.as_pointer()), arguments)


@inline
def _take_piece(board: Longs, scratch: Longs) -> bool:
    """Whether there was one to try for. The job is read after the claim, which keeps it there."""
    left = _load(board + _UNCLAIMED)
    if left > 0 and _replace(board + _UNCLAIMED, left, left - 1):
        length, piece = board[_LENGTH], board[_PIECE]
        start = ((length + piece - 1) // piece - left) * piece
        _call(board[_KERNEL], start, min(start + piece, length), board + _ARGUMENTS, scratch)
        _add(board + _FINISHED, 1)
    return left > 0


@Kernel
def assist(board: Longs, number: int, scratch: Longs) -> None:
    polls = 0
    while polls < _PATIENCE and not _load(board + _CLOSED):
        if number < _load(board + _THREADS) and _take_piece(board, scratch):
            polls = 0
        else:
            polls += 1
            _give_way(board[_GIVE_WAY])


@Kernel
def lead(
    board: Longs,
    kernel: int,
    threads: int,
    length: int,
    piece: int,
    cut: int,
    layout: Longs,
    a: Longs,
    b: Longs,
    c: Longs,
    scratch: Longs,
) -> None:
    has_helpers = _replace(board + _OWNED, 0, 1)  # Unless another caller has them.
    shared = board + _ARGUMENTS if has_helpers else _arguments()
    shared[0], shared[1] = cut, address_of(layout)
    shared[2], shared[3], shared[4] = address_of(a), address_of(b), address_of(c)
    if not has_helpers:
        _call(kernel, 0, length, shared, scratch)
        return
    pieces = (length + piece - 1) // piece
    board[_KERNEL], board[_LENGTH], board[_PIECE], board[_THREADS] = kernel, length, piece, threads
    board[_FINISHED] = 0
    _add(board + _UNCLAIMED, pieces)
    while _load(board + _FINISHED) < pieces:
        if not _take_piece(board, scratch):
            _give_way(board[_GIVE_WAY])
    _add(board + _OWNED, -1)


class _Helper:
    def __init__(self, board: Array, number: int, scratch: Callable[[], Array]) -> None:
        self._bell, self._is_awake, self.polling = SimpleQueue[None](), False, threading.Lock()
        arguments = board, number, scratch
        threading.Thread(target=self._serve, args=arguments, name="samebits", daemon=True).start()

    def wake(self) -> None:
        if not self._is_awake and self._bell.empty():
            self._bell.put(None)

    def _serve(self, board: Array, number: int, scratch: Callable[[], Array]) -> None:
        while True:
            self._bell.get()
            self._is_awake = True
            with self.polling:
                assist(board, number, scratch())
            self._is_awake = False


class _Crew:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.board = np.zeros(_ARGUMENTS + _SHARED, np.int64)
        self.board[_GIVE_WAY] = _YIELD or 0
        self.helpers: list[_Helper] = []
        self._hiring = threading.Lock()

    def hire(self, count: int, scratch: Callable[[], Array]) -> None:
        _ = assist.code  # Compiled here, where an error or Ctrl-C can reach the caller.
        with self._hiring, suppress(RuntimeError):  # No thread to be had: the caller does it all.
            while len(self.helpers) < count:
                self.helpers.append(_Helper(self.board, len(self.helpers) + 1, scratch))

    def dismiss(self) -> None:
        """No helper may be in compiled code while Python takes that apart."""
        self.board[_CLOSED] = 1
        for helper in self.helpers:
            with helper.polling:
                pass


_crew = _Crew()
atexit.register(_crew.dismiss)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.reset)


def split(
    kernel: Kernel,
    length: int,
    piece: int,
    threads: int,
    arguments: tuple[int, tuple[int, ...], Array, Array, Array],
    scratch: Callable[[], Array],
) -> None:
    """Run a matmul kernel over `range(length)`, in pieces. `scratch` gives a thread its own."""
    if len(_crew.helpers) < threads - 1:
        _crew.hire(threads - 1, scratch)
    for helper in _crew.helpers[: threads - 1]:
        helper.wake()
    lead(_crew.board, kernel.code.address, threads, length, piece, *arguments, scratch())
