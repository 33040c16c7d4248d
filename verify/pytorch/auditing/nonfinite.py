"""Where NaN and infinities come from. Memory that holds one is marked with its origin."""

import enum
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from samebits.verify.pytorch.auditing.calls import Named, family, unread, written
from samebits.verify.pytorch.auditing.sites import Site
from samebits.verify.pytorch.auditing.sorting import FLOATS
from samebits.verify.pytorch.auditing.tiles import Tensor
from samebits.verify.pytorch.interception import Overload
from samebits.verify.pytorch.roles import roles
from samebits.verify.pytorch.schemas import tensors_in

Kinds = frozenset[str]
NAN, _FINITE = frozenset(["NaN"]), frozenset[str]()
_ANY = frozenset(["NaN", "inf", "-inf"])
_OPERANDS = ("value", "fill_value", "s", "other", "self", "scalar")  # Not limits or a norm's order.

# These backward formulas divide by a result that may be 0, mask that, and then multiply.
_MASKING = ("LinalgVectorNormBackward0", "NormBackward0", "NormBackward1", "StdBackward0")


class Cause(enum.Enum):
    MADE = "made"
    OUTSIDE = "outside"
    UNINITIALISED = "uninitialised"
    MASK = "mask"


class Origin(NamedTuple):
    cause: Cause
    kinds: Kinds
    site: Site | None  # The op that made it, or that first read it.

    def __str__(self) -> str:
        what = " and ".join(sorted(self.kinds))
        return {
            Cause.MADE: f"{what} made by {self.site}",
            Cause.OUTSIDE: f"{what} from outside, first read by {self.site}",
            Cause.UNINITIALISED: f"{what} in uninitialised memory, first read by {self.site}",
            Cause.MASK: f"the {what} of a mask, first seen in {self.site}",
        }[self.cause]


class Event(NamedTuple):
    """A result of arithmetic that was not finite."""

    origin: Origin
    source: Origin | None = None  # The infinity that it was made from.

    def __str__(self) -> str:
        if self.origin.cause is not Cause.MADE:
            return str(self.origin)
        return f"{self.origin}, from {self.source or 'finite inputs'}"


def _ends(tensor: Tensor) -> list[float]:
    """The least and greatest elements: one pass, and no copy. A NaN is both."""
    if not (tensor.dtype in FLOATS or tensor.dtype == torch.float64) or not tensor.numel():
        return []
    return [end.item() for end in torch.aminmax(tensor.detach())]


def _kinds(values: Sequence[float]) -> Kinds:
    return frozenset(["NaN" if math.isnan(x) else str(x) for x in values if not math.isfinite(x)])


class Tracker:
    def __init__(self) -> None:
        self._marks: weakref.WeakKeyDictionary[Any, Origin] = weakref.WeakKeyDictionary()
        self.events: dict[tuple[Cause, bool], Event] = {}  # The first NaN and infinity of a cause.
        self.mask: Origin | None = None

    def before(self, op: Overload, named: Named) -> dict[int, list[float]]:
        """The ends of the inputs that the op is about to change."""
        if not (changed := {tensor.untyped_storage() for tensor in written(op, named)}):
            return {}
        return {id(t): _ends(t) for t in _inputs(op, named) if t.untyped_storage() in changed}

    def after(
        self,
        op: Overload,
        named: Named,
        returned: Any,
        earlier: dict[int, list[float]],
        computes: bool,
        site: Callable[[], Site],
    ) -> None:
        if scratch := roles(op).scratch:
            returned = [y for position, y in enumerate(returned) if position not in scratch]
        results = {id(t): t for t in (*tensors_in(returned), *written(op, named))}.values()
        if roles(op).allocates:
            for tensor in results:
                self._marks.setdefault(
                    tensor.untyped_storage(), Origin(Cause.UNINITIALISED, _ANY, None)
                )
            return
        found = [(tensor, _kinds(_ends(tensor))) for tensor in results]
        if kinds := _FINITE.union(*[own for _, own in found]):
            inputs = [(t, earlier.get(id(t)) or _ends(t)) for t in _inputs(op, named)]
            event = self._explain(kinds, inputs, named, site())
            self._note(event, computes and not _is_masked_next(op))
        for tensor, own in found:
            storage = tensor.untyped_storage()
            if own:
                self._marks[storage] = event.origin._replace(kinds=own)
            elif tensor.nbytes >= storage.nbytes():
                self._marks.pop(storage, None)

    def _note(self, event: Event, computes: bool) -> None:
        """Until arithmetic meets it, what is only moved about may yet be dropped."""
        if event.origin.cause is Cause.MASK:
            self.mask = self.mask or event.origin
        elif computes:
            self.events.setdefault((event.origin.cause, NAN <= event.origin.kinds), event)

    def _origin(self, tensor: Tensor, kinds: Kinds, site: Site) -> Origin:
        mark = self._marks.get(tensor.untyped_storage())
        if mark and (kinds <= mark.kinds or NAN <= mark.kinds):
            return Origin(mark.cause, kinds, mark.site or site)
        return Origin(Cause.MASK if kinds == {"-inf"} else Cause.OUTSIDE, kinds, site)

    def _explain(
        self, kinds: Kinds, inputs: list[tuple[Tensor, list[float]]], named: Named, site: Site
    ) -> Event:
        sources = [self._origin(t, _kinds(ends), site) for t, ends in inputs if _kinds(ends)]
        if given := _kinds([x for name in _OPERANDS if isinstance(x := named.get(name), float)]):
            sources.append(Origin(Cause.OUTSIDE if NAN <= given else Cause.MASK, given, site))
        if kinds == {"-inf"} and any(e and e[0] == torch.finfo(t.dtype).min for t, e in inputs):
            sources.append(Origin(Cause.MASK, kinds, site))  # The most negative number overflowed.
        sources.sort(key=lambda source: (not NAN <= source.kinds, source.cause is Cause.MASK))
        if not sources:
            return Event(Origin(Cause.MADE, kinds, site))
        first, held = sources[0], _FINITE.union(*[source.kinds for source in sources])
        if first.cause is Cause.MASK:
            is_new = not kinds <= held
        else:
            is_new = NAN <= kinds - held and first.cause is not Cause.UNINITIALISED
        return Event(Origin(Cause.MADE, kinds, site), first) if is_new else Event(first)


def _inputs(op: Overload, named: Named) -> list[Tensor]:
    skipped = unread(op)
    return [*tensors_in([value for name, value in named.items() if name not in skipped])]


def _is_masked_next(op: Overload) -> bool:
    """What outlives the mask is still marked, and is reported at the product that follows."""
    node = torch._C._current_autograd_node()
    return node is not None and family(op) == "div" and node.name() in _MASKING
