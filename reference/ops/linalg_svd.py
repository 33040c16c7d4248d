"""The singular value decomposition: reflect to a bidiagonal matrix, then run the QR iteration.

The tests for convergence and the sweep with no shift are those of Demmel and Kahan, "Accurate
singular values of bidiagonal matrices", SIAM J. Sci. Stat. Comput. 11(5), 1990.
"""

import numpy as np

from samebits.reference.dtypes import INT64
from samebits.reference.engines.base import Engine
from samebits.reference.engines.procedures import Procedure, Real, Reals, Scalars
from samebits.reference.native.compiler import inline, routine
from samebits.reference.native.memory import Array, Longs
from samebits.reference.ops.linalg_matrices import (
    Scaled,
    first_largest,
    identities,
    in_float64,
    power_of_two,
    swap,
    times_power_of_two,
)
from samebits.reference.ops.linalg_reflectors import clear_column, make_reflector, reflect_by_all
from samebits.reference.ops.linalg_rotations import (
    FLOOR,
    STEPS_PER_ELEMENT,
    direction,
    hypot,
    negate,
    rotate,
    rotated,
    rotation,
)
from samebits.reference.ops.linalg_triangular import subtract_products

HAS_NAN = -4  # LAPACK's `info` for a matrix with a NaN.
_TOLERANCE = -50  # An element has converged at a relative size of 2 to this power.

# A pointer to column 0, and the stride between columns. Only their first `rows` elements are
# rotated, and `rows` is 0 if no vectors are wanted.
_Vectors = tuple[Reals, int]


@inline
def _reflect_rows(
    e: Scalars, a: Reals, stride: int, rows: int, columns: int, v: Reals, tau: Real, w: Reals
) -> None:
    for i in range(rows):
        w[i] = e.constant(0)
    subtract_products(e, w, a, stride, (rows, 1, columns), v, 0, 1)
    for i in range(rows):
        w[i] = e.mul(w[i], e.neg(tau))
    subtract_products(e, a, w, stride, (rows, columns, 1), v, 1, 0)


@routine
def _bidiagonalize(
    e: Scalars, a: Reals, m: int, n: int, d: Reals, off: Reals, right: Reals, taus: Reals, w: Reals
) -> None:
    """The reflectors are left below the diagonals of a and of `right`, with n taus for each."""
    for k in range(n):
        corner, v, rest = a + k * (m + 1), right + (k * (n + 1) + 1), n - k - 1
        taus[k] = clear_column(e, corner, m, m - k, n - k)
        d[k] = corner[0]
        if rest:
            for j in range(rest):
                v[j] = corner[(j + 1) * m]
            taus[n + k] = tau = make_reflector(e, v, rest)
            off[k], v[0] = v[0], e.constant(1)
            if not e.equal(tau, e.constant(0)):
                _reflect_rows(e, corner + (m + 1), m, m - k - 1, rest, v, tau, w)


@inline
def _rotate(e: Scalars, z: _Vectors, i: int, step: int, rows: int, c: Real, s: Real) -> None:
    rotate(e, z[0] + i * z[1], z[0] + (i + step) * z[1], rows, c, s)


@inline
def _sweep_without_shift(
    e: Scalars, d: Reals, off: Reals, end: int, step: int, u: _Vectors, v: _Vectors, rows: int
) -> None:
    """It subtracts nothing, so even the smallest singular value keeps its relative accuracy."""
    c, left_c, left_s = e.constant(1), e.constant(1), e.constant(0)
    for i in range(0, end, step):
        c, s, r = rotation(e, e.mul(d[i], c), off[i])
        if i:
            off[i - step] = e.mul(left_s, r)
        left_c, left_s, d[i] = rotation(e, e.mul(left_c, r), e.mul(d[i + step], s))
        _rotate(e, v, i, step, rows, c, s)
        _rotate(e, u, i, step, rows, left_c, left_s)
    h = e.mul(d[end], c)
    d[end], off[end - step] = e.mul(h, left_c), e.mul(h, left_s)


@inline
def _shift(e: Scalars, f: Real, g: Real, h: Real) -> Real:
    """The smaller singular value of [[f, g], [0, h]]."""
    f, h = e.abs(f), e.abs(h)
    larger = e.mul(e.add(hypot(e, e.add(f, h), g), hypot(e, e.sub(f, h), g)), e.constant(0.5))
    return e.mul(e.div(f, larger), h)


@inline
def _sweep(
    e: Scalars, d: Reals, off: Reals, end: int, step: int, u: _Vectors, v: _Vectors, rows: int
) -> None:
    shift, size = _shift(e, d[end - step], off[end - step], d[end]), e.abs(d[0])
    f, g = e.mul(e.sub(size, shift), e.div(e.add(size, shift), d[0])), off[0]
    for i in range(0, end, step):
        j = i + step
        c, s, r = rotation(e, f, g)
        if i:
            off[i - step] = r
        _rotate(e, v, i, step, rows, c, s)
        f, off[i] = rotated(e, d[i], off[i], c, s)
        g, d[j] = e.mul(s, d[j]), e.mul(c, d[j])
        c, s, d[i] = rotation(e, f, g)
        _rotate(e, u, i, step, rows, c, s)
        f, d[j] = rotated(e, off[i], d[j], c, s)
        if j != end:
            g, off[j] = e.mul(s, off[j]), e.mul(c, off[j])
    off[end - step] = f


