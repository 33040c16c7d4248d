"""The matrix on a script whose faults are known. Runs cost seconds, so its cases share them."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from samebits.verify.gates.gate import Run, gate
from samebits.verify.matrix import judging, settings
from samebits.verify.matrix.running import Outcome, run_script
from samebits.verify.result import Measure, Result, judged

# In integers, on which all machines agree. The hash seed says which fault it is to have.
_SCRIPT = """\
import os, signal, torch
fault = os.environ["PYTHONHASHSEED"]
torch.seed() if fault == "10" else torch.manual_seed(0)
x = torch.randint(1000, (16,))
x += torch.get_num_threads() if fault == "11" else 1
if fault == "12":
    os.kill(os.getpid(), signal.SIGTERM)
"""


def _cases(runs: list[Outcome]) -> Iterator[tuple[list[Outcome], str, str]]:
    """Runs, what must be found of them, and what must be said of where."""
    first, same, unseeded, dependent, killed = runs[:5]
    yield [first, same, *runs[5:]], "same", ""
    yield [first, unseeded], "not repeatable", "script.py:4\nIts inputs already differed"
    yield [first, same, dependent], "machine-dependent", "script.py:5\nIts inputs were equal"
    yield [first, same, killed], "incomplete", "killed: "
    yield [killed, killed], "incomplete", "killed: "


@gate(
    "matrix.findings",
    "`samebits matrix` finds a sound script the same, tells an unseeded one from one that hangs on "
    "the machine, names the line, and takes no killed run for the same. Each setting takes effect.",
    needs=("torch",),
)
def findings(run: Run) -> Result:
    first, farthest = settings.quick()
    faulty = [
        replace(first, label="unseeded", hash_seed=10),
        replace(first, label="dependent", hash_seed=11, threads=2),
        replace(first, label="killed", hash_seed=12),
    ]
    others = settings.available()[1:-1] if run.full else []
    count, problems = 0, []
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(_SCRIPT)
        chosen = [first, farthest, *faulty, *others]
        runs = list(run_script([str(script)], chosen, traces=Path(folder), processes=2))
        for case, wanted, place in _cases(runs):
            judgement, count = judging.judge(case), count + 1
            said = "\n".join(judgement.problems())
            is_passed = judgement.result().passed
            if judgement.finding != wanted or place not in said or is_passed != (wanted == "same"):
                problems.append(f"runs that are {wanted} were found {judgement.finding}\n{said}")
    measure = Measure("misjudged", len(problems), "==", 0)
    # A library that this build lacks leaves no sign, which is no fault of the matrix.
    unmet = [(r.setting.label, why) for r in runs for why in r.unmet if "no sign" not in why]
    problems += [f"{label} did not take effect: {why}" for label, why in unmet]
    return judged(count, f"cases, from {len(runs)} runs", [measure], problems)
