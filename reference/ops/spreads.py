"""Reductions that square: the variance and the Euclidean norm."""

from typing import Any

from samebits.reference.engines.base import Engine, formula
from samebits.reference.native.memory import Array
from samebits.reference.ops.axes import Axis, Reduced, reduced_shape
from samebits.reference.ops.limits import SMALLEST_NORMAL
from samebits.reference.ops.moments import Centred, Scaled, mean_square
from samebits.reference.ops.op import Inferred, Operand, Shaped, Traced, op
from samebits.reference.ops.rules import integer


def _var_shape(x: Shaped, axis: Axis, keepdims: bool, correction: int) -> Inferred:
    if integer("correction", correction) < 0:
        raise ValueError(f"correction must not be negative, got {correction}")
    return reduced_shape(x, axis, keepdims)


@formula()
def _var_gradient(e: Engine, centred: Any, factor: Any, scale: Any) -> Any:
    """Unscaling last keeps the most range, unless the product underflows before it can grow."""
    product = e.mul(centred, factor)
    is_lost = e.less(e.abs(product), e.constant(SMALLEST_NORMAL)) & e.less(scale, e.constant(1.0))
    return e.where(is_lost, e.mul(e.div(centred, scale), factor), e.div(product, scale))


@op(_var_shape)
def var(
    e: Engine, x: Operand, axis: Axis = None, keepdims: bool = False, correction: int = 1
) -> Traced:
    """The squared deviations' sum, over n - correction. The default is PyTorch's; NumPy's is 0."""
    over = Reduced(x.shape, axis, keepdims)
    rows, count = Centred(e, x, over.axes, e.constant(0)), max(over.count - int(correction), 0)

    def gradient(e: Engine, g: Array) -> Array:
        factor = e.div(g.reshape(over.kept), e.mul(e.constant(count), e.constant(0.5)))
        return e.run(_var_gradient, rows.values, factor, rows.scale)

    return over.result(mean_square(e, rows, count)), (gradient,)


@formula()
def _norm_gradient(e: Engine, g: Any, scaled: Any, root: Any) -> Any:
    zero = e.constant(0.0)
    return e.where(e.equal(root, zero), zero, e.mul(g, e.div(scaled, root)))


@op(reduced_shape)
def norm(e: Engine, x: Operand, axis: Axis = None, keepdims: bool = False) -> Traced:
    """sqrt(sum(x * x)), with no overflow or underflow on the way. Its gradient at 0 is 0."""
    over = Reduced(x.shape, axis, keepdims)
    rows = Scaled(e, x, over.axes, e.constant(0))
    root = e.sqrt(rows.squares)
    y = over.result(e.div(root, rows.scale))
    return y, (lambda e, g: e.run(_norm_gradient, g.reshape(over.kept), rows.values, root),)