@routine
def _advance(
    e: Scalars, d: Reals, off: Reals, count: int, step: int, u: _Vectors, v: _Vectors, rows: int
) -> int:
    """Clear an element that has converged, or else sweep the block. Gives the steps taken."""
    end, tolerance = count * step, power_of_two(_TOLERANCE)
    if e.less_equal(e.abs(off[end - step]), e.mul(tolerance, e.abs(d[end]))):
        off[end - step] = e.constant(0)
        return 0
    estimate = least = most = e.abs(d[0])
    for i in range(0, end, step):
        size, following = e.abs(off[i]), e.abs(d[i + step])
        if e.less_equal(size, e.mul(tolerance, estimate)):
            off[i] = e.constant(0)
            return 0
        estimate = e.mul(following, e.div(estimate, e.add(estimate, size)))
        least, most = e.minimum(least, estimate), e.maximum(most, e.maximum(size, following))
    # A shift would swamp the smallest singular value. So use none if most / least is at least 64
    # times the next power of two above the block's size.
    order = 0
    while (count + 1) >> order:
        order += 1
    if e.less_equal(e.mul(least, power_of_two(6 + order)), most):
        _sweep_without_shift(e, d, off, end, step, u, v, rows)
    else:
        _sweep(e, d, off, end, step, u, v, rows)
    return count


@inline
def _diagonalize(
    e: Scalars, d: Reals, off: Reals, n: int, u: _Vectors, v: _Vectors, rows: int
) -> int:
    """Gives 0, or the number of elements off the diagonal that may not have converged."""
    last, before, step, allowed = n - 1, (-1, -1), 1, STEPS_PER_ELEMENT * n * n
    while last > 0 and allowed > 0:
        first = last
        while first > 0 and e.less(power_of_two(FLOOR), e.abs(off[first - 1])):
            first -= 1
        if first == last:
            last -= 1
            continue
        step, before = direction(e, d, (first, last), before, step), (first, last)
        # Read backwards, the block is its own transpose, so the two sets of vectors change places.
        i, j, p, q = (first, first, u, v) if step > 0 else (last, last - 1, v, u)
        left, right = (p[0] + i * p[1], p[1]), (q[0] + i * q[1], q[1])
        allowed -= _advance(e, d + i, off + j, last - first, step, left, right, rows)
    return max(last, 0)


@inline
def _sort(e: Scalars, d: Reals, n: int, u: Reals, m: int, v: Reals, rows: int) -> None:
    for j in range(n):
        most = j + first_largest(e, d + j, n - j)
        swap(d + j, d + most, 1, 1)
        swap(u + j * m, u + most * m, rows, 1)
        swap(v + j * n, v + most * n, rows, 1)
        if e.less(d[j], e.constant(0)):
            negate(e, v + j * n, rows)
        d[j] = e.abs(d[j])


@inline
def _orient(e: Scalars, x: Reals, count: int, partner: Reals, partner_count: int) -> None:
    """Make the element of x with the largest magnitude positive, and flip its partner too."""
    if e.less(x[first_largest(e, x, count)], e.constant(0)):
        negate(e, x, count)
        negate(e, partner, partner_count)


@Procedure
def _decompose(
    e: Scalars,
    start: int,
    stop: int,
    x: Reals,
    values: Reals,
    all_u: Reals,
    all_v: Reals,
    scratch: Reals,
    info: Longs,
    m: int,
    n: int,
    kept: int,
    is_transposed: int,
) -> None:
    """For m >= n. U has `kept` columns, which is 0 if no vectors are wanted."""
    rows = min(kept, n)
    for item in range(start, stop):
        a, d, off = x + item * m * n, values + item * n, scratch + item * (n * (n + 3) + m)
        u, v = all_u + item * m * kept, all_v + item * n * rows
        taus, right, w = off + n, off + 3 * n, off + n * (n + 3)
        _bidiagonalize(e, a, m, n, d, off, right, taus, w)
        info[item] = _diagonalize(e, d, off, n, (u, m), (v, n), rows)
        _sort(e, d, n, u, m, v, rows)
        for j in range(kept):
            left, column, count = u + j * m, v + j * n, n if j < n else 0
            reflect_by_all(e, left, a, m, taus, m, range(n - 1, -1, -1))
            reflect_by_all(e, column + 1, right + 1, n, taus + n, n - 1, range(count - 2, -1, -1))
            if is_transposed or j >= n:
                _orient(e, left, m, column, count)
            else:
                _orient(e, column, count, left, m)


@in_float64
def svd(
    e: Engine, a: Array, full: bool, with_vectors: bool
) -> tuple[Array | None, Array, Array | None, Array]:
    """U, the descending singular values, V.T, and LAPACK's `info`."""
    batch, is_wide = a.shape[:-2], a.shape[-2] < a.shape[-1]
    scaled = Scaled(e, a if is_wide else a.mT)  # A tall matrix, by columns.
    x, (n, m) = np.ascontiguousarray(scaled.values), scaled.values.shape[-2:]
    kept = (m if full else n) if with_vectors else 0
    u, v = identities(batch, m, kept), identities(batch, n, min(kept, n))
    d, info = np.empty((*batch, 1, n)), np.empty(batch, INT64)
    scratch, steps = np.empty((*batch, n * (n + 3) + m)), x.size * (16 * n + 4 * kept)
    e.call(_decompose, info.size, steps, x, d, u, v, scratch, info, m, n, kept, is_wide)
    values = scaled.where_finite(times_power_of_two(e, d, scaled.exponent))[..., 0, :]
    info = np.where(scaled.has_nan[..., 0, 0], HAS_NAN, info)
    if not with_vectors:
        return None, values, None, info
    left, right = map(scaled.where_finite, (v, u) if is_wide else (u, v))
    return left.mT, values, right, info
