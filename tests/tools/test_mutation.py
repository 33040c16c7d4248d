"""The mutation run: what it changes, how it tells outcomes apart, and that it resumes."""

import ast
import json
import os
import shutil
import sys
import textwrap
from types import SimpleNamespace

import pytest
from trees import ROOT, is_running, python, run


@pytest.fixture
def sites(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from tools.mutation import sites

    return sites


def test_each_kind_of_change_and_what_is_left_alone(sites):
    source = '''
Alias: TypeAlias = int | None
class A:
    def f(e, x: int | str = 0x10) -> tuple[int | None]:
        """1 + 1"""
        if isinstance(x, int | str) or not True:
            raise ValueError(f"{x + 1}", 2)
        x <<= ("é" # a + b
            ) + e.mul(0.5, -x)
        ops.greater(x, x)
        return lambda: x < x != x
'''
    found = list(sites.mutations("a.py", source.encode()))
    assert sorted((m.line, m.old, m.new, m.kind, m.scope) for m in found) == [
        (4, "0x10", "17", "constant", ""),
        (6, "True", "False", "constant", "A.f"),
        (6, "or", "and", "operator", "A.f"),
        (8, "<<", ">>", "operator", "A.f"),
        (9, "+", "-", "operator", "A.f"),
        (9, "-", "+", "operator", "A.f"),
        (9, "0.5", "1.0", "constant", "A.f"),
        (9, "mul", "div", "operator", "A.f"),
        (10, "greater", "greater_equal", "comparison", "A.f"),
        (11, "!=", "==", "comparison", "A.f"),
        (11, "<", "<=", "comparison", "A.f"),
    ]
    programs = {ast.dump(ast.parse(m.applied(source.encode()))) for m in found}
    assert len(programs - {ast.dump(ast.parse(source))}) == len(found)


def test_a_sample_follows_its_seed_and_is_python(sites):
    first, again, other = (
        sites.sample(ROOT, ["f32/arithmetic.py", "ops/**/*.py"], seed) for seed in (1, 1, 2)
    )
    assert first == again and first[:80] != other[:80] and sorted(first) == sorted(other)
    assert {mutation.kind for mutation in first[:80]} == {"operator", "constant", "comparison"}
    for mutation in first[:80]:
        compile(mutation.applied((ROOT / mutation.file).read_bytes()), mutation.file, "exec")


_LOGGED_CALLS = """
import numpy as np
from samebits.reference import engine, ops
from tools.mutation import call_log, probes
call_log.start()
with engine("fast"):
    ops.sum(np.ones(9, np.float32))
with engine("soft"):
    ops.sqrt(2)
next(probes.PROBES["probe.op.softplus"]())
print(*call_log.KERNEL_CALLERS)
"""


def test_the_call_log_sees_recipes_and_the_code_inside_kernels(tree):
    paths = os.pathsep.join([str(tree.package.parent), str(ROOT)])
    variables = {"PYTHONPATH": paths, "SAMEBITS_CALL_LOG": str(log := tree.folder / "log")}
    callers = python(_LOGGED_CALLS, tree.folder, **tree.environment | variables).split()
    lines = log.read_text().split()
    assert {"sum", "softplus", *callers} <= {line.partition(":")[2] for line in lines}
    assert "reference/f32/arithmetic.py:sqrt" in lines  # This runs only as compiled code.
    assert any(line.startswith("cache:") for line in lines)


# A whole small project, in which each constant of `toy.py` leads to a different outcome.
_TOY = {
    "reference/toy.py": """
        def checked(): return 10
        def recorded(): return 20
        def probed(): return 30
        def unused(): return 40
        def raising(): return 50
        def dying(): return 60
        def hanging(): return 70
        def imported(): return 80
        IMPORTED = imported()
    """,
    "verify/gates/__init__.py": """
        import os, pathlib, signal, subprocess, sys
        from samebits.reference import toy
        from samebits.verify.gates.registry import GATES, gate
        BUILT_IN = pathlib.Path(__file__).parents[2] / "golden"
        from samebits.verify.common.result import judged
        def register(name, holds):
            gate(name, "")(lambda run: judged(1, "case", problems=[] if holds() else ["wrong"]))
        def hang():
            mark = f"open({os.environ['MARK']!r}, 'w').write(str(os.getpid()))"
            subprocess.run([sys.executable, "-c", f"import os, time; {mark}; time.sleep(900)"])
        register("toy.checked", lambda: toy.checked() == 10)
        register("toy.recorded", lambda: toy.recorded() == int((BUILT_IN / "toy.json").read_text()))
        register("toy.imported", lambda: toy.checked() and toy.IMPORTED == 80)
        register("toy.raising", lambda: {50: True}[toy.raising()])
        register("toy.dying", lambda: toy.dying() == 60 or os.kill(os.getpid(), signal.SIGKILL))
        register("toy.hanging", lambda: toy.hanging() == 70 or hang())
    """,
    "tools/mutation/probes.py": """
        from samebits.reference import toy
        PROBES = {"probe.toy": toy.probed}
        def run(name): return str(PROBES[name]())
    """,
    "golden/toy.json": "20",
    "reference/__init__.py": "",
}
# What a worker needs of the real project to run a gate.
_BORROWED = [
    "reference/quoting.py",
    "verify/__init__.py",
    "verify/common/*.py",
    "verify/gates/registry.py",
    "verify/gates/runner.py",
]


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    shutil.copytree(ROOT / "tools", folder / "tools")
    borrowed = [path for pattern in _BORROWED for path in ROOT.glob(pattern)]
    texts = {path.relative_to(ROOT): path.read_text() for path in borrowed} | _TOY
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


@pytest.fixture
def mutate(checkout, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    places = {
        "MARK": str(tmp_path / "mark"),
        "TMPDIR": str(scratch),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    command = [
        sys.executable,
        "-m",
        "tools.mutation",
        "--files=toy.py",
        "--results=../results.json",
    ]
    yield lambda *arguments: run([*command, "-n", "2", *arguments], checkout, **places)
    assert not list(scratch.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="it has been tried only on Linux")
def test_a_run_tells_every_outcome_apart_and_resumes(checkout, mutate, tmp_path):
    mark, path = tmp_path / "mark", tmp_path / "results.json"
    before = {file: file.read_bytes() for file in checkout.rglob("*") if file.is_file()}
    assert mutate("--count=2", "--patience=5").stdout.count("checks, ") == 2
    done = mutate("--patience=5")
    assert (done.returncode, done.stdout.count("checks, ")) == (1, 6), done.stderr
    assert "no mutation" not in done.stdout
    outcomes = {
        m["scope"]: (m["changed"], m["with_goldens"]["verdict"], m["without_goldens"]["verdict"])
        for m in json.loads(path.read_text())["mutants"]
    }
    assert outcomes == {
        "checked": ("toy.checked", "FAIL", "FAIL"),
        "recorded": ("toy.recorded", "FAIL", "PASS"),
        "probed": ("probe.toy", "PASS", "PASS"),
        "imported": ("toy.imported", "FAIL", "FAIL"),
        "unused": (None, "PASS", "PASS"),
        "raising": ("toy.raising", "CRASH", "CRASH"),
        "dying": ("toy.dying", "CRASH", "CRASH"),
        "hanging": (None, "TIMEOUT", "TIMEOUT"),
    }
    assert "With the goldens: 5 of 6 caught (2 by a crash), 0 timed out, 1 missed" in done.stdout
    assert "Without them: 4 of 6 caught (2 by a crash), 0 timed out, 2 missed" in done.stdout
    assert not is_running(int(mark.read_text()))
    assert {file: file.read_bytes() for file in checkout.rglob("*") if file.is_file()} == before

    kept = path.read_bytes()
    (checkout / "reference/__init__.py").write_text("# Edited.")
    refused = mutate()
    assert (refused.returncode, path.read_bytes()) == (2, kept)
    assert "its run differs in source" in refused.stderr


def test_a_mutant_gets_the_tests_of_its_own_half_after_the_gates(checkout, mutate, tmp_path):
    (checkout / "verify/judge.py").write_text("def passes(error):\n    return error <= 1\n")
    (tests := checkout / "tests/verify").mkdir(parents=True)
    (checkout / "pyproject.toml").write_text(
        '[tool.pytest.ini_options]\naddopts = "-p no:samebits"'
    )
    (tests / "test_judge.py").write_text(
        "from samebits.reference import toy\n"
        "from samebits.verify.judge import passes\n"
        "def test_it():\n"
        "    assert passes(1) and toy.unused() == 40\n"
    )
    (tests := checkout / "tests/reference").mkdir()
    (tests / "test_toy.py").write_text(
        "from samebits.reference import toy\n"
        "def test_it():\n"
        "    assert (toy.checked(), toy.raising()) == (10, 50)\n"
    )
    done = mutate("--files=verify/judge.py", "--checks=test.*", "--checks=toy.checked")
    mutants = json.loads((tmp_path / "results.json").read_text())["mutants"]
    found = {(m["scope"], m["old"]): m["with_goldens"].get("by") for m in mutants}
    assert found["passes", "<="] == "test.verify/test_judge.py", done.stderr
    assert found["checked", "10"] == "toy.checked"
    assert found["raising", "50"] == "test.reference/test_toy.py"
    assert "1 passed the gates, and failed only a test" in done.stdout
    assert found["passes", "1"] is found["unused", "40"] is None


@pytest.mark.parametrize(
    ("name", "patience", "limit", "verdict"),
    [
        ("toy.gate", 589, 599, "TIMEOUT"),
        ("toy.gate", 590, 600, "FAIL"),
        ("toy.gate", 900, 600, "FAIL"),
        ("probe.toy", 900, 910, "TIMEOUT"),
        ("test.reference/test_toy.py", 900, 910, "TIMEOUT"),
    ],
)
def test_a_hang_is_caught_only_at_the_gates_own_limit(sites, name, patience, limit, verdict):
    from tools.mutation import trials

    copy = SimpleNamespace(run=lambda _, seconds: ("TIMEOUT", f"{seconds:g} s", seconds))
    mutant = trials._MutantRun(copy, next(sites.mutations("a.py", b"1")), patience)
    found = mutant.first_failure([trials.Baseline(name, "gate", "", 1, [])], "gate")
    assert found["verdict"] == verdict and found["summary"].endswith(f"{limit} s")


def test_a_gate_that_fails_with_no_mutation_stops_the_run(checkout, mutate):
    (checkout / "golden/toy.json").write_text("21")
    done = mutate()
    assert (done.returncode, "toy.recorded fails with no mutation" in done.stderr) == (2, True)
    done = mutate("--results=../other.json", "--skip=*.recorded", "--skip=*.hanging", "--count=1")
    assert "Running 5 gates and probes" in done.stdout and "1 mutants" in done.stdout
