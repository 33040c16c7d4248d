"""Repeating tests in a fresh pytest, with the same options and another hash seed.

The two share a scratch folder: the first leaves a job there, and the second a journal, line by
line, so that a crash loses only the test that was running.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pytest

from samebits.verify.pytest_plugin import launch
from samebits.verify.pytest_plugin.attempts import Attempt, Log

_MAIN = """
import json, sys
with open(sys.argv.pop(), encoding="utf-8") as file:
    job = json.load(file)
sys.path[:], sys.argv[1:] = job["path"], job["arguments"]
import pytest
sys.exit(pytest.main())
"""
_JOB, _JOURNAL, _OUTPUT = "job.json", "journal", "output"
_TAIL = 20  # Lines of output that explain a crash.


def repeat(config: pytest.Config, firsts: list[Attempt]) -> dict[str, Attempt | str]:
    """For each test's id, its second attempt, or why there is none."""
    seconds: dict[str, Attempt | str] = {}
    waiting = firsts
    while waiting:
        with tempfile.TemporaryDirectory(prefix="samebits-", ignore_cleanup_errors=True) as name:
            ending = _run(config, Path(name), waiting)
            events = list(_journal(Path(name)))
        ended = [Attempt(**event["ended"]) for event in events if "ended" in event]
        began = {event["began"] for event in events if "began" in event}
        seconds |= {attempt.test: attempt for attempt in ended}
        # A test that killed its xdist worker early has ended without giving its id.
        nameless = {attempt.nodeid: attempt for attempt in ended if not attempt.test}
        for first in waiting:
            if first.nodeid in nameless:
                seconds.setdefault(first.test, nameless[first.nodeid])
            elif first.nodeid in began:
                seconds.setdefault(first.test, f"it crashed there: {ending}")
        left = [first for first in waiting if first.test not in seconds]
        if len(left) == len(waiting):
            return seconds | {first.test: f"it did not run there: {ending}" for first in left}
        waiting = left  # A crash may have kept these from their turn.
    return seconds


def _run(config: pytest.Config, scratch: Path, firsts: list[Attempt]) -> str:
    """How the process ended."""
    start = launch.remember(config)
    job = {
        "path": start.path,
        "arguments": _arguments(config, scratch),
        "nodeids": [first.nodeid for first in firsts],
    }
    (scratch / _JOB).write_text(json.dumps(job), "utf-8")
    (scratch / _JOURNAL).touch()
    seed = start.environment.get("PYTHONHASHSEED", "")
    with (scratch / _OUTPUT).open("wb") as output:
        status = subprocess.call(
            [sys.executable, *["-O"] * sys.flags.optimize, "-P", "-c", _MAIN, scratch / _JOB],
            cwd=config.invocation_params.dir,
            env=start.environment | {"PYTHONHASHSEED": "2" if seed.lstrip("0") == "1" else "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    tail = (scratch / _OUTPUT).read_text("utf-8", "replace").splitlines()[-_TAIL:]
    return "\n    ".join([f"pytest ended with status {status}", *tail])


def _arguments(config: pytest.Config, scratch: Path) -> list[str]:
    """This run's, but none that stops early or overwrites this run's files."""
    extras = [f"--golden-second-run={scratch}", f"--rootdir={config.rootpath}", "--maxfail=0"]
    extras += [f"--config-file={config.inipath}"] if config.inipath else []
    redirected = {
        "basetemp": f"--basetemp={scratch / 'tmp'}",
        "xmlpath": f"--junitxml={scratch / 'junit.xml'}",
        "lf": "--last-failed-no-failures=all",
        "cov_source": "--no-cov",
    }
    extras += [flag for option, flag in redirected.items() if config.getoption(option, None)]
    if config.pluginmanager.has_plugin("logging"):
        extras.append(f"--log-file={scratch / 'log'}")
    if config.pluginmanager.has_plugin("cacheprovider"):
        extras.append(f"--override-ini=cache_dir={scratch / 'cache'}")
    given = [str(argument) for argument in config.invocation_params.args]
    end = given.index("--") if "--" in given else len(given)
    return [*given[:end], *extras, *given[end:]]


def _journal(scratch: Path) -> Iterator[dict[str, Any]]:
    for line in (scratch / _JOURNAL).read_bytes().splitlines():
        with suppress(ValueError):  # A crash can cut the last line short.
            yield json.loads(line)


class Repeater:
    """The plugin's part in the second process, where it writes no golden and no report."""

    def __init__(self, config: pytest.Config, log: Log) -> None:
        self._scratch = Path(config.getoption("golden_second_run"))
        self._controls = not hasattr(config, "workerinput")
        log.on_finish = lambda attempt: self._note(ended=asdict(attempt))
        for option in ("usepdb", "trace", "stepwise", "stepwise_skip", "stepwise_reset"):
            setattr(config.option, option, False)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted = set(json.loads((self._scratch / _JOB).read_bytes())["nodeids"])
        items[:] = [item for item in items if item.nodeid in wanted]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._controls:
            self._note(began=nodeid)

    def _note(self, **event: object) -> None:
        with (self._scratch / _JOURNAL).open("a", encoding="utf-8") as journal:
            journal.write(json.dumps(event) + "\n")
