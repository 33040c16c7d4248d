"""The on-disk cache of compiled kernels.

Numba's own cache misses edits to a callee in another file, and processes that compile at once can
poison it. Here the folder's name is a digest of what every kernel depends on. An entry's name is
the fingerprint of its own code or, if that cannot be taken, a digest of all the source. An entry is
written once, under a lock and with a checksum. Any trouble with the disk only costs a compilation.
"""

import hashlib
import os
import pickle
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

import llvmlite
import numba
import numpy as np
from filelock import FileLock

from samebits.reference.native import cache_root, fingerprint, host

T = TypeVar("T")

SOURCE_ROOT = Path(__file__).parent.parent
UNUSED_SECONDS = 30 * 24 * 3600
LOCK_SECONDS = 120
_TOUCH_SECONDS = 24 * 3600  # An entry's time of last use is updated no more often than this.
_CHECKSUM_BYTES = 32
_PATTERNS = ("**/*.py", "**/*.json")
_ONLY_TYPES = re.compile(rb"^from numba(\.core)? import (types|cgutils)$", re.MULTILINE)
_BEYOND_NATIVE = re.compile(
    rb"^\s*(from|import) (\.|samebits(?!\.reference\.native))", re.MULTILINE
)

_compiled: dict[object, str] = {}  # Each part of a fingerprint, as it was when first compiled here.


def _texts(root: Path, patterns: Iterable[str]) -> dict[str, bytes]:
    paths = (path for pattern in patterns for path in root.glob(pattern) if path.is_file())
    names = sorted({path.relative_to(root).as_posix() for path in paths})
    return {name: (root / name).read_bytes().replace(b"\r\n", b"\n") for name in names}


def _digest(texts: dict[str, bytes]) -> str:
    hasher = hashlib.sha256()
    for name, text in texts.items():
        hasher.update(f"{name}\0{len(text)}\0".encode() + text)
    return hasher.hexdigest()


def source_digest(root: Path, patterns: Iterable[str] = _PATTERNS) -> str:
    """SHA-256 of the names and text of the matching files, whatever their line endings."""
    return _digest(_texts(root, patterns))


def _extends_numba(text: bytes) -> bool:
    """Whether a file could register code with Numba by itself, unseen by any fingerprint."""
    words = b"lower_builtin", b"register_jitable", b"infer_global"  # compiler.py exposes these.
    imports_numba = b"numba" in text and b"numba" in _ONLY_TYPES.sub(b"", text)
    return imports_numba or any(word in text for word in words)


# Read at import, so that they describe the code in memory even if the files are edited later.
SOURCES = _texts(SOURCE_ROOT, _PATTERNS)
SOURCE_DIGEST = _digest(SOURCES)
# The files on which every kernel depends.
_COMMON_SOURCES = {
    name: text
    for name, text in SOURCES.items()
    if name.startswith("native/") or not name.endswith(".py") or _extends_numba(text)
}


def _key(source: str) -> str:
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    identity = (source, versions, host.target(), settings)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


@cache
def build_key() -> str:
    """A digest of all the source, the compiler, its settings and the processor."""
    return _key(SOURCE_DIGEST)


@cache
def folder() -> Path:
    """Where this process keeps its kernels."""
    return cache_root.kernels() / _key(_digest(_COMMON_SOURCES))


@cache
def _extensions() -> dict[str, CodeType]:
    """The modules that extend Numba, except those of native/ that import only from native/."""
    found = {}
    for name, text in _COMMON_SOURCES.items():
        is_closed = name.startswith("native/") and not _BEYOND_NATIVE.search(text)
        if name.endswith(".py") and _extends_numba(text) and not is_closed:
            module = f"samebits.reference.{name.removesuffix('.py').replace('/', '.')}"
            found[module.removesuffix(".__init__")] = compile(text, name, "exec")
    return found


def _identify(source: object) -> fingerprint.Fingerprint:
    try:
        return fingerprint.take(source, _extensions())
    except fingerprint.Opaque:
        return fingerprint.Fingerprint(SOURCE_DIGEST, {})


def fetch(name: str, source: object, build: Callable[[], T]) -> T:
    """The entry stored for `name` and all that `source` reaches; else what `build` returns."""
    digest, parts = _identify(source)
    path = folder() / f"{hashlib.sha256(f'{name} {digest}'.encode()).hexdigest()[:32]}.kernel"
    entry: T | None = _read(path)
    if entry is None:
        _prepare()
        with _locked(path):
            entry = _read(path)  # Another process may have built it while we waited.
            if entry is None:
                # Numba reuses a callee that it has compiled, even if that is patched afterwards.
                # The machine code would then not match its fingerprint, so it is not stored.
                changed = [p for p in parts if _compiled.setdefault(p, parts[p]) != parts[p]]
                entry = build()
                if not changed:
                    _write(path, entry)
    return entry


@cache
def _prepare() -> None:
    """Make the folder, and remove the kernels that have not been used for a long time."""
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder().touch()
        for path in (*folder().parent.iterdir(), *folder().glob("*.kernel")):
            if re.fullmatch("[0-9a-f]{32}", path.stem) and _idle(path) > UNUSED_SECONDS:
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink(missing_ok=True)
                    path.with_suffix(".lock").unlink(missing_ok=True)


def _idle(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _touch(path: Path) -> None:
    with suppress(OSError):
        if _idle(path) > _TOUCH_SECONDS:
            os.utime(path)
            os.utime(path.parent)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # Compile anyway if the folder is read-only or the holder hangs.
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=LOCK_SECONDS))
        yield


def _checksum(path: Path, payload: bytes) -> bytes:
    """It covers the entry's name too, so that an entry copied over another counts as damaged."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + payload).digest()


def _read(path: Path) -> Any:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, payload):
        return None
    _touch(path)
    return pickle.loads(payload)


def _write(path: Path, entry: object) -> None:
    payload = pickle.dumps(entry)
    with suppress(OSError):
        path.write_bytes(_checksum(path, payload) + payload)
