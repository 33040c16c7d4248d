"""A kernel, and one call of it."""

import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from samebits.reference.native.memory import Array
from samebits.verify.kernels.domain import Domain
from samebits.verify.kernels.faults import Fault
from samebits.verify.kernels.frameworks import NumPy, Placed, Torch
from samebits.verify.kernels.precision import Precision
from samebits.verify.kernels.signature import Signature
from samebits.verify.kernels.subject import Arguments, Drawing, Trial

NO_GRADIENT = "no gradient"


@dataclass(frozen=True)
class Kernel:
    """The function under test, and all that was declared of it."""

    function: Callable[..., Any]
    signature: Signature
    framework: NumPy
    precision: Precision
    domain: Domain
    fixed: Mapping[str, Any]
    result_dtype: str | None

    def draw(self, trial: Trial, variant: int = 0) -> Arguments:
        held_to = {**self.domain.subject.parameters, **self.fixed}
        drawing = Drawing(
            trial, self.precision, held_to, [*self.fixed], self.domain.broadcasts, variant
        )
        with np.errstate(all="ignore"):
            return self.domain.subject.draw(drawing)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (
        isinstance(value, list) and isinstance(value[0], np.ndarray)
    )


def guarded(category: str, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return function(*arguments, **keywords)
    except (Exception, SystemExit) as error:
        frames = traceback.format_tb(error.__traceback__)[1:][-2:]
        cause = "".join([f"{type(error).__name__}: {error}\n", *frames]).rstrip()
        if "Tensor" in str(error) and "numpy.ndarray" in str(error):
            cause += '\nA PyTorch kernel needs framework="torch".'
        is_missing = isinstance(error, NotImplementedError) or "no autograd formula" in str(error)
        raise Fault(
            NO_GRADIENT if is_missing and category != "exception" else category, cause
        ) from None


class Call:
    """A problem's arrays in the kernel's memory."""

    def __init__(self, kernel: Kernel, trial: Trial, arguments: Arguments) -> None:
        self._kernel, self._trial, self._subject = kernel, trial, kernel.domain.subject
        self.arguments = arguments
        self._placed = {
            name: [self._place(x) for x in listed(value)]
            for name, value in arguments.items()
            if is_array(value)
        }

    def _stored(self, x: Array) -> Array:
        return (
            x.astype(np.float32).astype(self._kernel.precision.storage)
            if x.dtype.kind == "f"
            else x
        )

    def _place(self, x: Array) -> Placed:
        return Placed(self._kernel.framework, self._stored(np.asarray(x)), self._trial.layout)

    def views(self, name: str) -> list[Any]:
        return [placed.view for placed in self._placed[name]]

    def overwrite(self, arguments: Arguments) -> None:
        self.arguments = arguments
        for name, every in self._placed.items():
            for placed, x in zip(every, listed(arguments[name]), strict=True):
                placed.overwrite(self._stored(x))

    def run(self, category: str = "exception") -> list[Any]:
        """The kernel's results, as it returned them."""
        framework, handed = self._kernel.framework, {}
        for name, value in self.arguments.items():
            if name in self._placed:
                handed[name] = self.views(name) if isinstance(value, list) else self.views(name)[0]
            else:
                handed[name] = framework.option(name, value)
        positional, keywords = self._kernel.signature.arrange(handed, self._trial.given)
        result = guarded(category, self._kernel.function, *positional, **keywords)
        self.require_unchanged()
        if result is None and self._subject.updates:
            return [self.views(name)[0] for name in self._subject.updates]
        if type(result) in (float, int) and not isinstance(framework, Torch):
            return [
                np.array(result, self._kernel.precision.storage if type(result) is float else int)
            ]
        return list(result) if isinstance(result, tuple | list) else [result]

    def require_unchanged(self) -> None:
        for name, every in self._placed.items():
            if name not in self._subject.updates and not all(p.is_unchanged() for p in every):
                raise Fault("changed input", f"the kernel wrote to {name}")

    def cotangent(self, values: Array) -> Placed:
        return self._place(values)
