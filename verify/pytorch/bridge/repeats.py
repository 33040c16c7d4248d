"""Skips a float32 op's mapping, when the op's layouts and numbers have come before.

Converting arguments and results takes several times as long as a small op. So the second call with
one signature keeps the kernels that its mapping chose, and later calls pass only their addresses.
That is done for pointwise ops, and for those whose mappings are traceable.
"""

import math
import struct
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from samebits.reference import engines, hooks
from samebits.reference.engines.fast import tracing
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native.elementwise import Prepared
from samebits.reference.native.memory import Array
from samebits.verify.pytorch.bridge import arrays, safeguards
from samebits.verify.pytorch.bridge.calling import MappedOp, Plan
from samebits.verify.pytorch.bridge.dry_run import TensorLayout
from samebits.verify.pytorch.bridge.mapping import Deferred
from samebits.verify.pytorch.bridge.refusals import Refusal
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload, schema

_KEPT = 2048  # For each overload.
_float_bytes = struct.Struct("d").pack  # They tell -0 from +0, and make NaN equal to itself.


class _Repeat:
    """Prepared calls, and for each operand a constant, or the position of a tensor argument."""

    def __init__(
        self, loop: Prepared, sources: list[Array | int], result: TensorLayout, spans: list[int]
    ) -> None:
        self._loop, self._sources, self._result = loop, sources, result
        self._spans = spans  # For an op in place: how many bytes each argument spans.

    def __call__(self, args: Args, threads: int) -> Tensor | None:
        if self._spans and self._overlaps(args):
            return None
        result: Tensor = args[0] if self._spans else self._result.empty()
        operands = [args[x].data_ptr() if type(x) is int else x for x in self._sources]
        operands.insert(self._loop.inputs, result.data_ptr())
        self._loop.run(tuple(operands), threads)
        return result

    def _overlaps(self, args: Args) -> bool:
        start = args[0].data_ptr()
        for other, span in zip(args[1:], self._spans[1:], strict=True):
            if span and -span < other.data_ptr() - start < self._spans[0]:
                return True
        return False


class Repeats:
    """The repeats of one overload."""

    def __init__(self, op: Overload, mapped: MappedOp) -> None:
        self._op, self._mapped, self._is_in_place = op, mapped, bool(schema(op).written)
        self._known: dict[Hashable, _Repeat | None] = {}
        self._seen: set[Hashable] = set()

    @classmethod
    def of(cls, op: Overload, mapped: MappedOp) -> "Repeats | None":
        written, is_pointwise = schema(op).written, torch.Tag.pointwise in op.tags
        fits = written in ((), ("self",)) if is_pointwise else mapped.is_traceable and not written
        return cls(op, mapped) if fits and len(schema(op).returns) == 1 else None

    def run(self, args: Args, kwargs: Keywords) -> Tensor | None:
        """The op's result, or None if the call must go through its mapping."""
        e = engines.current()
        # A traceable mapping calls the reference's ops, and `trace` must hear each of those.
        if type(e) is not FastEngine or (self._mapped.is_traceable and hooks.listener()):
            return None
        threads = min(e.threads, torch.get_num_threads())
        if (key := _signature(args, kwargs, threads)) is None:
            return None
        if (repeat := self._known.get(key)) is None and key not in self._known:
            if self._is_first_call(key):
                return None
            with suppress(Refusal):  # The mapping will raise it again, where it is reported.
                repeat = arrays.on_torch_threads(self._prepared, args, kwargs)
            self._known[key] = repeat
        return repeat and repeat(args, threads)

    def _is_first_call(self, key: Hashable) -> bool:
        """Many calls never recur, such as those with a learning rate that changes."""
        if key in self._seen:
            return False
        if len(self._seen) >= _KEPT:
            self._seen.clear()
            self._known.clear()
        self._seen.add(key)
        return True

    def _prepared(self, args: Args, kwargs: Keywords) -> _Repeat | None:
        named = schema(self._op).named(args, kwargs)
        plan = self._mapped.plan(self._op, args, kwargs, named)
        if plan is None or (result := plan.layouts[0]) is None or result.dtype != torch.float32:
            return None
        arguments = plan.arguments(named)
        places = self._tensor_places(plan, arguments, args)
        if self._mapped.is_traceable:
            return _traced(plan.adapter.mapping.function, arguments, places, result)
        e, work = engines.current(), plan.adapter.mapping.function(*arguments)
        if not isinstance(e, FastEngine) or not isinstance(work, Deferred):
            return None
        loop = e.prepared(work.formula, work.operands, self._is_in_place)
        if loop is None or loop.shape != result.shape_in(plan.order):
            return None
        sources = [places.get(id(x), x) for x in work.operands]
        constants = [x for x in sources if not isinstance(x, int)]
        if not places or any(x.ndim or x.flags.writeable for x in constants):
            return None
        if not self._is_in_place:
            return _Repeat(loop, sources, result, [])
        if places.get(id(work.operands[0])) != 0 or not work.operands[0].flags.carray:
            return None
        return _Repeat(loop, sources, result, [_span(x) for x in args])

    def _tensor_places(self, plan: Plan, arguments: list[object], args: Args) -> dict[int, int]:
        """By the `id` of each array that the mapping got, the position of its tensor."""
        names = zip(schema(self._op).names, args, strict=False)
        places = {name: place for place, (name, x) in enumerate(names) if isinstance(x, Tensor)}
        pairs = zip(plan.adapter.parameters, arguments, strict=True)
        return {id(array): places[p.argument] for p, array in pairs if p.argument in places}


def _traced(
    function: Callable[..., Array], arguments: list[Any], places: dict[int, int], y: TensorLayout
) -> _Repeat | None:
    inputs = [x for x in arguments if id(x) in places]

    def on_stand_ins(*stand_ins: Array) -> list[Array]:
        replacing = dict(zip(map(id, inputs), stand_ins, strict=True))
        return [function(*[replacing.get(id(x), x) for x in arguments])]

    layouts = [(x.shape, x.strides) for x in inputs]
    trace = None if y.memory_order() else tracing.traced(on_stand_ins, layouts)
    if trace is None or math.prod(trace.shapes[0] or ()) != math.prod(y.shape):
        return None
    calls = Prepared(y.shape, len(inputs), lambda operands, _: trace.run(*operands))
    return _Repeat(calls, [places[id(x)] for x in inputs], y, [])


def _span(value: object) -> int:
    start, stop = safeguards.extent(value) if isinstance(value, Tensor) else (0, 0)
    return stop - start


def _signature(args: Args, kwargs: Keywords, threads: int) -> Hashable | None:
    """All that kept calls depend on. None if an argument is of a kind that is never repeated."""
    key: list[object] = [threads, *kwargs]
    for place, value in enumerate((*args, *kwargs.values()) if kwargs else args):
        kind = type(value)
        if kind is float:
            key.append(_float_bytes(value))
        elif isinstance(value, Tensor):
            if place >= len(args) or not arrays.is_plain_float32(value):
                return None
            key.append((value.shape, value.stride()))
        elif kind in (int, bool, str) or value is None:
            key.append((kind, value))
        elif kind is list and all(type(item) is int for item in value):
            key.append((kind, *value))
        elif value is torch.float32:
            key.append(value)
        else:
            return None
    return tuple(key)
