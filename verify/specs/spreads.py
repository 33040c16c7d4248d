"""Specs of var and norm."""

from typing import Any

import numpy as np

from samebits.reference.native.memory import Array
from samebits.verify.oracles.rounding import ZERO
from samebits.verify.specs.bounds import Expected
from samebits.verify.specs.cases import Case, Draw
from samebits.verify.specs.moments import centred, inverse, mean_square, row_scales
from samebits.verify.specs.propagation import Approx
from samebits.verify.specs.rows import EXAMPLES, Rows, reduction, reduction_case


def _var_case(draw: Draw) -> Case:
    """PyTorch warns when no degree of freedom is left, so only the hard cases go there."""
    case = reduction_case(draw, may_be_empty=draw.level != "tame", budget=120)
    correction = draw.random.choice([0, 1, 1, 2])
    if draw.level == "tame":
        correction = min(correction, Rows(*case.operands, **case.options).count - 1)
    return Case(*case.operands, **case.options, correction=correction)


def _var(x: Array, correction: int = 1, **options: Any) -> Expected:
    rows = Rows(x, **options)
    scales = row_scales(x, rows.axes)
    _, deviations = centred(x, rows.axes, scales)
    variance = mean_square(deviations, rows.axes, max(rows.count - correction, 0), scales)
    return variance.expected().map(lambda v: v.reshape(rows.shape))


def _var_gradient(g: Array, x: Array, correction: int = 1, **options: Any) -> list[Expected]:
    rows = Rows(x, **options)
    scales = row_scales(x, rows.axes)
    factor = Approx(g.reshape(rows.kept)).over(max(rows.count - correction, 0) / 2)
    return [(centred(x, rows.axes, scales)[1].scaled(inverse(scales)) * factor).expected()]


reduction(
    "var",
    "var",
    case=_var_case,
    value=_var,
    gradient=_var_gradient,
    examples=[*EXAMPLES, Case((7, 131), axis=0, correction=0)],
    misuse=[Case((2, 3), correction=-1), Case((2, 3), correction=0.5)],
)


def _scaled_root(x: Array, axes: tuple[int, ...]) -> tuple[Approx, Approx, Array]:
    scales = row_scales(x, axes)
    scaled = Approx(x).scaled(scales)
    return scaled, (scaled * scaled).sum(axes).sqrt(), scales


def _norm(x: Array, **options: Any) -> Expected:
    rows = Rows(x, **options)
    _, root, scales = _scaled_root(x, rows.axes)
    return root.scaled(inverse(scales)).expected().map(lambda v: v.reshape(rows.shape))


def _norm_gradient(g: Array, x: Array, **options: Any) -> list[Expected]:
    rows = Rows(x, **options)
    scaled, root, _ = _scaled_root(x, rows.axes)
    gradient = Approx(g.reshape(rows.kept)) * (scaled / root)
    return [Approx(ZERO).where(np.asarray(root.value == 0), gradient).expected()]


reduction(
    "norm",
    "linalg.vector_norm",
    case=lambda draw: reduction_case(draw, budget=120),
    value=_norm,
    gradient=_norm_gradient,
)
