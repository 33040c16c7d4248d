"""--gate-report: a result for each test that uses samebits, and for any other that failed."""

from dataclasses import replace
from typing import Any

import pytest

from samebits.verify.pytest_plugin import naming
from samebits.verify.pytest_plugin.attempts import Attempt, Log, stopped_early
from samebits.verify.result import Measure, Result, Verdict, failed, judged, not_run

_WORST_LAST = (Verdict.PASS, Verdict.NOT_RUN, Verdict.FAIL)


def _cause(error: str) -> str:
    """pytest marks an exception's lines with an E."""
    lines = error.splitlines() or ["failed"]
    return next((line[1:].strip() for line in lines if line.startswith("E ")), lines[0])


def _of_verdicts(attempt: Attempt) -> Result | None:
    """The test decides, since it may expect a kernel to fail."""
    verdicts = [Result.from_json(verdict) for verdict in attempt.verdicts]
    failures = [verdict for verdict in verdicts if verdict.verdict is Verdict.FAIL]
    if attempt.errors:
        return failures[-1] if failures else None
    if not attempt.passed:
        return None
    reached = [verdict for verdict in verdicts if verdict.verdict is not Verdict.NOT_RUN]
    if not reached or (len(verdicts) == 1 and not failures):
        return verdicts[0]
    return judged(len(reached), f"verdicts, {len(failures)} of them a FAIL that the test allows")


def _of_test(attempt: Attempt, updating: bool) -> Result:
    if attempt.verdicts and not attempt.test and (found := _of_verdicts(attempt)) is not None:
        return found
    if attempt.errors:
        first = (
            attempt.failures[0].splitlines()[0] if attempt.failures else _cause(attempt.errors[0])
        )
        others = (
            [e for e in attempt.errors if first not in e] if attempt.failures else attempt.errors
        )
        result = failed(
            f"crashed: {first}" if attempt.crashed else first, *attempt.failures, *others
        )
        measures = [Measure(label, value, "==", 0) for label, value in attempt.measures.items()]
        return replace(result, cases=attempt.leaves, measures=measures)
    if not attempt.passed:
        return replace(
            not_run(attempt.excuse or "it did not run to its end"), problems=attempt.failures
        )
    if updating:  # To record a value proves nothing about it.
        return not_run("--golden-update records, and does not check")
    what = f"leaves in {len(attempt.used):,} checks"
    return judged(attempt.leaves, what, [Measure("leaves that differ", 0, "==", 0)])


def _of_gate(attempt: Attempt, full: bool) -> Result:
    from samebits.verify import runner

    result = Result.from_json(attempt.result) if attempt.result else None
    if result is not None and (result.verdict is Verdict.FAIL or not attempt.errors):
        return result
    if attempt.errors:
        cause = "crashed: its test gave no result" if result is None else "its test failed"
        return runner.described(failed(cause, *attempt.errors), attempt.gate, full)
    return runner.described(
        not_run(attempt.excuse or "it did not run to its end"), attempt.gate, full
    )


class Reporter:
    def __init__(self, config: pytest.Config, log: Log) -> None:
        self._config, self._log = config, log
        self._full = config.getoption("gates_full")
        self._outcome = ""

    def _result(self, attempt: Attempt) -> Result:
        if attempt.gate:
            return _of_gate(attempt, self._full)
        name = attempt.test or attempt.nodeid
        result = _of_test(attempt, self._config.getoption("golden_update"))
        return replace(
            result,
            name=name,
            proves="Its values have their recorded bits." if attempt.test else result.proves,
            command=naming.command(self._config, name),
            seconds=round(attempt.seconds, 3),
        )

    def _results(self, session: pytest.Session) -> list[Result]:
        found = [self._result(a) for a in self._log.attempts if a.is_ours or a.errors]
        found.sort(key=lambda result: _WORST_LAST.index(result.verdict))
        results = list({result.name: result for result in found}.values())
        for nodeid, error in self._log.uncollected.items():
            broken = failed(f"not collected: {_cause(error)}", error)
            name = f"{nodeid}::collection"
            results.append(replace(broken, name=name, command=naming.command(self._config, nodeid)))
        if stopped_early(session):
            stop = failed("the run stopped early, so some selected tests may not have run")
            results.append(replace(stop, name="pytest", command="pytest"))
        return results

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # After a crash or a collection error, we cannot know that no test was ours.
        ours = (a.is_ours or a.crashed for a in self._log.attempts)
        if not self._log.uncollected and not any(ours):
            self._outcome = "No gate report was written: no gate, golden or kernel check ran."
            return
        from samebits.verify import report

        folder = self._config.rootpath / self._config.getoption("gate_report")
        try:
            page = report.write(folder, self._results(session), full=self._full, strict=False)
            self._outcome = f"Gate report: {page}"
        except OSError as error:
            self._outcome = f"Cannot write the gate report to {folder}: {error}"
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(self._outcome)
