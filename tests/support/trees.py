"""Runs the command line as a user would, on the real source or on an altered copy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent.parent
# A job in the background inherits an ignored SIGINT, which a user's terminal would not give it.
HEED_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
_MAIN = f"{HEED_CTRL_C}; from samebits.verify.cli import main; exit(main())"
SAMEBITS = [sys.executable, "-P", "-c", _MAIN]


def run(command, cwd, stdin=None, **environment):
    return subprocess.run(
        command,
        cwd=cwd,
        input=stdin,
        env=os.environ | environment,
        capture_output=True,
        text=not isinstance(stdin, bytes),
        timeout=1200,
        check=False,
    )


def python(script, cwd, **environment):
    done = run([sys.executable, "-P", "-c", script], cwd, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Tree:
    """A copy of the source and the goldens, in which a test can plant faults."""

    def __init__(self, folder):
        self.folder, self.package = folder, folder / "source" / "samebits"
        for name in ("reference", "verify", "golden"):
            # With the bytecode, but not the temporary files that another process may be writing.
            shutil.copytree(
                ROOT / name, self.package / name, ignore=shutil.ignore_patterns("*.pyc.*")
            )
        self.environment = {"PYTHONPATH": str(self.package.parent), "PYTHONDONTWRITEBYTECODE": "1"}

    def plant(self, file, old, new):
        """Replace `old`, which must occur exactly once in the file, with `new`."""
        path = self.package / file
        text = path.read_text()
        assert text.count(old) == 1, f"{file} has {text.count(old)} places for the fault"
        path.write_text(text.replace(old, new))
        for bytecode in path.parent.glob(f"__pycache__/{path.stem}.*"):
            bytecode.unlink()  # Python would miss an edit of the same size, in the same second.

    def samebits(self, *arguments, **environment):
        return run([*SAMEBITS, *arguments], self.folder, **self.environment | environment)

    def golden(self, name):
        return self.package / "golden" / f"{name}.json"


def verdicts(done):
    """The verdict on each line that has one, by name."""
    lines = (line.partition(" ") for line in done.stdout.splitlines())
    pairs = (rest.split(": ", 1) for kind, _, rest in lines if kind in ("GATE", "GOLDEN"))
    return {name: text.partition(" (")[0] for name, text in pairs}


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
