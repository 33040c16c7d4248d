"""Where samebits keeps its caches. Unlike `cache.py`, this is quick to import."""

import os
from pathlib import Path

import platformdirs


def root() -> Path:
    return Path(os.environ.get("SAMEBITS_CACHE_DIR") or platformdirs.user_cache_dir("samebits"))


def kernels() -> Path:
    return root() / "kernels"
