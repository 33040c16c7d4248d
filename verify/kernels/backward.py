"""The backward pass of a torch kernel, and what its gradients should be."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from samebits.reference.native.memory import Array
from samebits.verify.kernels.bounded import ANYTHING, Bounded, bounding
from samebits.verify.kernels.calling import NO_GRADIENT, Call, Kernel, guarded, is_array, listed
from samebits.verify.kernels.faults import Fault
from samebits.verify.kernels.frameworks import Torch


class Backward:
    def __init__(self, kernel: Kernel, call: Call) -> None:
        assert isinstance(kernel.framework, Torch)
        self._torch, self._kernel, self._call = kernel.framework.torch, kernel, call
        arrays = {name: listed(x)[0] for name, x in call.arguments.items() if is_array(x)}
        floats = [name for name, x in arrays.items() if x.dtype.kind == "f"]
        self._names = [name for name in floats if name not in kernel.domain.subject.together]
        self._leaves = [view.requires_grad_() for name in self._names for view in call.views(name)]

    def recording(self) -> AbstractContextManager[Any]:
        enabled: AbstractContextManager[Any] = self._torch.enable_grad()
        return enabled

    def gradients(self, results: list[Any], seed: int) -> Iterator[tuple[str, Any, Bounded]]:
        """For each input: its name, the kernel's gradient or None, and the right one."""
        if not results[0].is_floating_point():
            return
        if not all(result.requires_grad for result in results):
            raise Fault(NO_GRADIENT, "its result does not require a gradient")
        rng = np.random.default_rng([seed, 2])
        g = [self._cotangent(rng, result) for result in results]
        grads = iter(self._run(results, g))
        expected = self._expected(g)
        yield from ((name, next(grads), share) for name in self._names for share in expected[name])

    def _cotangent(self, rng: np.random.Generator, result: Any) -> Array:
        """Values that both the storage and the result's dtype hold."""
        values = self._kernel.precision.held(rng.standard_normal(tuple(result.shape)))
        return np.asarray(self._torch.tensor(values).to(result.dtype).double().numpy())

    def _run(self, results: list[Any], g: list[Array]) -> Any:
        placed = [self._call.cotangent(values) for values in g]
        handed = [each.view.to(y.dtype) for each, y in zip(placed, results, strict=True)]
        arguments = results, self._leaves, handed
        grads = guarded(
            "exception in backward", self._torch.autograd.grad, *arguments, allow_unused=True
        )
        self._call.require_unchanged()
        if not all(each.is_unchanged() for each in placed):
            raise Fault(
                "changed input", "the backward pass wrote to the gradient that it was given"
            )
        return grads

    def _expected(self, g: list[Array]) -> dict[str, list[Bounded]]:
        subject, arguments = self._kernel.domain.subject, self._call.arguments
        assert subject.gradient
        with bounding(self._kernel.precision):
            found = subject.gradient(g if len(g) > 1 else g[0], **arguments)
            return {
                name: [*map(_due, listed(found[name]), listed(arguments[name]))]
                for name in self._names
            }


def _due(share: Bounded, x: Array) -> Bounded:
    """Where an exact gradient is not finite, there is none to check."""
    return share.looser(np.where(np.isfinite(share.value), 0, ANYTHING)).unbroadcast(x.shape)
