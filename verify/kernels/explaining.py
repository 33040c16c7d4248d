"""The text of a failure: what, where, the pattern, and how to see it again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from samebits.verify.kernels.calling import Kernel
from samebits.verify.kernels.faults import Fault
from samebits.verify.kernels.patterns import patterns, shared_places, shared_precision
from samebits.verify.kernels.precision import limits
from samebits.verify.kernels.shrinking import Shrinker
from samebits.verify.kernels.subject import Trial

_LISTED_ELEMENTS = 24


def _shown(value: Any, storage: str, with_values: bool) -> str:
    if isinstance(value, list) and isinstance(value[0], np.ndarray):
        return f"[{', '.join(_shown(x, storage, with_values) for x in value)}]"
    if not isinstance(value, np.ndarray):
        return repr(value)
    is_float = value.dtype.kind == "f"
    if with_values and value.size <= _LISTED_ELEMENTS:
        text = np.array2string(value, separator=", ", formatter={"float_kind": "{:.9g}".format})
        return " ".join(text.split())
    return f"{storage if is_float else value.dtype}{list(value.shape)}"


def _call(kernel: Kernel, trial: Trial, with_values: bool) -> list[str]:
    arguments, subject = kernel.draw(trial), kernel.domain.subject
    names = [*list(subject.parameters)[: subject.arrays], *trial.given]
    return [
        f"{name} = {_shown(arguments[name], kernel.precision.storage, with_values)}"
        for name in names
    ]


def _kinds(shrunk: Trial, failed: Sequence[Trial]) -> Iterator[str]:
    kinds = list(dict.fromkeys(trial.kind for trial in failed))
    if shrunk.kind != "normal" and "normal" not in kinds and len(kinds) <= 4:
        yield f"only on inputs of kind {', '.join(map(repr, kinds))}"


def _most_telling(failures: Sequence[tuple[Trial, Fault]], storage: str) -> Iterator[str]:
    """The patterns of a plain failure with enough elements to show any, and short rows."""

    def merit(failure: tuple[Trial, Fault]) -> tuple[bool, bool, int]:
        trial, mismatch = failure[0], failure[1].mismatch
        shape = mismatch.got.shape if mismatch else ()
        is_roomy = min(shape[-2:], default=0) > 2 and int(np.prod(shape)) >= 40
        return trial.kind == "normal", is_roomy, -max(trial.sizes.values())

    mismatches = [fault.mismatch for _, fault in failures if fault.mismatch]
    yield from shared_places(mismatches)
    yield from shared_precision(mismatches, limits(storage).nmant + 1)
    if mismatch := max(failures, key=merit)[1].mismatch:
        yield from patterns(mismatch)


def explain(
    kernel: Kernel,
    failures: Sequence[tuple[Trial, Fault]],
    snippet: Callable[[dict[str, Any]], str],
) -> str:
    """For failures of one category. The first line stands for them all."""
    plainest = min(
        failures, key=lambda f: (f[0].kind != "normal", kernel.domain.subject.cost(f[0].sizes))
    )
    shrinker = Shrinker(kernel, *plainest)
    shrinker.shrink()
    trial, fault = shrinker.trial, shrinker.fault
    found = [
        *_most_telling(failures, kernel.precision.storage),
        *shrinker.conditions([t for t, _ in failures]),
        *_kinds(trial, [t for t, _ in failures]),
    ]
    first, *rest = fault.details.splitlines()
    shapes, values = _call(kernel, trial, False), _call(kernel, trial, True)
    lines = [
        f"{fault.category}{': ' * bool(found)}{'; '.join(found)}"
        if found
        else f"{fault.category}: {first}",
        f"  Shrunk to {', '.join(shapes)}, of kind {trial.kind!r}:",
        *(f"    {line}" for line in values if line not in shapes),
        *(f"  {line}" for line in (first, *rest)),
        "  To run just this call:",
        *(f"    {line}" for line in snippet(_plain(trial)).splitlines()),
    ]
    return "\n".join(lines)


def _plain(trial: Trial) -> dict[str, Any]:
    defaults = asdict(Trial("", {}, -1, -1))
    fields = asdict(trial) | {"given": list(trial.given) or ()}
    return {name: value for name, value in fields.items() if value != defaults[name]}
