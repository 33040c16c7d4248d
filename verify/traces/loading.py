"""Opens checkpoints as named leaves, which are read only when asked for. No file's code is run."""

import json
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from safetensors import safe_open

from samebits.verify.digests import as_numpy
from samebits.verify.traces.inputs import BadFile, Kind

_MAX_DEPTH, _MOST_VALUES = 100, 1 << 22
_CODES: dict[str, Any] = {
    "BOOL": np.bool_,
    "BF16": ml_dtypes.bfloat16,
    "C64": "<c8",
    **{f"{kind}{8 * n}": f"<{kind.lower()}{n}" for kind in "IU" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": f"<f{n}" for n in (2, 4, 8)},
}
_TORCH_NAMES = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}  # To match across formats.
_PLAIN = (type(None), bool, int, float, complex, str, bytes, bytearray)


class Stored(NamedTuple):
    """`values` are bytes for a dtype that has no ULP statistics, such as a float of 8 bits."""

    dtype: str
    shape: tuple[int, ...]
    values: np.ndarray

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


Leaf: TypeAlias = Stored | str  # A tensor, or the exact text of any other value.
Leaves: TypeAlias = Iterator[tuple[str, Callable[[], Leaf]]]


@dataclass
class Checkpoint:
    path: Path
    leaves: dict[str, Callable[[], Leaf]] = field(default_factory=dict)

    def read(self, name: str) -> Leaf | None:
        with _blaming(self.path):
            return self.leaves[name]() if name in self.leaves else None


def load(path: Path, kind: Kind, with_metadata: bool) -> Checkpoint:
    checkpoint = Checkpoint(path)
    readers: dict[Kind, Callable[[Path], Leaves]] = {
        "safetensors": partial(_safetensors, with_metadata=with_metadata),
        "npy": _npy,
        "npz": _npz,
        "torch": _torch,
    }
    with _blaming(path):
        for name, leaf in readers[kind](path):
            if checkpoint.leaves.setdefault(name, leaf) is not leaf:
                raise BadFile(f"{path} holds two values named {name!r}")
    if not checkpoint.leaves:
        raise BadFile(f"{path} holds no tensors")
    return checkpoint


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except BadFile:
        raise
    except Exception as error:  # The libraries raise nearly every kind for a damaged file.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise BadFile(f"{path} is cut off, damaged or of a kind we cannot read: {cause}") from None


def _stored(array: Any) -> Stored:
    if not isinstance(array, np.ndarray):
        raise ValueError("it holds a file that is not an array")
    dtype = array.dtype
    if dtype.name == "bfloat16" or (dtype.kind in "biufc" and dtype.char not in "gG"):
        return Stored(dtype.name, array.shape, array)
    return Stored(str(dtype), array.shape, np.frombuffer(array.tobytes(), np.uint8))


def _safetensors(path: Path, with_metadata: bool) -> Leaves:
    with safe_open(path, framework="np"):  # It checks the header, but would copy the tensors.
        content = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    header = json.loads(content[8:start].tobytes())
    metadata = header.pop("__metadata__", None) or {}
    for name in sorted(header):
        yield name, partial(_mapped, content[start:], header[name])
    for key in sorted(metadata) if with_metadata and header else ():
        yield f"__metadata__/{key}", partial(repr, metadata[key])


def _mapped(content: np.ndarray, entry: dict[str, Any]) -> Stored:
    raw, code = np.asarray(content[slice(*entry["data_offsets"])]), entry["dtype"]
    if code not in _CODES:
        return Stored(_TORCH_NAMES.get(code, code), tuple(entry["shape"]), raw)
    return _stored(raw.view(_CODES[code]).reshape(entry["shape"]))


def _npy(path: Path) -> Leaves:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.offset + array.nbytes != path.stat().st_size:
        raise BadFile(f"{path} goes on after its array; save each array in a file of its own")
    yield "array", partial(_stored, np.asarray(array))


def _npz(path: Path) -> Leaves:
    archive = np.load(path, allow_pickle=False)
    for name, member in zip(archive.files, archive.zip.namelist(), strict=True):
        yield name, partial(lambda key: _stored(archive[key]), member)


def _torch(path: Path) -> Leaves:
    try:
        import torch
    except ImportError:
        raise BadFile(f"{path} needs torch: install the extra samebits[torch]") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            content = _unpickled(torch, path)
    except Exception as error:
        if "weights_only" not in str(error):
            raise
        advice = "save a state_dict, not a model or other objects"
        raise BadFile(f"torch's weights_only refuses {path}: it is damaged, or {advice}") from None
    if _extent(content, 0, {})[0] > _MOST_VALUES:
        raise BadFile(f"{path} holds more than the limit of {_MOST_VALUES:,} values")
    return _flattened(torch, content, ())


def _unpickled(torch: Any, path: Path) -> Any:
    load = partial(torch.load, map_location="cpu", weights_only=True)
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            # If it was zipped again, mapping it would give the packed bytes as its tensors.
            members = zipfile.ZipFile(file).infolist()
            return load(path, mmap=all(m.compress_type == zipfile.ZIP_STORED for m in members))
        file.seek(0)
        content = load(file, mmap=False)
        if file.read(1):
            raise BadFile(f"{path} goes on after its first save; give each a file of its own")
        return content


def _extent(value: Any, depth: int, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """Its leaves and its levels. A pickle may use one list many times, and so be small yet vast."""
    count, levels = known.get(id(value), (1, 0))
    if depth + levels > _MAX_DEPTH:
        raise ValueError(f"it nests more than {_MAX_DEPTH} deep")
    if isinstance(value, Mapping | list | tuple) and value and not levels:
        count = 0
        for item in value.values() if isinstance(value, Mapping) else value:
            leaves, below = _extent(item, depth + 1, known)
            count, levels = count + leaves, max(levels, below + 1)
        known[id(value)] = count, levels
    return count, levels


def _flattened(torch: Any, value: Any, keys: tuple[Any, ...]) -> Leaves:
    if isinstance(value, Mapping | list | tuple) and value:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(torch, item, (*keys, key))
    elif keys or isinstance(value, torch.Tensor):
        yield "/".join(map(str, keys)) if keys else "array", partial(_torch_leaf, torch, value)


def _torch_leaf(torch: Any, value: Any) -> Leaf:
    if isinstance(value, torch.Tensor):
        if value.dtype.is_floating_point and value.element_size() == 1:
            raw = value.detach().reshape(-1).view(torch.uint8).numpy()
            return Stored(str(value.dtype).removeprefix("torch."), tuple(value.shape), raw)
        return _stored(as_numpy(value))
    if isinstance(value, Mapping | list | tuple):
        return "{}" if isinstance(value, Mapping) else "[]"
    if isinstance(value, (*_PLAIN, torch.dtype, torch.device)):
        return repr(value)
    if isinstance(value, set) and all(isinstance(item, _PLAIN) for item in value):
        return f"{{{', '.join(sorted(map(repr, value)))}}}" if value else "set()"
    raise ValueError(f"it holds a {type(value).__name__}")
