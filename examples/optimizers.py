"""Fit one linear model with each optimizer, using groups, a schedule and clipping."""

from functools import partial

from samebits.reference import Tensor, ops, optim, random
from samebits.verify import digest

STEPS = 200
OPTIMIZERS = {
    "SGD": optim.SGD,
    "Nesterov": partial(optim.SGD, momentum=0.9, nesterov=True),
    "Adam": optim.Adam,
    "AdamW": optim.AdamW,
    "PackedAdamW": optim.PackedAdamW,
}

x = random.normal((64, 4), seed=0)
y = ops.add(ops.matmul(x, [1, -2, 3, 0.5]), 1)

for name, make in OPTIMIZERS.items():
    w, b = Tensor([0, 0, 0, 0], requires_grad=True), Tensor(0, requires_grad=True)
    optimizer = make([{"params": [w]}, {"params": [b], "weight_decay": 0}], lr=0)
    for step in range(STEPS):
        optimizer.lr = optim.cosine_rate(step, peak=0.1, total=STEPS, warmup=10)
        optimizer.zero_grad()
        loss = ops.mse_loss(x @ w + b, y)
        loss.backward()
        optim.clip_grad_norm([w, b], 1)
        optimizer.step()
    print(f"{name:12} loss {loss.item():.2e}  weights {digest([w.data, b.data])[:16]}")
    assert loss.item() < 0.01
