"""The special functions, and the gamma and beta distributions, from their definitions in mpmath.

Operands are finite and within the domain. mpmath's own series give up at large shapes, so there a
tail is integrated numerically.
"""

from collections.abc import Callable

from samebits.verify.oracles.rounding import ONE, ZERO, Real, mp

_BITS = 160  # Enough for a difference quotient too.
_QUADRATURE_BITS = 70
_LARGE_SHAPE = 150
_UNDERFLOWS = -1200  # Every format rounds 2 to this power to 0.


def _bits_for(*operands: Real) -> int:
    """The precision at which these add up, and add to 1, with `_BITS` to spare."""
    return _BITS + max(abs(int(mp.mag(x))) for x in operands if x)


def lgamma(x: Real) -> Real:
    with mp.workprec(_BITS):
        return mp.loggamma(x).real


def polygamma(n: int, x: Real) -> Real:
    """mpmath would take one step for each unit below 0, so a very negative x is reflected."""
    with mp.workprec(_bits_for(x) if x < 0 else _BITS):
        if x > -50:
            return mp.psi(n, x)
        fraction = x - mp.floor(x)
        return mp.psi(n, fraction) + (-1) ** n * (mp.psi(n, 1 - x) - mp.psi(n, 1 - fraction))


def zeta(s: Real, q: Real) -> Real:
    if s == int(s) and s < 10_000:
        return (-1) ** int(s) * polygamma(int(s) - 1, q) / mp.factorial(s - 1)
    with mp.workprec(_BITS):
        first, size = q**-s, int(-s * mp.log(q, 2))
        if s * mp.log1p(1 / q) > _BITS or size + mp.mag(1 + q / (s - 1)) < _UNDERFLOWS:
            return first
    with mp.workprec(_QUADRATURE_BITS + max(-size, 0)):  # mpmath's error here is absolute.
        return mp.zeta(s, q)


def bessel(order: int, x: Real, is_damped: bool) -> Real:
    with mp.workprec(_bits_for(ONE, max(abs(x), 1))):
        return mp.besseli(order, abs(x)) * mp.sign(x) ** order * mp.exp(-abs(x) * is_damped)


def erfcx(x: Real) -> Real:
    with mp.workprec(_BITS):
        if x > 1000:
            return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi)
        return mp.erfc(max(x, -1000)) * mp.exp(max(x, -1000) ** 2)


def log_ndtr(x: Real) -> Real:
    with mp.workprec(_BITS):
        if x < 0:
            return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2
        return mp.log1p(-mp.ncdf(-min(x, 1000)))


def ndtri(p: Real) -> Real:
    outer = min(p, 1 - p)
    with mp.workprec(_BITS):
        wanted = mp.log(outer)
        size = mp.findroot(lambda t: log_ndtr(-t) - wanted, mp.sqrt(-2 * wanted) - 1)
    return size * mp.sign(p - 0.5)


def _tail_integral(
    integrand: Callable[[Real], Real], x: Real, step: Real, limit: Real, bits: int
) -> Real:
    """From x to `limit`, for an integrand near 1 at x that falls by e or more each `step`."""

    def in_steps(u: Real) -> Real:
        with mp.workprec(bits):
            return integrand(x + step * u)

    reach = min((limit - x) / step, 192)
    with mp.workprec(_QUADRATURE_BITS):
        points = [ZERO, *(u for u in (3, 12, 48) if u < reach), reach]
        return abs(step) * mp.quad(in_steps, points, method="gauss-legendre")


def _derivative(function: Callable[[Real], Real], a: Real) -> Real:
    step = mp.ldexp(min(a, 1), -45)
    return (function(a + step) - function(a - step)) / (2 * step)


def _log_gamma_density(a: Real, x: Real) -> Real:
    return (a - 1) * mp.log(x) - x - mp.loggamma(a)


def _gamma_integral(a: Real, x: Real, weight: Callable[[Real], Real]) -> Real:
    """Of weight(t) * f(t) / f(x), over the tail that lies away from the mean."""
    step = x / (abs(x - a) + mp.sqrt(x))
    return _tail_integral(
        lambda t: weight(t) * mp.exp((a - 1) * mp.log(t / x) - (t - x)),
        x,
        *((-step, ZERO) if x < a else (step, mp.inf)),
        mp.prec,
    )


