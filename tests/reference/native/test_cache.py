"""What the kernel cache keeps, what it clears, and which files every key covers."""

import os
import stat
from types import SimpleNamespace

import pytest

from samebits.reference.native import cache

DAY, NOW = 24 * 3600, 10**9


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "cache" / "kernels" / ("a" * 32))
    monkeypatch.setattr(cache, "time", SimpleNamespace(time=lambda: NOW))
    cache._prepare.__wrapped__()
    return cache.folder()


def idle(path, seconds):
    os.utime(path, (NOW - seconds,) * 2)
    return path


def test_the_folder_is_private(folder):
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize(("seconds", "stays"), [(30 * DAY, True), (30 * DAY + 1, False)])
def test_what_is_unused_for_thirty_days_is_cleared(folder, seconds, stays):
    ours = [folder / f"{digit * 32}.kernel" for digit in "012"] + [folder.with_name("b" * 32)]
    foreign = folder.with_name("notes")
    ours[-1].mkdir()
    for path in (*ours, foreign):
        path.touch()
        idle(path, seconds)
    cache._prepare.__wrapped__()
    assert [path.exists() for path in ours] == [stays] * 4 and foreign.exists()


@pytest.mark.parametrize(("seconds", "is_renewed"), [(DAY, False), (DAY + 1, True)])
def test_an_entrys_time_of_use_is_renewed_once_a_day(folder, seconds, is_renewed):
    cache._write(path := folder / "entry.kernel", "code")
    assert cache._read(idle(path, seconds)) == "code"
    assert (path.stat().st_mtime > NOW) == is_renewed


def test_an_entry_is_built_once(folder):
    def callee():
        return 1

    built = []
    for _ in range(2):
        assert cache.fetch("name", lambda: callee(), lambda: built.append(1) or "code") == "code"
    assert built == [1]


@pytest.mark.parametrize(
    ("text", "extends"),
    [
        (b"import numba", True),
        (b"lower_builtin(f)", True),
        (b"from numba import types\nfrom numba.core import cgutils", False),
        (b"import numpy", False),
    ],
)
def test_which_files_may_extend_numba(text, extends):
    assert cache._extends_numba(text) == extends


def test_every_key_covers_native_and_the_tables_and_no_recipe():
    tables = {name for name in cache.SOURCES if name.endswith(".json")}
    assert tables | {"native/pool.py"} <= cache._COMMON_SOURCES.keys()
    assert "ops/norms.py" not in cache._COMMON_SOURCES
