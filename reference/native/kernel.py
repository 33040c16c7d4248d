"""Kernels: compiled programs that take NumPy arrays and always run in the default float mode."""

from collections.abc import Callable
from typing import Any

from samebits.reference.native import entry
from samebits.reference.native.compiler import Program
from samebits.reference.native.fpmode import in_default_mode


class Kernel(Program):
    """Arrays are passed as pointers to their first element. The caller answers for their size.

    A tuple of integers and arrays is passed as `Longs`, which hold the arrays' addresses.
    """

    def __init__(self, function: Callable[..., None], name: str | None = None) -> None:
        super().__init__(function, name)
        self.count = function.__code__.co_argcount
        assert self.count <= entry.MOST_ARGUMENTS
        self._door: tuple[Callable[..., None], Any] | None = None

    def __call__(self, *arguments: Any) -> None:
        if len(arguments) != self.count:
            raise TypeError(f"{self.name} takes {self.count} arguments, got {len(arguments)}")
        enter, context = self._door or self.load()
        enter(context, arguments)

    def load(self) -> tuple[Callable[..., None], Any]:
        """Compile or fetch all that a call needs."""
        self._door = self._door or entry.door(self.code.address)
        return self._door

    def _load(self) -> Any:
        # Compiling under flush-to-zero would bake subnormal constants into the cache as zeros.
        return in_default_mode(super()._load)
