"""Packages of the `llm` extra. They are imported on first use: the model itself needs none."""

import importlib
from typing import Any


def require(module: str) -> Any:
    try:
        found = importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"needs {module}: install the extra samebits[llm] ({error})") from None
    if module == "tokenizers" and not found.__version__.startswith("0."):
        raise ImportError(
            f"needs tokenizers below 1.0, not {found.__version__}: install the extra samebits[llm]"
        )
    return found
