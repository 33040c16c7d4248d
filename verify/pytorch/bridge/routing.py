"""Decides, once for each overload, whether it is computed, left to stock PyTorch, or refused."""

import enum
import functools
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

import torch

from samebits.verify.pytorch.bridge import (
    arrays,
    aten,
    calling,
    collectives,
    custom_ops,
    decomposing,
    openmp,
    passing,
    safeguards,
    segments,
    sparse,
)
from samebits.verify.pytorch.bridge.allowance import Allowance, allows, op_name
from samebits.verify.pytorch.bridge.mapping import COMPLEX_MAPPINGS, MAPPINGS, OVERRIDES
from samebits.verify.pytorch.bridge.refusals import (
    LateRefusal,
    NotExactError,
    Refusal,
    SparseRefusal,
)
from samebits.verify.pytorch.bridge.repeats import Repeats
from samebits.verify.pytorch.bridge.sparse.entries import is_sparse
from samebits.verify.pytorch.dispatch import callers, scaled_products
from samebits.verify.pytorch.dispatch.interception import stock
from samebits.verify.pytorch.dispatch.schemas import (
    Args,
    Keywords,
    Overload,
    Proceed,
    base_name,
    schema,
    tensors_in,
)

aten.load()

RouteKind = enum.Enum("RouteKind", "MAPPED PASSED ON_INTEGERS COMPOSITE REFUSED")
_MOVING = passing.ALWAYS | passing.ON_DISTINCT | passing.MOVING_COMPLEX
# Advice for the refusal of an op whose name has one of these parts.
_FAST_PATH_HINT = "; leave torch.backends.mha's fast path off, as exact() sets it"
_HINTS = {
    "mkldnn": "; leave torch.backends.mkldnn off, as exact() sets it",
    "_native_multi_head": _FAST_PATH_HINT,
    "_transformer_encoder": _FAST_PATH_HINT,
}


class Route(NamedTuple):
    kind: RouteKind
    # Its first argument computes each of the ops that this one calls in turn.
    run: Callable[[Proceed, Overload, Args, Keywords], Any]
    repeats: Repeats | None = None
    # Views and the profiler's ops need neither an engine nor a floating-point mode.
    reads_nothing: bool = False


def _direct(proceed: Proceed) -> Callable[..., Any]:
    return lambda compute, op, args, kwargs: proceed(op, args, kwargs)


def _rewritten(compute: Proceed, op: Overload, args: Args, kwargs: Keywords) -> Any:
    named = schema(op).named(args, kwargs)
    like = op(*args, **kwargs)  # For PyTorch's errors.
    if like.is_meta:
        return like
    return decomposing.redirected(segments.REWRITTEN[op.__name__], compute, (named,), {})


def _scaled_product(compute: Proceed, op: Overload, args: Args, kwargs: Keywords) -> Any:
    named = schema(op).named(args, kwargs)
    if passing.holds_no_values(tensors := list(tensors_in(named)), named):
        return op(*args, **kwargs)
    passing.require_plain(tensors, named)
    op(*args, **kwargs)  # For PyTorch's errors.
    if (scales := scaled_products.scales(named)) is None:
        raise Refusal("the bridge maps only scales for whole factors, or for their rows")
    return decomposing.redirected(scaled_products.in_plain_ops, compute, (named, *scales), {})


def _unmapped(op: Overload, args: Args, kwargs: Keywords) -> Any:
    named = schema(op).named(args, kwargs)
    if passing.holds_no_values(list(tensors_in(named)), named):
        return op(*args, **kwargs)
    if op.namespace != "aten":
        raise Refusal("its kernel is not written in Python, so its arithmetic cannot be seen")
    if any(map(is_sparse, tensors_in(named))):
        passing.require_plain(list(tensors_in(named)), named)
    hints = [hint for part, hint in _HINTS.items() if part in op.name()]
    raise Refusal("the bridge does not map it" + "".join(hints))


def _on_integers(op: Overload, args: Args, kwargs: Keywords) -> Any:
    cannot_round = all(passing.is_integer(tensor.dtype) for tensor in tensors_in([args, kwargs]))
    return op(*args, **kwargs) if cannot_round else _unmapped(op, args, kwargs)


