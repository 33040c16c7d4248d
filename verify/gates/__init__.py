"""Every gate. They run and are listed in the order of the modules below."""

import importlib

from samebits.verify.gates.gate import GATES

__all__ = ["GATES"]

for _module in (
    "founding",
    "training",
    "softfloat",
    "soft_properties",
    "soft_text",
    "functions",
    "engines",
    "room",
    "ops",
    "composites",
    "autograd",
    "changed_tensors",
    "gradcheck_power",
    "graph",
    "graph_files",
    "catalog",
    "packed_moments",
    "optimizers",
    "rates",
    "checkpoints",
    "llama",
    "llama_files",
    "llama_tokenizers",
    "timing",
    "stream",
    "kernels",
    "auditing",
    "traces",
    "recording",
    "matrix",
    "exact_ops",
    "exact_guards",
    "exact_training",
    "portability",
    "purity",
):
    importlib.import_module(f"{__name__}.{_module}")
