"""What an audit found. It keeps a few lines for each op, however long the run."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from samebits.verify.pytorch.auditing.judging import Element, Outcome
from samebits.verify.pytorch.auditing.nonfinite import Event, Tracker
from samebits.verify.pytorch.auditing.sites import Site
from samebits.verify.result import Measure, Result, Verdict, judged, not_run

_WORST_SHOWN, _FAILURES_KEPT = 5, 10


class Finding(NamedTuple):
    site: Site
    inputs: str
    outcome: Outcome

    @property
    def share(self) -> float:
        return self.outcome.worst.share if self.outcome.worst else 0.0

    def __str__(self) -> str:
        outcome = self.outcome
        worst: Element | None = None if outcome.fault else outcome.worst
        error = f"{worst.share:.3g} of the bound, {worst.ulps:.3g} ULP" if worst else outcome.fault
        lines = [f"{self.site}: {error}", *([str(worst)] if worst else [])]
        if outcome.wrong:
            lines[-1] += f"; {outcome.wrong:,} of {outcome.checked + outcome.loose:,} are wrong"
        return "\n  ".join([*lines, f"given {self.inputs}"])


@dataclass
class Tally:
    """Of one overload."""

    calls: int = 0
    elements: int = 0
    loose: int = 0
    failed: int = 0
    worst: Finding | None = None


def _section(title: str, entries: list[str]) -> Iterator[str]:
    if entries:
        yield title
        yield from (f"  {line}" for entry in entries for line in entry.splitlines())


class Report:
    def __init__(self, tracker: Tracker, allow_nonfinite: bool) -> None:
        self.checked: dict[str, Tally] = {}
        self.unchecked: Counter[tuple[str, str]] = Counter()  # Calls, by op and reason.
        self.moved: Counter[str] = Counter()
        self.integer: Counter[str] = Counter()
        self.failures: list[Finding] = []  # The first of each op and line, up to a limit.
        self.unseen: dict[str, str] = {}  # What escaped the audit, and how.
        self.ended_by: str | None = None
        self._tracker, self._allow_nonfinite = tracker, allow_nonfinite
        self._lock = threading.Lock()

    def end_early(self, cause: str) -> None:
        self.ended_by = self.ended_by or cause

    def count(self, counter: Counter[str], op: str) -> None:
        with self._lock:
            counter[op] += 1

    def skip(self, op: str, why: str) -> None:
        with self._lock:
            self.unchecked[op, why] += 1

    def add(self, op: str, outcome: Outcome, finding: Callable[[], Finding]) -> None:
        has_failed = bool(outcome.wrong or outcome.fault)
        if outcome.unchecked or not (outcome.checked or has_failed):
            nothing = "the bound said nothing of any element" if outcome.loose else "it is empty"
            self.skip(op, outcome.unchecked or nothing)
        if not (outcome.checked or outcome.loose or has_failed):
            return
        with self._lock:
            tally = self.checked.setdefault(op, Tally())
            tally.calls += bool(outcome.checked or has_failed)
            tally.elements += outcome.checked
            tally.loose += outcome.loose
            tally.failed += has_failed
            if outcome.worst and (tally.worst is None or outcome.worst.share > tally.worst.share):
                tally.worst = finding()
            if has_failed and len(self.failures) < _FAILURES_KEPT:
                new = finding()
                if all(new.site[1:] != old.site[1:] for old in self.failures):
                    self.failures.append(new)

    @property
    def worst(self) -> list[Finding]:
        """Each op's worst call, the worst first."""
        found = [tally.worst for tally in [*self.checked.values()] if tally.worst]
        return sorted(found, key=lambda finding: -finding.share)

    @property
    def nonfinite(self) -> list[Event]:
        """In the order in which they showed."""
        return list(self._tracker.events.values())

    def _total(self, field: str) -> int:
        return sum(getattr(tally, field) for tally in [*self.checked.values()])

    @property
    def result(self) -> Result:
        problems = [*map(str, self.failures)]
        if not self._allow_nonfinite:
            problems += map(str, self.nonfinite)
        largest = max((finding.share for finding in self.worst), default=0.0)
        measures = [
            Measure("calls wrong", self._total("failed"), "==", 0),
            Measure("largest error over its bound", largest, "<=", 1),
        ]
        what = f"calls checked, {self.unchecked.total():,} unchecked"
        result = judged(self._total("calls"), what, measures, problems)
        if result.verdict is Verdict.NOT_RUN:
            result = not_run(f"no op was checked; {self.unchecked.total():,} calls went unchecked")
        elif result.passed and self.ended_by:
            summary = f"the run ended early, by {self.ended_by}; until then, {result.summary}"
            result = replace(result, verdict=Verdict.NOT_RUN, summary=summary)
        facts = {title: "\n".join(entries) for title, entries in self._details() if entries}
        return replace(result, name="run", facts=facts)

    @property
    def passed(self) -> bool:
        return self.result.passed

    def __bool__(self) -> bool:
        """So that `assert report` cannot pass by accident."""
        return self.passed

    def _details(self) -> Iterator[tuple[str, list[str]]]:
        yield "NaN and infinities", [*map(str, self.nonfinite)]
        yield "Taken as deliberate", [str(mask) for mask in [self._tracker.mask] if mask]
        yield "Worst ops", [*map(str, self.worst[:_WORST_SHOWN])]
        skipped = self.unchecked.most_common()
        yield "Unchecked calls", [f"{count:,} of {op}: {why}" for (op, why), count in skipped]
        loose = sorted(self.checked.items(), key=lambda item: -item[1].loose)
        yield (
            "Elements of which the bound says nothing",
            [f"{t.loose:,} of {t.loose + t.elements:,} in {op}" for op, t in loose if t.loose],
        )
        yield "Not seen", [f"{what}: {how}" for what, how in [*self.unseen.items()]]
        yield "The run ended early", [self.ended_by] if self.ended_by else []

    def __str__(self) -> str:
        lines = [
            self.result.line("AUDIT"),
            f"Checked {self._total('elements'):,} elements. Calls with nothing to round: "
            f"{self.moved.total():,} only move data, {self.integer.total():,} give integers.",
            *_section("Wrong results, from the first", [*map(str, self.failures)]),
        ]
        for title, entries in self._details():
            lines += _section(title, entries)
        return "\n".join(lines)

    __repr__ = __str__
