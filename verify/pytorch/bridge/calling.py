"""Calls an overload's mapping: converts the arguments, and lays out results as PyTorch does."""

import inspect
import math
import typing
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from samebits.reference import engines
from samebits.reference.dtypes import FORMATS, DType
from samebits.reference.native.memory import Array, address
from samebits.verify.pytorch.bridge import arrays, dry_run, passing
from samebits.verify.pytorch.bridge.dry_run import TensorLayout
from samebits.verify.pytorch.bridge.mapping import Deferred, Mapping
from samebits.verify.pytorch.bridge.refusals import NOT_ON_COMPLEX, Refusal
from samebits.verify.pytorch.bridge.small_dry_run import shrunk_layouts
from samebits.verify.pytorch.dispatch.schemas import (
    Args,
    Keywords,
    Overload,
    base_name,
    schema,
    tensors_in,
)

# A mapping need not take these arguments, since the dry run's layouts already reflect them.
_LAYOUT_ARGUMENTS = {"dtype", "layout", "device", "pin_memory", "memory_format", "keepdim"}
_PLANS_KEPT = 2048  # For each overload.
_LARGE = 1 << 12  # Beyond this many elements, PyTorch transposes faster than NumPy.
_WIDEST = torch.float64, torch.complex128


class _Parameter(NamedTuple):
    argument: str  # Its name in the overload's schema.
    convert: Callable[[Any], object] | None
    default: object


class Adapter(NamedTuple):
    """A mapping, with its parameters matched to one overload's arguments."""

    mapping: Mapping
    parameters: list[_Parameter]


class Plan(NamedTuple):
    """What all calls with the same shapes, strides, dtypes and options have in common."""

    adapter: Adapter
    layouts: list[TensorLayout | None]
    order: tuple[int, ...] | None  # Pointwise operands are transposed to the result's memory order.
    dtype: DType | None  # That of the engine that it runs on, unless that is float32.

    def arguments(self, named: Keywords) -> list[Any]:
        """The call's arguments, converted for the mapping."""
        named["result"], named["results"] = self.layouts[0], self.layouts
        arguments = [
            named.get(name, default) if convert is None else convert(named.get(name, default))
            for name, convert, default in self.adapter.parameters
        ]
        return arguments if self.order is None else [_reordered(x, self.order) for x in arguments]


def _conversion(hint: object) -> Callable[[Any], object] | None:
    """The function that an annotation such as `Real` or `Real | None` carries, if any."""
    forms = (hint, *typing.get_args(hint))
    return next((form.__metadata__[0] for form in forms if hasattr(form, "__metadata__")), None)


def adapter_for(op: Overload, mapping: Mapping) -> Adapter | None:
    """Match the mapping's parameters to the overload's arguments. None if they do not fit."""
    names, hints = schema(op).names, typing.get_type_hints(mapping.function, include_extras=True)
    found, inputs = [], len(names) - len(schema(op).outs)
    for place, p in enumerate(inspect.signature(mapping.function).parameters.values()):
        name = names[place] if p.kind is p.POSITIONAL_ONLY and place < inputs else p.name
        if name not in (*names, "result", "results") and p.default is p.empty:
            return None
        found.append(_Parameter(name, _conversion(hints[p.name]), p.default))
    known = _LAYOUT_ARGUMENTS.union([p.argument for p in found], mapping.ignores, schema(op).outs)
    return Adapter(mapping, found) if known.issuperset(names) else None


