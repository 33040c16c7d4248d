"""A graph's two files, kept matched.

The constants go first, under a name made of their digest, so they never replace other constants.
Replacing the JSON is then the one step that commits a save, and older constants go after it.
"""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from samebits.reference import disk, files
from samebits.reference.graph import document
from samebits.reference.graph.document import ARRAY, PARAMETER, TENSOR, Document
from samebits.reference.graph.nodes import Edge, Node
from samebits.reference.native.memory import Array
from samebits.reference.tensor import Tensor

LARGEST_FILE = 256 << 20  # Of the JSON: about two million nodes.
_PREFIX = "const."  # safetensors reserves a name, and a node may have any.


class Parts(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]
    constants: dict[str, Any]


def save(path: Path, parts: Parts) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"graph: {path} is a folder; give the name of a file")
    ties = _ties(parts.constants)
    stored = {name: value for name, value in parts.constants.items() if name not in ties}
    arrays = {_PREFIX + name: _array(value) for name, value in stored.items()}
    digest = hashlib.sha256()
    for piece in files.serialized(arrays, {}):
        digest.update(piece)
    # Older constants are known by their name, in which a backslash would pass for a folder's end.
    stem = path.name.replace("\\", "%5C")
    file = f"{stem}.{digest.hexdigest()[:16]}.safetensors"
    values = {name: _form(value) for name, value in stored.items()}
    constants = (file, digest.hexdigest()) if arrays else None
    content = document.dumps(Document(parts.nodes, parts.edges, values, constants, ties))
    if len(content) > LARGEST_FILE:
        raise ValueError(f"graph: its JSON would be larger than {LARGEST_FILE >> 20} MiB")
    path.parent.mkdir(parents=True, exist_ok=True)
    with _locked(path.parent, to_write=True):
        if arrays:
            files.write_arrays(path.with_name(file), arrays)
        disk.write_atomically(path, content)
        ours = re.compile(re.escape(stem) + r"\.[0-9a-f]{16}\.safetensors")
        for other in path.parent.iterdir():
            if other.name != file and ours.fullmatch(other.name):
                other.unlink(missing_ok=True)


def _ties(constants: dict[str, Any]) -> dict[str, str]:
    """From each later name of a Tensor to its first."""
    firsts: dict[int, str] = {}
    return {
        name: first
        for name, value in constants.items()
        if isinstance(value, Tensor) and (first := firsts.setdefault(id(value), name)) != name
    }


def _array(value: Any) -> Array:
    return value.data if isinstance(value, Tensor) else value


def _form(value: Any) -> str:
    if isinstance(value, Tensor):
        return PARAMETER if value.requires_grad else TENSOR
    return ARRAY


def load(path: Path) -> Parts:
    try:
        with _locked(path.parent, to_write=False):
            found = document.loads(disk.read_at_most(path, LARGEST_FILE))
            return Parts(found.nodes, found.edges, _constants(path.resolve().parent, found))
    except document.NewerFile as error:
        raise ValueError(f"graph {path} {error}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"graph {path} cannot be read: {error}") from None


def _constants(folder: Path, found: Document) -> dict[str, Any]:
    if found.constants is None:
        return {}
    path = folder / found.constants[0]
    if not path.is_file():
        raise ValueError(f"its constants, {path}, are missing; keep the two files together")
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != found.constants[1]:
            raise ValueError(f"{path} is damaged, or is not the file that was saved with it")
    arrays, _ = files.read_arrays(path)
    if odd := arrays.keys() ^ {_PREFIX + name for name in found.values}:
        raise ValueError(f"only one of it and {path} has {min(odd).removeprefix(_PREFIX)!r}")
    held = {name: _value(arrays.pop(_PREFIX + name), form) for name, form in found.values.items()}
    held |= {name: held[first] for name, first in found.ties.items()}
    return {node.name: held[node.name] for node in found.nodes if node.name in held}


def _value(array: Array, form: str) -> Any:
    array.flags.writeable = False
    return array if form == ARRAY else Tensor(array, requires_grad=form == PARAMETER)


@contextmanager
def _locked(folder: Path, to_write: bool) -> Iterator[None]:
    """Else a save could remove the constants of another save, or of a load, that is under way.

    Locking the folder itself leaves no file behind. Not every system can.
    """
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if to_write else fcntl.LOCK_SH)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A fork may share it.
        yield
