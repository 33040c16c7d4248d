"""The registry of the aten ops that the bridge computes, and helpers for writing their mappings.

    @maps("mm", "bmm")
    def _product(a: Real, b: Real, /) -> Array:
        return ops.matmul(a, b)

One function serves every overload of those names: functional, in place and `out=`. Parameters
before the slash take the schema's first arguments, and the rest go by name. An overload with an
argument that the function neither takes nor `ignores` is not mapped, so none is dropped
silently. A parameter `result` gets the first result's `TensorLayout`, and `results` gets them all.

The function returns an array, or a tuple of them, of any layout and any shape of the right size.
The bridge rounds each to PyTorch's dtype, gives it PyTorch's strides, and writes it back.

A call with complex numbers runs on a `ComplexEngine`. It is refused unless the op has a mapping
under `maps_complex`, or `also_complex` says that its ordinary one serves.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from torch import Tensor

from samebits.reference import engines
from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import SIGNATURES, Formula
from samebits.reference.engines.complex_numbers import ComplexEngine
from samebits.reference.native.memory import Array
from samebits.reference.ops.op import OPS, Op
from samebits.reference.tape import Vjp
from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.bridge.dry_run import Layouts
from samebits.verify.pytorch.bridge.refusals import Refusal
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload, Proceed

F = TypeVar("F", bound=Callable[..., Any])


def _as_stored(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else arrays.values(tensor)


def _as_int64(tensor: Tensor) -> Array:
    return np.asarray(arrays.values(tensor), np.int64)


# These annotations convert an argument: to the engine's dtype, to an array of its own dtype, to
# int64, or from PyTorch's number for a loss's reduction to its name. Add `| None` if it may be
# absent. With any other annotation it arrives as PyTorch passed it.
Real: TypeAlias = Annotated[Array, arrays.real]
Complex: TypeAlias = Real  # On a complex engine. A real tensor or number stays real.
Stored: TypeAlias = Annotated[Array, _as_stored]
Indices: TypeAlias = Annotated[Array, _as_int64]
Reduction: TypeAlias = Annotated[str, ("none", "mean", "sum").__getitem__]
Dims: TypeAlias = int | list[int] | None


class Deferred:
    """A formula, or a primitive by its name, that has not run yet.

    Returning one lets an in-place op work without a copy, and lets `repeats` skip the mapping when
    the op is called again. So a mapping that returns one must not read the values of its tensors.
    """

    def __init__(self, formula: Formula | str, *operands: Array) -> None:
        self.formula, self.operands = formula, operands

    def run(self) -> Array:
        if isinstance(self.formula, str):
            result: Array = getattr(engines.current(), self.formula)(*self.operands)
            return result
        return engines.current().run(self.formula, *self.operands)


class Mapping(NamedTuple):
    function: Callable[..., Any]
    ignores: tuple[str, ...] = ()
    # If set, it runs on the float32 engine whatever its tensors hold, and its float results may be
    # cast to integers. Otherwise a call with float64 tensors runs on the float64 engine.
    any_dtype: bool = False
    # If its results' shapes or its errors depend on values, every call gets a dry run.
    depends_on_values: bool = False
    # Finds the results' layouts with no full dry run, or returns None to ask for one. An op that
    # does no arithmetic on its sizes can use `shrunk_layouts`, as every pointwise op does.
    layouts: Callable[[Overload, Args, Keywords], Layouts | None] | None = None
    # If set, `repeats` may trace it. It must never read a value or assign to an array. A repeat
    # skips any override of its op, so that must leave float32 calls as they are.
    is_traceable: bool = False


# Takes over a call, with the tensors themselves. Its first argument runs the op's mapping, or
# refuses the call if there is none.
Override: TypeAlias = Callable[[Proceed, Overload, Args, Keywords], Any]

MAPPINGS: dict[str, Mapping] = {}
COMPLEX_MAPPINGS: dict[str, Mapping | None] = {}  # None stands for the one in `MAPPINGS`.
OVERRIDES: dict[str, Override] = {}


def _register(registry: dict[str, Any], names: tuple[str, ...], entry: Any) -> None:
    for name in " ".join(names).split():
        if name in registry:
            raise ValueError(f"aten.{name} is mapped twice")
        registry[name] = entry


def _registering(
    registry: dict[str, Any], names: tuple[str, ...], traits: Keywords
) -> Callable[[F], F]:
    def register(function: F) -> F:
        _register(registry, names, Mapping(function, **traits))
        return function

    return register


def maps(*names: str, **traits: Any) -> Callable[[F], F]:
    """Register a mapping for ops ("add" covers `add_` too), or for overloads ("add.Tensor")."""
    return _registering(MAPPINGS, names, traits)


def maps_complex(*names: str, **traits: Any) -> Callable[[F], F]:
    """`maps`, for calls with complex numbers."""
    return _registering(COMPLEX_MAPPINGS, names, traits)


def also_complex(*names: str) -> None:
    """Let calls with complex numbers use these ops' ordinary mappings."""
    _register(COMPLEX_MAPPINGS, names, None)


