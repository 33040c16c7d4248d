"""Replays a tape in float64: as it is, for the values, and with noise, for their spread."""

import math
from collections.abc import Mapping, Sequence
from random import Random

import numpy as np
import torch
from torch import Tensor

from samebits.verify.checking.eager import noise
from samebits.verify.checking.eager.noise import Noise, Precision, is_inexact
from samebits.verify.checking.eager.tape import Step, Tape, View, mapped, views_in
from samebits.verify.kernels.faults import Undecided
from samebits.verify.pytorch.dispatch.schemas import Keywords, base_name, called, schema, tensors_in

_SHIFTS = 1 << 16  # Each use of the random numbers starts at one of so many places.
FAR, _FAR_RUNS = 3, 24  # How much larger the errors of `far_samples` are, and their number.
_TIE_BREAK, _TIE_BREAK_AT_ZERO = 2.0**-44, 2.0**-200
# These raise unless their input and their target stay within 0 and 1.
_PROBABILITIES = "binary_cross_entropy", "binary_cross_entropy_backward"


def widened(dtype: torch.dtype) -> torch.dtype:
    return (
        torch.complex128
        if dtype.is_complex
        else torch.float64
        if dtype.is_floating_point
        else dtype
    )


class Errors:
    """Random numbers of either sign, from 1/2 to 3/2 in size. So few samples give their spread."""

    def __init__(self) -> None:
        self._pool = torch.empty(0, dtype=torch.float64, device="cpu")
        self.random, self.gain = Random(0), 1

    def like(self, x: Tensor) -> Tensor:
        if len(self._pool) < x.numel() + _SHIFTS:
            uniform = np.random.default_rng(0).uniform(-1, 1, x.numel() + _SHIFTS)
            self._pool = torch.from_numpy(uniform + np.copysign(0.5, uniform))
        self._pool, start = self._pool.to(x.device), self.random.randrange(_SHIFTS)
        errors = self._pool[start : start + x.numel()].view(x.shape)
        return errors if self.gain == 1 else errors * self.gain

    def factors(self, x: Tensor, size: float) -> Tensor:
        return (self.like(x) * size).add_(1)


class _Memory:
    """The buffers of one run."""

    def __init__(self, tape: Tape, constants: Mapping[int, Tensor], written: set[int]) -> None:
        self._tape = tape
        self.buffers = {n: x.clone() if n in written else x for n, x in constants.items()}

    def read(self, view: View) -> Tensor:
        flat = self.buffers[view.buffer].view(widened(view.dtype))
        x = flat.as_strided(view.shape, view.strides, flat.storage_offset() + view.offset)
        x = x.conj() if view.is_conj else x
        return x.neg() if view.is_neg else x

    def define(self, view: View, y: Tensor) -> None:
        """Make a buffer for a step's result, in the layout that eager had."""
        length, y = self._tape.length(view.buffer), y.to(widened(view.dtype)).resolve_conj()
        if y.numel() == length and y.stride() == view.strides and y.shape == view.shape:
            self.buffers[view.buffer] = y.as_strided((length,), (1,))
        else:
            self.buffers[view.buffer] = y.new_zeros(length)
            if y.shape == view.shape:  # A result that is only scratch may differ in float64.
                self.read(view).copy_(y)


