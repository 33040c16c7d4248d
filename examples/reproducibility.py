"""An ordinary, seeded PyTorch script, whose result still hangs on the machine.

samebits matrix examples/reproducibility.py              finds where
samebits matrix examples/reproducibility.py --unseeded   tells that fault apart
samebits matrix --exact examples/reproducibility.py      shows the cure
"""

import sys

import torch
from torch import nn

from samebits.verify import digest

if "--unseeded" not in sys.argv:
    torch.manual_seed(0)
x = torch.randint(-8, 9, (256, 64)) / 8
y = (x[:, 0] > x[:, 1]).long()
model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
for _ in range(10):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
print(f"loss: {loss.item():.3f}")
print(f"weights: {digest(model.state_dict())[:16]}")
