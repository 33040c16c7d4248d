"""Writes files so that no reader or crash sees half of one, and reads files within a limit."""

import os
import platform
import re
import shutil
import stat
import sys
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO, TypeAlias

if sys.platform != "win32":
    import fcntl

PathLike: TypeAlias = str | os.PathLike[str]
Piece: TypeAlias = bytes | memoryview

_READ_AT_ONCE = 1 << 20
_NAME_KEPT = 40  # How many characters of a file's name go into the name of its temporary file.
_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_IDLE_SECONDS = 3600
_ENTRIES_PER_SAVE = 500  # A folder's listing is reused once for each so many of its entries.
_FOLDERS_KEPT = 1024  # The most listings that are remembered.


def read_at_most(path: PathLike, limit: int) -> bytes:
    """Read a whole file. If it is larger than `limit`, raise ValueError without reading it."""
    with Path(path).open("rb") as file:
        _require_within(os.fstat(file.fileno()).st_size, limit)
        return drain(file, limit)


def drain(stream: BufferedIOBase, limit: int) -> bytes:
    """Like `read_at_most`, for a stream whose size is known only by reading it."""
    pieces, size = [], 0
    while piece := stream.read(_READ_AT_ONCE):
        _require_within(size := size + len(piece), limit)
        pieces.append(piece)
    return b"".join(pieces)


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it is larger than {limit >> 20} MiB")


class Leftovers:
    """Finds the files that earlier saves left in a folder, by a pattern for their names.

    Listing a large folder at every save would make many saves there take quadratic time. So a
    listing of n entries also serves the next n / 500 saves, and what is left meanwhile is found by
    the next one. The pattern's group `target`, if it has one, says which file a leftover is from.
    """

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern, re.DOTALL)
        self._listings: dict[Path, tuple[int, dict[str, list[Path]]]] = {}

    def take(self, folder: Path, target: str = "") -> list[Path]:
        """Return the leftovers of `target`, and forget them."""
        folder = folder.absolute()
        saves_left, found = self._listings.pop(folder, (0, {}))
        if not saves_left:
            saves_left, found = self._list(folder)
        if saves_left > 1:
            if len(self._listings) >= _FOLDERS_KEPT:
                self._listings.clear()
            self._listings[folder] = saves_left - 1, found
        return found.pop(target, [])

    def _list(self, folder: Path) -> tuple[int, dict[str, list[Path]]]:
        names, found = list[str](), dict[str, list[Path]]()
        with suppress(OSError):  # A folder may let us write, and not list.
            names = os.listdir(folder)  # noqa: PTH208 (a Path for each entry is ten times slower)
        for match in filter(None, map(self._pattern.fullmatch, names)):
            found.setdefault(match.groupdict().get("target", ""), []).append(folder / match[0])
        return len(names) // _ENTRIES_PER_SAVE, found


_TEMPORARIES = Leftovers(r"\..*\.samebits-[0-9a-f]{8}-[0-9a-f]{16}\.tmp")
# Earlier releases named their temporary files with a UUID alone. Other programs do too, so such a
# file counts as ours only if it is named after the file that is being saved.
_UNMARKED_TEMPORARIES = Leftovers(
    r"\.(?P<target>.+)\.[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}\.tmp"
)


def write_atomically(
    path: PathLike, content: Piece | Iterable[Piece], like: Path | None = None
) -> None:
    """Afterwards the file holds all of `content`, or, if the writer dies, what it held before."""
    with replacing(path, like) as file:
        file.writelines([content] if isinstance(content, bytes | memoryview) else content)