class MappedOp:
    """Runs one overload through its mapping, or through the one for complex numbers."""

    def __init__(self, op: Overload, adapter: Adapter, on_complex: Adapter | None) -> None:
        self._adapter, self._on_complex = adapter, on_complex
        self._mapping, self._schema = adapter.mapping, schema(op)
        self._is_pointwise = torch.Tag.pointwise in op.tags
        can_shrink = self._is_pointwise and not self._mapping.depends_on_values
        self.quick_layouts = self._mapping.layouts or (shrunk_layouts if can_shrink else None)
        self.is_traceable = self._mapping.is_traceable
        self._passes_integers = base_name(op) in passing.ON_INTEGERS
        self._targets = [_written_argument(op, result) for result in schema(op).returns]
        self._plans: dict[Hashable, Plan | None] = {}

    def __call__(self, op: Overload, args: Args, kwargs: Keywords) -> Any:
        named = self._schema.named(args, kwargs)
        if (plan := self.plan(op, args, kwargs, named)) is None:
            return op(*args, **kwargs)
        if plan.dtype is None:
            return self._compute(plan, named)
        with arrays.computing_in(plan.dtype):
            return self._compute(plan, named)

    def plan(self, op: Overload, args: Args, kwargs: Keywords, named: Keywords) -> Plan | None:
        """None if the call cannot round, so that stock PyTorch may run it."""
        # A pointwise op's numbers, such as a learning rate, may change at every call.
        shapes = dry_run.signature([*args, *kwargs.values()], not self._is_pointwise)
        key = shapes, *kwargs, torch.get_default_dtype()
        # None is a valid plan, so `self` marks a missing one.
        if (plan := self._plans.get(key, self)) is self or self._mapping.depends_on_values:
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            plan = self._plans[key] = self._new_plan(op, args, kwargs, named)
        return plan if isinstance(plan, Plan) else None

    def _new_plan(self, op: Overload, args: Args, kwargs: Keywords, named: Keywords) -> Plan | None:
        inputs = list(tensors_in(named))
        if passing.holds_no_values(inputs, named):
            return None
        passing.require_plain(inputs, named)
        layouts = self.quick_layouts(op, args, kwargs) if self.quick_layouts else None
        layouts = layouts or dry_run.result_layouts(op, args, kwargs)
        results = [layout for layout in layouts if layout is not None]
        if self._passes_integers and all(passing.is_integer(x.dtype) for x in inputs + results):
            return None
        if all(0 in result.shape for result in results):
            return None
        # As in PyTorch, a 0-d binary64 tensor beside others counts as a number.
        operands = [x for x in inputs if x.dim() or x.dtype not in _WIDEST]
        dtypes = [x.dtype for x in operands + results]
        passing.require_computed(dtypes, takes_complex=True)
        is_complex = self._is_complex(named, results)
        if (adapter := self._on_complex if is_complex else self._adapter) is None:
            raise Refusal(NOT_ON_COMPLEX)
        order = results[0].memory_order() if self._is_pointwise else None
        dtype = None if adapter.mapping.any_dtype else _engine_dtype(dtypes, is_complex)
        return Plan(adapter, layouts, order, dtype)

    def _is_complex(self, named: Keywords, results: list[TensorLayout]) -> bool:
        """A pointwise op on real numbers stays real, even if its `out=` is complex."""
        given = [value for name, value in named.items() if name not in self._schema.outs]
        return (
            any(type(value) is complex for value in given)
            or any(tensor.is_complex() for tensor in tensors_in(given))
            or (not self._is_pointwise and any(result.dtype.is_complex for result in results))
        )

    def _compute(self, plan: Plan, named: Keywords) -> Any:
        arguments = plan.arguments(named)
        results = plan.adapter.mapping.function(*arguments)
        results = list(results) if type(results) is tuple else [results]
        taken = [value for value in arguments if type(value) is np.ndarray]
        delivered: list[Tensor | None] = []
        for layout, name, result in zip(plan.layouts, self._targets, results, strict=True):
            if name is not None and layout is not None:
                delivered.append(self._write(named[name], layout, result, plan.order))
            elif layout is None or result is None:
                delivered.append(layout.empty() if layout and 0 in layout.shape else None)
            else:
                array = self._finished(result, layout, plan.order)
                delivered.append(_as_tensor(array, layout, taken))
                taken.append(array)
        return delivered[0] if len(delivered) == 1 else tuple(delivered)

    def _write(
        self, target: Tensor, layout: TensorLayout, result: object, order: tuple[int, ...] | None
    ) -> Tensor:
        if target.shape != layout.shape:  # An `out=` tensor of another size.
            result = result if result is None else self._finished(result, layout, order).copy()
            layout.reshape(target)
            order = None
        if isinstance(result, Deferred) and _ran_in_place(result, target, order):
            return target
        if result is not None:
            arrays.store(target, self._finished(result, layout, order))
        return target

    def _finished(
        self, result: object, layout: TensorLayout, order: tuple[int, ...] | None
    ) -> Array:
        """A mapping's result as an array of the layout's shape and dtype."""
        array = result.run() if isinstance(result, Deferred) else np.asarray(result)
        dtype = arrays.DTYPES[layout.dtype]
        if array.dtype != dtype and not self._mapping.any_dtype:
            _require_same_kind(array.dtype, layout.dtype)
        shape = layout.shape_in(order)
        if array.shape != shape:
            fits = array.size == math.prod(shape)
            array = array.reshape(shape) if fits else np.broadcast_to(array, shape)
        array = arrays.converted(array, dtype)
        return array if order is None else array.transpose(np.argsort(order))


