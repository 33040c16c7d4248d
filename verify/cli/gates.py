"""`samebits gates`: runs the checks of samebits itself."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from samebits.verify.cli.usage import (
    UsageError,
    add_processes,
    add_report,
    require_writable,
    unknown,
)
from samebits.verify.common import durations
from samebits.verify.common.result import Result

HELP = "run the gates, which check samebits itself, and write the report"


def _in_order(results: Iterable[Result], names: Sequence[str]) -> Iterator[Result]:
    """Yield results in the order of `names`, so that every run prints the same sequence."""
    waiting, position = {}, 0
    for result in results:
        waiting[result.name] = result
        while position < len(names) and names[position] in waiting:
            yield waiting.pop(names[position])
            position += 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "only gates whose name contains PATTERN, which may use *, `and`, `or` and `not`"
    parser.add_argument("-k", dest="pattern", help=text)
    add_processes(parser)
    parser.add_argument(
        "--full", action="store_true", help="run the full size, which tries more cases"
    )
    parser.add_argument("--strict", action="store_true", help="fail if any gate is NOT RUN")
    text = "stop a gate that takes longer, and fail it (default: 600, or no limit with --full)"
    parser.add_argument("--timeout", metavar="SECONDS", type=durations.seconds, help=text)
    add_report(parser)


def run(
    pattern: str | None,
    processes: int | None,
    full: bool,
    strict: bool,
    timeout: float | None,
    report: Path,
) -> int:
    from samebits.reference.native.pool import available_cores
    from samebits.verify.cli.terminal import Terminal, finish, write_report
    from samebits.verify.gates import GATES, runner

    if set(pattern or "") & set("()"):
        raise UsageError("-k takes no brackets: `not` binds first, then `and`, then `or`")
    names = runner.select(pattern)
    if not names:
        raise unknown("gate matches", pattern or "", GATES)
    if strict:  # No install can bring a GPU, so such a gate counts only if -k names its area.
        others = [name for name in names if name.partition(".")[0] not in (pattern or "")]
        if lacking := [name for name in others if GATES[name].unavailable()]:
            print(f"Left out, for lack of a GPU or of recordings: {', '.join(lacking)}")
            names = [name for name in names if name not in lacking]
    require_writable(report)
    results: list[Result] = []
    running = runner.run_gates(names, full, processes or available_cores(), timeout)
    with Terminal() as terminal, closing(running):
        terminal.progress("gates", 0, len(names))
        for result in _in_order(running, names):
            results.append(result)
            terminal.show(result, "GATE")
            terminal.progress("gates", len(results), len(names))
    try:
        write_report(report, results, full=full, strict=strict)
    finally:  # The verdict is printed even if the report cannot be written.
        status = finish(results, "GATES", strict)
    return status
