"""Choosing an engine, and the fast one under threads, forks, other processors and bad caches."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from trees import HEED_CTRL_C, SAMEBITS, python, run, verdicts
from values import bits, from_bits

from samebits.reference import Tensor, engine, engines, ops, random
from samebits.reference.native import cache, memory, pool

SMALL_JOB = (
    "from samebits.reference import ops; import numpy as np;"
    "print(ops.mul(np.array([1e-30, 3], 'f'), 1e-10).view('u4').tolist())"
)
SMALL_ANSWER = f"{bits(np.array([1e-30, 3], 'f') * np.float32(1e-10))}\n"
TINY_JOB = "from samebits.reference.native.fpmode import read_mode; read_mode.code"


def test_the_choice_nests_and_is_local_to_a_thread():
    seen = []
    with engine("soft"):
        with engine("fast", threads=5):
            assert engines.current().threads == 5
        thread = threading.Thread(target=lambda: seen.append(engines.current().name))
        thread.start()
        thread.join()
        seen.append(engines.current().name)
    assert [*seen, engines.current().name] == ["fast", "soft", "fast"]


def test_the_choice_is_local_to_a_task():
    async def task(name):
        with engine(name):
            await asyncio.sleep(0)
            return engines.current().name

    async def both():
        return await asyncio.gather(task("soft"), task("fast"))

    assert asyncio.run(both()) == ["soft", "fast"]


@pytest.mark.parametrize("arguments", [("gpu",), ("fast", 0), ("fast", 1.5), ("fast", True)])
def test_a_bad_choice(arguments):
    with pytest.raises((TypeError, ValueError), match=r"^engine: "):
        engine(*arguments)


def test_addresses_are_numpys():
    x = np.zeros((5, 7), np.float32)
    for view in (x, x[2:, ::-1], x[3, 4, ...], np.broadcast_to(x[1], (9, 7))):
        assert memory.address(view) == view.ctypes.data


def test_a_kernel_refuses_wrong_arguments_before_it_runs():
    words = np.zeros(4, np.uint32)
    for arguments in ((0, 1, 0, 0, words), (0, 1, 0.5, 0, 0, words), (0, 1, (None,), 0, 0, words)):
        with pytest.raises(TypeError):
            random.philox(*arguments)
    assert not words.any()


def test_the_pool_uses_other_threads_and_passes_errors_on():
    meeting = threading.Barrier(3, timeout=60)

    def work(start, stop):
        meeting.wait()
        if start:
            raise KeyError(start, stop)

    with pytest.raises(KeyError, match="3, 6"):
        pool.split(work, 10, 3)


def big_job(x):
    with engine("fast", threads=3):
        return bits(ops.sum(ops.exp(ops.matmul(x, x)), axis=0)), bits(ops.sum(np.tile(x, 9)))


def test_many_threads_may_call_at_once():
    x = np.random.default_rng(0).standard_normal((600, 600), np.float32) / 30
    with engine("fast", threads=1):
        wanted = bits(ops.sum(ops.exp(ops.matmul(x, x)), axis=0)), bits(ops.sum(np.tile(x, 9)))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(big_job, [x] * 8)) == [wanted] * 8


def test_a_forked_child_has_a_working_pool(tmp_path):
    script = """
import os, threading, numpy as np
from samebits.reference import engine, ops
x = np.ones((512, 512), "f")
with engine("fast", threads=2):
    ops.matmul(x, x)
    if os.fork() == 0:
        print(ops.matmul(x, x).min(), threading.active_count(), flush=True)
        os._exit(0)
    os.wait()