class Oracle:
    """`expected` has the exact results, and `samples` those of each run with noise."""

    def __init__(
        self, tape: Tape, results: Mapping[str, View], precision: Precision, errors: Errors
    ) -> None:
        self._tape, self._results, self._errors = tape, results, errors
        self._precision = precision
        self._constants = {n: x.to(widened(x.dtype)) for n, x in tape.constants.items()}
        self._written = {view.buffer for step in tape.steps for view in _targets(step)}
        self._last_uses = _last_uses(tape.steps, {view.buffer for view in results.values()})
        self._noises: list[tuple[Noise, bool]] = []  # With whether a result is near underflow.
        self._far: list[dict[str, Tensor]] = []
        self.quantises = any(map(noise.quantises, tape.steps))
        errors.random = Random(0)
        self.expected, self.samples = self._run(None), list[dict[str, Tensor]]()

    def sample(self, count: int) -> None:
        """Have at least so many runs with noise."""
        self.samples += [self._run(number) for number in range(len(self.samples), count)]

    def far_samples(self) -> list[dict[str, Tensor]]:
        """Runs with larger errors, which cross every step of a quantiser that a kernel may."""
        if not self._far:
            self._errors.gain = FAR
            try:
                self._far = [self._run(number) for number in range(_FAR_RUNS)]
            finally:
                self._errors.gain = 1
        return self._far

    def _run(self, number: int | None) -> dict[str, Tensor]:
        memory = _Memory(self._tape, self._constants, self._written)
        for place, step in enumerate(self._tape.steps):
            try:
                if number is None:
                    self._exactly(step, memory)
                else:
                    self._with_noise(step, memory, number, *self._noises[place])
            except (RuntimeError, IndexError) as error:
                cause = str(error).partition("\n")[0]
                raise Undecided(f"eager's {step.op} does not run in float64: {cause}") from None
            for buffer in self._last_uses.get(place, ()):
                memory.buffers.pop(buffer, None)
        return {name: memory.read(view) for name, view in self._results.items()}

    def _exactly(self, step: Step, memory: _Memory) -> None:
        operands = {k: v for k, v in step.named.items() if k not in schema(step.op).outs}
        values = {view: memory.read(view) for view in views_in(operands) if is_inexact(view)}
        if schema(step.op).written:
            values = {view: x.clone() for view, x in values.items()}
        results = _call(step, mapped(View, memory.read, step.named))
        sizes = noise.noise_of(step, values, results, self._precision, self._constants)
        pairs = zip(step.results, results, sizes.results, strict=True)
        is_tiny = any(size and _is_near_underflow(y, view, size) for view, y, size in pairs)
        self._noises.append((sizes, is_tiny))
        _store(step, results, memory)

    def _with_noise(
        self, step: Step, memory: _Memory, number: int, sizes: Noise, is_tiny: bool
    ) -> None:
        errors, name, targets = self._errors, base_name(step.op), _targets(step)
        if name in noise.KINKS | noise.SELECTIONS:
            self._break_ties(step, memory, number)

        def operand(view: View) -> Tensor:
            x = memory.read(view)
            if view not in sizes.operands:
                return x
            factors = errors.factors(x, sizes.operands[view])
            if name in _PROBABILITIES and view in (step.named["self"], step.named["target"]):
                return (x * factors).clamp(0, 1)
            return x.mul_(factors) if view in targets else x * factors

        named = mapped(View, operand, step.named)
        first = next(tensors_in(named)).abs() if sizes.of_first_operand else None
        results = _call(step, named)
        if name in noise.SELECTIONS and not all(map(is_inexact, results)):
            results = self._with_zeros_in_any_order(step, named, results)
        for view, y, size in zip(step.results, results, sizes.results, strict=True):
            if size and is_inexact(y):
                if is_tiny:
                    y.addcmul_(y.abs().clamp_max(noise.underflow(view.dtype)), errors.like(y))
                y.mul_(errors.factors(y, size))
        if sizes.absolute:
            results[0].add_(errors.like(results[0]), alpha=sizes.absolute)
        if first is not None:
            results[0].addcmul_(first, errors.like(results[0]), value=sizes.of_first_operand)
        if sizes.of_largest_logit:
            top = named["self"].amax(named["dim"], keepdim=True).abs().nan_to_num(0, 0)
            shift = top * errors.like(top) * sizes.of_largest_logit
            results[0].add_(shift if "log" in name else results[0] * shift)
        _store(step, results, memory)

    def _with_zeros_in_any_order(
        self, step: Step, named: Keywords, results: list[Tensor]
    ) -> list[Tensor]:
        """Zeros tie, and so do values that underflow. Only the indices show the other order."""
        x, view = named["self"], step.named["self"]
        if not x.is_floating_point() or schema(step.op).written:
            return results
        least = noise.underflow(view.dtype)
        if not (is_zero := x.abs() < least).any():
            return results
        moved = _call(step, named | {"self": x.where(~is_zero, self._errors.like(x) * least / 2)})
        return [y if is_inexact(y) else index for y, index in zip(results, moved, strict=True)]

    def _break_ties(self, step: Step, memory: _Memory, number: int) -> None:
        """Move the operands by far less than a rounding. The backward pass sees them moved too.

        The first two runs favour the first and the last of equal elements.
        """
        for place, buffer in enumerate(dict.fromkeys(v.buffer for v in views_in(step.named))):
            if (x := memory.buffers[buffer]).is_floating_point() and len(x):
                ramp = torch.linspace(1, 2, len(x), dtype=x.dtype, device=x.device)
                pushes = ramp * (-1) ** (number + place) if number < 2 else self._errors.like(x)
                reach = x.abs().nan_to_num(0, 0) * _TIE_BREAK
                # A zero that an op has made, as relu does, must stay one.
                if buffer in self._constants and base_name(step.op) in noise.KINKS:
                    reach += _TIE_BREAK_AT_ZERO
                memory.buffers[buffer] = x.addcmul(reach, pushes)


def _targets(step: Step) -> list[View]:
    return views_in([step.named[name] for name in schema(step.op).written])


def _call(step: Step, named: Keywords) -> list[Tensor]:
    """A cast to FP8 is part of what eager means, as `round` is. So it is kept, and is not noise."""
    if noise.truncates(step):  # A tie that was broken must not take a whole number below itself.
        x = named["self"]
        named = named | {
            "self": x.round().where((x - x.round()).abs() <= 8 * _TIE_BREAK * x.abs(), x)
        }
    results = list(tensors_in(called(step.op, mapped(torch.dtype, widened, named))))
    for view, y in zip(step.results, results, strict=True):
        if noise.is_one_byte(view):
            y.copy_(y.to(view.dtype))
    return results


def _store(step: Step, results: Sequence[Tensor], memory: _Memory) -> None:
    for view, y in zip(step.results, results, strict=True):
        if view.buffer in step.fresh:
            memory.define(view, y)


def _is_near_underflow(y: Tensor, view: View, relative: float) -> bool:
    return bool(((y != 0) & (y.abs() < noise.underflow(view.dtype) / relative)).any())


def _last_uses(steps: Sequence[Step], kept: set[int]) -> dict[int, list[int]]:
    """For each step, the buffers that are not needed after it."""
    last = {
        v.buffer: n for n, step in enumerate(steps) for v in views_in([step.named, step.results])
    }
    found: dict[int, list[int]] = {}
    for buffer in last.keys() - kept:
        found.setdefault(last[buffer], []).append(buffer)
    return found


def work_of(tape: Tape) -> float:
    """About what one replay costs, in passes over an element. It does not depend on the machine."""
    total = 0.0
    for step in tape.steps:
        sizes = [math.prod(view.shape) for view in views_in([step.named, step.results])]
        total += 20_000 + sum(sizes) + noise.multiplications(step) / 8
    return total