@contextmanager
def replacing(path: PathLike, like: Path | None = None) -> Iterator[BinaryIO]:
    """A temporary file that replaces `path` in one step, if the block ends without an error.

    Symbolic links are followed. The file keeps its permissions, and a new one takes those of
    `like`. A device or a pipe cannot be replaced, and is sent the finished content.
    """
    if not is_replaceable(path):
        with Path(path).open("wb") as sink, tempfile.TemporaryFile() as spool:
            yield spool
            spool.seek(0)
            shutil.copyfileobj(spool, sink)
        return
    target = followed(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(target)  # First, since they may be what filled the disk.
    with ExitStack() as stack:
        try:
            temporary, file = _temporary(target, target if target.exists() else like, stack)
        except OSError as error:  # The user does not know the temporary's name.
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    _sync_folder(target.parent)


def followed(path: PathLike) -> Path:
    """The target of a symbolic link. Other paths are not resolved: a parent may be unreadable."""
    return Path(os.path.realpath(path) if Path(path).is_symlink() else path)


def is_replaceable(path: PathLike) -> bool:
    """Whether the path leads to a regular file that has a name, or to nothing yet."""
    try:
        found = Path(path).stat()
    except FileNotFoundError:
        return True
    # /dev/stdout may lead to an open file that was deleted.
    return stat.S_ISREG(found.st_mode) and followed(path).exists()


def _temporary(target: Path, like: Path | None, stack: ExitStack) -> tuple[Path, BinaryIO]:
    """Create a temporary file, locked until `stack` closes to show that its writer is alive."""
    while True:
        mark = f"samebits-{_HOST}-{uuid.uuid4().hex[:16]}"
        path = target.with_name(f".{target.name[:_NAME_KEPT]}.{mark}.tmp")
        stack.callback(path.unlink, missing_ok=True)
        file = stack.enter_context(create(path, like))
        with suppress(OSError):  # Not every file system has locks.
            stack.enter_context(locked(file.fileno()))
        if path.exists():  # Another save may have cleared it before it was locked.
            return path, file


def create(path: Path, like: Path | None) -> BinaryIO:
    """Create a file with the permissions of `like`, if that exists, and never with wider ones."""
    if like is not None:
        with suppress(FileNotFoundError):
            old = like.stat()
            private = old.st_mode & 0o600
            file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, private))  # noqa: SIM115
            with suppress(OSError):  # Not every file system has permissions.
                _copy_permissions(like, old, path)
            return file
    return path.open("xb")


def _copy_permissions(source: Path, old: os.stat_result, path: Path) -> None:
    if sys.platform != "win32":
        for owner, group in (-1, old.st_gid), (old.st_uid, -1):
            with suppress(OSError):  # Only root may give a file away, or to any group.
                os.chown(path, owner, group)
    if path.stat().st_gid == old.st_gid:
        shutil.copystat(source, path)  # This copies the access control list, but also the times.
        os.utime(path)
    else:  # The file has another group, which gets no more rights than everyone had.
        path.chmod(old.st_mode & (0o707 | (old.st_mode & 0o007) << 3))


@contextmanager
def locked(descriptor: int, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold an advisory lock, even if the descriptor is closed meanwhile, or raise OSError."""
    if sys.platform == "win32":
        raise OSError("advisory locks are not available on Windows")
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with ExitStack() as stack:
        stack.callback(os.close, own := os.dup(descriptor))
        fcntl.flock(own, kind if wait else kind | fcntl.LOCK_NB)
        stack.callback(fcntl.flock, own, fcntl.LOCK_UN)  # A forked child may share it.
        yield


def _clear_abandoned(target: Path) -> None:
    folder, name = target.parent, target.name[:_NAME_KEPT]
    for path in _TEMPORARIES.take(folder) + _UNMARKED_TEMPORARIES.take(folder, name):
        remove_if_abandoned(path)


def remove_if_abandoned(temporary: Path) -> None:
    """Remove a temporary file whose writer is dead.

    A free lock proves that for a writer on this host. Another host's lock may not show here, and
    earlier versions took none, so any other file must also have been idle for an hour.
    """
    with suppress(OSError), ExitStack() as stack:
        if not stat.S_ISREG((found := temporary.lstat()).st_mode):
            return
        lock_is_proof = f".samebits-{_HOST}-" in temporary.name
        descriptor = os.open(temporary, os.O_RDONLY)
        try:
            stack.enter_context(locked(descriptor, shared=True, wait=False))
        except BlockingIOError:
            return
        except OSError:
            lock_is_proof = False
        finally:
            os.close(descriptor)
        if lock_is_proof or time.time() - found.st_mtime > _IDLE_SECONDS:
            temporary.unlink()


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on the file systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
