import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from projects import ONLY_OURS, PYTEST
from trees import ROOT, run

from samebits.reference.native.cache_root import root as cache_root
from samebits.verify.gates import GATES
from samebits.verify.gates.sweeps import record, shards
from samebits.verify.gates.sweeps.driver import Sweep
from samebits.verify.gates.sweeps.shards import Shard
from samebits.verify.goldens import store


def without_sweeps(folder):
    """A cache that holds no shard, but has the usual kernels."""
    (kernels := cache_root() / "kernels").mkdir(parents=True, exist_ok=True)
    folder.mkdir()
    (folder / "kernels").symlink_to(kernels)
    return str(folder)


def test_a_sweep_resumes_until_the_source_changes_and_finds_one_wrong_result(tree):
    def sweep(shards, *flags):
        return tree.samebits("sweep", "exp", "-n", "1", "--shards", shards, *flags, **cache)

    cache = {"SAMEBITS_CACHE_DIR": without_sweeps(tree.folder / "cache")}
    sizes = "shards: int = {}\n    chunks_in_shard: int = {}"
    tree.plant("verify/gates/sweeps/subjects.py", sizes.format(256, 512), sizes.format(65536, 2))
    first = sweep("16289:16291")  # The patterns from 0x3fa10000 on.
    assert (first.returncode, "0 of 2 shard results reused" in first.stdout) == (0, True)
    (saved,) = (tree.folder / "cache").rglob("exp.fast.16290.json")
    saved.write_text(saved.read_text().replace('"close_calls": ', '"close_calls": 1'))
    assert "1 of 3 shard results reused" in sweep("16289:16292").stdout
    assert "0 of 1 shard results reused" in sweep("16289:16290", "--fresh").stdout

    tree.plant(
        "reference/engines/fast/functions.py",
        "return _exp2(_clamp(x, 120.0) * _LOG2_E)",
        "return _exp2(_clamp(x, 120.0) * _LOG2_E) + (2.0**-22 if x == 1.2578125 else 0.0)",
    )
    faulty = sweep("16289:16290", "--engine", "both")
    assert "wrong 1 is not == 0; exp(0x3fa10000) on fast is" in faulty.stdout
    assert faulty.returncode == 1

    replayed = tree.samebits("gates", "-k", "function.exp.hardest", **cache)
    assert "STALE: the source has changed since" in replayed.stdout
    assert "STALE" in (tree.folder / "reports" / "index.html").read_text()


def test_a_sweep_finds_one_wrong_result_of_the_soft_engine(tree):
    start = "def tanh(x: int) -> int:\n"
    tree.plant(
        "reference/f32/functions.py",
        start,
        start + "    if x == 0x05123456:\n        return x + 1\n",
    )
    done = tree.samebits("sweep", "tanh", "--engine", "soft", "--shards", "5:6")
    assert "FAIL (16,777,216 inputs, only 1 of 256 shards, on soft;" in done.stdout
    assert "wrong 1 is not == 0; tanh(0x05123456) on soft is 0x05123457" in done.stdout
    assert done.returncode == 1


@pytest.mark.parametrize("damage", [r'.*"hard input 0x33.*\n', r"(?<=4294967)296", r'"soft"'])
def test_a_damaged_record_fails_the_quick_gate(damage, tmp_path, monkeypatch):
    sound, path = store.path_of("sweep.exp").read_text(), tmp_path / "damaged.json"
    path.write_text(re.sub(damage, '"x"' * ("soft" in damage), sound))
    monkeypatch.setattr(store, "path_of", lambda *_: path)
    result = GATES["function.exp.hardest"].run(False)
    assert result.verdict == "FAIL" and "is damaged: it does not match its seal" in result.summary


@pytest.fixture
def whole_sweep():
    return [Shard(shards.current_key(), index, "fast", inputs=2**24) for index in range(256)]


def test_a_whole_sweep_must_give_the_recorded_digest(whole_sweep):
    result = record.judge(Sweep("exp", {"fast": whole_sweep}))
    assert not result.passed
    assert "and the golden's is" in result.summary


def test_shards_of_different_sources_do_not_add_up(whole_sweep):
    whole_sweep[7] = replace(whole_sweep[7], key="other")
    assert "the source changed" in Sweep("exp", {"fast": whole_sweep}).result().summary


def test_shards_run_on_different_remote_workers(tmp_path):
    caches = {name: without_sweeps(tmp_path / name) for name in "ab"}
    workers = [f"--tx=popen//id={name}//env:SAMEBITS_CACHE_DIR={caches[name]}" for name in caches]
    tests = [f"tests/test_sweep_shards.py::test_shard[f32_to_bf16-00{n}]" for n in range(4)]
    options = ["--sweep=f32_to_bf16", f"--junitxml={tmp_path / 'junit.xml'}", "-d", *workers]
    options += ["-o", "junit_family=xunit1", "-p", "no:cacheprovider"]
    assert "4 passed" in run([*PYTEST, *tests, *options], ROOT, **ONLY_OURS).stdout
    processes = {p.get("value") for p in ElementTree.parse(tmp_path / "junit.xml").iter("property")}
    assert len(processes) == 2
    counts = [len(list((tmp_path / name).rglob("f32_to_bf16.*.json"))) for name in "ab"]
    assert min(counts) > 0
    assert sum(counts) == 4
