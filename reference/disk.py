"""Writing files so that a reader, or a crash, never sees half of one; and reading within a limit.

It imports nothing of ours, since verify/files.py loads it without the rest of the reference.
"""

import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
Piece: TypeAlias = bytes | memoryview

_READ_AT_ONCE = 1 << 20


def read_at_most(path: PathLike, limit: int) -> bytes:
    """The whole file. One that is larger than `limit` is a ValueError, and is not read."""
    with Path(path).open("rb") as file:
        _require_within(os.fstat(file.fileno()).st_size, limit)
        return drain(file, limit)


def drain(stream: BufferedIOBase, limit: int) -> bytes:
    """The same for a stream, whose size is known only by reading it."""
    pieces, size = [], 0
    while piece := stream.read(_READ_AT_ONCE):
        _require_within(size := size + len(piece), limit)
        pieces.append(piece)
    return b"".join(pieces)


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it is larger than {limit >> 20} MiB")


def write_atomically(path: PathLike, content: Piece | Iterable[Piece]) -> None:
    """Afterwards the file holds all of `content`, or, if the writer dies, what it held before."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes | memoryview) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """So that the rename outlives a power cut. Not every file system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
