"""Runs one trial of a kernel, and raises a Fault if anything about it is wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from samebits.reference.native.memory import Array
from samebits.verify.kernels.backward import Backward
from samebits.verify.kernels.bounded import Bounded, bounding
from samebits.verify.kernels.calling import NO_GRADIENT, Call, Kernel, is_array, listed
from samebits.verify.kernels.comparison import compare, telling
from samebits.verify.kernels.faults import Fault
from samebits.verify.kernels.subject import Arguments, Trial


@dataclass
class Seen:
    """What the trials that passed have shown."""

    values: int = 0
    gradients: int = 0
    untold: int = 0  # Values whose bound would not have told right from wrong.
    worst: float = 0.0
    has_gradients: bool = False


class Runner:
    def __init__(self, kernel: Kernel, seen: Seen) -> None:
        self._kernel, self._seen, self._subject = kernel, seen, kernel.domain.subject
        self._framework = kernel.framework

    def run(self, trial: Trial) -> None:
        call = Call(self._kernel, trial, self._kernel.draw(trial))
        if trial.check == "gradient":
            self._check_gradients(call, trial)
            return
        self._checked(call)
        if trial.check == "again":
            self._check_again(call, trial)

    def _expected(self, arguments: Arguments) -> list[Bounded]:
        with bounding(self._kernel.precision):
            return listed(self._subject.value(**arguments))

    def _checked(
        self, call: Call, category: str = "wrong values", raising: str = "exception"
    ) -> list[Any]:
        first = listed(next(x for x in call.arguments.values() if is_array(x)))[0]
        expected = None if self._subject.observe else self._expected(call.arguments)
        for shape in [y.value.shape for y in expected] if expected else [first.shape]:
            self._framework.poison(shape, self._kernel.precision.storage)
        results = call.run(raising)
        got = [self._framework.read(result) for result in results]
        if self._subject.observe and len(got) == 1 and got[0].shape == first.shape:
            call.arguments = call.arguments | self._subject.observe(got[0], call.arguments)
            expected = self._expected(call.arguments)
        expected = expected or [Bounded(first)]
        if len(got) != len(expected):
            raise Fault("wrong type", f"it returned {len(got)} arrays, not {len(expected)}")
        dtype = (
            self._subject.dtype(call.arguments)
            or self._kernel.result_dtype
            or self._kernel.precision.storage
        )
        for number, pair in enumerate(zip(got, expected, strict=True)):
            told = self._hold(category, f"result {number} " * (len(got) > 1), *pair, dtype)
            self._seen.values += told
            self._seen.untold += pair[0].size - told
        return results

    def _hold(self, category: str, label: str, got: Array, expected: Bounded, dtype: str) -> int:
        if got.shape != expected.value.shape:
            raise Fault(
                "wrong shape", f"{label}{list(got.shape)}, not {list(expected.value.shape)}"
            )
        if got.dtype.name != dtype and not (dtype == "int" and got.dtype.kind in "iu"):
            raise Fault("wrong dtype", f"{label}{got.dtype}, not {dtype}")
        mismatch = compare(got, expected, self._subject.is_lax)
        if (worst := float(mismatch.excess.max(initial=0))) > 1:
            raise Fault(category, f"{label}{mismatch}", mismatch)
        self._seen.worst = max(self._seen.worst, worst)
        return telling(mismatch)

    def _check_again(self, call: Call, trial: Trial) -> None:
        """New values in the same memory show a cached result, or a reused buffer."""
        fresh = self._kernel.draw(trial, variant=1)
        if _shapes(fresh) != _shapes({name: call.arguments[name] for name in fresh}):
            return
        self._checked(Call(self._kernel, trial, fresh))
        earlier = self._checked(call := Call(self._kernel, trial, self._kernel.draw(trial)))
        call.overwrite(fresh)
        before = [self._framework.read(result).tobytes() for result in earlier]
        self._checked(call, "wrong on a second call")
        after = [self._framework.read(result).tobytes() for result in earlier]
        if before != after and not self._subject.updates:
            raise Fault("stale output", "a second call overwrote the result of the first")

    def _check_gradients(self, call: Call, trial: Trial) -> None:
        backward = Backward(self._kernel, call)
        with backward.recording():
            results = self._checked(call, raising=NO_GRADIENT)
        for name, got, expected in backward.gradients(results, trial.seed):
            self._seen.has_gradients = True
            self._check_gradient(name, got, expected)

    def _check_gradient(self, name: str, grad: Any, expected: Bounded) -> None:
        storage, category = self._kernel.precision.storage, f"wrong gradient of {name}"
        if grad is not None:
            got = self._framework.read(grad)
            self._seen.gradients += self._hold(category, "", got, expected, storage)
        elif (compare(np.zeros(expected.value.shape, storage), expected, False).excess > 1).any():
            raise Fault("missing gradient", f"{name} gets none")


def _shapes(arguments: Arguments) -> dict[str, Any]:
    return {n: [x.shape for x in listed(v)] if is_array(v) else v for n, v in arguments.items()}
