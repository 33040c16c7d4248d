"""`gradcheck`: somebody's gradient against the slopes of their own function."""

import enum
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import tee
from typing import Any

import numpy as np

from samebits.reference import Tensor, engines, no_grad, tape
from samebits.reference.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FORMATS, INT32, INT64
from samebits.reference.native.fpmode import in_default_mode
from samebits.reference.native.memory import Array
from samebits.reference.operands import named_array
from samebits.reference.random import unsigned
from samebits.verify import differences
from samebits.verify.differences import Fit, rms
from samebits.verify.result import CheckFailed, Result, announce, failed, judged, not_run

_COTANGENTS = 3
_ROUNDINGS = {FLOAT32: (2**-25, 2**-149), FLOAT16: (2**-12, 2**-24), BFLOAT16: (2**-9, 2**-133)}
# Shares of an element's gradient, or of its input's median one if that is larger.
_OWN_ROUNDING = 5e-5  # What the gradient's own arithmetic may lose.
_SHARP = 3e-4  # Agreement this close ends the search for a better window.
_RESOLVED = 1e-2  # Of the element's own gradient alone. Looser agreement says nothing.
_CLEAN = 0.1  # Of a slope. One that is this certain can refute a small element's gradient.
_WIDE = 1 / 16  # Of the element or its results. A narrower window may lie on one rounding's step.
_RESIDUE = 64  # Roundings of the result.
_MOST_UNRESOLVED = 0.1  # Of an input's elements.
_ENOUGH_WRONG = 3  # Elements of one input. A wrong one takes every window, and so is slow.


def gradcheck(
    function: Callable[..., Any],
    *inputs: Any,
    gradient: Callable[..., Any] | None = None,
    seed: int = 0,
) -> Result:
    """Check the gradient of `function(*inputs)` for every element of every float32 input.

    The function gets Tensors, and the tape gives its gradient. Or it gets NumPy arrays, and
    `gradient(g, *inputs)` returns one for each input, where `g` is that of the result.
    """
    if not callable(function) or not (gradient is None or callable(gradient)):
        raise TypeError("gradcheck: function and gradient must be callable")
    arrays = [_checked_input(place, value) for place, value in enumerate(inputs)]
    rng = np.random.default_rng(unsigned("gradcheck: seed", seed, 64))
    try:
        with np.errstate(all="ignore"):
            result = in_default_mode(lambda: _check(_Subject(function, gradient, arrays, rng), rng))
    except CheckFailed as error:
        result = failed(str(error))
    return announce(replace(result, name="gradcheck"))


def _checked_input(place: int, value: Any) -> Array:
    value = value.data if isinstance(value, Tensor) else value
    return named_array("gradcheck", f"input {place}", value, (FLOAT32, INT64, INT32, BOOL)).copy()


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def _array(value: Any) -> Array:
    """A copy, since the function may use its buffer again."""
    array = np.array(value.data if isinstance(value, Tensor) else value)
    if array.dtype not in FORMATS and array.dtype.kind not in "biu":
        raise TypeError(f"gradcheck: expected an array or a Tensor, got {type(value).__name__}")
    return array


def _flat(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0), *(array.astype(np.float64).ravel() for array in arrays)])


