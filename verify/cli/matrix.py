"""`samebits matrix`: runs a script in many settings, and reports which ones change its bits."""

import argparse
import shlex
import signal
import textwrap
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from samebits.verify.cli.script import (
    add_script,
    checked_allowance,
    checked_script,
    note_late_flags,
    require_torch,
)
from samebits.verify.cli.usage import (
    UsageError,
    add_processes,
    add_report,
    positive,
    require_writable,
    say,
)
from samebits.verify.common import durations
from samebits.verify.pytorch.launching import pinning
from samebits.verify.traces import trace_files

if TYPE_CHECKING:
    from samebits.verify.pytorch.launching.matrix.judging import Judgement

HELP = "find whether a PyTorch script's bits depend on the machine, and on which line"
_SAME = "Every recorded op gives the same bits in every run."
_SAME_IF_PINNED = f"With {pinning.LIBRARIES} pinned, every recorded op gives the same bits."


def _counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(positive, text.split(","))))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_script(parser)
    add_report(parser)
    add_processes(parser, default=1)  # Parallel runs could write to the same files.
    text = "stop a run that takes longer than this, and count it as failed"
    parser.add_argument("--timeout", metavar="SECONDS", type=durations.seconds, help=text)
    text = "run the script under torchrun with the first of these counts, and compare the others"
    parser.add_argument("--workers", metavar="N,N", type=_counts, help=text)


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that we stop the runs, which do not get signals."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    with suppress(ValueError):  # Only the main thread may set a handler.
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        with suppress(ValueError):
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)


def _clear(traces: Path) -> None:
    """Remove the last matrix's traces, or none of the files if one of them is not a trace."""
    older = sorted(traces.glob("matrix-*.jsonl"))
    try:
        for step in (trace_files.require_replaceable, trace_files.remove):
            for trace in older:
                step(trace)
    except OSError as error:
        raise UsageError(f"cannot replace {error.filename}: {error.strerror}") from None


def _next_command(judgement: "Judgement", flags: list[str], script: list[str]) -> list[str]:
    if judgement.advised_flags:
        return ["samebits", "matrix", *flags, *judgement.advised_flags, *script]
    traces = [str(group.runs[0].trace) for group in judgement.groups[:2]]
    return ["samebits", "diff", *traces] if len(traces) == 2 else []


def run(
    script: list[str],
    exact: bool,
    allow_inexact: bool,
    report: Path,
    processes: int | None,
    timeout: float | None,
    module: list[str] | None = None,
    allow_op: list[str] | None = None,
    pin: bool = False,
    workers: list[int] | None = None,
) -> int:
    allowed = checked_allowance(exact, allow_inexact, allow_op)
    script = checked_script(script, module)
    note_late_flags("matrix", script, exact=exact, pin=pin)
    require_torch()
    from samebits.reference.native.pool import available_cores
    from samebits.verify.cli.terminal import Terminal, write_report
    from samebits.verify.pytorch.launching.matrix import judging, settings
    from samebits.verify.pytorch.launching.matrix.running import survey

    traces, chosen, runs = report / "traces", settings.available(exact), []
    chosen = settings.pinned(chosen) if pin else chosen
    chosen = settings.on_workers(chosen, workers) if workers else chosen
    require_writable(report)
    require_writable(traces)
    _clear(traces)
    start = time.perf_counter()
    options = {"exact": exact, "allow_inexact": allowed, "timeout": timeout}
    running = survey(script, chosen, traces, processes=processes or available_cores(), **options)
    with _signals_as_interrupts(), Terminal() as terminal, closing(running):
        terminal.progress("runs", 0, len(chosen) + 1)
        for outcome in running:
            runs.append(outcome)
            found = outcome.digest[: judging.PREFIX] if outcome.digest else outcome.failure
            terminal.print(f"RUN {outcome.setting.label}: {found}")
            terminal.progress("runs", len(runs), len(chosen) + 1)
    judgement = judging.judge(runs, exact)
    for problem in judgement.problems():
        title, _, details = problem.partition("\n")
        say(f"\n{title}\n{textwrap.indent(details, '    ')}".rstrip())
    print()
    for note in judgement.notes():
        say(f"Note: {note}")
    if judgement.advice:
        say(judgement.advice)
    conclusion = judgement.advice.replace("\n", " ") or (_SAME_IF_PINNED if pin else _SAME)
    given = {"--exact": exact, "--allow-inexact": allow_inexact, "--pin": pin}
    flags = [flag for flag, is_given in given.items() if is_given]
    flags += [f"--allow-op={name}" for name in allow_op or ()]
    flags += [f"--workers={','.join(map(str, workers))}"] if workers else []
    name = script[1] if script[0] == "-m" else Path(script[0]).absolute().name
    result = replace(
        judgement.result(),
        name=f"script.{name}",
        proves=f"{conclusion} See the notes." if judgement.notes() else conclusion,
        change="" if judgement.finding == "same" else judgement.finding,
        next_command=shlex.join(_next_command(judgement, flags, script)),
        command=shlex.join(["samebits", "matrix", *flags, *script]),
        seconds=round(time.perf_counter() - start, 3),
    )
    try:
        write_report(report, [result], full=False, strict=True)
    finally:  # The verdict is printed even if the report cannot be written.
        print(f"MATRIX: {judgement.finding.upper()} ({judgement.summary})")
    return int(judgement.finding != "same")