"""
    assert python(script, tmp_path) == "512.0 2\n"


def test_torchs_flush_to_zero_changes_nothing_even_while_compiling(tmp_path):
    script = f"import torch; assert torch.set_flush_denormal(True); {SMALL_JOB}"
    script += "; print(np.float32(1e-30) * np.float32(1e-10), ops.exp(-100).view('u4'))"
    assert python(script, tmp_path, SAMEBITS_CACHE_DIR=str(tmp_path)) == SMALL_ANSWER + "0.0 27\n"


def test_baseline_code_without_fma_has_the_same_bits(tmp_path):
    chosen = "engines.arithmetic or engines.matmul or engines.sum or without_libm or .spread"
    command = [*SAMEBITS, "gates", "-n", "1", "-k", chosen]
    done = run(command, tmp_path, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert set(verdicts(done).values()) == {"PASS"}, done.stdout
    assert '"compiled for": "generic"' in (tmp_path / "reports" / "gates.json").read_text()


@pytest.mark.parametrize("shape", ["6, 4, 16", "6, 4, 4"], ids=["AVX-512", "NEON"])
def test_another_processors_tile_has_the_same_bits(tree, shape):
    tree.plant("reference/engines/fast/tile.py", "= _shape()", f"= {shape}")
    done = tree.samebits("gates", "-n", "1", "-k", "engines.matmul or matmul.golden")
    assert list(verdicts(done).values()) == ["PASS", "PASS"]


def test_processes_may_compile_into_a_cold_cache_at_once_and_damage_heals(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEBITS_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-P", "-c", SMALL_JOB]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [process.communicate()[0] for process in processes] == [SMALL_ANSWER] * 8
    first, second, third, *_ = entries = sorted(tmp_path.rglob("*.kernel"))
    written = [entry.stat().st_mtime_ns for entry in entries]
    assert python(SMALL_JOB, tmp_path) == SMALL_ANSWER
    assert [entry.stat().st_mtime_ns for entry in entries] == written
    first.write_bytes(second.read_bytes())
    second.write_bytes(second.read_bytes()[:500])
    third.write_bytes(third.read_bytes().replace(b"\x48", b"\x49"))
    damaged = [entry.read_bytes() for entry in entries[:3]]
    assert python(SMALL_JOB, tmp_path) == SMALL_ANSWER
    assert all(entry.read_bytes() != was for entry, was in zip(entries, damaged, strict=False))


def test_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    folder = str(tmp_path / "file" / "cache")
    assert python(SMALL_JOB, tmp_path, SAMEBITS_CACHE_DIR=folder) == SMALL_ANSWER


def test_a_read_only_home(tmp_path):
    """Root may write anywhere, so the script refuses every write under the home itself."""
    script = f"""
import os, sys
def refuse(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    if writes or event in ("os.mkdir", "os.utime", "os.remove"):
        if str(arguments[0]).startswith(os.environ["HOME"]):
            refused.append(event)
            raise OSError(30, "Read-only file system")
refused = []
sys.addaudithook(refuse)
{SMALL_JOB}
assert refused
"""
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": "", "SAMEBITS_CACHE_DIR": ""}
    assert python(script, tmp_path, **home) == SMALL_ANSWER
    assert not list(tmp_path.iterdir())


def test_kernels_unused_for_a_month_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / ("0" * 32))
    monkeypatch.setattr(cache, "_prepare", cache._prepare.__wrapped__)
    (other := tmp_path / ("1" * 32)).mkdir()
    (foreign := tmp_path / "notes").mkdir()
    for name in ("used", "unused"):
        cache.fetch(name, None, lambda: "first")
    for path in (other, foreign, *cache.folder().iterdir()):
        os.utime(path, (0, 0))
    # Entries may have lost their locks, and each is still removed.
    for path in (lockless := [cache.folder() / f"{digit * 32}.kernel" for digit in "23"]):
        path.touch()
        os.utime(path, (0, 0))
    found = [cache.fetch(n, None, lambda: "second") for n in ("used", "new", "unused", "used")]
    assert not any(path.exists() for path in lockless)
    assert found == ["first", "second", "second", "first"]
    assert (other.exists(), foreign.exists()) == (False, True)


def on_a_terminal(command, cwd, **environment):
    """What the command wrote to a terminal as its standard error."""
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"} | environment
    with subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.DEVNULL, stderr=theirs
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
            while piece := terminal.read(4096):
                shown += piece
    return shown.decode()


@pytest.mark.parametrize(
    "command",
    [[sys.executable, "-P", "-c", TINY_JOB], [*SAMEBITS, "gates", "-k", "random.known_answers"]],
    ids=["a script", "a worker of the gates"],
)
def test_a_terminal_shows_compilation_only_while_there_is_some(command, tmp_path):
    cold = {"SAMEBITS_CACHE_DIR": str(tmp_path / "cache")}
    assert "compiling" in on_a_terminal(command, tmp_path, **cold)
    assert "compiling" not in on_a_terminal(command, tmp_path, **cold)


def test_a_fork_while_another_thread_compiles_or_multiplies(tmp_path):
    script = """
import os, signal, threading, time, numpy as np
from samebits.reference import engine, ops
from samebits.reference.native import cache
x, inside, stop = np.ones((512, 512), "f"), threading.Event(), threading.Event()
def right():
    with engine("fast", threads=2):
        return all((ops.matmul(a, x) == 512).all() for a in (x, x[:1]))
def fork(job):
    if (child := os.fork()) == 0:
        signal.alarm(300)
        os._exit(not job())
    print(os.waitpid(child, 0)[1])
assert right()
fetch = cache.fetch
cache.fetch = lambda *arguments: (inside.set(), time.sleep(0.2), fetch(*arguments))[2]
threading.Thread(target=ops.sub, args=(1, 2)).start()
inside.wait()
fork(lambda: ops.div(1, 2) == 0.5)
def busy():
    while not stop.is_set():
        assert right()
threading.Thread(target=busy).start()
for _ in range(5):
    fork(right)
stop.set()
"""
    assert python(script, tmp_path).split() == ["0"] * 6


def test_ctrl_c_at_any_moment_of_threaded_work_leaves_the_engine_right(tmp_path):
    script = """
import signal, numpy as np
from samebits.reference import engine, ops
x = np.random.default_rng(0).standard_normal((512, 512), "f")
job = lambda: [ops.softmax(ops.matmul(a, x)).tobytes() for a in (x, x[:1])]
signal.signal(signal.SIGALRM, signal.default_int_handler)
with engine("fast", threads=3):
    wanted = job()
    for delay in range(1, 41):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay * 2e-4)
            while True:
                assert job() == wanted
        except KeyboardInterrupt:
            assert job() == wanted
