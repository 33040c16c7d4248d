"""Build a classifier as a graph, train it, save it, and see a failure explained."""

import tempfile
from pathlib import Path

import numpy as np

from samebits.reference import Tensor, graph, optim, random

weight = Tensor(random.normal((4, 3), seed=1), requires_grad=True)
g = graph.Graph()
logits = g.op("matmul", g.input("x", shape=(None, 4)), g.const("weight", weight), name="logits")
g.output("loss", g.kernel("row_sparse_cross_entropy", logits, g.input("targets"), name="rows"))

x = random.normal((32, 4), seed=2)
targets = x[:, :3].argmax(1)
optimizer = optim.SGD([weight], lr=0.5)
for step in range(61):
    loss = g.run([x, targets])["loss"]
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step}: loss {loss.item():.6f}")

with tempfile.TemporaryDirectory() as folder:
    g.save(Path(folder, "classifier.json"))
    loaded = graph.load(Path(folder, "classifier.json"))
before, after = (each.run([x, targets], keep=["logits"])["logits"].data for each in (g, loaded))
assert before.tobytes() == after.tobytes()
print(f"the loaded graph gets {np.sum(after.argmax(1) == targets)} of {len(x)} right")

print(g.run({"x": x, "targets": targets + 1}))