class _Subject:
    """The function, seen through a few random weighted sums of its finite results."""

    def __init__(
        self,
        function: Callable[..., Any],
        gradient: Callable[..., Any] | None,
        inputs: list[Array],
        rng: np.random.Generator,
    ) -> None:
        self._function, self._gradient, self.inputs = function, gradient, inputs
        self._results = self._evaluated(inputs)
        self._base = _flat(self._results)
        self._finite = np.isfinite(self._base)
        self.is_finite = bool(self._finite.all())
        # No weight is near 0, where it would hide its result, and each result gets both signs.
        signs = rng.choice([-1, 1], (_COTANGENTS, self._base.size))
        signs[1] = -signs[0]
        weights = signs * rng.uniform(0.5, 1.5, signs.shape) * self._finite
        self._weights = weights.astype(np.float32).astype(np.float64)
        limits = [_rounding_limits(result) for result in self._results]
        self._relative, self._absolute = (_flat(pair[i] for pair in limits) for i in (0, 1))

    def _arguments(self, inputs: Sequence[Array]) -> list[Any]:
        if self._gradient:
            return [x.copy() for x in inputs]
        # Under no_grad, `x += 1` would assign to a leaf that requires a gradient; on the tape, not.
        records = tape.is_recording()
        return [Tensor(x, requires_grad=records and x.dtype == FLOAT32) for x in inputs]

    def _evaluated(self, inputs: Sequence[Array]) -> list[Array]:
        with no_grad():
            returned = self._function(*self._arguments(inputs))
        self._returns_several = isinstance(returned, tuple | list)
        return [_array(result) for result in _several(returned)]

    def is_repeatable(self) -> bool:
        return np.array_equal(_flat(self._evaluated(self.inputs)), self._base, equal_nan=True)

    def _values(self, place: int, element: int, value: float | np.float32) -> Array | None:
        """The results, with one element changed."""
        inputs = list(self.inputs)
        inputs[place] = inputs[place].copy()
        inputs[place].flat[element] = value
        try:
            return _flat(self._evaluated(inputs))
        except (ArithmeticError, ValueError):  # A wide window may leave the domain.
            return None

    def moved(self, place: int, element: int, points: Iterable[float]) -> Array:
        """Which finite results change when the element takes any of these values."""
        moved = np.zeros_like(self._finite)
        for point in points:
            values = self._values(place, element, point)
            if values is not None and values.shape == moved.shape:
                moved |= self._finite & (values != self._base)
        return moved

    def probe(self, place: int, element: int, among: Array | None = None) -> differences.Probe:
        """Of the sums over all finite results, or over those `among` them."""
        counted = self._finite if among is None else among

        def changes(value: np.float32) -> tuple[Array, float] | None:
            values = self._values(place, element, value)
            if values is None or not np.array_equal(np.isfinite(values), self._finite):
                return None
            # Results that did not move count too: rounding may be what hides their slope.
            roundings = np.where(counted, np.abs(values) * self._relative + self._absolute, 0)
            moved = np.where(counted, values - self._base, 0)
            return self._weights @ moved, float(np.linalg.norm(roundings))

        return changes

    def claimed(self, among: Array | None = None) -> list[Array]:
        """For each input, its gradient as [element, sum]. The sums are those of `probe`."""
        source = self._by_hand if self._gradient else self._from_the_tape
        counted = self._finite if among is None else among
        ends = np.cumsum([result.size for result in self._results])
        by_sum = []
        for weights in np.where(counted, self._weights, 0).astype(np.float32):
            parts = zip(np.split(weights, ends), self._results, strict=False)
            by_sum.append(source([part.reshape(result.shape) for part, result in parts]))
        return [np.stack(grads, axis=1) for grads in zip(*by_sum, strict=True)]

    def _from_the_tape(self, cotangents: list[Array]) -> list[Array]:
        if not tape.is_recording():
            raise RuntimeError("gradcheck: under no_grad there is no gradient to check")
        leaves, grads = self._arguments(self.inputs), [np.zeros(x.size) for x in self.inputs]
        results = _several(self._function(*leaves))
        if not np.array_equal(_flat(map(_array, results)), self._base, equal_nan=True):
            raise CheckFailed("the function gives other values on the tape than under no_grad")
        for result, g in zip(results, cotangents, strict=True):
            if isinstance(result, Tensor) and result.requires_grad:
                # Not `backward`, which would add to the `grad` of weights that the function uses.
                totals = tape.backward(engines.current(), result._source(), g, retain=True)
                for leaf, grad in zip(leaves, grads, strict=True):
                    grad += _flat([totals[leaf]]) if leaf in totals else 0
        return grads

    def _by_hand(self, cotangents: list[Array]) -> list[Array]:
        assert self._gradient
        g = tuple(cotangents) if self._returns_several else cotangents[0]
        given = _several(self._gradient(g, *self._arguments(self.inputs)))
        if len(given) != len(self.inputs):
            raise CheckFailed(f"{len(given)} gradients were given for {len(self.inputs)} inputs")
        grads = []
        for place, (x, value) in enumerate(zip(self.inputs, given, strict=True)):
            grad = np.zeros(x.shape) if value is None else _array(value)
            if grad.shape != x.shape:
                raise CheckFailed(f"input {place} has shape {x.shape}, its gradient {grad.shape}")
            grads.append(_flat([grad]))
        return grads


def _rounding_limits(result: Array) -> tuple[Array, Array]:
    """The usual error of one rounding, relative and absolute. A wider result may hold float32s."""
    relative, absolute = _ROUNDINGS.get(result.dtype, _ROUNDINGS[FLOAT32])
    return np.full(result.size, relative), np.full(result.size, absolute)


