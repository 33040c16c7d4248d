"""Writing files so that a reader, or a crash, never sees half of one; and arrays in safetensors."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from safetensors import SafetensorError, safe_open

from samebits.reference.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64
from samebits.reference.native.memory import Array

PathLike: TypeAlias = str | os.PathLike[str]
Piece: TypeAlias = bytes | memoryview

_METADATA = "__metadata__"
_CODES = {
    FLOAT64: "F64",
    FLOAT32: "F32",
    FLOAT16: "F16",
    BFLOAT16: "BF16",
    INT64: "I64",
    INT32: "I32",
    np.dtype(np.uint32): "U32",
    BOOL: "BOOL",
}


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


def raw_bytes(array: Array) -> memoryview:
    """Row-major, and with no copy of an array that already is."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def write_arrays(
    path: PathLike, arrays: Mapping[str, Array], metadata: Mapping[str, str] | None = None
) -> None:
    """Write a safetensors file atomically. The same content gives the same bytes."""
    write_atomically(path, serialized(arrays, metadata or {}))


def serialized(arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> Iterator[Piece]:
    """The file, in pieces. The safetensors package would put the metadata in a random order."""
    _require_storable(arrays, metadata)
    # Widest first, so that every array is aligned.
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))
    header: dict[str, Any] = {_METADATA: dict(sorted(metadata.items()))} if metadata else {}
    start = 0
    for name in names:
        array = arrays[name]
        span = [start, start := start + array.nbytes]
        header[name] = {"dtype": _CODES[array.dtype], "shape": array.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name in names:
        yield raw_bytes(arrays[name])


def _require_storable(arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    for name, array in arrays.items():
        if not isinstance(name, str) or name == _METADATA:
            raise ValueError(f"safetensors cannot hold an array named {name!r}")
        if not isinstance(array, np.ndarray | np.generic) or array.dtype not in _CODES:
            kind = getattr(array, "dtype", type(array).__name__)
            raise TypeError(f"{name!r} must be an array of {_known()}; got {kind}")
    if not all(isinstance(text, str) for item in metadata.items() for text in item):
        raise TypeError("safetensors metadata must map strings to strings")


def _known() -> str:
    return ", ".join(map(str, _CODES))


def read_arrays(path: PathLike) -> tuple[dict[str, Array], dict[str, str]]:
    """A safetensors file's arrays and metadata. A file that is not a whole one is a ValueError."""
    with Path(path).open("rb") as file:  # The package's own OSErrors do not name the file.
        opening = file.read(9)
    if len(opening) == 9 and opening[8:] != b"{":
        raise ValueError(f"{path} is not a safetensors file")
    try:
        with safe_open(os.fspath(path), framework="np") as stored:
            names = sorted(stored.keys())
            for name in names:
                if (code := stored.get_slice(name).get_dtype()) not in _CODES.values():
                    raise ValueError(f"{path} holds {name!r} as {code}, not as one of {_known()}")
            return {name: stored.get_tensor(name) for name in names}, stored.metadata() or {}
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated or damaged ({error})") from None
