"""Outlines: four bytes for each event of a golden training run, to tell where another run parts.

They explain failures and never decide one, so a short checksum is enough. See docs/traces.md.
"""

import base64
import gzip
import hashlib
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from samebits.reference import disk
from samebits.verify.goldens import builtin, store
from samebits.verify.goldens.store import GoldenError, NewerGolden, Recording
from samebits.verify.traces.events import Event, Value, compact
from samebits.verify.traces.tracing import events_to

FORMAT, VERSION = "samebits.outline", 1
_LARGEST_TEXT = 64 << 20  # Once it is unpacked.
_DAMAGE = (OSError, EOFError, LookupError, RecursionError, TypeError, ValueError, zlib.error)
_HALF = 2  # Bytes for an event's inputs and settings, and as many for its outputs.


class Mark(NamedTuple):
    step: int
    label: str
    inputs: bytes
    outputs: bytes


@dataclass
class Outline:
    digest: str  # Of the run's Recording.
    steps: list[list[str]]  # Each step's events, by label.
    checksums: str  # Those of all events, in base64.

    def marks(self) -> Iterator[Mark]:
        raw = base64.b64decode(self.checksums)
        halves = (raw[start : start + _HALF] for start in range(0, len(raw), _HALF))
        for step, labels in enumerate(self.steps, start=1):
            for label in labels:
                yield Mark(step, label, next(halves), next(halves))

    @property
    def count(self) -> int:
        return sum(map(len, self.steps))


def is_kept(name: str) -> bool:
    return name in builtin.GOLDENS and name.startswith(("training.", "optim."))


def make(name: str, engine_name: str, threads: int) -> dict[str, Any]:
    """One traced run's Outline, as JSON, so that a worker can return it."""
    steps: list[list[str]] = []
    checksums = bytearray()

    def take(event: Event) -> None:
        if event.step > len(steps):
            steps.append([])
        steps[-1].append(event.label)
        checksums.extend(_checksum(event.inputs, event.settings) + _checksum(event.outputs))

    with events_to(take):
        digest = Recording(**builtin.make(name, engine_name, threads)).digest()
    return vars(Outline(digest, steps, base64.b64encode(checksums).decode()))


def _checksum(values: tuple[Value, ...], settings: str = "") -> bytes:
    text = " ".join([*(value.digest for value in values), settings])
    return hashlib.sha256(text.encode()).digest()[:_HALF]


class Place(NamedTuple):
    """Where one run leaves another. They sort by time."""

    number: int  # Of the event, from 1.
    step: int
    label: str
    repeat: int  # 1 for the first event of its step with this label.
    cause: str

    def __str__(self) -> str:
        return f"step {self.step}, {self.label} #{self.repeat}: {self.cause}"


OP_IS_THE_CAUSE = "its inputs were equal, so the op is the cause"
_FROM_OUTSIDE = "all earlier ops were equal, but an input or a setting was not"


def parting(got: Outline, wanted: Outline) -> Place | None:
    for number, (mark, other) in enumerate(zip_longest(got.marks(), wanted.marks()), start=1):
        if mark != other:
            outline, (step, label, *_) = (got, mark) if mark else (wanted, other)
            within = number - sum(map(len, outline.steps[: step - 1]))
            repeat = outline.steps[step - 1][:within].count(label)
            return Place(number, step, label, repeat, _cause(mark, other))
    return None


def _cause(mark: Mark | None, other: Mark | None) -> str:
    if mark is None or other is None:
        return "the run ends before it" if mark is None else "the run should have ended"
    if mark[:2] != other[:2]:
        return f"expected {other.label}" + f" of step {other.step}" * (mark.step != other.step)
    return OP_IS_THE_CAUSE if mark.inputs == other.inputs else _FROM_OUTSIDE


def first_divergence(traced: dict[str, Outline], golden: Outline | None) -> str | None:
    """The earliest place where a run leaves the golden or, without one, the first run."""
    first = next(iter(traced))
    wanted, whom = (traced[first], f"run ({first})") if golden is None else (golden, "the golden")
    places = {label: place for label, run in traced.items() if (place := parting(run, wanted))}
    if not places:
        return None
    place = min(places.values())
    labels = [label for label in places if places[label] == place]
    who = "every run leaves" if len(labels) == len(traced) > 1 else f"run ({labels[0]}) leaves"
    return f"{place}; {who} {whom} here"


def path_of(name: str, folder: Path = store.BUILT_IN) -> Path:
    return folder / f"{name}.outline.gz"


def save(name: str, outline: Outline) -> None:
    text = compact({"format": FORMAT, "version": VERSION} | vars(outline))
    disk.write_atomically(path_of(name), gzip.compress(text.encode(), mtime=0))


def load(name: str, folder: Path = store.BUILT_IN) -> Outline:
    path = path_of(name, folder)
    try:
        with gzip.open(path) as file:
            data = json.loads(disk.drain(file, _LARGEST_TEXT))
        if data["format"] == FORMAT and data["version"] > VERSION:
            raise NewerGolden(f"outline {path} is newer than this samebits; upgrade samebits")
        outline = Outline(data["digest"], data["steps"], data["checksums"])
        if len(base64.b64decode(outline.checksums)) != 2 * _HALF * outline.count:
            raise ValueError("it lacks checksums")
        return outline
    except _DAMAGE as error:
        remedy = f"record it with `samebits golden update {name}`"
        raise GoldenError(f"outline {path} is missing or damaged ({error}); {remedy}") from None


def matching(name: str, golden: Recording) -> Outline | None:
    """The stored outline, if it is that of the run which made `golden`."""
    try:
        outline = load(name)
    except GoldenError:
        return None
    return outline if outline.digest == golden.digest() else None