class _Finding(enum.Enum):
    RIGHT = "right"
    WRONG = "wrong"
    KINK = "at a kink"
    SMALL = "flat or too small"  # Unresolved, but certainly negligible beside the others.
    UNRESOLVED = "unresolved"
    NOT_FINITE = "with no finite result"
    SPOILED = "spoiled"  # Its gradient is not finite, perhaps through a result that is not.


@dataclass(frozen=True)
class _Element:
    finding: _Finding
    fit: Fit | None = None
    margin: float = 0.0  # How far out a gradient that agrees might still be.
    claimed: Array | None = None  # That gradient, of the sums that were fitted.

    @property
    def size(self) -> float:
        return 0.0 if self.claimed is None else rms(self.claimed)

    @property
    def is_resolved(self) -> bool:
        return self.finding is _Finding.RIGHT and self.margin < _RESOLVED * self.size


def _judge(fits: Iterable[Fit], claimed: Array, median: float) -> _Element:
    is_finite = bool(np.isfinite(claimed).all())
    scale = max(rms(claimed), median) if is_finite else median

    def margin(fit: Fit) -> float:
        return fit.uncertainty + _OWN_ROUNDING * scale

    def agrees(fit: Fit) -> bool:
        return fit.gap(claimed) <= margin(fit)

    seen = []
    for fit in fits:
        if agrees(fit) and margin(fit) < _SHARP * scale:
            return _Element(_Finding.RIGHT, fit, margin(fit), claimed)
        seen.append(fit)
    if not seen:
        return _Element(_Finding.UNRESOLVED)
    best = min(seen, key=margin)
    if best.is_kink:  # Any convention will do there, but not a NaN, which would spread.
        return _Element(_Finding.KINK if is_finite else _Finding.WRONG, best, claimed=claimed)
    if agrees(best):
        return _Element(_Finding.RIGHT, best, margin(best), claimed)
    # Rounding inside the function makes stairs, and a narrow window may see only one flat step.
    is_disputed = any(agrees(fit) and fit.gap(best.slope) > margin(fit) for fit in seen)
    # Where terms cancel to a slope of 0, their roundings are all that is left of the gradient.
    is_residue = best.is_flat and rms(claimed) <= _RESIDUE * best.rounding
    finding = _Finding.UNRESOLVED if is_disputed or is_residue else _Finding.WRONG
    return _Element(finding, best, claimed=claimed)


def _refutes(fit: Fit, claimed: Array, x: float) -> bool:
    slope, results = rms(fit.slope), fit.rounding / _ROUNDINGS[FLOAT32][0]
    is_wide = fit.width >= _WIDE * abs(x) or slope * fit.width >= _WIDE * results
    margin = fit.uncertainty + _OWN_ROUNDING * rms(claimed)
    return is_wide and fit.uncertainty < _CLEAN * slope and fit.gap(claimed) > margin


def _closer(
    subject: _Subject,
    place: int,
    element: int,
    first: _Element,
    typical: float,
    rng: np.random.Generator,
) -> _Element:
    """Judge a small element again, on its own scale and by the results that it moves.

    The others get a cotangent of 0, so that neither their rounding nor a slope that it hides has
    a part in either side.
    """
    if first.fit is None or first.claimed is None:
        return first
    x, width = subject.inputs[place].flat[element], first.fit.width
    moved = subject.moved(place, element, (float(x) - width, float(x) + width))
    if not moved.any():
        return first
    claimed = subject.claimed(moved)[place][element]
    fits, seen = tee(differences.fits(subject.probe(place, element, moved), x, typical, rng))
    second = _judge(fits, claimed, median=0)
    if second.finding is _Finding.WRONG and second.fit and not second.fit.is_flat:
        is_refuted = any(_refutes(fit, claimed, float(x)) for fit in seen)
        return second if is_refuted else _Element(_Finding.UNRESOLVED)
    # What the gradient has from the other results was not checked.
    second = replace(second, margin=second.margin + rms(first.claimed - claimed))
    return second if second.is_resolved else first


def _beside_non_finite(
    subject: _Subject, place: int, element: int, claimed: Array, typical: float
) -> _Finding | None:
    """A result that is not finite has a cotangent of 0, of which a right rule may make NaN."""
    is_finite = bool(np.isfinite(claimed).all())
    if subject.is_finite or (is_finite and claimed.any()):
        return None
    x = float(subject.inputs[place].flat[element])
    steps = [sign * size for size in (x / 16, 2 * x, typical, 1) for sign in (-1, 1)]
    if not subject.moved(place, element, [x + step for step in steps]).any():
        return _Finding.NOT_FINITE
    return None if is_finite else _Finding.SPOILED


