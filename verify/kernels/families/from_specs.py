"""Every other op is checked from its Spec alone: its cases, and its oracle with a wider bound.

These ops move or choose values, or add a few. So a new op can be checked as soon as it has a spec.
"""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from samebits.reference.native.memory import Array
from samebits.reference.ops.op import OPS
from samebits.verify.kernels.bounded import ANYTHING, Bounded, precision
from samebits.verify.kernels.subject import REQUIRED, SUBJECTS, Arguments, Drawing, subject
from samebits.verify.specs import SPECS, bounds, calling
from samebits.verify.specs.cases import Case, Draw, Shape
from samebits.verify.specs.spec import Spec

_WIDER = 4  # A kernel gets this many times the bound of the reference's own order.
_KINDS = ("normal", "integers", "negative", "spike", "large", "tiny", "infinities", "NaN")
_ATTEMPTS = 200


class _Sized(Draw):
    """Gives a spec's case the trial's shape."""

    def __init__(self, drawing: Drawing, attempt: int) -> None:
        super().__init__(drawing.random(f"case {attempt}"), "tame")
        self._drawing = drawing

    def shape(self, least_rank: int = 0, budget: int = 0, may_be_empty: bool = True) -> Shape:
        return self._drawing.shape("rows", "columns")

    def narrowed(self, shape: Shape) -> Shape:
        return self._drawing.narrowed(shape)


def _arguments(spec: Spec, case: Case, drawing: Drawing) -> Arguments:
    """The case's own options, where the kernel takes them, and floats of the trial's kind."""
    op = OPS[spec.name]
    drawn = case.map(lambda x: drawing.floats(x.shape) if x.dtype.kind == "f" else x)
    operands = [list(drawn.operands)] if op.takes_list else drawn.operands
    arguments: Arguments = dict(zip(op.operands, operands, strict=True))
    for name in [name for name in op.operands if name in op.optional]:  # A set has no fixed order.
        is_given = name in drawing.trial.given or SUBJECTS[spec.name].parameters[name] is REQUIRED
        shape = drawing.narrowed(drawn.operands[0].shape)
        arguments[name] = drawing.floats(shape) if is_given else None
    for name in list(op.__signature__.parameters)[len(op.operands) :]:
        own = case.options.get(name, op.__signature__.parameters[name].default)
        arguments[name] = drawing.option(name, own)
    if np.dtype(arguments.get("dtype", float)).kind == "i":  # Out of range, C's cast is undefined.
        arguments["x"] = drawing.floats(arguments["x"].shape, "far apart")
    return arguments


def _case(name: str, arguments: Arguments) -> Case:
    op = OPS[name]
    operands = [arguments[operand] for operand in op.operands]
    options = {key: value for key, value in arguments.items() if key not in op.operands}
    case = Case(*(operands[0] if op.takes_list else operands), **options)
    return case.map(lambda x: x.astype(np.float32) if x.dtype.kind == "f" else x)


def _draw(spec: Spec, drawing: Drawing) -> Arguments:
    """A case may not suit the options that the kernel cannot vary. Then another is drawn."""
    for attempt in range(_ATTEMPTS):
        arguments = _arguments(spec, spec.case(_Sized(drawing, attempt)), drawing)
        try:
            calling.forward(spec.name, _case(spec.name, arguments))
        except ValueError as error:
            refusal = error
        else:
            return arguments
    raise ValueError(f"check_kernel: no input suits these options and sizes: {refusal}")


def _widened(expected: bounds.Expected) -> Bounded:
    """These ops' few additions may be made in storage."""
    expected = expected.map(lambda x: bounds.each(float, x).astype(np.float64))
    unit, tolerance = max(precision().unit, precision().stored_unit), expected.tolerance
    factor = np.where(tolerance > float(bounds.TINY), _WIDER * unit / float(bounds.U), 0)
    return Bounded(expected.value, np.where(np.isinf(tolerance), ANYTHING, tolerance * factor))


def _value(spec: Spec, **arguments: Any) -> Bounded | list[Bounded]:
    case = _case(spec.name, arguments)
    whole = _widened(spec.value(*case.map(bounds.reals).operands, **case.options))
    if not spec.shapes:
        return whole
    shapes = spec.shapes(*case.operands, **case.options)
    ends = list(itertools.accumulate(map(math.prod, shapes)))[:-1]
    parts = zip(np.split(whole.value, ends), np.split(whole.error, ends), shapes, strict=True)
    return [Bounded(value.reshape(shape), error.reshape(shape)) for value, error, shape in parts]


def _gradient(spec: Spec, g: Array | list[Array], **arguments: Any) -> dict[str, Any]:
    assert spec.gradient
    case, op = _case(spec.name, arguments), OPS[spec.name]
    flat = np.concatenate([part.ravel() for part in g]) if isinstance(g, list) else g
    flat = flat.ravel() if spec.shapes else flat
    found = spec.gradient(bounds.reals(flat), *case.map(bounds.reals).operands, **case.options)
    shares = [share and _widened(share) for share in found]
    return dict(zip(op.operands, [shares] if op.takes_list else shares, strict=False))


def _dtype(name: str, arguments: Arguments) -> str | None:
    if name == "cast":
        return np.dtype(arguments["dtype"]).name
    result = calling.forward(name, _case(name, arguments))
    return None if result.dtype.kind == "f" else str(result.dtype)


def register_from_spec(name: str, **overrides: Any) -> None:
    spec, op = SPECS[name], OPS[name]
    fields: dict[str, Any] = {
        "draw": partial(_draw, spec),
        "value": partial(_value, spec),
        "gradient": spec.gradient and partial(_gradient, spec),
        "kinds": _KINDS,
        "budget": 600,
        "dtype": partial(_dtype, name),
        "is_lax": name == "scatter_add",
        "can_broadcast": spec.part is SPECS["add"].part and len(op.operands) > 1,
    }
    if name == "clamp":  # It needs one limit or the other, so it gets both.
        fields["arrays"] = 3
        fields["parameters"] = dict.fromkeys(op.operands, REQUIRED)
    subject(name, **fields | overrides)


def register_the_rest() -> None:
    for name in [name for name in SPECS if name not in SUBJECTS]:
        register_from_spec(name)
