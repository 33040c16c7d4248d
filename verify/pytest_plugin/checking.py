"""One test's checks, in the process that runs it. Nothing here writes."""

import os
import threading
from functools import cached_property
from typing import Any

import pytest

from samebits.verify import environment
from samebits.verify.goldens import entries, leaves, store
from samebits.verify.goldens.mismatches import Mismatch, explain
from samebits.verify.goldens.store import Entry, GoldenError, MissingGolden, Recording
from samebits.verify.pytest_plugin import naming

_EXPLAINED, _LISTED = 10, 40  # Leaves in one message: in full, and in all.


class Checks:
    def __init__(self, item: pytest.Item) -> None:
        self._config, self._test = item.config, naming.id_of(item)
        self._updating = self._config.getoption("golden_update")
        self._update = naming.command(self._config, self._test, "--golden-update")
        self._lock, self._process = threading.Lock(), os.getpid()
        self._closed = False
        self._unnamed = self._taken = self._leaves = 0
        self._used: dict[str, None] = {}
        self._failures: list[str] = []
        self._measures: dict[str, int] = {}
        self._entries: dict[str, Entry] = {}
        self._environment: dict[str, str] = {}

    def check(self, value: object, name: str | None, keep_values: bool) -> None:
        __tracebackhide__ = True
        if os.getpid() != self._process:  # Nothing that a forked child finds would be recorded.
            raise RuntimeError("golden_bits works only in its test's process; send the value there")
        with self._lock:
            if self._closed:
                raise RuntimeError(f"this golden_bits belongs to {self._test}, which has ended")
            try:
                problem = self._check(value, self._claim(name), keep_values)
            except Exception as error:
                self._failures.append(f"golden_bits.check raised {type(error).__name__}: {error}")
                raise
            if problem:
                self._failures.append(problem)  # The test may catch the error.
                raise AssertionError(problem)

    def take_failures(self) -> list[str]:
        """Those since the last call."""
        new, self._taken = self._failures[self._taken :], len(self._failures)
        return new

    def close(self) -> dict[str, Any]:
        """Fields of an Attempt."""
        self._closed = True
        return {
            "used": list(self._used),
            "leaves": self._leaves,
            "failures": self._failures,
            "measures": self._measures,
            "entries": self._entries,
            "environment": self._environment,
        }

    def _claim(self, name: str | None) -> str:
        __tracebackhide__ = True
        if name is None:
            self._unnamed += 1
        elif not isinstance(name, str):
            raise TypeError(f"a check's name is a str, not a {type(name).__name__}")
        label = f"#{self._unnamed}" if name is None else leaves.label(name)
        if label in self._used:
            raise ValueError(
                f"this test already has a check named {name!r}; give each its own name"
            )
        self._used[label] = None
        return label

    def _check(self, value: object, label: str, keep_values: bool) -> str:
        """The problem, or nothing."""
        __tracebackhide__ = True
        found = dict(leaves.leaves(value, label))
        got = {
            key: entries.of(key, leaf, self._updating, keep_values) for key, leaf in found.items()
        }
        self._leaves += len(got)
        if self._updating:
            self._entries |= got
            self._environment = environment.influences()
            return ""
        try:
            wanted = self._by_label.get(label)
        except GoldenError as error:
            return f"{error}{self._hint() if isinstance(error, MissingGolden) else ''}"
        if wanted is None:
            return (
                f"golden {self._path} is missing the check {label}; record it with `{self._update}`"
            )
        keys = [key for key in got | wanted if not entries.matches(got.get(key), wanted.get(key))]
        if not keys:
            return ""
        mismatches = {k: explain(found.get(k), got.get(k), wanted.get(k)) for k in keys[:_LISTED]}
        self._measure(len(keys), list(mismatches.values()))
        share = f"{len(keys):,} of {len(got | wanted):,} leaves"
        title = f"check {label} differs from its golden in {share}"
        return "\n".join([title, *_listing(mismatches, len(keys)), *self._advice()])

    @cached_property
    def _golden(self) -> Recording:
        name = naming.golden_name(self._test)
        return store.load(name, naming.golden_folder(self._config), self._update)

    @cached_property
    def _by_label(self) -> dict[str, dict[str, Entry]]:
        return leaves.by_label(self._golden.entries)

    @property
    def _path(self) -> str:
        return str(
            store.path_of(naming.golden_name(self._test), naming.golden_folder(self._config))
        )

    def _hint(self) -> str:
        if "--gate-report" not in self._config.invocation_params.args:
            return ""
        return (
            f"\nIf {self._config.rootpath} is not your root folder, write --gate-report=DIR with "
            "the '=': pytest can take the folder for a path of tests."
        )

    def _measure(self, count: int, mismatches: list[Mismatch]) -> None:
        self._measures["leaves that differ"] = self._measures.get("leaves that differ", 0) + count
        for mismatch in mismatches:
            if mismatch.distance:
                seen = " seen" if mismatch.sampled or count > len(mismatches) else ""
                label = f"largest ULP distance{seen}"
                self._measures[label] = max(self._measures.get(label, 0), mismatch.distance)

    def _advice(self) -> list[str]:
        then = self._golden.notes.get("environment")
        if not isinstance(then, dict):
            changes = "not recorded"
        else:
            changes = "; ".join(environment.changes(then, environment.influences())) or "unchanged"
        return [
            f"Environment since the recording: {changes}",
            f"Golden: {self._path}",
            f"If the change is intended: {self._update}",
        ]


def _listing(mismatches: dict[str, Mismatch], count: int) -> list[str]:
    lines = []
    for place, (key, mismatch) in enumerate(mismatches.items()):
        lines.append(f"  {key}: {mismatch.cause}")
        lines += [f"    {line}" for line in mismatch.lines if place < _EXPLAINED]
    if count > len(mismatches):
        lines.append(f"  and {count - len(mismatches):,} more")
    if any(mismatch.lines for mismatch in mismatches.values()):
        lines.append("In each pair of values, this run's is first and the golden's second.")
    if any(mismatch.sampled for mismatch in mismatches.values()):
        lines.append("A golden recorded with keep_values=True compares every element.")
    return lines