def _gamma_tail(a: Real, x: Real, is_lower: bool) -> Real:
    return mp.gammainc(a, *((0, x) if is_lower else (x, mp.inf)), regularized=True)


def gamma_masses(a: Real, x: Real) -> tuple[Real, Real]:
    """Below x, and above it."""
    with mp.workprec(_bits_for(a, max(x, 1))):
        is_lower = x < max(a, 1)
        if a < _LARGE_SHAPE:
            mass = _gamma_tail(a, x, is_lower)
        else:
            mass = _gamma_integral(a, x, lambda t: ONE) * mp.exp(_log_gamma_density(a, x))
        return (mass, 1 - mass) if is_lower else (1 - mass, mass)


def gamma_gradient(a: Real, x: Real) -> Real:
    """-(dF/da) / f."""
    with mp.workprec(_bits_for(a, max(x, 1))):
        is_lower = x < max(a, 1)
        if a < _LARGE_SHAPE:
            change = _derivative(lambda a: _gamma_tail(a, x, is_lower), a)
            change /= mp.exp(_log_gamma_density(a, x))
        else:
            mean = mp.psi(0, a)
            unit = abs(mp.log(x) - mean) + 1 / mp.sqrt(a)  # mpmath integrates to an absolute error.
            change = _gamma_integral(a, x, lambda t: (mp.log(t) - mean) / unit) * unit
        return -change if is_lower else change


def _log_beta_density(a: Real, b: Real, x: Real) -> Real:
    normaliser = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - normaliser


def _beta_series(a: Real, b: Real, x: Real) -> Real:
    """The mass below x, by the hypergeometric series (DLMF 8.17.8)."""
    total = mp.hyper([a + b, 1], [a + 1], x, force_series=True, maxterms=10**6)
    return mp.exp(_log_beta_density(a, b, x)) * x * (1 - x) / a * total


def _beta_integral(a: Real, b: Real, x: Real, weight: Callable[[Real], Real]) -> Real:
    """Of weight(t) * f(t) / f(x), below x."""
    y = 1 - x
    step = x * y / (abs(a * y - b * x) + mp.sqrt((a + b) * x * y))
    return _tail_integral(
        lambda t: weight(t) * mp.exp((a - 1) * mp.log(t / x) + (b - 1) * mp.log((1 - t) / y)),
        x,
        -step,
        ZERO,
        mp.prec,
    )


def _is_in_lower_tail(a: Real, b: Real, x: Real) -> bool:
    return bool(x * (a + b + 2) < a + 1)


def beta_mass(a: Real, b: Real, x: Real) -> Real:
    """Below x."""
    with mp.workprec(_bits_for(a, b, x)):
        is_lower = _is_in_lower_tail(a, b, x)
        p, q, z = (a, b, x) if is_lower else (b, a, 1 - x)
        if p < _LARGE_SHAPE:
            mass = _beta_series(p, q, z)
        else:
            mass = _beta_integral(p, q, z, lambda t: ONE) * mp.exp(_log_beta_density(p, q, z))
        return mass if is_lower else 1 - mass


def beta_gradient(a: Real, b: Real, x: Real) -> Real:
    """-(dF/da) / f."""
    # With a small b, dF/da is only about b / a, and it is a difference of terms of size a log a.
    cancelled = 2 * max(int(mp.mag(a)), 0) if b < 1 else 0
    with mp.workprec(_bits_for(a, b) + max(-int(mp.mag(x)), 0) + cancelled):
        is_lower = _is_in_lower_tail(a, b, x)

        def tail(a: Real) -> tuple[Real, Real, Real]:
            return (a, b, x) if is_lower else (b, a, 1 - x)

        if tail(a)[0] < _LARGE_SHAPE:
            change = _derivative(lambda a: _beta_series(*tail(a)), a)
            change /= mp.exp(_log_beta_density(a, b, x))
        else:
            mean = mp.psi(0, a) - mp.psi(0, a + b)
            unit = abs(mp.log(x) - mean) + mp.sqrt(b + 1) / mp.sqrt(a * (a + b))
            change = unit * _beta_integral(
                *tail(a), lambda t: (mp.log(t if is_lower else 1 - t) - mean) / unit
            )
        return -change if is_lower else change