def _require_distinct(tensor: torch.Tensor) -> None:
    """Stock PyTorch would add up the floats that share an index of a sparse tensor."""
    if tensor.is_sparse and not passing.is_integer(tensor.dtype) and not tensor.is_coalesced():
        passing.require_plain([tensor], {})


def _on_distinct(op: Overload, args: Args, kwargs: Keywords) -> Any:
    _require_distinct(args[0])
    return op(*args, **kwargs)


def _on_reals(on_complex: Proceed, op: Overload, args: Args, kwargs: Keywords) -> Any:
    _require_distinct(args[0])
    dtypes, outs = ({x.dtype for x in tensors_in(values)} for values in (args, kwargs))
    if any(dtype.is_complex for dtype in dtypes):
        return on_complex(op, args, kwargs)
    if any(not passing.is_integer(out) and dtypes != {out} for out in outs):
        raise Refusal("its out= has another dtype")
    # Only `frac`, of an infinity, makes a new NaN. The others alter NaNs only in 16 bits.
    affected = arrays.DTYPES if base_name(op) == "frac" else safeguards.SIXTEEN_BITS
    return safeguards.with_canonical_nans(op(*args, **kwargs), tuple(affected))


def _listed_as(registry: Container[str], op: Overload) -> str | None:
    """The name under which the overload is listed: its own, or else its op's."""
    base, overload = base_name(op), op.__name__.partition(".")[2]
    names = (op.__name__, f"{base}.{overload}", base) if op.namespace == "aten" else ()
    return next((name for name in names if name in registry), None)


def is_overridden(op: Overload) -> bool:
    """Whether the op has an override and no mapping."""
    return _listed_as(OVERRIDES, op) is not None and _listed_as(MAPPINGS, op) is None


def family(op: Overload) -> str:
    """The name of the module of `aten/` that maps or overrides the op."""
    name = _listed_as(MAPPINGS, op)
    function = MAPPINGS[name].function if name else OVERRIDES[str(_listed_as(OVERRIDES, op))]
    return function.__module__.rpartition(".")[2].partition("_")[0]


def _adapter(op: Overload) -> calling.Adapter | None:
    name = _listed_as(MAPPINGS, op)
    return None if name is None else calling.adapter_for(op, MAPPINGS[name])


def _complex_adapter(op: Overload) -> calling.Adapter | None:
    if (name := _listed_as(COMPLEX_MAPPINGS, op)) is None:
        return None
    own = COMPLEX_MAPPINGS[name]
    return _adapter(op) if own is None else calling.adapter_for(op, own)


def _mapped(op: Overload, adapter: calling.Adapter | None) -> calling.MappedOp | None:
    return None if adapter is None else calling.MappedOp(op, adapter, _complex_adapter(op))


@functools.cache
def mapped_op(op: Overload) -> calling.MappedOp | None:
    return _mapped(op, _adapter(op))


@functools.cache
def route(op: Overload) -> Route:
    if op.namespace in passing.OTHER_NAMESPACES or collectives.only_moves(op):
        return Route(RouteKind.PASSED, _direct(stock), reads_nothing=op.namespace == "profiler")
    if run := collectives.runner(op):
        return Route(RouteKind.COMPOSITE, run)
    if (key := decomposing.composite_key(op)) is not None:
        return Route(RouteKind.COMPOSITE, functools.partial(decomposing.by_kernel, key))
    if _listed_as(segments.REWRITTEN, op):
        return Route(RouteKind.COMPOSITE, _rewritten)
    if _listed_as(scaled_products.NAMES, op):
        return Route(RouteKind.COMPOSITE, _scaled_product)
    if custom_ops.has_python_kernel(op):
        return Route(RouteKind.COMPOSITE, custom_ops.run)
    if _listed_as(passing.ALWAYS, op) or passing.is_foreign_query(op):
        return Route(RouteKind.PASSED, _direct(stock), reads_nothing=op.is_view)
    if _listed_as(passing.ON_DISTINCT, op):
        return Route(RouteKind.PASSED, _direct(_on_distinct))
    mapped = mapped_op(op)
    if name := _listed_as(OVERRIDES, op):
        run = _direct(functools.partial(OVERRIDES[name], mapped or _unmapped))
        repeats = Repeats.of(op, mapped) if mapped and mapped.is_traceable else None
        return Route(RouteKind.MAPPED, run, repeats)
    if mapped is not None:
        return Route(RouteKind.MAPPED, _direct(mapped), Repeats.of(op, mapped))
    if _listed_as(passing.ON_REALS, op):
        on_complex = _mapped(op, _complex_adapter(op)) or _unmapped
        return Route(RouteKind.PASSED, _direct(functools.partial(_on_reals, on_complex)))
    if _listed_as(passing.ON_INTEGERS, op):
        return Route(RouteKind.ON_INTEGERS, _direct(_on_integers))
    return Route(RouteKind.REFUSED, _direct(_unmapped))


