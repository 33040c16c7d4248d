"""A check written out again, in Python and for the shell."""

import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from samebits.verify.kernels.definitions import Definition, name_of


def _home(function: Any) -> tuple[str, str] | None:
    """The module and name under which a function can be imported."""
    module, name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "")
    return (module, name) if getattr(sys.modules.get(module), name, None) is function else None


def _plain(value: Any) -> Any:
    """Dtypes and devices go by their names."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if value is None or isinstance(value, int | float | str | slice):
        return value
    return np.dtype(value).name if isinstance(value, type) else str(value).removeprefix("torch.")


def _keywords(declared: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _plain(value) for name, value in declared.items() if name not in ("function", "op")
    }


def python(declared: Mapping[str, Any]) -> str:
    """A function that cannot be imported, and a Definition, are left for the reader to supply."""
    function, op = declared["function"], declared["op"]
    lines, home = ["from samebits.verify import check_kernel"], _home(function)
    if home and home[0] != "__main__":
        lines.append(f"from {home[0]} import {home[1]}")
    named = "definition" if isinstance(op, Definition) else repr(getattr(op, "name", op))
    keywords = [f"{name}={value!r}" for name, value in _keywords(declared).items()]
    return "\n".join(
        [
            *lines,
            f"print(check_kernel({', '.join([name_of(function, 'kernel'), named, *keywords])}))",
        ]
    )


def command(declared: Mapping[str, Any]) -> str:
    """Empty if the shell could not name the function or the op."""
    home, op = _home(declared["function"]), declared["op"]
    if not home or isinstance(op, Definition) or home[0] == "__main__":
        return ""
    file = Path(getattr(sys.modules[home[0]], "__file__", None) or "")
    is_local = "." not in home[0] and file.is_relative_to(Path.cwd()) and file.stem == home[0]
    place = str(file.relative_to(Path.cwd())) if is_local else home[0]
    words = ["samebits", "check", f"{place}:{home[1]}", "--op", getattr(op, "name", op)]
    for name, value in _keywords(declared).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [
                f"--{flag}",
                value if isinstance(value, str) else json.dumps(value, default=str),
            ]
    return shlex.join(words)
