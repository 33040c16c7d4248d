"""The inputs that a kernel says it takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from samebits.reference.ops.rules import flag, integer, integers
from samebits.verify.kernels.inputs import NOT_FINITE
from samebits.verify.kernels.subject import Subject

BySize: TypeAlias = int | Mapping[str, int] | None
_LIMITS = ("multiple_of", "min_size", "max_size")
_COUNTED_OUT = ("batch", "heads")  # One number for every size does not mean these.


def _by_size(label: str, value: BySize, subject: Subject) -> dict[str, int]:
    names = ("batch", *subject.sizes)
    if not isinstance(value, Mapping):
        value = {} if value is None else {n: value for n in names if n not in _COUNTED_OUT}
    if unknown := [name for name in value if name not in names]:
        raise ValueError(
            f"{label}: {subject.name} has the sizes {', '.join(names)}; got {unknown[0]!r}"
        )
    numbers = {name: integer(label, number) for name, number in value.items()}
    if min(numbers.values(), default=1) < 1:
        raise ValueError(f"{label} must be at least 1")
    return numbers


@dataclass(frozen=True)
class Domain:
    subject: Subject
    ranks: Sequence[int]
    multiples: Mapping[str, int]
    least: Mapping[str, int]
    most: Mapping[str, int]
    is_contiguous: bool
    broadcasts: bool
    kinds: Sequence[str]

    @classmethod
    def declared(cls, subject: Subject, **declared: Any) -> "Domain":
        possible = sorted([*subject.ranks, *subject.other_ranks])
        ranks = (
            subject.ranks if declared["ranks"] is None else integers("each rank", declared["ranks"])
        )
        if not ranks or not set(ranks) <= set(possible):
            raise ValueError(f"the ranks of {subject.name} are some of {possible}, got {ranks}")
        dropped = (
            [declared["leave_out"]]
            if isinstance(declared["leave_out"], str)
            else list(declared["leave_out"])
        )
        if unknown := [kind for kind in dropped if kind not in subject.kinds[1:]]:
            raise ValueError(
                f"leave_out takes some of {list(subject.kinds[1:])}, got {unknown[0]!r}"
            )
        dropped += NOT_FINITE * flag("finite", declared["finite"])
        multiples, least, most = (_by_size(name, declared[name], subject) for name in _LIMITS)
        contiguous, broadcast = (flag(name, declared[name]) for name in ("contiguous", "broadcast"))
        kinds = [kind for kind in subject.kinds if kind not in dropped]
        domain = cls(
            subject, sorted(set(ranks)), multiples, least, most, contiguous, broadcast, kinds
        )
        for name in domain.most:
            if domain.nearest(name, 1) < max(domain.least.get(name, 1), 1):
                raise ValueError(f"no length of {name} meets multiple_of, min_size and max_size")
        return domain

    def nearest(self, name: str, length: int) -> int:
        """The next allowed length, or the largest."""
        step = self.multiples.get(name, 1)
        above = -(-max(length, self.least.get(name, 1)) // step) * step
        return min(above, self.most.get(name, above) // step * step)

    def left_out(self) -> Iterator[str]:
        subject = self.subject
        if ranks := [rank for rank in subject.ranks if rank not in self.ranks]:
            yield f"ranks {', '.join(map(str, ranks))}"
        for words, limits in (
            ("not a multiple of", self.multiples),
            ("below", self.least),
            ("above", self.most),
        ):
            yield from (f"{name} {words} {number}" for name, number in limits.items())
        if self.is_contiguous:
            yield "strided views"
        if subject.can_broadcast and not self.broadcasts:
            yield "grouped heads" if "heads" in subject.sizes else "broadcasting"
        if kinds := [kind for kind in subject.kinds if kind not in self.kinds]:
            yield f"inputs of kind {', '.join(kinds)}"
