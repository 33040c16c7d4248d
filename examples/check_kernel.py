"""Find a bug in a kernel that `assert_close` on `randn` passes, and see that the fix is right."""

import numpy as np

from samebits.verify import check_kernel

TILE = 128


def tiled_softmax(x):
    """One pass finds the maximum and the total. The bug: the total is never rescaled."""
    top, total = x[..., :TILE].max(-1, keepdims=True), 0
    for start in range(0, x.shape[-1], TILE):
        tile = x[..., start : start + TILE]
        top = np.maximum(top, tile.max(-1, keepdims=True))
        total = total + np.exp(tile - top).sum(-1, keepdims=True)
    return np.exp(x - top) / total


def online_softmax(x):
    """Each new maximum rescales the total. A finite start keeps a masked tile from making NaN."""
    top, total = np.finfo(np.float32).min, 0
    for start in range(0, x.shape[-1], TILE):
        tile = x[..., start : start + TILE]
        earlier, top = top, np.maximum(top, tile.max(-1, keepdims=True))
        total = total * np.exp(earlier - top) + np.exp(tile - top).sum(-1, keepdims=True)
    return np.exp(x - top) / total


x = np.random.default_rng(0).standard_normal((64, 128), np.float32)
np.testing.assert_allclose(tiled_softmax(x), np.exp(x) / np.exp(x).sum(-1, keepdims=True), 1e-5)
print("The usual test passes.\n")

broken = check_kernel(tiled_softmax, "softmax")
print(broken, end="\n\n")  # Only rows of more than one tile are wrong.
assert not broken.passed

fixed = check_kernel(online_softmax, "softmax")
print(fixed)
assert fixed.passed
