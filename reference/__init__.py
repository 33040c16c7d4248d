"""The reference: ML numerics whose every bit is defined by integer arithmetic."""

from samebits.reference import catalog, checkpoint, f32, graph, llama, ops, optim, random
from samebits.reference.engines import engine
from samebits.reference.tape import no_grad
from samebits.reference.tensor import Tensor

__all__ = [
    "Tensor",
    "catalog",
    "checkpoint",
    "engine",
    "f32",
    "graph",
    "llama",
    "no_grad",
    "ops",
    "optim",
    "random",
]

# Raised when a wrong result is corrected, and for no other reason. Goldens record it.
NUMERICS_VERSION = 1
