"""An op of the user's own. Its conditioning is measured, by nudging the definition's inputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mpmath
import numpy as np

from samebits.reference.native.memory import Array
from samebits.verify.kernels.bounded import ANYTHING, FUNCTION, Bounded, precision, size
from samebits.verify.kernels.inputs import ORDINARY
from samebits.verify.kernels.subject import REQUIRED, Arguments, Drawing, Subject

_PROBES, _NUDGE, _STEP = 6, 2.0**-30, 2.0**-20
_MPMATH_BITS, _DIFFERENCED = 113, 12


@dataclass(frozen=True)
class Definition:
    """`function` computes the op from float64 arrays, or with `mpmath` from arrays of its numbers.

    `shapes` names the axes of each argument, as in ["rows columns", "columns"]. The last axis of
    the first gets the long rows. With `positive`, every input is.
    """

    function: Callable[..., Any]
    shapes: Sequence[str] = ("rows columns",)
    mpmath: bool = False
    positive: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Definition: function must be callable, got {self.function!r}")
        is_list = isinstance(self.shapes, list | tuple) and all(type(s) is str for s in self.shapes)
        if not is_list or not self.shapes or not self.shapes[0].split():
            raise TypeError(
                f'Definition: shapes must be a list like ["m k", "k n"], got {self.shapes!r}'
            )


def name_of(function: Any, otherwise: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else otherwise


def _one_array(result: Any) -> Array:
    if isinstance(result, tuple):
        raise TypeError("it must return one array, not a tuple")
    return np.array(result, np.float64)


class _Oracle:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    def _evaluate(self, arrays: Sequence[Array]) -> Array:
        function = self._definition.function
        try:
            if not self._definition.mpmath:
                return _one_array(function(*(np.array(x) for x in arrays)))
            with mpmath.workprec(_MPMATH_BITS):
                exact = function(
                    *(np.asarray(np.frompyfunc(mpmath.mpf, 1, 1)(x), object) for x in arrays)
                )
                return _one_array(exact)
        except Exception as error:
            shapes = " and ".join(str(list(x.shape)) for x in arrays)
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(
                f"check_kernel: on shapes {shapes} the definition raised {cause}"
            ) from error

    def _own_noise(self, arrays: Sequence[Array]) -> Array:
        """How far the definition's own formula strays in float32. Overflow is no excuse."""
        if self._definition.mpmath:
            return np.zeros(())
        narrow = [x.astype(np.float32) for x in arrays]
        return size(self._evaluate(narrow) - self._evaluate([x.astype(np.float64) for x in narrow]))

    def _measured(self, arrays: Sequence[Array]) -> tuple[Array, Array, Array]:
        """The value, its change for a relative change in the inputs, and the formula's noise."""
        y, rng = self._evaluate(arrays), np.random.default_rng(0)
        swing, noise = np.zeros(y.shape), self._own_noise(arrays)
        for _ in range(_PROBES):
            nudges = [x * rng.standard_normal(x.shape) for x in arrays]
            moved = self._evaluate(
                [x + _NUDGE * nudge for x, nudge in zip(arrays, nudges, strict=True)]
            )
            swing = np.maximum(swing, size(moved - y) / _NUDGE)
            beside = [x + _STEP * nudge for x, nudge in zip(arrays, nudges, strict=True)]
            noise = np.maximum(noise, self._own_noise(beside))
        return y, swing, noise

    def value(self, **arguments: Array) -> Bounded:
        """The sizes of n terms add up to at most sqrt(n) times their root sum of squares."""
        arrays = list(arguments.values())
        y, swing, noise = self._measured(arrays)
        n, declared = self._terms(arrays, y), precision()
        scale = size(y) + 2 * math.sqrt(n) * swing
        relative = (n + FUNCTION) * declared.unit + 2 * declared.factor_unit
        error = relative * scale + 2 * declared.stored_unit * (size(y) + swing) + 4 * noise
        is_undefined = ~np.isfinite(y) & all(np.isfinite(x).all() for x in arrays)
        return Bounded(y, np.where(is_undefined, ANYTHING, error + declared.floor))

    def gradient(self, g: Array, **arguments: Array) -> dict[str, Bounded]:
        """By central differences. The gap between the one-sided ones covers curvature and kinks."""
        arrays = list(arguments.values())
        (y, swing, _), found = self._measured(arrays), {}
        unit = (
            self._terms(arrays, y) + 2 * FUNCTION
        ) * precision().unit + 4 * precision().stored_unit
        for place, (name, x) in enumerate(arguments.items()):
            cancelled = np.max(size(g) * (size(y) + swing)) / max(np.abs(x).mean(), 2.0**-126)
            slopes, errors = np.zeros(x.shape), np.full(x.shape, ANYTHING)
            for index in _some_elements(x.shape):
                up, down = (g * self._slope(arrays, place, index, side, y) for side in (1, -1))
                slopes[index], bend = np.sum(up + down) / 2, np.sum(size(up - down))
                errors[index] = unit * (np.sum(size(up)) + cancelled + bend / _STEP) + bend
            found[name] = Bounded(slopes, errors)
        return found

    def _terms(self, arrays: Sequence[Array], y: Array) -> int:
        """The most that one sum in the op is likely to have."""
        if self._is_elementwise:
            return 1
        return max(max(*x.shape, x.size // max(y.size, 1), 1) for x in arrays)

    @cached_property
    def _is_elementwise(self) -> bool:
        """Whether new values in one element leave every other result as it was."""
        shapes = {tuple(shape.split()) for shape in self._definition.shapes}
        shape, rng = (5,) * len(min(shapes)), np.random.default_rng(0)
        if len(shapes) > 1:
            return False
        arrays = [rng.random(shape) + 0.5 for _ in self._definition.shapes]
        middle = np.arange(math.prod(shape)).reshape(shape) == math.prod(shape) // 2
        y, moved = self._evaluate(arrays), self._evaluate([x + 2 * middle for x in arrays])
        return y.shape == shape and not (y != moved)[~middle].any()

    def _slope(self, arrays: list[Array], place: int, index: Any, side: int, y: Array) -> Array:
        moved, step = arrays[place].copy(), side * _STEP * max(abs(arrays[place][index]), 2.0**-6)
        moved[index] += step
        return np.asarray(
            (self._evaluate([*arrays[:place], moved, *arrays[place + 1 :]]) - y) / step
        )


def _some_elements(shape: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    """The first, the last and a few between: each costs two calls of the definition."""
    count = math.prod(shape)
    chosen = {0, count - 1, *np.random.default_rng(count).integers(0, count, _DIFFERENCED)}
    return (np.unravel_index(place, shape) for place in sorted(chosen))


def subject_of(definition: Definition) -> Subject:
    axes = {f"x{place}": shape.split() for place, shape in enumerate(definition.shapes)}
    longest = axes["x0"][-1]
    sizes = [
        *dict.fromkeys(name for names in axes.values() for name in names if name != longest),
        longest,
    ]

    def draw(drawing: Drawing) -> Arguments:
        odd_one = drawing.random("which").choice(list(axes))
        kinds = {n: None if n == odd_one or drawing.kind == "integers" else "normal" for n in axes}
        drawn = {n: drawing.floats(tuple(map(drawing.size, axes[n])), kinds[n]) for n in axes}
        return {n: np.abs(x) + (x == 0) for n, x in drawn.items()} if definition.positive else drawn

    oracle = _Oracle(definition)
    return Subject(
        name_of(definition.function, "definition"),
        dict.fromkeys(axes, REQUIRED),
        len(axes),
        sizes,
        draw,
        oracle.value,
        oracle.gradient,
        kinds=ORDINARY if definition.mpmath else (*ORDINARY, "NaN"),
        ranks=(min(len(axes["x0"]), 4),),
        budget=150 if definition.mpmath else 30_000,
        cost=lambda lengths: math.prod(lengths[name] for name in sizes),
        is_users_own=True,
    )
