"""Which line of the user's code led to an op."""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

import samebits.reference
import samebits.verify


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def _folders(*paths: object) -> tuple[str, ...]:
    return tuple([f"{path}{os.sep}" for path in paths])


_PATHS = sysconfig.get_paths()
_OURS = _folders(*samebits.reference.__path__, *samebits.verify.__path__)
_MACHINERY = (*_OURS, *_folders(*torch.__path__), "<frozen ")
_STANDARD = _folders(_PATHS["stdlib"])
_DYNAMO = str(Path("torch", "_dynamo", "eval_frame.py"))
_USER, _LIBRARY, _HIDDEN = range(3)


@functools.cache
def _kind(file: str) -> int:
    if file.startswith(_MACHINERY):
        return _HIDDEN
    if {"site-packages", "dist-packages"} & set(Path(file).parts):
        return _LIBRARY
    return _HIDDEN if file.startswith(_STANDARD) else _USER


def frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_compiled() -> bool:
    """Whether the op comes from within a function that was given to `torch.compile`."""
    for frame in frames():
        code = frame.f_code
        if code.co_name == "compile_wrapper" and code.co_filename.endswith(_DYNAMO):
            return True
    return False


def lines() -> tuple[Line | None, Line | None]:
    """The user's innermost line, and the innermost of a library, not torch, that it called.

    If the user's code is itself installed, there is only the second.
    """
    library = None
    for frame in frames():
        file = frame.f_code.co_filename
        if (kind := _kind(file)) == _USER:
            return Line(file, frame.f_lineno), library
        if kind == _LIBRARY and library is None:
            library = Line(file, frame.f_lineno)
    return None, library


def nearest() -> Line:
    """For a warning to point at."""
    return next(filter(None, lines()), Line("<unknown>", 0))


def place() -> str:
    """Such as "train.py:12, through .../modeling_gpt2.py:310"."""
    return ", through ".join([str(line) for line in lines() if line]) or "an unknown line"
