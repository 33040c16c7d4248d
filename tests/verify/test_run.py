"""`samebits run SCRIPT` beside `python SCRIPT`."""

import py_compile
import signal
import sys
import zipapp
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from trees import HEED_CTRL_C, SAMEBITS, run

from samebits import verify
from samebits.verify import cli
from samebits.verify.result import failed, judged
from samebits.verify.scripts.blocks import Blocks
from samebits.verify.traces.reading import Reader

ABOUT = """\
import sys
print(sys.argv, sys.path, __name__, __file__, __package__, __cached__, sorted(globals()))
print(type(__loader__), __spec__ and __spec__.origin, sys.modules["__main__"].__dict__ is globals())
print(sys.stdin.read(), [name for name in ("numpy", "torch", "random") if name in sys.modules])
"""
SPAWN = """\
import multiprocessing, pickle
class Own: pass
def work(x): print(type(x).__name__, __name__)
if __name__ == "__main__":
    own = pickle.loads(pickle.dumps(Own()))
    process = multiprocessing.get_context("spawn").Process(target=work, args=[own])
    process.start()
"""
LATE = """\
import atexit, threading, time
atexit.register(print, "atexit")
threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
unclosed = open(1, "w", closefd=False); unclosed.write("flushed at the end")
raise SystemExit("message")
"""
SCRIPTS = {
    "about": ABOUT,
    "spawn": SPAWN,
    "late": LATE,
    "none": "raise SystemExit",
    "three": "import sys; sys.exit(3)",
    "chain": "def f():\n    try: 1 / 0\n    except Exception: open('absent')\nprint('kept')\nf()",
    "pipe": "print('kept'); raise BrokenPipeError",
    "syntax": "x = 1\ndef (:\n",
    "hook": "import sys; sys.excepthook = lambda *_: sys.exit(7); 1 / 0",
    "ctrl-c": f"{HEED_CTRL_C}; signal.raise_signal(signal.SIGINT)",
    "killed": "import signal; signal.raise_signal(signal.SIGTERM)",
    "bom": b"\xef\xbb\xbfprint(ascii('\xc3\xa9'), ascii('''\r\n'''))\r\n",
    "latin": b"# coding: latin-1\nprint(ascii('\xe9'))",
}


def alike(folder, *line, flags=()):
    ours, python = (
        run([*c, *line], folder, "input") for c in ([*SAMEBITS, "run", *flags], [sys.executable])
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        python.returncode,
        python.stdout,
        python.stderr,
    )
    return ours


@pytest.mark.parametrize("name", SCRIPTS)
def test_like_python(name, tmp_path):
    source = SCRIPTS[name]
    (tmp_path / "a b.py").write_bytes(source if isinstance(source, bytes) else source.encode())
    alike(tmp_path, "./a b.py", "--", "--exact", "-h", "--", "")


@pytest.mark.parametrize("script", ["app", "app.pyz", "app.pyc", "link.py"])
def test_other_things_that_python_runs(script, tmp_path):
    main = tmp_path / "app" / "__main__.py"
    main.parent.mkdir()
    main.write_text(ABOUT)
    zipapp.create_archive(main.parent, tmp_path / "app.pyz")
    py_compile.compile(main, tmp_path / "app.pyc")
    (tmp_path / "link.py").symlink_to(main)
    assert alike(tmp_path, script, "x").returncode == 0


def ops_and_ending(path):
    reader = Reader(path)
    return [reader.event(line, 0).op for line in reader.lines()], reader.ending


def test_recorded_to_the_very_end(tmp_path):
    (tmp_path / "train.py").write_text(
        "import atexit, importlib.util, os\n"
        "importlib.util.find_spec('torch')\n"
        "os.environ.update(ATEN_CPU_CAPABILITY='default', OMP_NUM_THREADS='1'); os.chdir('..')\n"
        "import torch.nn\n"
        "print(torch.get_num_threads(), torch.backends.cpu.get_cpu_capability())\n"
        "atexit.register(torch.zeros, 1)\n"
        "torch.ones(2) @ torch.ones(3)\n"
    )
    assert alike(tmp_path, "train.py", flags=["--record", "trace"]).stdout == "1 DEFAULT\n"
    ops = ["ones", "ones", "dot", "zeros"]
    assert ops_and_ending(tmp_path / "trace") == (ops, "raised RuntimeError")


def test_no_older_trace_survives(tmp_path):
    (tmp_path / "killed.py").write_text(SCRIPTS["killed"])
    (tmp_path / "trace").write_text("old")
    done = run([*SAMEBITS, "run", "--record", "trace", "killed.py"], tmp_path)
    assert (done.returncode, (tmp_path / "trace").read_text()) == (-signal.SIGTERM, "")


def test_a_caller_of_main_keeps_its_process(tmp_path, capfd):
    (tmp_path / "plain.py").write_text("exit(5)")
    assert cli.main(["run", "--record", str(tmp_path / "t"), "--", str(tmp_path / "plain.py")]) == 5
    assert ops_and_ending(tmp_path / "t") == ([], "raised SystemExit")


@pytest.mark.parametrize("command", ["run", "matrix"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ([], "give the SCRIPT"),
        (["absent.py"], "no such file"),
        (["."], "no __main__.py"),
        (["--allow-inexact", "a.py"], "needs --exact"),
    ],
)
def test_bad_usage(command, line, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main([command, *line]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(("trace", "cause"), [("a.py", "overwrite"), (".", "cannot write")])
def test_bad_traces(trace, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text("pass")
    assert cli.main(["run", "--record", trace, "a.py"]) == 2
    assert cause in capsys.readouterr().err
    assert (tmp_path / "a.py").read_text() == "pass"


def test_exact(tmp_path):
    (tmp_path / "odd.py").write_text("import torch\ntorch.ones(2).double().lgamma()\nprint('on')")
    refused = run([*SAMEBITS, "run", "--exact", "odd.py"], tmp_path)
    assert (refused.returncode, refused.stdout, refused.stderr.count("File ")) == (1, "", 1)
    assert "NotExactError" in refused.stderr
    allowed = run([*SAMEBITS, "run", "--exact", "--allow-inexact", "odd.py"], tmp_path)
    assert (allowed.returncode, allowed.stdout) == (0, "on\n")
    assert "lgamma" in allowed.stderr


@pytest.mark.parametrize(("result", "is_well"), [(judged(1, "ops"), True), (failed("bad"), False)])
def test_an_audit_is_reported(result, is_well, monkeypatch, capsys):
    report = SimpleNamespace(passed=result.passed)
    monkeypatch.setitem(vars(verify), "audit", lambda: nullcontext(report))
    assert Blocks({"audit": ""}).close(None) is is_well
    assert capsys.readouterr().err == f"{report}\n"


def test_an_audit_of_a_script_without_torch_is_no_pass(tmp_path, capfd):
    (tmp_path / "plain.py").write_text("pass")
    assert cli.main(["run", "--audit", str(tmp_path / "plain.py")]) == 1
    assert "never imported torch" in capfd.readouterr().err
