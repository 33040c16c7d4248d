"""Make random mutations in copies of the source, and see whether the quick gates fail."""

import argparse
import compileall
import fnmatch
import signal
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any

from samebits.reference.native import cache, pool
from samebits.verify.cli.terminal import Terminal
from samebits.verify.cli.usage import positive
from samebits.verify.common.workers import WorkerError
from tools.mutation import inside, results, sites, trials
from tools.mutation.copies import FAIL, NOT_RUN, Copies, Stopped, snapshot

_CHECKOUT = Path(__file__).resolve().parents[2]
_BATCH = 200  # About so many checks share a worker in the first pass.


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.mutation", description=__doc__)
    add = parser.add_argument
    add("--count", type=positive, default=80, help="mutants in the sample (default: 80)")
    add("--seed", type=int, default=0, help="chooses the sample (default: 0)")
    results_file = Path("reports/mutations.json")
    add("--results", type=Path, default=results_file, help="the file to write, or to resume from")
    add("--files", action="append", metavar="GLOB", help="only these, in reference/ or verify/...")
    add("--checks", action="append", metavar="GLOB", help="only these gates and probes")
    add("--skip", action="append", metavar="GLOB", help="none of these gates and probes")
    add("--patience", type=positive, default=300, help="extra seconds before a gate times out")
    add("-n", type=positive, default=pool.available_cores(), help="mutants at a time")
    return parser.parse_args()


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _check_names(copies: Copies, run: dict[str, Any]) -> list[str]:
    with copies.fresh() as copy:
        names = [x for x in copy.names() if _matches(x, run["checks"])]
    names = [name for name in names if not _matches(name, run["skip"])]
    names = [name for name in names if any(trials.suits(name, file) for file in run["files"])]
    if all(name.startswith(inside.PROBE) for name in names):
        raise Stopped(f"no gate matches {' or '.join(run['checks'])}")
    return names


def _baseline(
    copies: Copies, names: list[str], threads: ThreadPoolExecutor, n: int
) -> Iterator[list[dict[str, Any]]]:
    """The checks that pass with no mutation, a batch at a time, so that each batch can be saved."""
    print(f"Running {len(names)} gates and probes with no mutation", flush=True)
    count, failures = max(n, len(names) // _BATCH), []
    batches = [names[i::count] for i in range(min(count, len(names)))]
    for checks in threads.map(partial(trials.baseline, copies), batches):
        failures += [
            f"{c.name} fails with no mutation: {c.summary}" for c in checks if c.role == FAIL
        ]
        yield [check._asdict() for check in checks if check.role != FAIL]
    if failures:
        raise Stopped("; ".join(failures))


def _run(options: argparse.Namespace, copies: Copies, threads: ThreadPoolExecutor) -> int:
    run = {
        "source": cache.source_digest(copies.source),
        "compiler": cache.build_key(),
        "seed": options.seed,
        "files": options.files or sites.DEFAULT_FILES,
        "checks": options.checks or ["*"],
        "skip": options.skip or [],
    }
    data = results.load(options.results, run)
    chosen = sites.sample(copies.source / "samebits", run["files"], options.seed)[: options.count]
    if not chosen:
        raise Stopped(f"nothing to mutate in {' or '.join(run['files'])}")
    results.save(options.results, data)  # Find out now if it cannot be written.
    known = {check["name"] for check in data["baseline"]}
    if missing := [name for name in _check_names(copies, run) if name not in known]:
        for batch in _baseline(copies, missing, threads, options.n):
            data["baseline"] += batch
            results.save(options.results, data)
    checks = [trials.Baseline(**check) for check in data["baseline"]]
    done = {results.mutation_of(entry): entry for entry in data["mutants"]}
    wanted = [each for each in chosen if _needs_a_trial(done.get(each), options.patience)]
    jobs = [threads.submit(trials.trial, copies, m, checks, options.patience) for m in wanted]
    with Terminal() as terminal:
        terminal.progress("mutants", 0, len(jobs))
        for number, job in enumerate(as_completed(jobs), start=1):
            entry = job.result()
            done[results.mutation_of(entry)] = entry
            results.save(options.results, data | {"mutants": list(done.values())})
            terminal.print(results.line(entry))
            terminal.progress("mutants", number, len(jobs))
    entries = [done[mutation] for mutation in chosen]
    print(*results.score(entries), sep="\n")
    if absent := sum(check.role == NOT_RUN for check in checks):
        print(f"{absent} gates were NOT RUN")
    return 1 if results.missed(entries) else 0


def _needs_a_trial(entry: results.Entry | None, patience: int) -> bool:
    return entry is None or (results.timed_out(entry) and entry["patience"] < patience)


def main() -> int:
    options = _options()
    # Clean up on these signals as on Ctrl-C, or a mutant in an endless loop would outlive us.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="samebits-mutation-") as folder,
        ThreadPoolExecutor(options.n) as threads,
    ):
        copies = Copies(Path(folder).resolve() / "source")
        try:
            snapshot(_CHECKOUT, copies.source)
            compileall.compile_dir(copies.source, quiet=1)
            return _run(options, copies, threads)
        except (OSError, Stopped, WorkerError) as error:
            print(f"mutation: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("mutation: interrupted; the same command resumes", file=sys.stderr)
            return 130
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            copies.stop()


if __name__ == "__main__":
    sys.exit(main())
