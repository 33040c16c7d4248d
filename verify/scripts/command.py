"""The command line that runs a script through the launcher."""

import sys
from collections.abc import Sequence
from pathlib import Path


def command(
    script: Sequence[str],
    *,
    exact: bool = False,
    allow_inexact: bool = False,
    audit: bool = False,
    allow_nonfinite: bool = False,
    record: Path | None = None,
    signs: Path | None = None,
) -> list[str]:
    """`script` is its path and arguments. `signs` is where to note which settings took effect."""
    flags = {"exact": exact, "allow_inexact": allow_inexact}
    flags |= {"audit": audit, "allow_nonfinite": allow_nonfinite}
    files = {"record": record, "signs": signs}
    options = [name for name, is_set in flags.items() if is_set]
    # Absolute, since the script may change folder before it imports torch.
    options += [f"{name}={path.absolute()}" for name, path in files.items() if path]
    return [sys.executable, str(Path(__file__).with_name("launcher.py")), *options, "--", *script]
