"""Finding unused goldens, and --golden-prune. A golden is unused only on this run's evidence."""

import json
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from samebits.verify.goldens import leaves, store
from samebits.verify.goldens.store import GoldenError, Recording
from samebits.verify.pytest_plugin import naming
from samebits.verify.pytest_plugin.attempts import Attempt, Log, stopped_early

_OUTPUT = "samebits_census"
_NARROWING = {"keyword": "-k", "lf": "--lf", "stepwise": "--sw", "collectonly": "--collect-only"}


def _lacks_parameters(item: pytest.Item) -> bool:
    """For an empty list of parameters, pytest makes one skipped test with a placeholder."""
    values = getattr(getattr(item, "callspec", None), "params", {}).values()
    return any(type(value).__name__ == "NotSetType" for value in values)


class Census:
    """Which tests exist, selected or not. xdist's workers take it, and send it at their end."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._tests: set[str] = set()
        self._files: set[str] = set()  # Those that pytest looked into.
        self._hidden: set[str] = set()  # How the ids begin of tests that it could not list.
        self._all = (self._tests, self._files, self._hidden)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.File):
            self._files.add(naming.id_of(collector))
        if not report.passed:
            self._hidden.add(f"{naming.id_of(collector)}::")
        for item in (node for node in report.result if isinstance(node, pytest.Item)):
            self._tests.add(test := naming.id_of(item))
            if _lacks_parameters(item):
                self._hidden.add(test.removesuffix(item.name) + item.name.partition("[")[0] + "[")
        return report

    def pytest_sessionfinish(self) -> None:
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_OUTPUT] = json.dumps([sorted(ids) for ids in self._all])

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).get(_OUTPUT):
            for ids, more in zip(self._all, json.loads(sent), strict=True):
                ids.update(more)

    def has_lost(self, test: str) -> bool:
        """Whether the test is known not to exist. One in a file that was left out may well."""
        path = test.partition("::")[0]
        if path in self._files:
            return test not in self._tests and not test.startswith(tuple(self._hidden))
        file = self._config.rootpath / path
        return not file.exists() and any(map(file.resolve().is_relative_to, self._folders()))

    def stems(self) -> tuple[str, ...]:
        """How the names begin of the goldens that this run can speak for."""
        if self._folders():
            return ("",)
        return tuple(naming.golden_name(file).partition(".")[0] for file in self._files)

    def _folders(self) -> list[Path]:
        """Those that this run was asked to search."""
        config = self._config
        if config.args_source is pytest.Config.ArgsSource.TESTPATHS:
            return [config.rootpath.resolve()]
        given = (config.invocation_params.dir / path for path in config.args)
        return [path.resolve() for path in given if path.is_dir()]


class Pruner:
    def __init__(self, config: pytest.Config, log: Log, census: Census) -> None:
        self._config, self._log, self._census = config, log, census
        self._folder = naming.golden_folder(config)
        self._prunes = config.getoption("golden_prune")
        self._lines: list[str] = []

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if narrowed := self._why_partial(session):
            self._lines += [f"Nothing was pruned, since {narrowed}."] if self._prunes else []
            return
        for name, golden, unused in self._unused():
            test, left = golden.notes["test"], leaves.by_label(golden.entries).keys() - unused
            what = f"{test}: {', '.join(unused)}" if left else f"{test} ({name}.json)"
            try:
                if self._prunes:
                    self._remove(name, golden, unused)
                self._lines.append(f"{'removed' if self._prunes else 'unused'} {what}")
            except OSError as error:
                self._lines.append(f"cannot remove {what}: {error}")
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._lines and not self._prunes:
            self._lines.append("Remove them with --golden-prune.")
        elif self._prunes and not self._lines:
            self._lines.append("There is nothing to prune.")

    def _why_partial(self, session: pytest.Session) -> str:
        for option, flag in _NARROWING.items():
            if self._config.getoption(option, None):
                return f"{flag} makes this a partial run"
        if any("::" in argument for argument in self._config.args):
            return "naming tests makes this a partial run"
        if self._log.uncollected:
            return "some tests could not be collected"
        return "the run stopped early" if stopped_early(session) else ""

    def _unused(self) -> Iterator[tuple[str, Recording, list[str]]]:
        """Each golden's name and content, and the labels of its unused checks."""
        attempts: dict[str, list[Attempt]] = {}
        for attempt in self._log.attempts:
            attempts.setdefault(attempt.test or attempt.nodeid, []).append(attempt)
        for name, golden in self._goldens():
            test = golden.notes["test"]
            tried = attempts.get(test, [])
            passed = tried and all(each.passed and not each.partly_skipped for each in tried)
            if passed or (not tried and self._census.has_lost(test)):
                used = {label for attempt in tried for label in attempt.used}
                if unused := [
                    label for label in leaves.by_label(golden.entries) if label not in used
                ]:
                    yield name, golden, unused

    def _goldens(self) -> Iterator[tuple[str, Recording]]:
        """The fixture's own: no built-in golden, no copy, and no file that we cannot read."""
        stems = self._census.stems()
        for path in sorted(self._folder.glob("*.json")):
            if not path.name.startswith(stems) or not naming.GOLDEN_NAME.fullmatch(path.stem):
                continue
            try:
                golden = store.load(path.stem, self._folder)
            except GoldenError:
                continue
            test = golden.notes.get("test")
            if isinstance(test, str) and naming.golden_name(test) == path.stem:
                yield path.stem, golden

    def _remove(self, name: str, golden: Recording, unused: list[str]) -> None:
        checks = leaves.by_label(golden.entries)
        for label in unused:
            del checks[label]
        if checks:
            store.save(name, Recording(leaves.joined(checks), golden.notes), self._folder)
        else:
            store.path_of(name, self._folder).unlink(missing_ok=True)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("unused goldens")
        for line in self._lines:
            terminalreporter.write_line(line)
