"""Gates on complex and on sparse tensors under `exact()`."""

from functools import partial

from samebits import verify
from samebits.verify.common.result import Result
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.goldens.builtin import EXACT_KINDS, TORCH
from samebits.verify.gates.goldens.runs import BOTH_ENGINES, FAST_ONCE
from samebits.verify.gates.registry import Run, gate


def _agree(name: str, run: Run) -> Result:
    from samebits.verify.gates.exact import agreement
    from samebits.verify.gates.exact.kind_calls import KINDS, calls, widened
    from samebits.verify.pytorch.dispatch.schemas import base_name

    found = calls(KINDS[name])
    unseen = {op.partition(".")[0] for op in KINDS[name].ops} - {base_name(c.op) for c in found}
    problems = [f"aten.{op}: no sample calls it with {name} tensors" for op in sorted(unseen)]
    findings = Findings(2 * len(found), problems)
    with verify.exact():
        results = [(call.run(), widened(call)) for call in found]
    for call, both in zip(found, results, strict=True):
        wide = widened(call)
        for ours, stock in zip(both, (call.run(), wide), strict=True):
            if differences := list(agreement.form_differences(ours, stock)):
                findings.problems.append(f"{call.op}: {differences[0]}")
            elif not call.is_random:
                for place, pair in enumerate(zip(ours, wide, strict=True)):
                    share = agreement.excess(*pair, in_float64=agreement.ROUNDINGS_OF_BOTH)
                    findings.share_of_bound(f"{call.op}: value {place}", share)
    return findings.result("calls")


def _golden(name: str, run: Run) -> Result:
    return (BOTH_ENGINES if run.full else FAST_ONCE).check(f"exact.{name}")


for _name in EXACT_KINDS:
    gate(
        f"exact.{_name}",
        f"At both widths, forward and backward, every op that the bridge maps for {_name} tensors "
        "has stock PyTorch's dtypes, shapes and layouts, and its values at the greater width.",
        needs=(TORCH,),
    )(partial(_agree, _name))
    gate(
        f"exact.{_name}_golden",
        f"Calls with {_name} tensors give the recorded bits: on the fast engine, and at full size "
        "on both.",
        needs=(TORCH,),
    )(partial(_golden, _name))
