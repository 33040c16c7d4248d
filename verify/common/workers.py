"""Calls functions in other processes, so that a crash fails only that call.

Requests and replies are lines of JSON on the child's standard input and output.
"""

import faulthandler
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TextIO, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# The bytes of a dead worker's output that are reported. A long list of modules follows its stack.
_LOG_TAIL = 16_000
_SECONDS_TO_ABORT = 5
# PyTorch's and OpenBLAS's idle threads would spin on the cores that the other workers need.
NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}
# At Python's default of 700, the collector keeps rescanning what Numba and PyTorch import.
GC_THRESHOLD = 50_000

_to_parent: list[TextIO] = []  # In a worker, the stream of its replies.


class WorkerError(Exception):
    """The function raised, or its process died."""

    def __init__(self, cause: str, details: str, is_death: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.details, self.is_death = cause, details, is_death


class WorkerTimeout(WorkerError):
    """The function took too long, and its process was ended. The details have its stack."""


class Worker:
    """A fresh interpreter, which is started on first use, and again after it has died."""

    def __init__(self, **environment: str) -> None:
        self._environment = environment
        self._process: subprocess.Popen[str] | None = None
        self._closed = False

    def call(
        self,
        function: Callable[..., Any],
        *arguments: object,
        on_event: Callable[[Any], None] = print,
    ) -> Any:
        """Call an importable function in the worker. Its arguments and result must suit JSON.

        Meanwhile, `on_event` gets whatever the function passes to `tell_parent`.
        """
        process = self._process or self._start()
        assert process.stdin and process.stdout
        with suppress(OSError):  # A dead child shows as an empty reply.
            request = json.dumps([function.__module__, function.__name__, arguments])
            print(request, file=process.stdin, flush=True)
        while (line := process.stdout.readline()).endswith("\n"):
            reply = json.loads(line)
            if "value" in reply:
                return reply["value"]
            if "event" not in reply:
                raise WorkerError(reply["cause"], reply["details"])
            on_event(reply["event"])
        raise self._crash_error(process)

    def call_within(self, seconds: float, function: Callable[..., Any], *arguments: object) -> Any:
        """As `call`, but raise WorkerTimeout if there is no reply in time."""
        process, is_late = self._process or self._start(), threading.Event()
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), _abort, [process, is_late])
        timer.daemon = True
        timer.start()
        details = ""
        try:
            return self.call(function, *arguments)
        except WorkerError as error:
            details = error.details
            raise
        finally:
            timer.cancel()
            timer.join()
            if is_late.is_set():  # Even if a reply came just then, the process is gone.
                self._release(process)
                raise WorkerTimeout(f"no reply in {seconds:g} s", details, is_death=True)

    def _start(self) -> "subprocess.Popen[str]":
        if self._closed:
            raise WorkerError("the worker was stopped", "")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        # -P keeps the user's folder off the path, where their files could shadow a module.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=NO_SPINNING | dict(os.environ) | self._environment,
            encoding="ascii",
        )
        if self._closed:  # `kill` came just now, from another thread, and found no process.
            self._process.kill()
        return self._process

    def _crash_error(self, process: "subprocess.Popen[str]") -> WorkerError:
        status = process.wait()
        how = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
        self._log.seek(0)
        log = self._log.read()[-_LOG_TAIL:].decode(errors="replace")
        self._release(process)
        return WorkerError(f"its process died: {how}", log, is_death=True)

    def _release(self, process: "subprocess.Popen[str]") -> None:
        self._process = None
        for stream in (process.stdin, process.stdout, self._log):
            with suppress(OSError):
                assert stream
                stream.close()

    def kill(self) -> None:
        """End the process, and start no other. A call under way in another thread raises."""
        self._closed = True
        if process := self._process:
            process.kill()
            process.wait()

    def close(self) -> None:
        self.kill()
        if process := self._process:
            self._release(process)


def _abort(process: "subprocess.Popen[str]", is_aborted: threading.Event) -> None:
    """End a worker and every process that it started, since an endless loop may be in any."""
    import psutil

    is_aborted.set()
    descendants = []
    with suppress(psutil.Error, ProcessLookupError, subprocess.TimeoutExpired):
        descendants = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, signal.SIGABRT)  # faulthandler prints the stack, even in a kernel.
        process.wait(_SECONDS_TO_ABORT)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    process.kill()
    process.wait()


@contextmanager
def calling_threads(workers: Sequence[Worker], count: int) -> Iterator[ThreadPoolExecutor]:
    """A thread pool from which to call `workers`. Both are shut down when the block ends."""
    threads = ThreadPoolExecutor(count)
    try:
        yield threads
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.kill()
        threads.shutdown()  # A worker's pipes are closed only once no thread reads them.
        for worker in workers:
            worker.close()


def map_unordered(
    task: Callable[[Worker, T], R], items: Sequence[T], processes: int
) -> Generator[R]:
    """Run `task(worker, item)` for each item on new workers, and yield results as they finish."""
    workers = [Worker() for _ in range(processes)]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(item: T) -> R:
        worker = idle.get()
        try:
            return task(worker, item)
        finally:
            idle.put(worker)

    with calling_threads(workers, processes) as threads:
        for future in as_completed([threads.submit(run, item) for item in items]):
            yield future.result()


def tell_parent(event: object) -> None:
    """In a worker, send a JSON value to the `on_event` of the call that is under way."""
    print(json.dumps({"event": event}), file=_to_parent[0], flush=True)


def _reply(request: str) -> str:
    module, name, arguments = json.loads(request)
    try:
        return json.dumps({"value": getattr(importlib.import_module(module), name)(*arguments)})
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line}"
        return json.dumps({"cause": cause, "details": traceback.format_exc()})


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    faulthandler.enable()
    gc.set_threshold(GC_THRESHOLD)
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # Whatever the called code prints must not be read as a reply.
        _to_parent.append(replies)
        for request in sys.stdin:
            print(_reply(request), file=replies, flush=True)


if __name__ == "__main__":
    # Under its own name, since the called code imports `tell_parent` from there.
    importlib.import_module(str(__spec__.name))._serve()
