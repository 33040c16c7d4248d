"""Compiles the usual kernels on spare cores, while a first script starts on an empty cache.

The cache's locks make each kernel compile once, in whichever process needs it first.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from samebits.reference.native import cache_root

_MOST_HELPERS = 3
_POLLING_SECONDS = 0.1


def start() -> None:
    """Start helpers that end with this process. They are not its children, which a script sees."""
    if os.name != "posix" or cache_root.kernels().exists():
        return
    from samebits.reference.native.pool import available_cores

    if helpers := min(available_cores() - 1, _MOST_HELPERS):
        line = [sys.executable, "-P", "-m", __name__, str(os.getpid()), str(helpers)]
        quiet = subprocess.DEVNULL
        subprocess.run(line, stdin=quiet, stdout=quiet, stderr=quiet, check=False)


def _loaders() -> list[Callable[[], object]]:
    """The slowest kernels to compile, roughly in the order in which training needs them."""
    from samebits.reference.engines.fast import loops, matmul, norms, reductions, softmax

    kernels = [
        loops.primitive_loop("log").kernel,
        matmul.packed_kernel,
        softmax.log_softmax_rows,
        matmul.streaming_kernel,
        reductions.SUM.columns,
        loops.primitive_loop("exp").kernel,
        norms.normalise_rows,
        norms.input_gradient_rows,
    ]
    return [kernel.load for kernel in kernels]


def _end_with(process: int) -> None:
    while True:
        time.sleep(_POLLING_SECONDS)
        try:
            os.kill(process, 0)
        except OSError:
            os._exit(0)


def _main(process: int, helpers: int) -> None:
    for helper in range(helpers):
        if os.fork() == 0:
            threading.Thread(target=_end_with, args=(process,), daemon=True).start()
            for load in _loaders()[helper::helpers]:
                load()
            return


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
