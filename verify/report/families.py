"""How the report groups results: gates by the first part of their name, and tests by their file."""

from samebits.verify.result import Result

_TITLES = {
    **dict.fromkeys(["A", "B", "C", "training"], "Training"),
    "f32": "Soft binary32",
    "function": "Correct rounding",
    "engines": "Engines",
    "op": "Ops",
    "autograd": "Autograd",
    "graph": "Graph runner",
    "catalog": "Kernel catalog",
    "optim": "Optimizers",
    "checkpoint": "Checkpoints",
    "llama": "Llama",
    "timing": "Timing of decoding",
    "random": "Random numbers",
    "kernels": "The kernel checker",
    "audit": "Auditing PyTorch",
    "trace": "Traces",
    "record": "Recording PyTorch",
    "matrix": "The matrix",
    "exact": "PyTorch under exact()",
    "portability": "Portability",
}


def is_gate(result: Result) -> bool:
    return "::" not in result.name and result.name.partition(".")[0] in _TITLES


def family(result: Result) -> str:
    if is_gate(result):
        return _TITLES[result.name.partition(".")[0]]
    if "::" in result.name:
        return result.name.partition("::")[0]
    if result.name.startswith("script."):
        return "Scripts"
    return "Kernels" if result.name.startswith("kernel.") else "Other"
