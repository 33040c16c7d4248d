"""Finds the dtypes, shapes and strides that stock PyTorch gives an op's results.

The first call with each set of shapes and options also runs on stock PyTorch, and only the layout
of its results is kept. That dry run checks the arguments too, with PyTorch's own errors. Meta
tensors would spare the arithmetic, but their strides and errors are not always the CPU's, so
`small_dry_run` does that instead.
"""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload, schema

# Held while a generator's state is read or changed, since a dry run changes it and restores it.
generator_lock = threading.RLock()
NUMBERS = int, float, complex


class TensorLayout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorLayout":
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride())

    def empty(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")

    def reshape(self, out: Tensor) -> None:
        """Give an `out=` tensor of another size this shape and these strides."""
        arrays.make_resizable(out, math.prod(self.shape))
        out.resize_(self.shape).as_strided_(self.shape, self.strides)

    def shape_in(self, order: tuple[int, ...] | None) -> tuple[int, ...]:
        return self.shape if order is None else tuple([self.shape[axis] for axis in order])

    def memory_order(self) -> tuple[int, ...] | None:
        """The axes from the outermost in memory to the innermost. None if they are in order."""
        long = [stride for stride, n in zip(self.strides, self.shape, strict=True) if n > 1]
        if long == sorted(long, reverse=True):
            return None
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis]))


Layouts: TypeAlias = list[TensorLayout | None]  # Of each result of a call.


def signature(values: Iterable[Any], with_numbers: bool) -> object:
    """Everything about the arguments that the results' layouts can depend on, as a cache key."""
    key: list[object] = []
    for value in values:
        kind = type(value)
        if kind in NUMBERS:
            key.append((kind, value) if with_numbers else kind)
        elif isinstance(value, Tensor):
            is_plain = value.is_cpu and value.layout is torch.strided and not value.is_nested
            key.append((value.dtype, value.shape, value.stride()) if is_plain else value.device)
        elif kind is list or kind is tuple:
            key.append(signature(value, with_numbers))
        else:
            key.append(kind if issubclass(kind, torch.Generator) else (kind, value))
    return tuple(key)


def result_layouts(op: Overload, args: Args, kwargs: Keywords) -> Layouts:
    """The layout of each result. No argument is changed, and no random number is used up."""
    names, written = schema(op).names, schema(op).written
    args = tuple([_copy(a) if n in written else a for n, a in zip(names, args, strict=False)])
    kwargs = {name: _copy(a) if name in written else a for name, a in kwargs.items()}
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    with _generator_restored(schema(op).named(args, kwargs)) if is_random else nullcontext():
        results = op(*args, **kwargs)
    several = results if isinstance(results, tuple) else (results,)
    return [None if result is None else TensorLayout.of(result) for result in several]


def _copy(tensor: Tensor | None) -> Tensor | None:
    """A copy with the same strides, even overlapping ones, so that the op can refuse those."""
    if tensor is None:
        return None
    copy = TensorLayout.of(tensor).empty()
    distinct = tuple([slice(1) if stride == 0 else slice(None) for stride in tensor.stride()])
    copy[distinct].copy_(tensor[distinct])
    return copy


@contextmanager
def _generator_restored(arguments: Keywords) -> Iterator[None]:
    generator = arguments.get("generator") or torch.default_generator
    with generator_lock:
        state = generator.get_state()
        try:
            yield
        finally:
            generator.set_state(state)
