"""Runs the gates and probes on the unchanged source, and then on each mutant."""

import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from samebits.reference.native import cache_root
from samebits.verify.gates.runner import QUICK_TIMEOUT
from tools.mutation import call_log, inside
from tools.mutation.copies import CRASH, FAIL, HUNG, NOT_RUN, PASS, TIMEOUT, Copies, Copy
from tools.mutation.sites import Mutation

_SLOWDOWN = 10  # A check may take this many times its usual time, beyond the run's patience.
_BASELINE_SECONDS = 3600


class Baseline(NamedTuple):
    """A gate or a probe, as it ran with no mutation."""

    name: str
    role: str  # "gate", "golden" for a gate that needs the goldens, "probe", or "NOT RUN".
    summary: str
    seconds: float
    reach: list[str]  # The functions that it called. The results file has this key.


def baseline(copies: Copies, names: Sequence[str]) -> list[Baseline]:
    """A gate needs no golden only if it passes in a tree that has none. One that fails with the
    goldens too gets the role FAIL."""
    with copies.fresh() as copy:
        for path in (copy.package / "golden").iterdir():
            if path.is_file():
                path.unlink()
        first = [_observed(copy, name, "gate") for name in names]
    with copies.fresh() as copy:
        return [_observed(copy, c.name, "golden") if c.role == FAIL else c for c in first]


def _observed(copy: Copy, name: str, role: str) -> Baseline:
    (log := copy.folder / "calls.log").write_bytes(b"")
    copy.environment[call_log.LOG] = str(log)
    verdict, summary, seconds = copy.run(name, _BASELINE_SECONDS)
    if verdict != PASS:
        role = NOT_RUN if verdict == NOT_RUN else FAIL
    elif name.startswith(inside.PROBE):
        role = "probe"
    called = sorted({*log.read_text("utf-8").split()})
    return Baseline(name, role, summary, round(seconds, 3), called)


def suits(check: str, file: str) -> bool:
    """A mutant of reference/ does not get the tests of verify/, nor the other way round."""
    other = "reference/" if file.startswith("verify/") else "verify/"
    return not check.startswith(inside.TEST + other)


def _covering(mutation: Mutation, checks: Sequence[Baseline]) -> list[Baseline]:
    """The checks that run the mutated function, or else any code of its file, or else all."""
    place, file = f"{mutation.file}:{mutation.scope}", f"{mutation.file}:"
    found = [check for check in checks if place in check.reach]
    if not found:
        found = [check for check in checks if any(line.startswith(file) for line in check.reach)]
        # This reads the defaults of public functions, and calls none.
        found += [check for check in checks if found and check.name == inside.SURFACE]
    return found or list(checks)


def _likely_first(mutation: Mutation, checks: Iterable[Baseline], role: str) -> list[Baseline]:
    """Put first the checks that are fast, run little else, or are named like the mutated code."""
    words = f"{Path(mutation.file).stem}_{mutation.scope.lower().replace('.', '_')}_"

    def cost(check: Baseline) -> float:
        has_similar_name = any(f"_{part}_" in f"_{words}" for part in check.name.split(".")[:2])
        # The constants are heuristic. They affect only how soon a failing check is reached.
        return (check.seconds + 0.2) * (len(check.reach) + 20) / (20 if has_similar_name else 1)

    ordered = sorted((check for check in checks if check.role == role), key=cost)
    if mutation.file.startswith("verify/"):
        return ordered
    # The tests come last, so that the results show what the gates catch by themselves.
    return sorted(ordered, key=lambda check: check.name.startswith(inside.TEST))


class _MutantRun:
    def __init__(self, copy: Copy, mutation: Mutation, patience: float) -> None:
        self._copy, self._mutation, self._patience = copy, mutation, patience
        self.count = 0

    def first_failure(self, checks: Iterable[Baseline], role: str) -> dict[str, str] | None:
        for check in _likely_first(self._mutation, checks, role):
            self.count += 1
            verdict, summary = self._outcome(check)
            if role == "probe" and verdict == PASS and summary != check.summary:
                verdict, summary = FAIL, "other bits"
            if verdict in (FAIL, CRASH, TIMEOUT):
                return {"verdict": verdict, "by": check.name, "summary": summary[:300]}
        return None

    def _outcome(self, check: Baseline) -> tuple[str, str]:
        """A gate that outlasts the limit of `samebits gates` fails here as it would there."""
        limit = self._patience + _SLOWDOWN * check.seconds
        if check.name.startswith((inside.PROBE, inside.TEST)) or limit < QUICK_TIMEOUT:
            return self._copy.run(check.name, limit)[:2]
        verdict, summary, _ = self._copy.run(check.name, QUICK_TIMEOUT)
        return (FAIL, HUNG + summary) if verdict == TIMEOUT else (verdict, summary)


def trial(
    copies: Copies, mutation: Mutation, checks: Sequence[Baseline], patience: float
) -> dict[str, Any]:
    """Try one mutant, and return its entry in the results."""
    checks = [check for check in checks if suits(check.name, mutation.file)]
    start, covering = time.perf_counter(), _covering(mutation, checks)
    others = [check for check in checks if check not in covering]
    with copies.fresh() as copy:
        text = _apply(copy, mutation)
        _copy_kernel_cache(copy, checks)
        run, golden, probe = _MutantRun(copy, mutation, patience), None, None
        if not (plain := run.first_failure(covering, "gate")):
            golden = run.first_failure(covering, "golden")
            if not golden:
                probe = run.first_failure(covering, "probe") or run.first_failure(others, "probe")
            if golden or probe:  # The mutant changes a result, so try every other gate too.
                plain = run.first_failure(others, "gate")
                if not golden and not plain:
                    golden = run.first_failure(others, "golden")
    if plain and plain["verdict"] != TIMEOUT:
        golden = None  # A gate that fails without the goldens also fails with them.
    passed = {"verdict": PASS}
    return mutation._asdict() | {
        "text": text,
        "changed": _evidence(plain, golden, probe),
        "with_goldens": golden or plain or passed,
        "without_goldens": plain or passed,
        "probes": probe,
        "checks_run": run.count,
        "patience": patience,
        "seconds": round(time.perf_counter() - start, 1),
    }


def _evidence(*failures: dict[str, str] | None) -> str | None:
    """The name of the check that saw a result change. A timeout shows no change."""
    return next((each["by"] for each in failures if each and each["verdict"] != TIMEOUT), None)


def _apply(copy: Copy, mutation: Mutation) -> str:
    """Mutate the copy, and return the mutated line."""
    path = copy.package / mutation.file
    path.write_bytes(source := mutation.applied(path.read_bytes()))
    for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"):
        compiled.unlink()  # Python would miss an edit of the same size, in the same second.
    return source.splitlines()[mutation.line - 1].decode().strip()


def _copy_kernel_cache(copy: Copy, checks: Iterable[Baseline]) -> None:
    """A mutant could corrupt the user's kernel cache, so it gets its own copy."""
    own = copy.folder / "cache"
    copy.environment["SAMEBITS_CACHE_DIR"] = str(own)
    logged = {line for check in checks for line in check.reach}
    for line in (line for line in logged if line.startswith(call_log.CACHE)):
        folder = Path("kernels", line.removeprefix(call_log.CACHE))
        if (cache_root.root() / folder).is_dir():
            ignore = shutil.ignore_patterns("*.lock")
            shutil.copytree(cache_root.root() / folder, own / folder, ignore=ignore)