def _median_size(sizes: Array) -> float:
    usable = sizes[np.isfinite(sizes) & (sizes != 0)]
    return float(np.sort(usable)[(usable.size - 1) // 2]) if usable.size else 0.0


def _elements(
    subject: _Subject, place: int, claimed: Array, rng: np.random.Generator
) -> dict[int, _Element]:
    x, found, wrong = subject.inputs[place].ravel(), {}, 0
    typical, median = _median_size(np.abs(x)), _median_size(np.sqrt(np.mean(claimed**2, axis=1)))
    for element in np.flatnonzero(np.isfinite(x)).tolist():
        if finding := _beside_non_finite(subject, place, element, claimed[element], typical):
            found[element] = _Element(finding)
            continue
        fits = differences.fits(subject.probe(place, element), x[element], typical, rng)
        verdict = _judge(fits, claimed[element], median)
        if verdict.finding in (_Finding.RIGHT, _Finding.UNRESOLVED) and not verdict.is_resolved:
            verdict = _closer(subject, place, element, verdict, typical, rng)
        found[element] = verdict
        wrong += verdict.finding is _Finding.WRONG
        if wrong == _ENOUGH_WRONG:
            break
    return _settled(found)


def _settled(found: dict[int, _Element]) -> dict[int, _Element]:
    """Agreement counts only if it is close beside the element's own gradient."""
    sizes = [e.size if e.is_resolved else 0 for e in found.values()]
    usual = rms(np.array(sizes)) if sizes else 0

    def settle(element: _Element) -> _Element:
        if element.finding is not _Finding.RIGHT or element.is_resolved:
            return element
        is_small = element.margin < _RESOLVED * usual
        return _Element(_Finding.SMALL if is_small else _Finding.UNRESOLVED)

    return {number: settle(element) for number, element in found.items()}


def _complaint(where: str, claimed: Array, fit: Fit) -> str:
    worst = int(np.argmax(np.abs(claimed - fit.slope)))
    hint = "" if claimed.any() else "; it is missing, or cut off"
    return (
        f"{where}: the gradient is {claimed[worst]:.6g}, but the slope is {fit.slope[worst]:.6g} "
        f"within {fit.uncertainty:.1g}{hint}"
    )


def _doubt(place: int, counts: Counter[_Finding]) -> str | None:
    if counts[_Finding.SPOILED]:
        return (
            f"the gradient of input {place} is not finite in {counts[_Finding.SPOILED]} of its "
            "elements, and nor are some results; choose inputs with finite results"
        )
    tried = counts.total() - counts[_Finding.NOT_FINITE]
    if counts[_Finding.RIGHT] and counts[_Finding.UNRESOLVED] <= _MOST_UNRESOLVED * tried:
        return None
    return (
        f"differences resolve {counts[_Finding.RIGHT]} of the {counts.total()} finite elements of "
        f"input {place}: the function is flat, noisy, kinked or not finite there"
    )


def _check(subject: _Subject, rng: np.random.Generator) -> Result:
    if not subject.is_repeatable():
        return not_run("the function gives other values each time; fix its seed and stream")
    problems, doubts = [], []
    everything: list[_Element] = []
    for place, (x, claimed) in enumerate(zip(subject.inputs, subject.claimed(), strict=True)):
        if x.dtype != FLOAT32 or not x.size:
            continue
        found = _elements(subject, place, claimed, rng)
        everything += found.values()
        doubts.append(_doubt(place, Counter(element.finding for element in found.values())))
        for number, element in found.items():
            if element.finding is _Finding.WRONG and element.fit and element.claimed is not None:
                index = list(map(int, np.unravel_index(number, x.shape)))
                problems.append(
                    _complaint(f"input {place} at {index}", element.claimed, element.fit)
                )
    if problems:
        return judged(len(everything), "elements tried", problems=problems)
    if not everything or any(doubts):
        return not_run(next(filter(None, doubts), "no input has a float32 element"))
    return _passed(everything)


def _passed(elements: list[_Element]) -> Result:
    counts = Counter(element.finding for element in elements)
    loosest = max(e.margin / e.size for e in elements if e.finding is _Finding.RIGHT)
    what = f"elements agree to {loosest:.2%}"
    for finding in (_Finding.KINK, _Finding.SMALL, _Finding.NOT_FINITE, _Finding.UNRESOLVED):
        what += f"; {counts[finding]:,} {finding.value} left out" * bool(counts[finding])
    return judged(counts[_Finding.RIGHT], what)
