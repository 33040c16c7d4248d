"""From a failing trial to a small one, and to the sizes at which the fault appears."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from samebits.verify.kernels.calling import Kernel
from samebits.verify.kernels.faults import Fault
from samebits.verify.kernels.running import Runner, Seen
from samebits.verify.kernels.subject import Trial

_SEEDS = 3  # A fault that hangs on the values may need another draw at another size.
_TILES = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_PATIENCE_SECONDS = 20  # With a slow kernel, a larger example beats a long wait.


class Shrinker:
    def __init__(self, kernel: Kernel, trial: Trial, fault: Fault) -> None:
        self._kernel, self._domain = kernel, kernel.domain
        self.trial, self.fault = trial, fault
        self._deadline = time.monotonic() + _PATIENCE_SECONDS

    def _fails(self, trial: Trial) -> tuple[Trial, Fault] | None:
        for seed in range(trial.seed, trial.seed + _SEEDS):
            try:
                Runner(self._kernel, Seen()).run(replace(trial, seed=seed))
            except Fault as fault:
                if fault.category == self.fault.category:
                    return replace(trial, seed=seed), fault
        return None

    def _adopts(self, trial: Trial) -> bool:
        if (
            trial == self.trial
            or time.monotonic() > self._deadline
            or not (found := self._fails(trial))
        ):
            return False
        self.trial, self.fault = found
        return True

    def _resized(self, name: str, length: int) -> Trial:
        return replace(
            self.trial, sizes={**self.trial.sizes, name: self._domain.nearest(name, length)}
        )

    def shrink(self) -> None:
        self._adopts(replace(self.trial, layout="contiguous"))
        self._adopts(replace(self.trial, kind="normal"))
        together = self._domain.subject.together
        for name in [name for name in self.trial.given if name in self._kernel.signature.optional]:
            dropped = together if name in together else [name]
            self._adopts(
                replace(self.trial, given=tuple(n for n in self.trial.given if n not in dropped))
            )
        for rank in self._domain.ranks:
            if 2 <= rank < self.trial.rank and self._adopts(replace(self.trial, rank=rank)):
                break
        for name in [*reversed(list(self.trial.sizes))] * 2:
            self._shorten(name)

    def _shorten(self, name: str) -> None:
        """The first that fails of a few lengths, and then the edge below it, by halving."""
        passing = 0
        for length in (1, 2, 3, *(tile + step for tile in _TILES[1:] for step in (0, 1))):
            if self._domain.nearest(name, length) >= self.trial.sizes[name] or self._adopts(
                self._resized(name, length)
            ):
                break
            passing = length
        while (middle := (passing + self.trial.sizes[name]) // 2) > passing:
            is_shorter = self._domain.nearest(name, middle) < self.trial.sizes[name]
            if not (is_shorter and self._adopts(self._resized(name, middle))):
                passing = middle

    def conditions(self, failed: Sequence[Trial]) -> Iterator[str]:
        """What the shrunk trial needs in order to fail. It must hold of all that `failed`."""
        for name in self._domain.subject.sizes:
            if self.trial.sizes[name] > 2 and time.monotonic() < self._deadline:
                yield from self._condition_on(name, [trial.sizes[name] for trial in failed])
        if all(trial.layout != "contiguous" for trial in (self.trial, *failed)):
            yield f"only on strided views ({self.trial.layout})"
        if given := [
            name
            for name in self.trial.given
            if name in self._kernel.signature.optional
            and all(name in trial.given for trial in failed)
        ]:
            yield f"only with {' and '.join(given)}"

    def _fails_at(self, name: str, *lengths: int) -> list[bool]:
        """With the other sizes as they are, or odd: a product of sizes may be what matters."""
        trials = [self._resized(name, length) for length in lengths]
        others = {n: self._domain.nearest(n, size | 1) for n, size in self.trial.sizes.items()}
        variants = [[t, replace(t, sizes=others | {name: t.sizes[name]})] for t in trials]
        return [any(self._fails(trial) for trial in pair) for pair in variants]

    def _condition_on(self, name: str, seen: list[int]) -> Iterator[str]:
        """An edge that is not a tile's is more likely the luck of the values."""
        length = self.trial.sizes[name]
        if length == self._domain.nearest(name, 1):
            return
        edge = min(length, *seen) // 16 * 16 - (min(length, *seen) % 16 == 0)
        is_edge = edge > 8 and length - edge < 16 and not any(self._fails_at(name, edge, edge // 2))
        above = next((tile for tile in _TILES if tile > length), 2 * (length - 1))
        if all(self._fails_at(name, length + 1, above, 2 * above)):
            yield from [f"only when {name} > {edge}"] * (is_edge and length == edge + 1)
        elif name not in self._domain.multiples:
            for tile in (tile for tile in _TILES if all(n % tile for n in (length, *seen))):
                start = -(-length // tile) * tile
                if not any(self._fails_at(name, start, start + tile, start + 2 * tile)):
                    if all(self._fails_at(name, start + 1, start + tile + tile // 2)):
                        long = f" > {edge} and" * (is_edge and edge > tile)
                        yield f"only when {name}{long} is not a multiple of {tile}"
                    return
