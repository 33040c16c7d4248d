"""Teach one layer of attention to repeat the token before the last, then check its cache."""

import numpy as np

from samebits.reference import Tensor, no_grad, ops, optim, random
from samebits.verify import digest

SYMBOLS, WIDTH, HEADS = 8, 32, 2
shapes = {"tokens": (SYMBOLS, WIDTH), "qkv": (3 * WIDTH, WIDTH), "head": (SYMBOLS, WIDTH)}
weights = {
    name: Tensor(ops.mul(random.normal(shape, seed=1, stream=stream), 0.2), requires_grad=True)
    for stream, (name, shape) in enumerate(shapes.items())
}


def model(tokens, last=None):
    """The logits at every position, or at the `last` few."""
    x = ops.linear(ops.rms_norm(weights["tokens"][tokens]), weights["qkv"])
    by_head = ops.permute(x.reshape(*tokens.shape, 3 * HEADS, -1), (0, 2, 1, 3))
    q, k, v = ops.split(by_head, HEADS, axis=1)
    mixed = ops.attention(ops.rope(q)[:, :, -(last or 0) :], ops.rope(k), v, causal=True)
    merged = ops.permute(mixed, (0, 2, 1, 3)).reshape(len(tokens), -1, WIDTH)
    return ops.linear(merged, weights["head"])


optimizer = optim.AdamW(weights, lr=0.02)
for step in range(1, 101):
    text = random.integers(0, SYMBOLS, (16, 10), seed=2, stream=step)
    loss = ops.cross_entropy(model(text)[:, 1:], text[:, :-1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 25 == 0:
        print(f"step {step}: loss {loss.item():.4f}")

with no_grad():
    same = np.array_equal(model(text, last=1).data, model(text).data[:, -1:])
print("the last position alone has the same bits:", same)
print("weights:", digest(weights)[:16])