def maps_recipe(recipe: Op | Formula | Callable[..., Any], *names: str, **traits: Any) -> None:
    """Map ops whose schemas start with the recipe's own arguments, by default the op of its name.

    The recipe is a public op, a formula or an internal recipe. Its arrays arrive as `Real`, and
    its `reduction` as `Reduction`.
    """
    function = recipe.function if isinstance(recipe, Formula) else recipe
    declared = inspect.signature(recipe.recipe if isinstance(recipe, Op) else function)
    parameters = list(declared.parameters.values())[1:]  # The first is the engine.

    def adapter(*arguments: Any) -> Any:
        if isinstance(recipe, Formula):
            return Deferred(recipe, *arguments)
        if isinstance(recipe, Op):
            is_primitive = recipe.name in SIGNATURES and engines.current().dtype == FLOAT32
            return Deferred(recipe.name, *arguments) if is_primitive else recipe(*arguments)
        return recipe(engines.current(), *arguments)

    positional = inspect.Signature([p.replace(kind=p.POSITIONAL_ONLY) for p in parameters])
    vars(adapter)["__signature__"], adapter.__module__ = positional, function.__module__
    adapter.__annotations__ = {
        p.name: Real if isinstance(recipe, Op) else _annotation(p) for p in parameters
    }
    maps(*names or [function.__name__], **traits)(adapter)


def _annotation(parameter: inspect.Parameter) -> object:
    if parameter.name == "reduction":
        return Reduction
    return Real if parameter.annotation in (Array, Array | None) else parameter.annotation


def overrides(*names: str) -> Callable[[Override], Override]:
    """Register an `Override`, under names like those of `maps`."""

    def register(override: Override) -> Override:
        _register(OVERRIDES, names, override)
        return override

    return register


def constant(number: Any) -> Array:
    return engines.current().constant(number)


def complex_engine() -> ComplexEngine:
    """The engine on which a call with complex numbers runs."""
    e = engines.current()
    assert isinstance(e, ComplexEngine)
    return e


def check_arguments(function: Callable[..., Any], *arguments: object) -> None:
    """Refuse shapes that PyTorch accepts and the op does not, since our kernels check no bounds."""
    op = OPS[function.__name__]
    try:
        op.infer(*arguments)
    except ValueError as error:
        raise Refusal(f"the reference's {op.name} does not take its arguments: {error}") from None


def vjp_of(function: Callable[..., Any], *arguments: object) -> Callable[[int, Array], Array]:
    """An op's vjp at these arguments, as a function of an operand's position and the cotangent."""
    e, op = engines.current(), OPS[function.__name__]
    arguments = op.bind(*arguments)
    check_arguments(function, *arguments)
    vjps = cast(Sequence[Vjp], op.recipe(e, *arguments)[1])
    return lambda place, g: vjps[place](e, g)


def axes_of(x: Array, dim: Dims) -> tuple[int, ...]:
    """PyTorch's `dim` as sorted axes. No dims means all of them, and a 0-d tensor takes dim 0."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(sorted([axis % x.ndim for axis in dims])) if x.ndim else ()