def takes_complex(op: Overload) -> bool:
    """Whether the op runs on complex64 and complex128, or at least hands its parts back."""
    if route(op).kind is RouteKind.COMPOSITE or _listed_as(_MOVING, op):
        return True
    return _complex_adapter(op) is not None


def covers(label: str, dtypes: Iterable[str]) -> bool:
    """Whether `exact` computes or avoids the op of a trace's event, given its tensors' dtypes."""
    name, _, overload = label.partition(".")
    op = getattr(getattr(torch.ops.aten, name, None), overload or "default", None)
    if op is None:
        return False
    if complex_dtypes := {dtype for dtype in dtypes if dtype.startswith("complex")}:
        return "complex32" not in complex_dtypes and takes_complex(op)
    is_avoided = any(part in name for part in _HINTS)
    return (
        is_avoided
        or name in sparse.HANDLERS
        or route(op).kind not in (RouteKind.REFUSED, RouteKind.ON_INTEGERS)
    )


class Bridge:
    """The handler of `exact`. It reports to `note` each op that it lets through, and why."""

    def __init__(self, allowed: Allowance, note: Callable[[str, str], None]) -> None:
        self._allowed, self._note = allowed, note

    def __call__(self, below: Proceed, op: Overload, args: Args, kwargs: Keywords) -> Any:
        if (own := route(op)).reads_nothing:
            return op(*args, **kwargs)
        if own.repeats and (result := own.repeats.run(args, kwargs)) is not None:
            return result
        return arrays.on_torch_threads(self._compute, own, None, op, args, kwargs)

    def compute(self, within: Overload | None, op: Overload, args: Args, kwargs: Keywords) -> Any:
        """`within` is the composite op that the user called, if this op is a part of one."""
        own = route(op)
        if own.repeats and (result := own.repeats.run(args, kwargs)) is not None:
            return result
        return self._compute(own, within, op, args, kwargs)

    def _compute(
        self, own: Route, within: Overload | None, op: Overload, args: Args, kwargs: Keywords
    ) -> Any:
        if safeguards.writes_values(op):
            args = safeguards.without_overlap(op, args, kwargs)
        compute = functools.partial(self.compute, within or op)
        try:
            try:
                if own.kind is RouteKind.COMPOSITE or not openmp.would_compete(args):
                    return own.run(compute, op, args, kwargs)
                return openmp.on_one_thread(own.run, compute, op, args, kwargs)
            except SparseRefusal:
                return sparse.run(compute, op, args, kwargs)
        except Refusal as refusal:
            self._let_through(within, op, str(refusal))
            if isinstance(refusal, LateRefusal):
                return refusal.results
        return op(*args, **kwargs)

    def _let_through(self, within: Overload | None, op: Overload, reason: str) -> None:
        """Note a refused op, or raise NotExactError if it is not allowed."""
        name = f"{op}, a part of {within}," if within else str(op)
        if not allows(self._allowed, op, within or op):
            short = op_name(str(op))
            raise NotExactError(
                f"exact() cannot run {name} at {callers.place()}: {reason}. "
                f"To run it on stock PyTorch, use allow_inexact=[{short!r}] or --allow-op {short}."
            ) from None
        self._note(name.removesuffix(","), reason)
