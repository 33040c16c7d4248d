"""--golden-update. Only the controller writes, and only what two processes agree on."""

from collections import Counter, defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import pytest

from samebits.verify.goldens import leaves, store
from samebits.verify.goldens.store import Entry, GoldenError, MissingGolden, NewerGolden, Recording
from samebits.verify.pytest_plugin import naming, second_run
from samebits.verify.pytest_plugin.attempts import Attempt, Log

_NAMED = 5  # Keys in one line.


@dataclass(frozen=True)
class _Change:
    attempt: Attempt
    golden: Recording
    verb: str
    detail: str


def _some(keys: list[str]) -> str:
    rest = f" and {len(keys) - _NAMED:,} more" if len(keys) > _NAMED else ""
    return ", ".join(keys[:_NAMED]) + rest


def _differing(a: dict[str, Entry], b: dict[str, Entry]) -> list[str]:
    return [key for key in a | b if a.get(key) != b.get(key)]


def _described(new: dict[str, Entry], old: dict[str, Entry]) -> str:
    groups = defaultdict(list)
    for key in _differing(new, old):
        if key not in new or key not in old:
            groups["added" if key in new else "removed"].append(key)
        else:
            same = new[key]["digest"] == old[key]["digest"]
            groups["same bits, other details in" if same else "new bits in"].append(key)
    return "; ".join(f"{verb} {_some(keys)}" for verb, keys in groups.items())


def _objection(first: Attempt, second: Attempt | str) -> str:
    """Why the first attempt's values must not be recorded, if there is a reason."""
    if isinstance(second, Attempt) and second.passed:
        if not (keys := _differing(first.entries, second.entries)):
            return ""
        return (
            f"{_some(keys)} not reproducible: a second, fresh process got other bits\n"
            "Look for an unseeded generator, a clock, the order of a set, or state that an earlier "
            "test left."
        )
    if isinstance(second, Attempt):
        second = "it failed there\n" + second.errors[0] if second.errors else second.excuse
    return f"{_some(first.used)} not reproducible in a second, fresh process: {second}"


class Updater:
    def __init__(self, config: pytest.Config, log: Log) -> None:
        self._config, self._log = config, log
        self._folder = naming.golden_folder(config)
        self._lines: list[str] = []
        self._counts = Counter({"added": 0, "changed": 0, "unchanged": 0})

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            outcome = yield
        except (Exception, KeyboardInterrupt):
            if session.shouldfail or self._stopped_by_xdist():  # -x: what passed still counts.
                self._update()
            else:
                self._lines.append("The run was interrupted, so nothing was recorded.")
            raise
        self._update()
        return outcome

    def _stopped_by_xdist(self) -> bool:
        reason = getattr(self._config.pluginmanager.get_plugin("dsession"), "shouldstop", "")
        return str(reason).startswith("stopping after")

    def _update(self) -> None:
        by_test = defaultdict(list)
        for attempt in self._log.attempts:
            if attempt.test:
                by_test[attempt.test].append(attempt)
        sound = [attempts[0] for attempts in by_test.values() if self._is_sound(attempts)]
        changes = [change for change in map(self._change, sound) if change]
        rerun = changes and not self._config.getoption("golden_no_rerun")
        # The unchanged run too, since the others may build on them.
        seconds = self._repeat(sound) if rerun else {}
        for change in changes:
            first = change.attempt
            if rerun and (objection := _objection(first, seconds[first.test])):
                self._refuse(first, objection)
            else:
                self._save(change)

    def _repeat(self, firsts: list[Attempt]) -> dict[str, Attempt | str]:
        terminal: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and terminal.isatty:
            terminal.write_line(f"Repeating {len(firsts):,} golden tests in a fresh process")
            terminal.flush()
        return second_run.repeat(self._config, firsts)

    def _is_sound(self, attempts: list[Attempt]) -> bool:
        """A test can run more than once, as with `--dist each`."""
        first = attempts[0]
        if bad := next((attempt for attempt in attempts if not attempt.passed), None):
            if bad.errors or bad.used:
                self._note("not recorded", bad, "it failed" if bad.errors else bad.excuse)
            return False
        for other in attempts[1:]:
            if keys := _differing(first.entries, other.entries):
                self._refuse(first, f"{_some(keys)} not reproducible: two runs of the test differ")
                return False
        return bool(first.entries)

    def _change(self, attempt: Attempt) -> _Change | None:
        notes = {"test": attempt.test, "environment": attempt.environment}
        fresh = Recording(attempt.entries, notes)
        try:
            old = store.load(naming.golden_name(attempt.test), self._folder)
        except NewerGolden as error:
            self._refuse(attempt, str(error))
            return None
        except MissingGolden:
            return _Change(attempt, fresh, "added", _some(attempt.used))
        except GoldenError:
            return _Change(attempt, fresh, "changed", "replaced an unusable file")
        # Checks that the test no longer makes stay, until --golden-prune.
        merged = leaves.joined(leaves.by_label(old.entries) | leaves.by_label(attempt.entries))
        if merged == old.entries:
            self._counts["unchanged"] += 1
            return None
        return _Change(
            attempt, Recording(merged, notes), "changed", _described(merged, old.entries)
        )

    def _save(self, change: _Change) -> None:
        try:
            store.save(naming.golden_name(change.attempt.test), change.golden, self._folder)
        except OSError as error:
            self._refuse(change.attempt, f"cannot write to {self._folder}: {error}")
        else:
            self._note(change.verb, change.attempt, change.detail)

    def _refuse(self, attempt: Attempt, why: str) -> None:
        self._note("not recorded", attempt, why.splitlines()[0])
        self._log.fail(self._config, attempt, f"golden not recorded: {why}")

    def _note(self, verb: str, attempt: Attempt, detail: str) -> None:
        self._counts[verb] += 1
        self._lines.append(f"{verb} {attempt.test}: {detail}")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("golden update")
        counts = ", ".join(f"{count:,} {verb}" for verb, count in self._counts.items())
        for line in [*sorted(self._lines), f"Goldens in {self._folder}: {counts}"]:
            terminalreporter.write_line(line)
