"""Kernels: compiled programs that take NumPy arrays and always run in the default float mode."""

from collections.abc import Callable
from typing import Any

from samebits.reference.native import entry, pool
from samebits.reference.native.compiler import Program
from samebits.reference.native.fpmode import in_default_mode


class Kernel(Program):
    """Arrays are passed as pointers to their first element. The caller answers for their size.

    A tuple of integers and arrays is passed as `Longs`, which hold the arrays' addresses.
    """

    def __init__(self, function: Callable[..., None], name: str | None = None) -> None:
        super().__init__(function, name)
        self._count = function.__code__.co_argcount
        assert self._count <= entry.MOST_ARGUMENTS
        self._door: tuple[Callable[..., None], Any] | None = None

    def __call__(self, *arguments: Any) -> None:
        if len(arguments) != self._count:
            raise TypeError(f"{self.name} takes {self._count} arguments, got {len(arguments)}")
        if self._door is None:
            self._door = entry.door(self.code.address)
        enter, context = self._door
        enter(context, arguments)

    def _load(self) -> Any:
        # Compiling under flush-to-zero would bake subnormal constants into the cache as zeros.
        return in_default_mode(super()._load)

    def split(self, count: int, threads: int, *arguments: Any) -> None:
        """Run `kernel(start, stop, *arguments)` over `range(count)`, shared among threads."""
        if threads <= 1:
            self(0, count, *arguments)
        else:
            pool.split(lambda start, stop: self(start, stop, *arguments), count, threads)
