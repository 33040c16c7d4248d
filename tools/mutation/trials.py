"""What the gates do on the reference as it is, and on one mutant."""

import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from samebits.reference.native import cache
from tools.mutation import reach
from tools.mutation.copies import CRASH, FAIL, PASS, TIMEOUT, Copies, Copy, Stopped
from tools.mutation.sites import Mutation

_SLOWDOWN = 10  # A check may take this many times its usual time, beyond the run's patience.
_BASELINE_SECONDS = 3600


class Check(NamedTuple):
    """A gate or a probe, as it ran with no mutation."""

    name: str
    role: str  # "gate", "golden" for a gate that needs the goldens, "probe", or "NOT RUN".
    summary: str
    seconds: float
    reach: list[str]


def baseline(copies: Copies, names: Sequence[str]) -> list[Check]:
    """A gate counts as needing no golden only if it passes in a tree that has none."""
    with copies.fresh() as copy:
        for path in (copy.package / "golden").iterdir():
            if path.is_file():
                path.unlink()
        first = [_observed(copy, name, "gate") for name in names]
    with copies.fresh() as copy:
        checks = [_observed(copy, c.name, "golden") if c.role == FAIL else c for c in first]
    for check in checks:
        if check.role == FAIL:
            raise Stopped(f"{check.name} fails with no mutation: {check.summary}")
    return checks


def _observed(copy: Copy, name: str, role: str) -> Check:
    (log := copy.folder / "reach.log").write_bytes(b"")
    copy.environment[reach.LOG] = str(log)
    verdict, summary, seconds = copy.run(name, _BASELINE_SECONDS)
    if verdict == PASS:
        role = "probe" if name.startswith("probe.") else role
    else:
        role = verdict if verdict == "NOT RUN" else FAIL
    return Check(name, role, summary, round(seconds, 3), sorted({*log.read_text("utf-8").split()}))


def _reaching(mutation: Mutation, checks: Sequence[Check]) -> list[Check]:
    """Those that run the mutated function; failing any, its file; failing any, all."""
    place, file = f"{mutation.file}:{mutation.scope}", f"{mutation.file}:"
    return (
        [check for check in checks if place in check.reach]
        or [check for check in checks if any(line.startswith(file) for line in check.reach)]
        or list(checks)
    )


def _likely_first(mutation: Mutation, checks: Iterable[Check], role: str) -> list[Check]:
    """The cheap ones, those that run little else, and those named after the mutated code."""
    words = f"{Path(mutation.file).stem}_{mutation.scope.lower().replace('.', '_')}_"

    def cost(check: Check) -> float:
        is_namesake = any(f"_{part}_" in f"_{words}" for part in check.name.split(".")[:2])
        return (check.seconds + 0.2) * (len(check.reach) + 20) / (20 if is_namesake else 1)

    return sorted((check for check in checks if check.role == role), key=cost)


class _Trial:
    def __init__(self, copy: Copy, mutation: Mutation, patience: float) -> None:
        self._copy, self._mutation, self._patience = copy, mutation, patience
        self.count = 0

    def first_alarm(self, checks: Iterable[Check], role: str) -> dict[str, str] | None:
        for check in _likely_first(self._mutation, checks, role):
            self.count += 1
            limit = self._patience + _SLOWDOWN * check.seconds
            verdict, summary, _ = self._copy.run(check.name, limit)
            if role == "probe" and verdict == PASS and summary != check.summary:
                verdict, summary = FAIL, "other bits"
            if verdict in (FAIL, CRASH, TIMEOUT):
                return {"verdict": verdict, "by": check.name, "summary": summary[:300]}
        return None


def trial(
    copies: Copies, mutation: Mutation, checks: Sequence[Check], patience: float
) -> dict[str, Any]:
    """One mutant's entry in the results."""
    start, near = time.perf_counter(), _reaching(mutation, checks)
    far = [check for check in checks if check not in near]
    with copies.fresh() as copy:
        text = _plant(copy, mutation)
        _lend_kernels(copy, checks)
        run, golden, probe = _Trial(copy, mutation, patience), None, None
        if not (plain := run.first_alarm(near, "gate")):
            golden = run.first_alarm(near, "golden")
            if not golden:
                probe = run.first_alarm(near, "probe") or run.first_alarm(far, "probe")
            if golden or probe:  # It changes something, so every gate gets its turn.
                plain = run.first_alarm(far, "gate")
                golden = golden or (None if plain else run.first_alarm(far, "golden"))
    if plain and plain["verdict"] != TIMEOUT:
        golden = None  # With the goldens too, that gate fails.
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


def _evidence(*alarms: dict[str, str] | None) -> str | None:
    """The check that saw a result change. One that never ended has seen none."""
    return next((alarm["by"] for alarm in alarms if alarm and alarm["verdict"] != TIMEOUT), None)


def _plant(copy: Copy, mutation: Mutation) -> str:
    """Returns the mutated line."""
    path = copy.package / mutation.file
    path.write_bytes(source := mutation.applied(path.read_bytes()))
    for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"):
        compiled.unlink()  # Python knows it only by the source's size and second.
    return source.splitlines()[mutation.line - 1].decode().strip()


def _lend_kernels(copy: Copy, checks: Iterable[Check]) -> None:
    """A mutant may write anything, so it gets a copy of the kernels and never the user's cache."""
    own = copy.folder / "cache"
    copy.environment["SAMEBITS_CACHE_DIR"] = str(own)
    for line in {line for check in checks for line in check.reach if line.startswith(reach.CACHE)}:
        folder = Path("kernels", line.removeprefix(reach.CACHE))
        if (cache.root() / folder).is_dir():
            ignore = shutil.ignore_patterns("*.lock")
            shutil.copytree(cache.root() / folder, own / folder, ignore=ignore)
