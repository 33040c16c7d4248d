"""Makes copies of the source tree, and runs gates in them under a time limit."""

import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from samebits.verify.common.workers import Worker, WorkerError
from tools.mutation import inside

PASS, FAIL, CRASH, TIMEOUT, NOT_RUN = "PASS", "FAIL", "CRASH", "TIMEOUT", "NOT RUN"
HUNG = "hung: "  # Starts the summary of a gate that failed by its time limit.
_FOR_TESTS = "tests", "tools", "docs", "examples", "pyproject.toml", "README.md"


class Stopped(Exception):
    """The run cannot go on, or was interrupted. A check that was cut short gets no verdict."""


class CheckResult(NamedTuple):
    verdict: str  # One of the five above.
    summary: str
    seconds: float


def snapshot(checkout: Path, source: Path) -> None:
    """Copy the checkout to `source`, laid out so that Python can import samebits and this tool."""
    for name in ("reference", "verify", "golden"):
        shutil.copytree(checkout / name, source / "samebits" / name)
    shutil.copytree(checkout / "tools", source / "tools")
    for path in (checkout / name for name in _FOR_TESTS if (checkout / name).exists()):
        copy = shutil.copytree if path.is_dir() else shutil.copy
        copy(path, source / "samebits" / path.name)
    start = "from tools.mutation import call_log\n\ncall_log.start()\n"
    (source / "sitecustomize.py").write_text(start, "ascii")


class Copy:
    """A copy of the snapshot, and a worker that runs in it. Edit it before the first call."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.package = folder, folder / "source" / "samebits"
        self.environment = {"PYTHONPATH": str(self.package.parent), "TMPDIR": str(folder)}
        self._worker: Worker | None = None
        self._group: int | None = None
        self._is_stopped = False

    def names(self) -> list[str]:
        return list(self._call(inside.names))

    def run(self, name: str, seconds: float) -> CheckResult:
        start, is_late = time.perf_counter(), threading.Event()

        def give_up() -> None:
            is_late.set()
            self._kill()

        timer = threading.Timer(seconds, give_up)
        timer.start()
        try:
            verdict, summary = self._call(inside.run, name)
        except WorkerError as error:
            verdict, summary = CRASH, error.cause
        finally:
            timer.cancel()
            timer.join()
        if self._is_stopped:
            raise Stopped
        if is_late.is_set():
            verdict, summary = TIMEOUT, f"no verdict in {seconds:.0f} s"
        if verdict in (CRASH, TIMEOUT):
            self.close()
        return CheckResult(verdict, summary, time.perf_counter() - start)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._worker is None and not self._is_stopped:
            self._worker = Worker(**self.environment)
            try:
                self._group = self._worker.call(inside.confine, str(self.package))
            except WorkerError as error:  # No mutated code has run yet, so it is not to blame.
                raise Stopped(f"cannot start a worker: {error.cause}") from None
        if self._worker is None or self._is_stopped:
            raise Stopped
        return self._worker.call(function, *arguments)

    def _kill(self) -> None:
        if group := self._group:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)

    def stop(self) -> None:
        """Interrupt this copy's work. Another thread may call this."""
        self._is_stopped = True
        self._kill()

    def close(self) -> None:
        self._kill()
        if self._worker:
            self._worker.close()
        self._worker = self._group = None


class Copies:
    """Makes copies of one snapshot, and can stop all that are in use."""

    def __init__(self, source: Path) -> None:
        self.source, self._is_stopped = source, False
        self._in_use: set[Copy] = set()

    @contextmanager
    def fresh(self) -> Iterator[Copy]:
        with (
            tempfile.TemporaryDirectory(dir=self.source.parent, ignore_cleanup_errors=True) as name,
            closing(Copy(Path(name))) as copy,
        ):
            self._in_use.add(copy)
            try:
                if self._is_stopped:
                    raise Stopped
                shutil.copytree(self.source, copy.package.parent)
                yield copy
            finally:
                self._in_use.discard(copy)

    def stop(self) -> None:
        self._is_stopped = True
        for copy in self._in_use.copy():
            copy.stop()
