"""Reads what Linux's /proc says about this process's descendants. Other systems show none."""

import io
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LONGEST_NAME, _LONGEST_SCRIPT = 100, 1 << 20
_IS_EXITING, _IS_KERNEL_THREAD = 0x4, 0x200000  # Bits of the flags in /proc/PID/stat.
_STATE, _PARENT, _FLAGS, _STACK = 0, 1, 6, 25  # Positions among the fields that `_stat` returns.
_TRIES_DURING_EXEC = 200  # Tries to read a command line, a millisecond apart.


class Process(NamedTuple):
    pid: int
    parent: int
    is_runnable: bool
    program: str  # Tells programs apart: the stack's address, which exec changes and fork keeps.
    command: tuple[str, ...]

    @property
    def name(self) -> str:
        return name_of(self.command)

    @property
    def has_torch(self) -> bool:
        return b"/libtorch_cpu." in _read(self.pid, "maps")

    @property
    def has_numba(self) -> bool:
        return b"libllvmlite" in _read(self.pid, "maps")

    @property
    def is_asleep(self) -> bool:
        """Whether it is in a call such as `time.sleep`, from which it wakes by itself."""
        return b"nanosleep" in _read(self.pid, "wchan")

    @property
    def runs_python(self) -> bool:
        """Whether it is a Python interpreter, or a shell whose command names one."""
        return bool(re.search(r"(^|[\s/;&(])python[\d.]*t?(\s|$)", " ".join(self.command)))

    def will_import(self, package: str) -> bool:
        """Whether its command line, or a script that is named there, imports the package."""
        if not self.runs_python or self.is_fork:  # A fork does not rerun the imports.
            return False
        texts = [line := " ".join(self.command)]
        for word in {*self.command, *re.split(r"[\s;&|'\"]+", line)}:
            script = Path(f"/proc/{self.pid}/cwd", word)
            with suppress(OSError):
                if word.endswith(".py") and script.is_file():
                    with script.open(errors="replace") as file:
                        texts.append(file.read(_LONGEST_SCRIPT))
        statement = rf"(\bimport +([\w.]+, *)*|\bfrom +| -m ){package}\b"
        return any(re.search(statement, text) for text in texts)

    @property
    def is_loader(self) -> bool:
        """Whether it is a DataLoader's worker, which gives itself this name as it begins."""
        return _read(self.pid, "comm") == b"pt_data_worker\n"

    @property
    def is_helper(self) -> bool:
        """Whether it is a service of Python or PyTorch, which runs none of the user's ops."""
        line = " ".join(self.command)
        # The forkserver's workers do run users' ops, and they inherit its command line.
        is_server = "multiprocessing.forkserver" in line and not self.is_fork
        is_of_torch = "torch_shm_manager" in line or "_inductor/compile_worker" in line
        return is_server or is_of_torch or self.pid in _managers()

    @property
    def is_fork(self) -> bool:
        parent = find(self.parent)
        return bool(parent and (parent.program, parent.command) == (self.program, self.command))

    @property
    def time_used(self) -> int:
        """Its CPU time in nanoseconds, or 0 once it has ended."""
        with suppress(OSError):
            # The id that clock_getcpuclockid gives.
            return time.clock_gettime_ns(~self.pid << 3 | 2)
        return 0


def name_of(command: tuple[str, ...]) -> str:
    text = " ".join(" ".join([Path(command[0]).name, *command[1:]]).split())
    shown = text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]} ..."
    return f"the process `{shown}`"


def _read(pid: int, name: str) -> bytes:
    # Every block reads a file for each thread as it opens, and `Path` would double that time.
    with suppress(OSError), io.FileIO(f"/proc/{pid}/{name}") as file:
        return file.readall()
    return b""


def _managers() -> list[int | None]:
    """The pids of our `multiprocessing.Manager()` servers, if they hold only standard types."""
    if (module := sys.modules.get("multiprocessing.managers")) is None:
        return []
    makers = [entry[0] for entry in module.SyncManager._registry.values() if entry[0]]
    packages = {str(getattr(maker, "__module__", "")).partition(".")[0] for maker in makers}
    if not packages <= sys.stdlib_module_names:
        return []
    # `active_children` would also reap the children that have ended.
    children = list(sys.modules["multiprocessing.process"]._children)
    return [child.pid for child in children if child.name.startswith("SyncManager-")]


def _stat(pid: int) -> list[str]:
    return _read(pid, "stat").rpartition(b")")[2].decode().split()


def is_runnable(thread: int) -> bool:
    return _stat(thread)[:1] == ["R"]


def find(pid: int) -> Process | None:
    """The process with this pid, or None if it has ended.

    In the middle of an exec a process has no command line, so this waits for one.
    """
    for _ in range(_TRIES_DURING_EXEC):
        command, fields = os.fsdecode(_read(pid, "cmdline")).rstrip("\0"), _stat(pid)
        if not fields or int(fields[_FLAGS]) & (_IS_EXITING | _IS_KERNEL_THREAD):
            return None
        if command:
            words = tuple(command.split("\0"))
            return Process(pid, int(fields[_PARENT]), fields[_STATE] in "RD", fields[_STACK], words)
        time.sleep(0.001)
    return None


def every_pid() -> set[int]:
    with suppress(OSError):
        return {int(name) for name in os.listdir("/proc") if name.isdecimal()}  # noqa: PTH208
    return set()


def has_in_environment(pid: int, text: str) -> bool:
    """Whether the text is in the environment that its program was started with."""
    return os.fsencode(text) in _read(pid, "environ")


def descendants(pid: int) -> Iterator[Process]:
    threads: list[str] = []
    with suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208
    for thread in threads:
        for child in map(int, _read(pid, f"task/{thread}/children").split()):
            if (process := find(child)) is not None:
                yield process
                yield from descendants(child)
