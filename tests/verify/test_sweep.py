import re
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from trees import ROOT, run

from samebits.reference.native.cache import root as cache_root
from samebits.verify.sweep import record, shards
from samebits.verify.sweep.driver import Sweep
from samebits.verify.sweep.shards import Shard

ONE_SHARD = ("sweep", "exp", "--shards", "63:64", "-n", "1")


def without_sweeps(folder):
    """A cache that holds no shard, but has the usual kernels."""
    (kernels := cache_root() / "kernels").mkdir(parents=True, exist_ok=True)
    folder.mkdir()
    (folder / "kernels").symlink_to(kernels)
    return str(folder)


def test_a_sweep_resumes_until_the_source_changes_and_finds_one_wrong_result(tree):
    cache = {"SAMEBITS_CACHE_DIR": without_sweeps(tree.folder / "cache")}
    first = tree.samebits(*ONE_SHARD, **cache)
    assert "PASS (16,777,216 inputs, only 1 of 256 shards, on fast;" in first.stdout
    assert (first.returncode, "0 of 1 shard results reused" in first.stdout) == (0, True)
    assert (
        "1 of 2 shard results reused"
        in tree.samebits(*ONE_SHARD, "--shards", "63:65", **cache).stdout
    )
    assert "0 of 1 shard results reused" in tree.samebits(*ONE_SHARD, "--fresh", **cache).stdout

    (saved,) = (tree.folder / "cache").rglob("exp.fast.63.json")
    saved.write_text(saved.read_text().replace('"close_calls": ', '"close_calls": 1'))
    assert "0 of 1 shard results reused" in tree.samebits(*ONE_SHARD, **cache).stdout

    tree.plant(
        "reference/engines/fast/functions.py",
        "return _exp2(_clamp(x, 120.0) * _LOG2_E)",
        "return _exp2(_clamp(x, 120.0) * _LOG2_E) + (2.0**-22 if x == 1.2578125 else 0.0)",
    )
    faulty = tree.samebits(*ONE_SHARD, "--engine", "both", **cache)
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
    assert "wrong 1 is not == 0; tanh(0x05123456) on soft is 0x05123457" in done.stdout
    assert done.returncode == 1


@pytest.mark.parametrize("damage", [r'.*"hard input 0x33.*\n', r"(?<=4294967)296", r'"soft"'])
def test_a_damaged_record_fails_the_quick_gate(tree, damage):
    path = tree.golden("sweep.exp")
    path.write_text(re.sub(damage, '"x"' * ("soft" in damage), path.read_text()))
    done = tree.samebits("gates", "-k", "function.exp.hardest")
    assert "is damaged: it does not match its seal" in done.stdout
    assert done.returncode == 1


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
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests/test_sweep_shards.py",
        "-p",
        "no:cacheprovider",
    ]
    options = ["--sweep", "f32_to_bf16", "-k", "bf16-00", f"--junitxml={tmp_path / 'junit.xml'}"]
    done = run([*command, "-d", *workers, *options, "-o", "junit_family=xunit1"], ROOT)
    assert "10 passed" in done.stdout
    processes = {p.get("value") for p in ElementTree.parse(tmp_path / "junit.xml").iter("property")}
    assert len(processes) == 2
    counts = [len(list((tmp_path / name).rglob("f32_to_bf16.*.json"))) for name in "ab"]
    assert min(counts) > 0
    assert sum(counts) == 10