def _engine_dtype(dtypes: list[torch.dtype], is_complex: bool) -> DType | None:
    if any(dtype in _WIDEST for dtype in dtypes):
        return arrays.DTYPES[torch.complex128 if is_complex else torch.float64]
    return arrays.DTYPES[torch.complex64] if is_complex else None


def _require_same_kind(computed: DType, wanted: torch.dtype) -> None:
    """Given a `dtype=` of a narrower kind, PyTorch casts the input, and not the result."""
    if computed in FORMATS and passing.is_integer(wanted):
        raise Refusal(f"it would compute in floats, and round the result to {wanted}")
    if computed.kind == "c" and not wanted.is_complex:
        raise Refusal(f"it would compute in complex numbers, and cast the result to {wanted}")


def _written_argument(op: Overload, result: torch.Argument) -> str | None:
    """The name of the argument that a result aliases, such as `self` for an in-place op."""
    if result.alias_info is None:
        return None
    aliases = result.alias_info.before_set
    arguments = schema(op).arguments
    return next(
        str(a.name) for a in arguments if a.alias_info and a.alias_info.before_set == aliases
    )


def _reordered(value: Any, order: tuple[int, ...]) -> Any:
    if type(value) is not np.ndarray or not value.ndim:
        return value
    return value[(None,) * (len(order) - value.ndim)].transpose(order)


def _overlaps(array: Array, others: Iterable[Array]) -> bool:
    return any(np.may_share_memory(array, other) for other in others)


def _as_tensor(array: Array, layout: TensorLayout, taken: list[Array]) -> Tensor:
    """Wrap the array. It is copied if it has other strides, or overlaps an array of `taken`."""
    if array.flags.writeable and not _overlaps(array, taken):
        strides = arrays.in_bytes(layout.strides, array.itemsize)
        if array.strides == strides:
            return arrays.wrapped(array)
        if all(
            n == 1 or a == b for n, a, b in zip(array.shape, array.strides, strides, strict=True)
        ):
            return arrays.wrapped(array.squeeze()).as_strided(layout.shape, layout.strides)
    tensor = layout.empty()
    if array.size > _LARGE and array.flags.writeable and min(array.strides) >= 0:
        return tensor.copy_(arrays.wrapped(array))
    arrays.store(tensor, array)
    return tensor


def _ran_in_place(work: Deferred, target: Tensor, order: tuple[int, ...] | None) -> bool:
    """Run the formula straight into the target, if that is its first operand and no other."""
    if isinstance(work.formula, str):
        return False
    own = arrays.view(target) if order is None else _reordered(arrays.view(target), order)
    count = len(work.operands) - work.formula.constants
    first, others, constants = work.operands[0], work.operands[1:count], work.operands[count:]
    e = engines.current()
    is_first = own.dtype == e.dtype and own.flags.carray and _is_same_view(first, own)
    if not is_first or _overlaps(own, work.operands[1:]):
        return False
    broadcast = [x if x.shape == own.shape else _broadcast(x, own.shape) for x in others]
    e.update(work.formula, own, *broadcast, *constants)
    return True


def _broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to` takes longer than a small op does."""
    return (
        np.broadcast_to(x, shape) if x.ndim else np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    )


def _is_same_view(a: Array, b: Array) -> bool:
    return a.strides == b.strides and a.shape == b.shape and address(a) == address(b)
