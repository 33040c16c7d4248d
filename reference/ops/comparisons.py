"""Comparisons, element by element. As in IEEE 754, -0 equals +0, and NaN is unordered."""

import numpy as np

from samebits.reference.dtypes import BOOL, INT64
from samebits.reference.engines.base import Engine
from samebits.reference.native.memory import Array
from samebits.reference.ops.op import Inferred, Numeric, Shaped, Traced, op
from samebits.reference.ops.rules import broadcasts_alike


def _compared_shape(a: Shaped, b: Shaped) -> Inferred:
    return broadcasts_alike(a, b)[0], BOOL


def _compare(e: Engine, name: str, a: Array, b: Array) -> Array:
    return np.asarray(getattr(np if a.dtype == INT64 else e, name)(a, b))


@op(_compared_shape)
def equal(e: Engine, a: Numeric, b: Numeric) -> Traced:
    """a == b."""
    return _compare(e, "equal", a, b), ()


@op(_compared_shape)
def not_equal(e: Engine, a: Numeric, b: Numeric) -> Traced:
    """a != b, which holds for NaN."""
    return np.asarray(~_compare(e, "equal", a, b)), ()


@op(_compared_shape)
def less(e: Engine, a: Numeric, b: Numeric) -> Traced:
    """a < b."""
    return _compare(e, "less", a, b), ()


@op(_compared_shape)
def less_equal(e: Engine, a: Numeric, b: Numeric) -> Traced:
    """a <= b."""
    return _compare(e, "less_equal", a, b), ()


@op(_compared_shape)
def greater(e: Engine, a: Numeric, b: Numeric) -> Traced:
    """a > b."""
    return _compare(e, "less", b, a), ()


@op(_compared_shape)
def greater_equal(e: Engine, a: Numeric, b: Numeric) -> Traced:
    """a >= b."""
    return _compare(e, "less_equal", b, a), ()
