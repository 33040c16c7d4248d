"""Selects gates and runs them in worker processes, for the command line and for pytest alike."""

import fnmatch
import importlib
import math
import shlex
import time
from collections.abc import Collection, Generator, Sequence
from dataclasses import replace
from typing import Any

from samebits.verify.common import extras, workers
from samebits.verify.common.result import Result, failed, not_run
from samebits.verify.gates import GATES

QUICK_TIMEOUT = 600.0  # In seconds. The slowest quick gate takes one or two minutes, cold.


def select(pattern: str | None, names: Collection[str] = GATES) -> list[str]:
    """The gate of that name, or else those that match: like pytest's -k, without parentheses."""
    if pattern is None:
        return list(names)
    if pattern in names:
        return [pattern]
    alternatives = [part.split(" and ") for part in " ".join(pattern.lower().split()).split(" or ")]
    return [
        name
        for name in names
        if any(all(_matches(name.lower(), term) for term in terms) for terms in alternatives)
    ]


def _matches(name: str, term: str) -> bool:
    if term.startswith("not "):
        return not _matches(name, term.removeprefix("not "))
    return bool(term) and fnmatch.fnmatchcase(name, f"*{term}*")


def in_worker(name: str, full: bool) -> dict[str, Any]:
    """Run a gate in this process, which is a worker, and return its Result as JSON."""
    gate = GATES[name]
    if why := extras.missing(gate.needs):
        return not_run(why).to_json()
    if any(need.partition("==")[0] == "torch" for need in gate.needs):
        importlib.import_module("torch").set_num_threads(1)  # Other workers use the other cores.
    return gate.run(full).to_json()


def described(result: Result, name: str, full: bool) -> Result:
    """The result, with its gate's name, what the gate proves, and the command that repeats it."""
    command = shlex.join(["samebits", "gates", "-k", name]) + (" --full" if full else "")
    return replace(result, name=name, proves=GATES[name].proves, command=command)


def run_gate(worker: workers.Worker, name: str, full: bool, timeout: float | None) -> Result:
    """A gate that raises, whose process dies, or that takes too long has failed.

    Full sizes differ too much for one limit, so by default they have none.
    """
    start, seconds = time.perf_counter(), timeout or (math.inf if full else QUICK_TIMEOUT)
    try:
        result = Result.from_json(worker.call_within(seconds, in_worker, name, full))
    except workers.WorkerTimeout as error:
        result = failed(f"timeout: no verdict in {seconds:g} s", error.details)
    except workers.WorkerError as error:
        result = failed(f"crashed: {error.cause}", error.details)
    return replace(described(result, name, full), seconds=round(time.perf_counter() - start, 3))


def run_gates(
    names: Sequence[str], full: bool, processes: int, timeout: float | None
) -> Generator[Result]:
    """Run gates in parallel, and yield the results in the order in which they finish."""
    processes = min(processes, len(names))
    return workers.map_unordered(
        lambda worker, name: run_gate(worker, name, full, timeout), names, processes
    )
