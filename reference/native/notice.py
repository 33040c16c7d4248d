"""Tells a terminal that a kernel is being compiled, which takes seconds and looks like a hang."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_FOLDER = "_SAMEBITS_COMPILING"  # Where a process that compiles leaves a mark for its watcher.
_TEXT = "samebits: compiling a kernel, for first use"


@contextmanager
def compiling() -> Iterator[None]:
    """Leave a mark for whoever is `watching`; without one, say it here, and then unsay it."""
    with ExitStack() as stack:
        if folder := os.environ.get(_FOLDER):
            with suppress(OSError):
                (mark := Path(folder) / str(os.getpid())).touch()
                stack.callback(mark.unlink, missing_ok=True)
        else:
            _show(_TEXT)
            stack.callback(_show, "".join(key * len(_TEXT) for key in "\b \b"))
        yield


def _show(text: str) -> None:
    with suppress(AttributeError, OSError, ValueError):  # There may be no stream, or a closed one.
        if sys.stderr.isatty():
            print(text, end="", file=sys.stderr, flush=True)


@contextmanager
def watching() -> Iterator[Callable[[], bool]]:
    """Gives a test of whether this process, or one started in the block, is compiling."""
    with tempfile.TemporaryDirectory(prefix="samebits-", ignore_cleanup_errors=True) as folder:
        os.environ[_FOLDER] = folder
        try:
            yield lambda: any(Path(folder).glob("*"))
        finally:
            os.environ.pop(_FOLDER, None)
