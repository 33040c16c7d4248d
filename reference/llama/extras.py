"""Packages of the `llm` extra. They are imported on first use: the model itself needs none."""

import importlib
from typing import Any


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"needs {module}: install the extra samebits[llm] ({error})") from None
