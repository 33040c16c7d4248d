import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest
from projects import ONLY_OURS, PYTEST
from trees import ROOT, SAMEBITS, run, verdicts

from samebits.verify.cli import main
from samebits.verify.gates import GATES, runner

RANDOM = ["random.known_answers", "random.pieces", "random.golden"]


def test_the_first_gates_beside_a_users_own_modules(tmp_path):
    for name in ("reference", "verify", "numpy", "json"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    done = run(
        [*SAMEBITS, "gates", "-n1", "-k", "A.gradcheck or B.learns or C.bit_exact"], tmp_path
    )
    a, b, c, report, last = done.stdout.splitlines()
    assert a.startswith(
        "GATE A.gradcheck: PASS (4 gradients: w1 3.09375, b1 4.125, w2 2.0625, b2 2.75"
    )
    assert "w=0x3fbffa3d b=0xbeffe7af first loss=0x3fb30000 last loss=0x32462fa8" in b
    assert c.startswith("GATE C.bit_exact: PASS (")
    assert report == f"Report: {tmp_path / 'reports' / 'index.html'}"
    assert last == "ALL GATES: PASS (3 passed, 0 failed, 0 not run)"
    assert (done.returncode, done.stderr) == (0, "")


def test_a_missing_oracle_is_not_run_and_fails_only_a_strict_run(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    for flags, verdict, status in (([], "PASS", 0), (["--strict"], "FAIL", 1)):
        command = [*SAMEBITS, "gates", "-n1", "-k", "neg.twin or op.specs", *flags]
        done = run(command, tmp_path, PYTHONPATH=str(tmp_path))
        assert "NOT RUN (needs torch: install the extra samebits[torch])" in done.stdout
        assert done.stdout.endswith(f"ALL GATES: {verdict} (1 passed, 0 failed, 1 not run)\n")
        assert done.returncode == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: COMMAND"),
        (["gates", "-k", "sofmax"], "no gate matches 'sofmax'; the nearest are op.softmax"),
        (["gates", "-k", ""], "no gate matches"),
        (["gates", "-k", "not (twin)"], "no brackets"),
        (["gates", "-n", "0"], "positive number"),
        (["gates", "--timeout", "0"], "positive number of seconds"),
        (["gates", "--report", __file__], "it is not a folder"),
        (["golden", "check", "../x"], "no golden '../x'"),
        (["sweep", "tan"], "choose from exp"),
        (["sweep", "exp", "--shards", "250:257"], "has 256 shards"),
        (["sweep", "exp", "--shards", "3:3"], "FIRST:STOP"),
        (["testfloat", "f64_add"], "choose from f32_add"),
        (["testfloat", "-rodd", "f32_add"], "-rodd"),
        (
            ["bench", "-k", "cross_entropy"],
            "no row matches 'cross_entropy'; the nearest are cross-entropy",
        ),
    ],
)
def test_bad_usage_is_status_2(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(arguments))
    assert stop.value.code == 2
    assert message in capsys.readouterr().err


def test_selection():
    assert all(runner.select(name) == [name] for name in GATES)
    assert runner.select("OP.*max.golden and not soft and not arg") == ["op.max.golden"]


def test_progress_shows_on_a_terminal_and_ctrl_c_ends_the_run(tmp_path, request):
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [*SAMEBITS, "gates", "--full"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    request.addfinalizer(process.kill)
    os.close(terminal)
    shown = b""
    while not re.search(rb"\d+/%d" % len(GATES), shown):
        shown += os.read(screen, 1000)
    process.send_signal(signal.SIGINT)
    assert b"ALL GATES" not in process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert not (tmp_path / "reports" / "gates.json").exists()
    os.close(screen)


def run_pytest(folder, gates, *arguments, **environment):
    tests = [f"tests/test_gates.py::test_gate[{name}]" for name in gates]
    command = [*PYTEST, *tests, "-p", "no:cacheprovider", f"--gate-report={folder}", *arguments]
    done = run(command, ROOT, **ONLY_OURS | environment)
    return done, json.loads((folder / "gates.json").read_text())


def test_pytest_and_the_command_write_the_same_report(tmp_path):
    gates = ["op.neg.golden", "op.neg.accuracy", "A.gradcheck"]  # The report's order, reversed.
    _, from_pytest = run_pytest(tmp_path / "pytest", gates, "-n1")
    done = run([*SAMEBITS, "gates", "-n2", "-k", " or ".join(gates)], tmp_path)
    assert list(verdicts(done)) == gates[::-1]
    from_command = json.loads((tmp_path / "reports" / "gates.json").read_text())
    for data in (from_pytest, from_command):
        for part in (data, *data["gates"]):
            part.pop("created" if part is data else "seconds")
    assert from_pytest == from_command
    assert (from_command["format"], from_command["version"]) == ("samebits.gates", 1)


def test_a_gate_whose_pytest_worker_dies_is_a_failure(tree):
    start = "def pieces(run: Run) -> Result:\n"
    tree.plant(
        "verify/gates/ops/random_stream.py",
        start,
        start + "    import os; os.kill(os.getppid(), 9)\n",
    )
    done, data = run_pytest(tree.folder, RANDOM, "-n1", **tree.environment)
    assert [gate["verdict"] for gate in data["gates"]] == ["PASS", "FAIL", "PASS"]
    assert (data["verdict"], done.returncode) == ("FAIL", 1)


def test_a_pytest_run_that_stops_early_is_not_reported_as_a_pass(tmp_path):
    plugin = (
        "def pytest_runtest_setup(item):\n    if 'pieces' in item.name: raise KeyboardInterrupt"
    )
    (tmp_path / "stopper.py").write_text(plugin)
    _, data = run_pytest(tmp_path, RANDOM, "-p", "stopper", PYTHONPATH=str(tmp_path))
    assert [gate["verdict"] for gate in data["gates"]] == ["PASS", "FAIL"]
    assert data["verdict"] == "FAIL"
