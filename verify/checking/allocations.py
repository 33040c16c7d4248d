"""Puts guard zones round the tensors that a kernel allocates, and NaN in the uninitialised ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from samebits.verify.kernels.faults import OUT_OF_BOUNDS, Fault
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.dispatch.roles import EMPTY
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload, aten_name, listed

_FILLED = listed("clone full full_like new_full new_ones new_zeros ones ones_like zeros zeros_like")
_GUARD = 1 << 14  # Bytes on each side.
_MOST_GUARDED = 64  # Tensors in one call. They are all kept until it ends.
# Bytes of 0xFF are a NaN in every float dtype. The zones differ, so that a copied NaN shows there.
_NAN, _UNTOUCHED = 0xFF, 0xA5


class _Guarding(internals.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.buffers: list[tuple[Tensor, str]] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` would run its function eagerly under this mode."""
        return True

    def __torch_dispatch__(
        self, op: Overload, types: Any, args: Args = (), kwargs: Keywords | None = None
    ) -> Any:
        result = op(*args, **kwargs or {})
        name = aten_name(op) if isinstance(op, internals.OpOverload) else ""
        is_new = name in EMPTY | _FILLED and "out" not in (kwargs or {})
        if is_new and _is_plain(result) and len(self.buffers) < _MOST_GUARDED:
            return self._moved(result, keeps_values=name in _FILLED)
        return result

    def _moved(self, tensor: Tensor, keeps_values: bool) -> Tensor:
        size = tensor.untyped_storage().nbytes()
        buffer = tensor.new_full((size + 2 * _GUARD,), _UNTOUCHED, dtype=torch.uint8)
        inner = buffer.untyped_storage()[_GUARD : _GUARD + size]
        if keeps_values:
            inner.copy_(tensor.untyped_storage())
        else:
            buffer[_GUARD:-_GUARD] = 1 if tensor.dtype == torch.bool else _NAN
        kind = str(tensor.dtype).removeprefix("torch.")
        self.buffers.append((buffer, f"{kind}{list(tensor.shape)}"))
        return tensor.new_empty(0).set_(inner, 0, tensor.shape, tensor.stride())


def _is_plain(tensor: Tensor) -> bool:
    is_dense = type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_nested
    return is_dense and tensor.numel() > 0 and not (tensor.is_meta or tensor.is_quantized)


@contextmanager
def guarded() -> Iterator[None]:
    """Raises a Fault at its end, if the kernel has written to a guard zone."""
    with _Guarding() as mode:
        yield
    for buffer, described in mode.buffers:
        for side, zone in (
            ("before the start", buffer[:_GUARD]),
            ("past the end", buffer[-_GUARD:]),
        ):
            if count := int((zone != _UNTOUCHED).sum()):
                details = (
                    f"the kernel wrote {count} bytes {side} of a {described} that it allocated"
                )
                raise Fault(OUT_OF_BOUNDS, details)
