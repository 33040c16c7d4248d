"""Ask the catalog for kernels, see that all give the same bits, and tune."""

import numpy as np

from samebits.reference import Tensor, catalog, random
from samebits.verify import digest

operation, sizes = "row_sparse_cross_entropy", {"rows": 512, "classes": 1000}
query = catalog.Query(operation, "f32", sizes)
targets = np.arange(512)

digests = set()
for kernel in catalog.candidates(query):
    logits = Tensor(random.normal((512, 1000), seed=1), requires_grad=True)
    loss = kernel(logits, targets)
    loss.backward()
    digests.add(digest([loss.data, logits.grad]))
    print(kernel.target)
assert len(digests) == 1
print("all give", digests.pop())

print("fastest here:", catalog.autotune(query, backward=True).target)
print("no kernel:", catalog.why_not(catalog.Query(operation, "f32", sizes, schedule=600)))
