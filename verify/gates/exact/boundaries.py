"""The gate that holds `exact()` to stock PyTorch where an op's behaviour changes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from samebits import verify
from samebits.verify.common.result import Result
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.goldens.builtin import TORCH
from samebits.verify.gates.registry import Run, gate


def _with_gradients(call: partial[Any], dtype: Any = None) -> list[Any]:
    """The results on fresh inputs, and the gradient of each float input for a fixed cotangent."""
    import torch

    from samebits.verify.gates.exact import agreement
    from samebits.verify.pytorch.internals import tree_leaves

    arguments = agreement.copied(call.args, dtype)
    dense = [x for x in arguments if torch.is_tensor(x) and not x.is_sparse]
    leaves = [x.requires_grad_() for x in dense if x.is_floating_point() or x.is_complex()]
    results = tree_leaves(call.func(*arguments, **agreement.copied(call.keywords, dtype)))
    if not (y := results[0]).requires_grad:
        return results
    cotangent = torch.arange(1, y.numel() + 1).reshape(y.shape).to(y.dtype)
    return [*results, *torch.autograd.grad(y, leaves, cotangent, allow_unused=True)]


def _raises(call: Callable[[], object]) -> bool:
    try:
        call()
    except (RuntimeError, IndexError, ValueError):
        return True
    return False


@gate(
    "exact.boundaries",
    "On the boundaries of domains, formulas and sizes, values and gradients are stock PyTorch's in "
    "binary64. Just beyond them, both refuse the call.",
    needs=(TORCH,),
)
def boundaries(run: Run) -> Result:
    import torch

    from samebits.verify.gates.exact import agreement, boundary_cases

    accepted, refused = boundary_cases.accepted(), list(boundary_cases.refused())
    with verify.exact():
        results = [_with_gradients(call) for call in accepted]
        # Stock PyTorch's dry run refuses the first call of a shape. Only a later one reaches ours.
        for inside, _ in refused:
            inside()
        problems = [f"{call} is not refused" for _, call in refused if not _raises(call)]
    problems += [f"stock PyTorch takes {call}" for _, call in refused if not _raises(call)]
    findings = Findings(len(accepted) + len(refused), problems)
    for call, ours in zip(accepted, results, strict=True):
        pairs = zip(ours, _with_gradients(call, torch.float64), strict=True)
        for place, pair in enumerate(pairs):
            findings.share_of_bound(f"{call}: value {place}", agreement.excess(*pair))
    return findings.result("calls")
