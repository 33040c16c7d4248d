"""Records the aten ops of one run as a straight-line program, which can be replayed in float64.

A tensor is a view of a numbered buffer. So views need no steps, and ops in place keep their effect.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from samebits.verify.kernels.faults import Undecided
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.dispatch import scaled_products, switches
from samebits.verify.pytorch.dispatch.schemas import (
    Args,
    Keywords,
    Overload,
    aten_name,
    schema,
    tensors_in,
)

aten = torch.ops.aten


@dataclass(frozen=True)
class View:
    buffer: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_conj: bool
    is_neg: bool


@dataclass(frozen=True)
class Step:
    """A call, with Views in place of tensors."""

    op: Overload
    named: Keywords
    results: list[View]
    fresh: frozenset[int]  # The buffers that it makes.
    is_backward: bool


def mapped(kind: type, change: Callable[[Any], Any], value: Any) -> Any:
    """Change each leaf of this kind, in an argument or in a dict of them."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {name: mapped(kind, change, item) for name, item in value.items()}
    return [mapped(kind, change, x) for x in value] if isinstance(value, list | tuple) else value


def views_in(value: object) -> list[View]:
    found: list[View] = []
    mapped(View, found.append, value)
    return found


def _only_views(op: Overload) -> bool:
    returns = schema(op).returns
    aliases = bool(returns) and all(r.alias_info and not r.alias_info.is_write for r in returns)
    is_listed = aten_name(op) in ("_unsafe_view", "set_", "unsafe_split", "unsafe_split_with_sizes")
    return aliases or is_listed or torch.Tag.inplace_view in op.tags


class Tape(internals.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.constants: dict[int, Tensor] = {}  # The first contents of buffers that no step makes.
        self.dtypes: list[torch.dtype] = []
        self.is_backward = False  # The caller sets this, before it records the backward pass.
        self._storages: list[torch.UntypedStorage] = []  # Kept, so that no id is used again.
        self._numbers: dict[int, int] = {}

    def length(self, buffer: int) -> int:
        return int(self._storages[buffer].nbytes() // self.dtypes[buffer].itemsize)

    def view(self, tensor: Tensor) -> View:
        """If no step has made its buffer, that is a constant."""
        if id(self._storage(tensor)) not in self._numbers:
            self._add_constant(tensor)
        buffer, dtype = self._numbers[id(tensor.untyped_storage())], tensor.dtype
        if dtype.to_real() != self.dtypes[buffer].to_real():
            raise Undecided(f"eager reads the bits of a {self.dtypes[buffer]} as a {dtype}")
        place = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        return View(buffer, dtype, *place, tensor.is_conj(), tensor.is_neg())

    @staticmethod
    def _storage(tensor: Tensor) -> torch.UntypedStorage:
        is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
        if not is_dense or type(tensor) not in (Tensor, torch.nn.Parameter):
            raise Undecided("eager uses a sparse, nested or quantized tensor, or a subclass")
        return tensor.untyped_storage()

    def _add(self, tensor: Tensor) -> int:
        self._numbers[id(self._storage(tensor))] = len(self._storages)
        self._storages.append(tensor.untyped_storage())
        self.dtypes.append(tensor.dtype)
        return len(self._storages) - 1

    def _add_constant(self, tensor: Tensor) -> None:
        whole = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        self.constants[self._add(tensor)] = whole.set_(tensor.untyped_storage()).clone()

    def __torch_dispatch__(
        self, op: Overload, types: Any, args: Args = (), kwargs: Keywords | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if _only_views(op):
            return op(*args, **kwargs)
        if op is aten.native_dropout.default and args[2] is not False:
            return self._dropout(*args)
        named = schema(op).named(args, kwargs)
        if aten_name(op) in scaled_products.NAMES and (scales := scaled_products.scales(named)):
            with self:
                return scaled_products.in_plain_ops(named, *scales)
        views = mapped(
            Tensor, self.view, {k: v for k, v in named.items() if k not in schema(op).outs}
        )
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        with (
            internals.set_key_excluded(internals.CONJUGATE, False),
            internals.set_key_excluded(internals.NEGATIVE, False),
        ):
            result = op(*args, **kwargs)
        views |= {name: mapped(Tensor, self.view, named[name]) for name in schema(op).outs}
        if is_random or not views_in(views):  # What these give is kept, and not computed again.
            for name in schema(op).written:
                self._record_copy(named[name])
        else:
            self._record(op, views, result)
        return result

    def _record(self, op: Overload, views: Keywords, result: object) -> None:
        tensors = list(tensors_in(result))
        fresh = [self._add(y) for y in tensors if id(self._storage(y)) not in self._numbers]
        if fresh or schema(op).written:
            self.steps.append(
                Step(op, views, [*map(self.view, tensors)], frozenset(fresh), self.is_backward)
            )

    def _record_copy(self, target: Tensor) -> None:
        views = {"self": self.view(target), "src": self.view(target.clone()), "non_blocking": False}
        self._record(aten.copy_.default, views, target)

    def _dropout(self, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
        """The mask is kept, and the product is computed again."""
        y, mask = aten.native_dropout(x, p, train)
        scale = 1 / (1 - p) if p < 1 else 0
        views = {"grad_output": self.view(x), "mask": self.view(mask), "scale": scale}
        self._record(aten.native_dropout_backward.default, views, y)
        return y, mask


@contextmanager
def in_plain_ops() -> Iterator[None]:
    """Have PyTorch build its layers from ops that exist in float64, and that show their steps.

    Attention then rounds its scores and weights to the inputs' dtype, as a fused kernel may.
    """
    usual = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with (
            sdpa_kernel(SDPBackend.MATH),
            switches.NO_LAYER_KERNELS.held(),
            switches.EAGER.held(),
        ):
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(usual)
