import json
import runpy
import warnings
from dataclasses import replace

import pytest
from trees import ROOT

from samebits.verify import cli, record
from samebits.verify.matrix import judging, running, settings, surveying
from samebits.verify.matrix.settings import Setting

FIRST = Setting("first")


@pytest.fixture
def matrix(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def of(source, *flags):
        (tmp_path / "s.py").write_text(source)
        status = cli.main(["matrix", *flags, "s.py"])
        (result,) = json.loads((tmp_path / "reports" / "gates.json").read_text())["gates"]
        assert result["verdict"] == ("FAIL" if status else "PASS")
        return status, capsys.readouterr().out

    return of


@pytest.fixture
def in_this_process(monkeypatch):
    """For tests of what is made of a trace, which a fresh process would take seconds to write."""

    def run(_, line, setting, folder, timeout):
        options = dict(option.split("=", 1) for option in line[2 : line.index("--")])
        with warnings.catch_warnings(action="ignore"), record(options["record"]):
            runpy.run_path(line[-1], run_name="__main__")
        for name in ("out", "err", "signs"):
            (folder / name).write_text("{}")
        return 0

    monkeypatch.setattr(running._Processes, "run", run)


def test_the_example_hangs_on_the_machine(matrix, monkeypatch, tmp_path):
    chosen = settings.quick()
    if "ATEN_CPU_CAPABILITY" not in chosen[1].paths:
        pytest.skip("this processor has one instruction set")
    monkeypatch.setattr(settings, "available", lambda _: chosen)
    source = (ROOT / "examples" / "reproducibility.py").read_text()
    status, said = matrix(f"{source}torch.set_num_threads(1)\n")
    assert status == 1
    assert said.endswith("MATRIX: MACHINE-DEPENDENT (2 digests in 3 runs)\n")
    assert f"{chosen[1].label}: first differs at event" in said
    assert ", at s.py:" in said
    assert "did not take full effect: torch's thread count was 1\n" in said
    assert len(list((tmp_path / "reports" / "traces").iterdir())) == 2
    assert "ALL SETTINGS: FAIL" in (tmp_path / "reports" / "index.html").read_text()


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        ("raise KeyError('<b>')", [], "exit status 1\n    Traceback"),
        ("import os; os.abort()", [], "ended by signal"),
        ("import os; os._exit(0)", [], "os._exit"),
        ("print(1)", [], "never imported torch"),
        ("import time; time.sleep(600)", ["--timeout", "0.3"], "timed out"),
    ],
)
def test_failed_runs_are_never_the_same(matrix, source, flags, cause, tmp_path):
    status, said = matrix(source, *flags)
    assert status == 1
    assert cause in said
    assert said.endswith("MATRIX: INCOMPLETE (0 digests in 1 run, of which 1 failed)\n")
    assert "'<b>'" not in (tmp_path / "reports" / "index.html").read_text()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import torch", "ran no PyTorch op"),
        ("import torch; torch.empty(2).exp()", "exp, at s.py:1, reads uninitialised memory"),
        (
            "import threading, torch; torch.ones(1)\n"
            "thread = threading.Thread(target=[].pop); thread.start(); thread.join()",
            "a thread died of an uncaught IndexError",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_unsound_traces_are_never_the_same(matrix, in_this_process, source, cause, tmp_path):
    test_failed_runs_are_never_the_same(matrix, source, [], cause, tmp_path)


@pytest.mark.parametrize(("digests", "count"), [("aaa", 3), ("aba", 2)])
def test_other_settings_wait_for_a_repeat(digests, count, monkeypatch, tmp_path):
    found = iter(digests)

    def run_script(script, stage, **_):
        yield from (running.Outcome(setting, 0, digest=next(found)) for setting in stage)

    monkeypatch.setattr(surveying, "run_script", run_script)
    runs = surveying.survey([], [FIRST, Setting("other")], tmp_path)
    assert [run.setting.label for run in runs] == ["first", "first, again", "other"][:count]


def test_different_output_is_noted():
    run = running.Outcome(FIRST, 0, "1.5", digest="a", signs={"threads": "1"})
    assert not judging.judge([run, run]).notes()
    (note,) = judging.judge([run, replace(run, stdout="1.6")]).notes()
    assert "printed different text" in note


def test_settings_that_did_not_take_effect():
    setting = Setting("", paths={"MKL_CBWR": "COMPATIBLE", "ONEDNN_MAX_CPU_ISA": "SSE41"})
    assert not setting.unmet({"threads": "1", "MKL mode": "COMPATIBLE", "oneDNN": "Intel SSE4.1"})
    assert setting.unmet({"threads": "1", "MKL mode": "AUTO", "MKL_CBWR": "AUTO"}) == [
        "the script set MKL_CBWR to AUTO",
        "MKL mode was AUTO, not COMPATIBLE",
        "ONEDNN_MAX_CPU_ISA left no sign",
    ]


def test_settings_suit_the_processor(monkeypatch):
    def offered(*words):
        monkeypatch.setattr(settings, "_processor", lambda: set(words))
        return {setting.label for setting in settings.available() if len(setting.paths) == 1}

    assert offered("aarch64", "asimd") >= {"OPENBLAS_CORETYPE=ARMV8"}
    assert not any("MKL" in label or "ATEN" in label for label in offered("aarch64", "asimd"))
    x86 = "x86_64", "avx", "avx2"
    assert offered(*x86, "GenuineIntel") - offered(*x86) == {"MKL_ENABLE_INSTRUCTIONS=SSE4_2"}
    assert "ATEN_CPU_CAPABILITY=avx2" in offered(*x86, "avx512f") - offered(*x86)


def test_the_callers_variables_are_cleared(monkeypatch):
    monkeypatch.setenv("MKL_CBWR", "COMPATIBLE")
    assert "MKL_CBWR" not in FIRST.environment()


def test_work_in_a_child_process_is_not_the_same(matrix, in_this_process, monkeypatch):
    monkeypatch.setattr(settings, "available", lambda _: [FIRST])
    status, said = matrix(
        "import torch\n"
        "def train(w): torch.seed(), w.normal_()\n"
        "if __name__ == '__main__':\n"
        "    w = torch.zeros(3).share_memory_()\n"
        "    child = torch.multiprocessing.Process(target=train, args=[w])\n"
        "    child.start(), child.join()\n"
    )
    assert status == 1
    assert said.count("the ops of the process that runs train are not recorded") == 1
    assert said.endswith("MATRIX: INCOMPLETE (1 digest in 2 runs)\n")
