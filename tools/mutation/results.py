"""Reads and writes a mutation run's results file, and computes the score."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from samebits.reference.disk import read_at_most
from samebits.reference.text_files import write_text
from tools.mutation.copies import CRASH, FAIL, HUNG, PASS, TIMEOUT, Stopped
from tools.mutation.inside import TEST
from tools.mutation.sites import Mutation

FORMAT, VERSION = "samebits.mutations", 1
_LARGEST_FILE = 256 << 20
_COLUMNS = {"with_goldens": "With the goldens", "without_goldens": "Without them"}

Entry = dict[str, Any]


def load(path: Path, run: dict[str, Any]) -> dict[str, Any]:
    """The results so far. A file from a different run is refused, and left unchanged."""
    data = {"format": FORMAT, "version": VERSION, "run": run, "mutants": [], "baseline": []}
    if not path.exists():
        return data
    try:
        found = json.loads(read_at_most(path, _LARGEST_FILE))
        if found["format"] != FORMAT or found["version"] != VERSION:
            raise ValueError(f"it is not version {VERSION} of {FORMAT}")
        if other := [key for key in run if found["run"][key] != run[key]]:
            raise ValueError(f"its run differs in {' and '.join(other)}")
        list(map(mutation_of, found["mutants"]))  # Raises if an entry lacks a field.
        return {key: found[key] for key in data}
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        cause = error if type(error) is ValueError else f"it is damaged ({error!r})"
        raise Stopped(f"cannot resume {path}: {cause}; remove it, or name another file") from None


def save(path: Path, data: dict[str, Any]) -> None:
    """Write the file, with a line for each mutant and each check."""

    def text(value: object) -> str:
        if isinstance(value, list):
            return "[" + ",".join(f"\n  {json.dumps(item)}" for item in value) + "\n]"
        return json.dumps(value)

    write_text(path, "{\n" + ",\n".join(f'"{k}": {text(v)}' for k, v in data.items()) + "\n}\n")


def mutation_of(entry: Entry) -> Mutation:
    return Mutation(*(entry[field] for field in Mutation._fields))


def timed_out(entry: Entry) -> bool:
    failures = (entry[key] for key in (*_COLUMNS, "probes"))
    return any(outcome and outcome["verdict"] == TIMEOUT for outcome in failures)


def line(entry: Entry) -> str:
    def worded(outcome: dict[str, str]) -> str:
        return outcome["verdict"] + (f" in {outcome['by']}" if "by" in outcome else "")

    found = "; ".join(f"{label.lower()} {worded(entry[key])}" for key, label in _COLUMNS.items())
    found += f"; probes {worded(entry['probes'])}" if entry["probes"] else ""
    found = found if entry["changed"] or timed_out(entry) else "no change seen"
    return f"{mutation_of(entry)}: {found} ({entry['checks_run']} checks, {entry['seconds']} s)"


def score(entries: Sequence[Entry]) -> Iterator[str]:
    """What `samebits gates` reports as FAIL counts as caught. A TIMEOUT was stopped sooner."""
    changed = [entry for entry in entries if entry["changed"]]
    late = sum(timed_out(entry) and not entry["changed"] for entry in entries)
    yield (
        f"{len(entries)} mutants: {len(changed)} changed a result, {late} only timed out, "
        f"and {len(entries) - len(changed) - late} showed no change"
    )
    for key, label in _COLUMNS.items():
        counts = Counter(entry[key]["verdict"] for entry in changed)
        yield (
            f"{label}: {counts[FAIL] + counts[CRASH]} of {len(changed)} caught "
            f"({counts[CRASH]} by a crash), {counts[TIMEOUT]} timed out, {counts[PASS]} missed"
        )
    of_reference = [entry for entry in changed if not entry["file"].startswith("verify/")]
    if count := sum(e["with_goldens"].get("by", "").startswith(TEST) for e in of_reference):
        yield f"Of those in reference/, {count} passed the gates, and failed only a test"
    if count := sum(e["with_goldens"].get("summary", "").startswith(HUNG) for e in changed):
        yield f"Of those caught, {count} made a gate exceed its time limit"
    for entry in missed(entries):
        yield f"MISSED {mutation_of(entry)}, seen by {entry['changed']}: {entry['text']}"


def missed(entries: Sequence[Entry]) -> list[Entry]:
    return [e for e in entries if e["changed"] and e["with_goldens"]["verdict"] == PASS]
