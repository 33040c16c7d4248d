"""The pytest plugin: the `golden_bits` fixture, `--exact`, and the report. See docs/goldens.md.

Every pytest run loads this, so it imports nothing heavy until that is used.
"""

from argparse import SUPPRESS
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from samebits.verify.common import durations
from samebits.verify.common.result import WATCHERS, Result, Verdict
from samebits.verify.pytest_plugin import attempt_log, exact_mode, rerun
from samebits.verify.pytest_plugin.naming import golden_folder

if TYPE_CHECKING:
    from samebits.verify.common.workers import Worker
    from samebits.verify.pytest_plugin.checking import Checks

__all__ = ["GoldenBits"]


class GoldenBits:
    """The type of the `golden_bits` fixture."""

    def __init__(self, checks: "Checks") -> None:
        self._checks = checks

    def check(self, value: object, name: str | None = None, *, keep_values: bool = False) -> None:
        """Fail the test unless `value` has its golden's bits; under --golden-update, record it.

        `value` is an array, a tensor, a scalar, or a nest of dicts, lists and tuples of them.
        Checks without a name are numbered in their order. With `keep_values` the golden holds
        whole arrays, so that a failure can compare every element.
        """
        __tracebackhide__ = True
        self._checks.check(value, name, keep_values)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    option = parser.getgroup("samebits").addoption
    option("--golden-update", action="store_true", help="record what golden_bits checks")
    option(
        "--golden-no-rerun",
        action="store_true",
        help="never repeat tests in a fresh process, for an update or to explain a failure",
    )
    option("--golden-prune", action="store_true", help="remove unused goldens")
    option("--golden-second-run", help=SUPPRESS)
    option("--gates-full", action="store_true", help="run gates at their full size")
    text = "stop a gate that takes longer, and fail it (default: 600, or no limit at full size)"
    option("--gate-timeout", metavar="SECONDS", type=durations.seconds, help=text)
    option("--gate-report", metavar="DIR", help="report on gates, goldens and kernels in DIR")
    parser.addini("golden_dir", "the goldens' folder, from the root folder", default="golden")
    exact_mode.add_options(parser)
    if any(name.endswith("conftest.py") for name, _ in pluginmanager.list_name_plugin()):
        # A conftest file loaded this plugin, which is too late for the hook below.
        exact_mode.add_short_flag(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser
) -> Generator[None]:
    rerun.launch_of(early_config)
    try:
        yield
    finally:
        exact_mode.add_short_flag(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    marker = f"{attempt_log.GATE}(name): the test runs this samebits gate"
    config.addinivalue_line("markers", marker)
    exact_mode.configure(config)
    for plugin in _plugins(config):
        config.pluginmanager.register(plugin)


def _plugins(config: pytest.Config) -> Iterator[object]:
    """The objects whose hooks this run needs. Under xdist, only the controller writes files."""
    is_controller = not hasattr(config, "workerinput")
    log = attempt_log.AttemptLog()
    if is_controller:
        yield log
    yield exact_mode.ExactModeHooks(config)
    if config.getoption("golden_second_run"):
        yield (hooks := rerun.RerunHooks(config, log))
        if hooks.traced:
            from samebits.verify.pytest_plugin.tracing_hooks import TracingHooks

            yield TracingHooks(hooks.traced)
        return
    if is_controller and config.getoption("golden_update"):
        from samebits.verify.pytest_plugin.updating import Updater

        yield Updater(config, log)
    if golden_folder(config).is_dir():
        from samebits.verify.pytest_plugin.diagnosing import Diagnoser
        from samebits.verify.pytest_plugin.orphaned_goldens import OrphanFinder
        from samebits.verify.pytest_plugin.pruning import Pruner

        yield (finder := OrphanFinder(config))
        if is_controller:
            yield Diagnoser(config, log)
            yield Pruner(config, log, finder)
    if is_controller and config.getoption("gate_report"):
        from samebits.verify.pytest_plugin.reporting import Reporter

        yield Reporter(config, log)


@pytest.fixture
def golden_bits(request: pytest.FixtureRequest) -> GoldenBits:
    """Compare values with their recorded bits: `golden_bits.check(value, name=None)`."""
    from samebits.verify.pytest_plugin.checking import Checks

    traced = request.node.stash.get(attempt_log.TRACED_TEST, None)
    checks = request.node.stash[attempt_log.CHECKS] = Checks(request.node, traced)
    return GoldenBits(checks)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    verdicts = item.stash[attempt_log.VERDICTS] = []
    WATCHERS.append(watch := verdicts.append)
    try:
        return (yield)
    finally:
        WATCHERS.remove(watch)


# The outermost wrapper, so that it sees the outcome after xfail has changed it.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    attempt_log.annotate(item, call, report)
    return report


@pytest.fixture(scope="module")
def _samebits_worker() -> Iterator["Worker"]:
    """It ends with the gates' module. A later `audit` would take a busy one for unseen work."""
    from samebits.verify.common.workers import Worker

    worker = Worker()
    yield worker
    worker.close()


@pytest.fixture
def _samebits_run_gate(
    request: pytest.FixtureRequest, _samebits_worker: "Worker"
) -> Callable[[], Result]:
    """Run the test's marked gate. The test fails if it fails, and is skipped if it is not run."""
    from samebits.verify.gates import runner

    def run() -> Result:
        (name,) = request.node.get_closest_marker(attempt_log.GATE).args
        full, timeout = map(request.config.getoption, ("gates_full", "gate_timeout"))
        result = runner.run_gate(_samebits_worker, name, full, timeout)
        request.node.stash[attempt_log.RESULT] = result.to_json()
        if result.verdict is Verdict.NOT_RUN:
            pytest.skip(result.line())
        if not result.passed:
            pytest.fail(f"{result}\nRepeat it with: {result.command}", pytrace=False)
        return result

    return run
