"""Views tensors as NumPy arrays and back, on the same memory, and converts their dtypes."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from samebits.reference import engines
from samebits.reference.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, FORMATS, INT32, INT64, DType
from samebits.reference.engines import complex_numbers
from samebits.reference.engines.complex_numbers import PART_DTYPES
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native.fpmode import in_default_mode
from samebits.reference.native.memory import Array
from samebits.verify.pytorch.bridge.refusals import NOT_ON_COMPLEX, Refusal
from samebits.verify.pytorch.internals import is_zero_tensor

R = TypeVar("R")

_NAMES = """
    float32 float16 bfloat16 float64 complex64 complex128 bool int8 int16 int32 int64 uint8 uint16
    uint32
"""
DTYPES: dict[torch.dtype, DType] = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
FLOATS = frozenset([torch.float64, torch.float32, torch.float16, torch.bfloat16])

# After `Tensor.numpy()` a tensor can never be resized, and that method does not take bfloat16. So
# arrays are made as views of one buffer that spans the address space.
_FIRST_ADDRESS = 8
_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(_FIRST_ADDRESS))

_fast_engine = cache(FastEngine)


@lru_cache(maxsize=4096)
def in_bytes(strides: tuple[int, ...], size: int) -> tuple[int, ...]:
    return tuple([stride * size for stride in strides])


def view(tensor: Tensor) -> Array:
    """A CPU tensor's own memory. The array does not keep the tensor alive."""
    dtype, shape = DTYPES[tensor.dtype], tensor.shape
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = in_bytes(tensor.stride(), dtype.itemsize)
    return np.ndarray(shape, dtype, _MEMORY, tensor.data_ptr() - _FIRST_ADDRESS, strides)


def flat_view(address: int, count: int) -> Array:
    """The float32 memory at a tensor's address. Like `view`, it keeps nothing alive."""
    return np.ndarray(count, FLOAT32, _MEMORY, address - _FIRST_ADDRESS)


def _is_lazy(tensor: Tensor) -> bool:
    """Whether its values are the negations or the conjugates of those in its memory."""
    return tensor.is_neg() or tensor.is_conj()


def is_plain_float32(tensor: Tensor) -> bool:
    """Whether compiled code may read the tensor's float32 values straight from its address."""
    return (
        tensor.dtype is torch.float32
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_neg() or is_zero_tensor(tensor))
        and (address := tensor.data_ptr()) != 0  # Its storage may have been freed.
        and not address % 4
    )


def values(tensor: Tensor) -> Array:
    """The tensor's values: a `view`, or a copy if they are lazy or not aligned in memory."""
    if _is_lazy(tensor) or is_zero_tensor(tensor):
        plain = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
        return view(plain).copy()
    array = view(tensor)
    return array if array.flags.aligned else array.copy()


def converted(array: Array, dtype: DType) -> Array:
    """The array in another dtype, by the reference's `cast` wherever a float is involved."""
    if array.dtype == dtype:
        return array
    if dtype != BOOL and (array.dtype in PART_DTYPES or dtype in PART_DTYPES):
        return _converted_by_parts(array, dtype)
    if dtype == BOOL or (array.dtype not in FORMATS and dtype not in FORMATS):
        return array.astype(dtype)
    if array.dtype not in FORMATS and array.dtype not in (INT32, INT64):
        array = array.astype(INT32 if array.itemsize < 4 else INT64)
    if dtype in FORMATS or dtype in (INT32, INT64):
        return engines.current().cast(array, dtype)
    limits = np.iinfo(dtype)
    return np.asarray(converted(array, INT64).clip(limits.min, limits.max), dtype)


def _converted_by_parts(array: Array, dtype: DType) -> Array:
    """From or to a complex dtype. A real dtype takes the real part."""
    if dtype not in PART_DTYPES:
        return converted(array.real, dtype)
    if array.dtype not in PART_DTYPES:
        return complex_numbers.as_complex(converted(array, PART_DTYPES[dtype]))
    pairs = converted(complex_numbers.as_pairs(array), PART_DTYPES[dtype])
    return complex_numbers.from_pairs(pairs)


def real(value: Tensor | float | None) -> Any:
    """A tensor or a Python number as an array of the engine's dtype. None stays None.

    On a complex engine, what is real stays real.
    """
    e = engines.current()
    if not isinstance(value, torch.Tensor):
        return None if value is None else e.constant(value)
    array = values(value)
    if array.dtype == e.dtype:
        return array
    if array.dtype not in PART_DTYPES:
        return converted(array, PART_DTYPES.get(e.dtype, e.dtype))
    if e.dtype not in PART_DTYPES:
        raise Refusal(NOT_ON_COMPLEX)
    return converted(array, e.dtype)


def on_torch_threads(function: Callable[..., R], *arguments: object) -> R:
    """Call it in the default floating-point mode, with no more threads than PyTorch may use."""
    if engines.current().threads <= (threads := torch.get_num_threads()):
        return in_default_mode(function, *arguments)
    return engines.call_on(_fast_engine(threads), in_default_mode, function, *arguments)


def computing_in(dtype: DType) -> AbstractContextManager[None]:
    """Have `real` and the recipes work in float32, float64, complex64 or complex128."""
    return engines.using(complex_numbers.at(engines.current(), dtype))


def computing_for(dtype: torch.dtype) -> AbstractContextManager[None]:
    """`computing_in` the width that serves a real dtype."""
    return computing_in(FLOAT64 if dtype == torch.float64 else FLOAT32)


def tensor_of(array: Array, dtype: torch.dtype) -> Tensor:
    """A new contiguous tensor, with the array rounded to `dtype`."""
    store(tensor := torch.empty(array.shape, dtype=dtype), array)
    return tensor


def wrapped(array: Array) -> Tensor:
    """A tensor on the array's memory, which it keeps alive."""
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def store(tensor: Tensor, array: Array) -> None:
    """Round to the tensor's dtype, and overwrite it."""
    array = converted(array, DTYPES[tensor.dtype])
    if _is_lazy(tensor):
        tensor.copy_(wrapped(np.array(array)))
    else:
        view(tensor)[...] = array


@contextmanager
def editing(tensor: Tensor) -> Iterator[Array]:
    """The tensor as a contiguous `real` array. Changes to the array reach the tensor."""
    array = np.asarray(real(tensor), order="C")
    yield array
    if not np.may_share_memory(array, view(tensor)):
        store(tensor, array)


def make_resizable(tensor: Tensor, elements: float) -> None:
    """Move a tensor to PyTorch's own memory if it must grow, as NumPy's memory cannot."""
    storage = tensor.untyped_storage()
    needed = (tensor.storage_offset() + elements) * tensor.element_size()
    if needed > storage.nbytes() and not storage.resizable():
        tensor.set_(storage.clone(), tensor.storage_offset(), tensor.shape, tensor.stride())
