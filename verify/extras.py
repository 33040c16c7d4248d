"""What to install when an optional module is missing."""

import importlib.util
from collections.abc import Iterable

# The extra that brings each module. "test" brings them all, and the other oracles.
_EXTRAS = {"torch": "torch", "gguf": "llm", "tokenizers": "llm"}


def missing(modules: Iterable[str]) -> str | None:
    """The reason for a NOT RUN, or None if all are installed."""
    absent = [module for module in modules if not importlib.util.find_spec(module)]
    if not absent:
        return None
    extras = {_EXTRAS.get(module, "test") for module in absent}
    extra = extras.pop() if len(extras) == 1 else "test"
    return f"needs {' and '.join(absent)}: install the extra samebits[{extra}]"