print("right")
"""
    assert python(script, tmp_path) == "right\n"


def test_ctrl_c_during_compilation_waits_for_it_and_breaks_nothing(tmp_path):
    script = f"""
{HEED_CTRL_C}
from samebits.reference import ops
from samebits.reference.native import cache
fetch = cache.fetch
cache.fetch = lambda *arguments: (signal.raise_signal(signal.SIGINT), fetch(*arguments))[1]
try:
    ops.add(1, 2)
except KeyboardInterrupt:
    cache.fetch = fetch
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    {SMALL_JOB}
"""
    assert python(script, tmp_path) == SMALL_ANSWER


def test_a_thread_with_a_small_stack(tmp_path):
    script = f"""
import threading
job = lambda: exec({SMALL_JOB!r}, {{}})
job()
threading.stack_size(128 << 10)
threading.Thread(target=job).start()
"""
    assert python(script, tmp_path) == SMALL_ANSWER * 2


@pytest.mark.parametrize("name", ["soft", "fast"])
def test_any_rank(name):
    x = Tensor(np.ones((1,) * 40 + (2, 2), np.float32), requires_grad=True)
    with engine(name):
        ops.sum(ops.relu(x @ np.ones((2, 3), np.float32) + 1)).backward()
    assert x.grad.ravel().tolist() == [3] * 4


def test_data_movement_keeps_a_nans_bits_and_arithmetic_does_not():
    x = from_bits(0xFF800123)
    assert bits(ops.transpose(ops.reshape(x, (1, 1)))) == [[0xFF800123]]
    assert bits(ops.neg(x)) == [0x7F800123]
    assert [bits(f(x)) for f in (ops.sum, ops.max, ops.mean)] == [0x7FC00000] * 3


def test_a_replay_takes_a_kernel_that_needs_the_whole_scratch_buffer():
    from samebits.reference.engines.fast import norms, replay
    from samebits.reference.native import parallel

    e = replay.Replay(1)
    e.split_range(norms.moments_rows, 0, 1, (0,) * 8, 0, 0, scratch=parallel.SCRATCH_SIZE)
    with pytest.raises(AssertionError):
        e.split_range(norms.moments_rows, 0, 1, (0,) * 8, 0, 0, scratch=parallel.SCRATCH_SIZE + 1)
