"""The recipes of the norms, attention and their kin, followed from the docs in NumPy."""

import mpmath
import numpy as np
import pytest
from recipes import F, chain, fma, pairwise, weights
from values import bits

from samebits.reference import Tensor, ops

RNG = np.random.default_rng(4)


def scale_for(size):
    return F(2.0 ** -np.floor(np.log2(size)))


def run(function, g, *operands, **options):
    leaves = [Tensor(x, requires_grad=True) for x in operands]
    y = function(*leaves, **options)
    y.backward(g)
    return [bits(y), *(bits(leaf.grad) for leaf in leaves)]


def centred(x, s):
    u, n = x * s, F(len(x))
    d = u - np.clip(pairwise(u) / n, u.min(), u.max())
    return d - pairwise(d) / n


@pytest.mark.parametrize("centre", [True, False])
def test_norms(centre):
    x, w, b, g = RNG.standard_normal((4, 77), F)
    x, eps, n = x + F(30), F(0.01), F(77)
    s = scale_for(max(np.abs(x).max(), np.sqrt(eps)))
    c = centred(x, s) if centre else x * s
    r = ops.rsqrt(fma(eps * s, s, pairwise(c * c) / n))
    z, h = c * r, g * w
    grad = fma(-z, pairwise(h * z) / n, h - pairwise(h) / n if centre else h) * r * s
    if centre:
        wanted = fma(z, w, b), grad, g * z, g
        assert run(ops.layer_norm, g, x, w, b, eps=0.01) == [*map(bits, wanted)]
    else:
        assert run(ops.rms_norm, g, x, w, eps=0.01) == [*map(bits, (z * w, grad, g * z))]


def test_var_and_norm():
    x, g = RNG.standard_normal(77, F) + F(30), F(0.3)
    s = scale_for(np.abs(x).max())
    c, root = centred(x, s), np.sqrt(pairwise((x * s) * (x * s)))
    assert run(ops.var, g, x) == [bits(pairwise(c * c) / 76 / s / s), bits(c * (g / 38) / s)]
    assert run(ops.norm, g, x) == [bits(root / s), bits(g * (x * s / root))]


def test_the_gradient_of_var_is_rescaled_before_it_can_underflow():
    x, g = F([1e18 + i * 2**37 for i in (0, 1, 5, 9)]), F(1e-36)
    deviations = F([-3.75, -2.75, 1.25, 5.25]) * F(2**37)
    assert run(ops.var, g, x)[1] == bits(deviations * (g / F(1.5)))


def test_the_gradient_of_var_holds_a_deviation_beyond_float32():
    x = Tensor([3e38, -3e38, -3e38], requires_grad=True)
    ops.var(x).backward(1e-3)
    assert np.allclose(x.grad, [4e35, -2e35, -2e35], rtol=1e-6)


def test_logarithms():
    x, g = RNG.standard_normal((2, 77), F) * F(3)
    w, wins = weights(x), np.arange(77) == x.argmax()
    rest, others = pairwise(np.where(wins, 0, w)), pairwise(np.where(wins, 0, g))
    total, log = rest + 1, ops.log1p(rest)
    grad = np.where(wins, fma(g, rest, -others) / total, fma(-(w / total), others + g[wins], g))
    assert run(ops.log_softmax, g, x) == [bits(x - x.max() - log), bits(grad)]
    assert run(ops.logsumexp, g[0], x) == [bits(x.max() + log), bits(g[0] * (w / total))]


def test_attention():
    q, g = RNG.standard_normal((2, 6, 5), F)
    k, v = RNG.standard_normal((2, 11, 5), F)
    mask, scale = RNG.random((6, 11)) < 0.7, ops.rsqrt(5)
    p, of_dots = np.zeros((2, 6, 11), F)
    for i, seen in enumerate(mask):
        w = weights(chain(q[i], k[seen].T) * scale)
        p[i, seen], of_p = w / pairwise(w), chain(g[i], v[seen].T)
        of_dots[i, seen] = p[i, seen] * (of_p - pairwise(of_p * p[i, seen])) * scale
    wanted = [
        [chain(row[seen], b[seen]) + 0 for row, seen in zip(a, visible, strict=True)]
        for a, b, visible in (
            (p, v, mask),
            (of_dots, k, mask),
            (of_dots.T, q, mask.T),
            (p.T, g, mask.T),
        )
    ]
    assert run(ops.attention, g, q, k, v, mask=mask) == [*map(bits, wanted)]


def test_rope_takes_any_base_from_one_and_no_positions_but_needs_features():
    assert ops.rope(np.zeros((0, 4), np.float32), base=1).shape == (0, 4)
    for x, base in (((2, 0), 1), ((2, 4), 0.99)):
        with pytest.raises(ValueError, match="rope"):
            ops.rope(np.zeros(x, np.float32), base=base)


def test_rope():
    x, position, wanted = RNG.standard_normal((2, 8), F), 54321, np.empty((2, 8), F)
    for i, (a, b) in enumerate(x.T):
        with mpmath.workprec(200):
            turns = int(mpmath.nint(2**64 * mpmath.mpf(10000) ** (-i / 8) / (2 * mpmath.pi)))
        quarters, rest = divmod(position * turns + 2**61, 2**62)
        angle = ops.cast(rest - 2**61, F) * F(2 * np.pi / 2**64)
        cos, sin = ops.cos(angle), ops.sin(angle)
        for _ in range(quarters % 4):
            cos, sin = -sin, cos
        wanted[:, i] = fma(a, cos, b * -sin), fma(b, cos, a * sin)
    assert bits(ops.rope(x.reshape(1, 16), [position])) == bits(wanted.reshape(1, 16))


def test_losses():
    x, t, g = RNG.standard_normal(77, F) * F(4), RNG.random(77, F), F(0.3)
    d, s = x - t, scale_for(np.abs(x - t).max())
    wanted = pairwise((d * s) * (d * s)) / 77 / s / s, d * (g / 38.5), d * -(g / 38.5)
    assert run(ops.mse_loss, g, x, t) == [*map(bits, wanted)]
    losses = fma(np.where(x < 0, t, 1 - t), np.abs(x), ops.log1p(ops.exp(-np.abs(x))))
    lesser, share = ops.sigmoid(-np.abs(x)), g / 77
    wanted = pairwise(losses) / 77, share * np.where(x < 0, lesser - t, 1 - t - lesser), -share * x
    assert run(ops.binary_cross_entropy_with_logits, g, x, t) == [*map(bits, wanted)]


def test_the_gradient_of_a_filter_is_one_chain_over_the_batch():
    x, g = RNG.standard_normal((2, 3, 1, 4, 5), F)
    grad = run(ops.conv2d, g, x, np.ones((1, 1, 1, 1), F))[2]
    assert grad == bits(chain(g.ravel(), x.reshape(-1, 1)).reshape(1, 1, 1, 1))
