"""Train a tiny Llama to count, then decode three sequences alone and as a batch."""

import numpy as np

from samebits.reference import llama, ops, optim, random
from samebits.verify import digest

config = llama.Config(
    vocabulary=10, width=32, hidden=64, layers=2, heads=4, key_heads=2, context=32
)
model = llama.Llama.from_seed(config, seed=0)

optimizer = optim.AdamW(model.parameters, lr=0.01)
for step in range(1, 41):
    text = (random.integers(0, 10, (8, 1), seed=1, stream=step) + np.arange(9)) % 10
    loss = ops.cross_entropy(model(text[:, :-1]), text[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step}: loss {loss.item():.4f}")

prompts = [[3], [7, 8, 9], [0, 1]]
alone, together = ([llama.Decoder(model, prompt) for prompt in prompts] for _ in range(2))
for _ in range(6):
    llama.step(together)
    for decoder in alone:
        decoder.step()

for decoder in together:
    print(decoder.tokens)
ours, theirs = (digest([decoder.logits for decoder in group]) for group in (alone, together))
print("alone and in a batch, the same bits:", ours == theirs)
print("logits:", ours[:16])
