"""Which trials a check runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random

from samebits.verify.kernels.domain import Domain
from samebits.verify.kernels.frameworks import STRIDED
from samebits.verify.kernels.signature import Signature
from samebits.verify.kernels.subject import Trial

# Both sides of each tile's edge, primes, and long rows.
EDGES = (
    *(1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 97, 127, 128, 129, 192),
    *(255, 256, 257, 384, 511, 512, 513, 769, 1021, 1024, 1025, 2049, 4096, 4097, 8193, 16411),
    *(32771, 65537, 131101),
)
_SMALL, _MEDIUM = (1, 2, 2, 3, 3, 5, 6, 9), (4, 11, 16, 24, 35, 64, 70, 130, 200, 300)
_FOR_EACH_KIND = (*[_SMALL] * 2, *[_MEDIUM[:5], _SMALL, _MEDIUM] * 2, (513, 1030), (2100, 4200))
_SHARES = (0, 0.6, 0.6, 1)  # Of the optional arguments, in one trial.
_MEDIUM_TRIALS, _THOROUGH_ROUNDS, _THOROUGH_BUDGET = 16, 6, 5


class Planner:
    def __init__(self, domain: Domain, signature: Signature, seed: int, is_thorough: bool) -> None:
        self._domain, self._subject, self._signature = domain, domain.subject, signature
        self._random, self._is_thorough = Random(seed), is_thorough
        self._budget = self._subject.budget * (_THOROUGH_BUDGET if is_thorough else 1)

    def trials(self) -> Iterator[Trial]:
        for _ in range(_THOROUGH_ROUNDS if self._is_thorough else 1):
            yield from self._of_each_kind()
            yield from self._at_each_edge()
            yield from self.medium(_MEDIUM_TRIALS)
            yield from self._large()

    def _allowed(self, *kinds: str) -> list[str]:
        return [kind for kind in dict.fromkeys(kinds) if kind in self._domain.kinds]

    def _of_each_kind(self) -> Iterator[Trial]:
        """Short rows have the tightest bounds, and longer ones have tiles."""
        for kind in self._domain.kinds:
            for number, lengths in enumerate(_FOR_EACH_KIND):
                wanted = {self._subject.sizes[-1]: self._random.choice(lengths)}
                trial = self._affordable(kind, wanted) or self._trial(kind, self._sizes({}, _SMALL))
                yield replace(trial, check="again") if number == 2 else trial

    def _at_each_edge(self) -> Iterator[Trial]:
        subject = self._subject
        for name in subject.sizes:
            for length in sorted({self._domain.nearest(name, n) for n in EDGES}):
                kinds = ["normal", subject.sharpest]
                if name == subject.sizes[-1]:
                    kinds.append(self._random.choice(self._domain.kinds))
                    kinds += [subject.sparsest, "masks"] * (length > 100)
                tried = (self._affordable(kind, {name: length}) for kind in self._allowed(*kinds))
                yield from filter(None, tried)

    def medium(self, count: int) -> Iterator[Trial]:
        """Several tiles along every axis at once."""
        kinds = self._allowed("normal", self._subject.sharpest)
        for number in range(count):
            sizes = {name: self._random.choice(_MEDIUM) for name in self._subject.sizes}
            while not (trial := self._affordable(kinds[number % len(kinds)], sizes)):
                name = self._random.choice(list(sizes))
                sizes[name] = sizes[name] * 2 // 3
            yield trial

    def _large(self) -> Iterator[Trial]:
        """Plain and contiguous, as fast paths like them."""
        subject = self._subject
        for wanted in subject.large:
            for number, kind in enumerate(
                self._allowed("normal", subject.sharpest, subject.sparsest)
            ):
                given = self._given(share=1 - number % 2)
                trial = self._trial(kind, self._sizes(wanted, (1,)))
                yield replace(trial, rank=self._domain.ranks[0], given=given, layout="contiguous")

    def _sizes(self, wanted: Mapping[str, int], choices: Sequence[int]) -> dict[str, int]:
        lengths = {name: self._random.choice(choices) for name in ("batch", *self._subject.sizes)}
        lengths["batch"] = min(lengths["batch"], 3 if len(choices) > 1 else 1)
        return {name: self._domain.nearest(name, n) for name, n in (lengths | {**wanted}).items()}

    def _affordable(self, kind: str, wanted: Mapping[str, int]) -> Trial | None:
        """The other sizes are small. None if the wanted ones cost too much even so."""
        cost = self._subject.cost
        budget = max(self._budget, 16 * cost(self._sizes({}, (1,))))
        for choices in (_SMALL, _SMALL[:3], (2,), (1,)):
            if cost(sizes := self._sizes(wanted, choices)) <= budget:
                return self._trial(kind, sizes, wanted)
        return None

    def _trial(
        self, kind: str, sizes: dict[str, int], wanted: Mapping[str, int] | None = None
    ) -> Trial:
        random, strided = self._random, [*STRIDED] * (not self._domain.is_contiguous)
        layout, given = (
            random.choice(["contiguous"] * 8 + strided),
            self._given(random.choice(_SHARES)),
        )
        return Trial(kind, sizes, self._rank(wanted or {}), random.getrandbits(31), given, layout)

    def _rank(self, wanted: Mapping[str, int]) -> int:
        """One that has the wanted sizes; seldom a high one, which multiplies the cost."""
        ranks = self._domain.ranks
        needs_rows = any(name != self._subject.sizes[-1] for name in wanted)
        usable = [rank for rank in ranks if rank > 1 or not needs_rows] or ranks
        is_long = max(wanted.values(), default=0) > 2000
        return self._random.choices(
            usable, [(1, 2, 5, 2, 1)[r] * (0.1 if is_long and r > 2 else 1) for r in usable]
        )[0]

    def _given(self, share: float) -> tuple[str, ...]:
        together = self._subject.together
        given = [
            *self._signature.always,
            *(n for n in self._signature.optional if self._random.random() < share),
        ]
        if set(together) & set(given):
            is_named = set(together) <= {*self._signature.always, *self._signature.optional}
            given = [name for name in given if name not in together] + [*together] * is_named
        return tuple(given)
