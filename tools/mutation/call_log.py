"""Logs which of samebits' functions run, in Python or as part of a kernel.

A copy of the tree starts this in every process, as its `sitecustomize`. The log only orders and
selects gates, so a gap in it can make a mutant count as missed, but never as caught.
"""

import os
import sys
import threading
from contextlib import suppress
from types import CodeType, FrameType, FunctionType
from typing import Any

LOG = "SAMEBITS_CALL_LOG"
CACHE = "cache:"  # Starts a line that names a folder of kernels.
_PACKAGE = "/samebits/"
# The methods that run a compiled kernel. Tracing cannot see into one, so its parts are looked up.
KERNEL_CALLERS = ("Program.code", "Kernel.__call__", "Loop.__call__")

# By `id`, since hashing code that has a float constant raises a flag that one gate looks for.
seen: dict[int, object] = {}


def start() -> None:
    if LOG in os.environ:
        threading.settrace(_on_call)
        sys.settrace(_on_call)


def _on_call(frame: FrameType, *_: object) -> None:
    code = frame.f_code
    if _PACKAGE in code.co_filename:
        if code.co_qualname in KERNEL_CALLERS:
            owner = frame.f_locals["self"]
            _note_kernel(getattr(owner, "kernel", owner))
        if id(code) not in seen and not _is_importing(frame):
            seen[id(code)] = code
            _log(_place(code))


def _is_importing(frame: FrameType | None) -> bool:
    """Code that runs during an import affects every gate, not just the one that imports first."""
    while frame and "importlib" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def _note_kernel(program: Any) -> None:
    if id(program) not in seen:
        from samebits.reference.native import cache, fingerprint

        seen[id(program)] = program
        functions = [program.function]
        with suppress(fingerprint.Opaque):
            functions += fingerprint.take(program.function, {}).parts
        places = [_place(f.__code__) for f in functions if isinstance(f, FunctionType)]
        _log(CACHE + cache.folder().name, *places)


def _place(code: CodeType) -> str:
    """The file and outermost function, or "" for a module's body, which every gate runs."""
    file, scope = code.co_filename.rpartition(_PACKAGE)[2], code.co_qualname.partition(".<")[0]
    is_ours = file.startswith(("reference/", "verify/"))
    return f"{file}:{scope}" if is_ours and not scope.startswith("<") else ""


def _log(*lines: str) -> None:
    # One gate forbids its child to write files.
    with suppress(OSError), open(os.environ[LOG], "a", encoding="utf-8") as log:  # noqa: PTH123
        log.write("".join(f"{line}\n" for line in lines if line))
