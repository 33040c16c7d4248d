"""A gate that never ends fails, says where it was, and leaves no process behind."""

import json
import math
from types import SimpleNamespace

import pytest
from projects import ONLY_OURS, PYTEST
from trees import ROOT, is_running, run, verdicts

from samebits.verify.common.result import not_run
from samebits.verify.gates import runner

# The loop is in C and holds the GIL, so no Python code can interrupt it.
_ENDLESS = """
    import itertools, subprocess, sys
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(900)"])
    print("child", child.pid, flush=True)
    any(itertools.repeat(0))
"""


@pytest.fixture
def hanging(tree):
    start = "def pieces(run: Run) -> Result:"
    tree.plant("verify/gates/ops/random_stream.py", start, start + _ENDLESS)
    tree.samebits("gates", "-k", "random.golden")  # Compiling must not use up the limit.
    return tree


def test_the_command_fails_an_endless_gate_and_runs_the_next(hanging):
    done = hanging.samebits("gates", "-n1", "--timeout=15", "-k", "random.pieces or random.golden")
    assert verdicts(done) == {"random.pieces": "FAIL", "random.golden": "PASS"}
    assert (done.returncode, " in pieces\n" in done.stdout) == (1, True)
    report = json.loads((hanging.folder / "reports/gates.json").read_text())
    (gate,) = (gate for gate in report["gates"] if gate["verdict"] == "FAIL")
    assert gate["summary"] == "timeout: no verdict in 15 s"
    assert " in pieces\n" in gate["problems"][0]
    child = int(gate["problems"][0].partition("child ")[2].split()[0])
    assert not is_running(child)


def test_pytest_has_the_limit_too(tmp_path):
    test = "tests/test_gates.py::test_gate[op.specs]"
    options = ["-p", "no:cacheprovider", f"--gate-report={tmp_path}", "--gate-timeout=0.01"]
    done = run([*PYTEST, test, *options], ROOT, **ONLY_OURS)
    assert (done.returncode, "timeout: no verdict in 0.01 s" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("full", "given", "wanted"),
    [(False, None, 600), (True, None, math.inf), (False, 900, 900), (True, 5, 5)],
)
def test_only_the_quick_size_has_a_default_limit(full, given, wanted):
    worker = SimpleNamespace(call_within=lambda seconds, *_: not_run(str(seconds)).to_json())
    assert float(runner.run_gate(worker, "op.specs", full, given).summary) == wanted
