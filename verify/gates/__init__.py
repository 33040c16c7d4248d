"""The suite's proof of itself: every gate, in a folder for each area."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from samebits.verify.gates.registry import GATES, Gate

__all__ = ["GATES"]

# The modules that declare gates. Gates run and are listed in this order.
_MODULES = (
    "training.basics",
    "training.models",
    "f32.softfloat",
    "f32.text",
    "f32.functions",
    "f64.softfloat",
    "f64.functions",
    "f64.purity",
    "engines.agreement",
    "engines.scratch_buffers",
    "ops.from_specs",
    "ops.composites",
    "ops.complex_numbers",
    "ops.fourier",
    "ops.linalg",
    "ops.linalg_bits",
    "ops.distributions",
    "autograd.tape",
    "autograd.changed_tensors",
    "autograd.gradcheck",
    "graph.execution",
    "graph.files",
    "engines.catalog",
    "optim.packed_moments",
    "optim.optimizers",
    "optim.schedules",
    "optim.checkpoints",
    "llama.logits",
    "llama.files",
    "llama.tokenizers",
    "llama.timing",
    "ops.random_stream",
    "kernels.checker",
    "kernels.fused",
    "kernels.on_tensor_cores",
    "pytorch.auditing",
    "traces.location",
    "pytorch.recording",
    "pytorch.matrix",
    "exact.ops",
    "exact.boundaries",
    "exact.kinds",
    "exact.guards",
    "exact.shortcuts",
    "exact.training",
    "exact.programs",
    "distributed.training",
    "gpu.narrow",
    "gpu.tensor_cores",
    "gpu.on_device",
    "goldens.portability",
    "engines.purity",
)


def __getattr__(name: str) -> "dict[str, Gate]":
    # Loaded on first use, so that a process that needs one workload does not import every gate.
    if name != "GATES":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from samebits.verify.gates.registry import GATES

    for module in _MODULES:
        declaring = importlib.import_module(f"{__name__}.{module}").__name__
        # A module that was imported earlier has registered its gates out of order.
        for gate in [gate for gate in GATES.values() if gate.module == declaring]:
            GATES[gate.name] = GATES.pop(gate.name)
    globals()[name] = GATES  # Later uses do not come here, so they reorder nothing.
    return GATES
