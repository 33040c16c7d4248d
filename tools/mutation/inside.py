"""The functions that a worker runs inside a copy of the tree.

They import samebits late, so that no mutated code runs before `confine`.
"""

import os
import resource
import subprocess
import sys
from pathlib import Path

from tools.mutation import call_log

PROBE = "probe."  # Starts the name of each probe.
TEST = "test."  # Starts the name of each file of tests, as in "test.verify/common/test_ulps.py".
SURFACE = TEST + "test_public_surface.py"
# The other tests run the gates, or read the source as text.
_TEST_FILES = "reference/**/test_*.py verify/**/test_*.py test_limits.py test_public_surface.py"
_MOST_MEMORY = 8 << 30


def confine(package: str) -> int:
    """Limit memory, and start a process group that can be killed as a whole. Return its id."""
    from samebits import verify

    if Path(verify.__file__).parent.parent != Path(package):
        raise RuntimeError(f"samebits comes from {verify.__file__}, not from the copy in {package}")
    os.setsid()
    os.chdir(os.environ["TMPDIR"])
    for limit, most in (resource.RLIMIT_DATA, _MOST_MEMORY), (resource.RLIMIT_CORE, 0):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard < 0 else min(most, hard), hard))
    return os.getpid()


def names() -> list[str]:
    from samebits.verify.gates import GATES
    from tools.mutation.probes import PROBES

    paths = (path for pattern in _TEST_FILES.split() for path in _tests().glob(pattern))
    files = sorted(path.relative_to(_tests()).as_posix() for path in paths)
    return [*GATES, *PROBES, *[TEST + file for file in files]]


def _tests() -> Path:
    from samebits import verify

    return Path(verify.__file__).parents[1] / "tests"


def _run_tests(file: str) -> tuple[str, str]:
    """They get a process of their own, since tests may leave PyTorch or pytest patched."""
    command = [sys.executable, "-P", "-m", "pytest", "-qx", "--tb=no", str(_tests() / file)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    failures = [line for line in done.stdout.splitlines() if line.startswith(("FAILED", "ERROR"))]
    return ("FAIL", "".join(failures[:1])) if done.returncode else ("PASS", "")


def run(name: str) -> tuple[str, str]:
    """The verdict and summary of a gate or a file of tests, or "PASS" and a probe's digest."""
    from samebits.verify.gates import runner
    from tools.mutation import probes

    call_log.seen.clear()
    if name.startswith(PROBE):
        return "PASS", probes.run(name)
    if name.startswith(TEST):
        return _run_tests(name.removeprefix(TEST))
    result = runner.in_worker(name, full=False)
    return result["verdict"], result["summary"]
