"""`samebits run`: runs a PyTorch script under `exact`, `record` or `audit`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from samebits.verify.cli.script import (
    add_script,
    checked_allowance,
    checked_script,
    note_late_flags,
    require_torch,
)
from samebits.verify.cli.usage import UsageError
from samebits.verify.pytorch.launching import pinning, precompiling
from samebits.verify.pytorch.launching.command import command
from samebits.verify.traces import trace_files

HELP = "run a PyTorch script as `python` would, but with portable bits, a trace or an audit"
_KILLED_BY_SIGNAL = 128  # A shell adds the signal's number to this.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_script(parser)
    text = "write a trace of every op, for `samebits diff`"
    parser.add_argument("--record", metavar="FILE", type=Path, help=text)
    text = "check each op against its error bound, and report on standard error"
    parser.add_argument("--audit", action="store_true", help=text)
    text = "with --audit: report NaN and infinities without failing, as a loss scaler needs"
    parser.add_argument("--allow-nonfinite", action="store_true", help=text)


def _clear(trace: Path, script: str) -> None:
    """Remove any older trace first. If the run dies early, it could be taken for this run's."""
    is_script = trace.exists() and Path(script).exists() and trace.samefile(script)
    if is_script or (trace.suffix == ".py" and trace.exists()):  # Even if it is empty.
        raise UsageError(f"--record would overwrite the script {trace}")
    try:
        trace_files.clear(trace)
    except trace_files.NotATrace as error:
        raise UsageError(
            f"--record would overwrite {error.filename}, which is not a trace; give a new FILE "
            "after --record, and then the SCRIPT"
        ) from None
    except OSError as error:
        raise UsageError(f"cannot write the trace to {trace}: {error.strerror}") from None


def run(
    script: list[str],
    exact: bool,
    allow_inexact: bool,
    record: Path | None,
    audit: bool,
    allow_nonfinite: bool,
    module: list[str] | None = None,
    allow_op: list[str] | None = None,
    pin: bool = False,
) -> int:
    if allow_nonfinite and not audit:
        raise UsageError("--allow-nonfinite needs --audit")
    if record and not script and module is None:
        raise UsageError(f"give the SCRIPT to run; {record} is the FILE of --record")
    allowed = checked_allowance(exact, allow_inexact, allow_op)
    script = checked_script(script, module)
    note_late_flags("run", script, exact=exact, record=record, audit=audit, pin=pin)
    if exact or record or audit:
        require_torch()
    if record:
        _clear(record, script[0])
    line = command(
        script,
        exact=exact,
        allow_inexact=allowed,
        audit=audit,
        allow_nonfinite=allow_nonfinite,
        record=record,
        pin=pinning.variables() if pin else None,
    )
    # glibc reads its tunables as a process starts, so the launcher could not set them itself.
    environment = pinning.environment() if pin else os.environ
    if exact:
        precompiling.start()
    sys.stdout.flush()
    # Replace this process, so that the script gets the signals and sets the exit status. That is
    # done only from the real command line: a program that calls `main` expects it to return.
    if os.name == "posix" and sys.argv[1:2] == ["run"] and sys.argv[-len(script) :] == script:
        os.execve(line[0], line, environment)
    status = subprocess.call(line, env=environment)
    return status if status >= 0 else _KILLED_BY_SIGNAL - status
