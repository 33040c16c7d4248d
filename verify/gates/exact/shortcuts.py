"""Gates that the ways in which `exact()` saves time change no result."""

from collections.abc import Callable, Iterator
from random import Random
from typing import TYPE_CHECKING, Any, TypeAlias
from unittest import mock

from samebits import verify
from samebits.verify.common.digests import digest
from samebits.verify.common.result import Result, judged
from samebits.verify.gates.goldens.builtin import TORCH
from samebits.verify.gates.registry import Run, gate

if TYPE_CHECKING:
    from torch import Tensor

    from samebits.verify.gates.exact.overloads import SampleCall

_Values: TypeAlias = Callable[..., "Tensor"]  # From a source of randomness and sizes.


def _outcome(program: Callable[[], object], takes_shortcuts: bool) -> tuple[str, list[object]]:
    """The digest of its results, and the ops that reached the bridge."""
    import torch

    from samebits.verify.pytorch.bridge.routing import Bridge
    from samebits.verify.pytorch.bridge.shortcuts import conditions

    ops, handle = [], Bridge.__call__

    def counted(bridge: Bridge, *call: Any) -> Any:
        ops.append(call[1])
        return handle(bridge, *call)

    # An untried series takes no shortcuts, and this gate is how it gets tried.
    tried = mock.patch.object(conditions, "IS_TRIED", takes_shortcuts)
    with tried, mock.patch.object(Bridge, "__call__", counted), verify.exact():
        torch.manual_seed(0)
        results = program()
    return digest(results), ops


@gate(
    "exact.shortcuts",
    "A whole recurrent layer, cell or step of Adam gives the bits of its ops run one by one, "
    "also with shared weights and gradients of gradients.",
    needs=(TORCH,),
)
def shortcuts(run: Run) -> Result:
    from samebits.verify.gates.exact.shortcut_cases import programs

    problems, cases = [], list(programs(run.random(), run.size(2, 40)))
    for name, program in cases:
        (ours, ops), (wanted, all_ops) = _outcome(program, True), _outcome(program, False)
        if ours != wanted:
            problems.append(f"{name}: the bits differ")
        elif ops == all_ops:
            problems.append(f"{name}: the shortcut was not taken")
    return judged(len(cases), "programs", problems=problems)


def _resized(source: Random, x: "Tensor", sizes: dict[int, int], values: _Values) -> "Tensor":
    """A tensor with other sizes and values, whose axes may be permuted, strided or expanded."""
    import torch

    shape = [sizes.get(n, n) for n in x.shape]
    order, step = list(range(x.dim())), source.choice([1, 1, 1, 2])
    if source.random() < 0.4:
        source.shuffle(order)
    if not x.is_floating_point() or not x.dim() or not x.numel():
        return torch.ones(shape, dtype=x.dtype)
    wide = [shape[axis] * (step if place == x.dim() - 1 else 1) for place, axis in enumerate(order)]
    y = values(source, *wide).to(x.dtype)[..., ::step].permute(*map(order.index, range(x.dim())))
    return y.narrow(source.randrange(x.dim()), 0, 1).expand(shape) if source.random() < 0.1 else y


def _variants(
    run: Run, count: int, accepts: Callable[[Any], object], values: _Values
) -> Iterator["SampleCall"]:
    """The samples' calls of the accepted overloads, with other sizes and layouts."""
    import torch

    from samebits.verify.gates.exact import overloads

    source = run.random()
    for op, calls in overloads.calls().items():
        for call in source.choices(calls, k=count) if calls and accepts(op) else ():
            tensors = {name: x for name, x in call.named.items() if torch.is_tensor(x)}
            sizes = {n: source.randint(1, 12) for x in tensors.values() for n in x.shape if n > 1}
            named = {name: _resized(source, x, sizes, values) for name, x in tensors.items()}
            if "normalized_shape" in call.named:
                named["normalized_shape"] = [
                    sizes.get(n, n) for n in call.named["normalized_shape"]
                ]
            yield call._replace(named=call.named | named)


@gate(
    "exact.repeats",
    "An op that is repeated from its kept kernel calls gives the results of its mapping.",
    needs=(TORCH,),
)
def repeats_agree(run: Run) -> Result:
    from samebits.verify.gates.exact.shortcut_cases import values
    from samebits.verify.pytorch.bridge import repeats, routing

    problems, count = [], 0
    calls = list(_variants(run, run.size(3, 60), lambda op: routing.route(op).repeats, values))
    with verify.exact():
        for call in calls:
            with mock.patch.object(repeats.Repeats, "run", lambda *_: None):
                wanted = _results(call)
            count += isinstance(wanted, tuple)
            if any(_results(call) != wanted for _ in range(3)):
                problems.append(f"{call.op} differs, on {_layouts(call)}")
    return judged(count, "calls", problems=problems)


def _results(call: "SampleCall") -> object:
    """Their digest and strides, or the message of the call's error."""
    import torch

    try:
        results = call.run()
    except RuntimeError as error:
        return str(error)
    return digest(results), [y.stride() for y in results if torch.is_tensor(y)]


def _layouts(call: "SampleCall") -> str:
    tensors = [x for x in call.named.values() if hasattr(x, "stride")]
    return ", ".join(f"{tuple(x.shape)} with strides {x.stride()}" for x in tensors)


@gate(
    "exact.layouts",
    "A dry run on small tensors finds the dtypes, shapes and strides that a full one does.",
    needs=(TORCH,),
)
def layouts_agree(run: Run) -> Result:
    import torch

    from samebits.verify.gates.exact import layout_cases
    from samebits.verify.pytorch.bridge import dry_run, routing, small_dry_run
    from samebits.verify.pytorch.dispatch.schemas import as_call
    from samebits.verify.pytorch.internals import without_modes

    def quick_layouts(op: Any) -> Any:
        # These have layouts of their own because stock PyTorch mishandles some values.
        is_unsafe = routing.mapped_op(op) and routing.family(op) in ("distributions", "linalg")
        return not is_unsafe and (mapped := routing.mapped_op(op)) and mapped.quick_layouts

    problems, count = [], 0
    calls = list(
        _variants(run, run.size(8, 200), quick_layouts, lambda _, *shape: torch.ones(shape))
    )
    source = run.random()
    for _ in range(run.size(100, 3000)):
        calls += *layout_cases.convolutions(source), *layout_cases.grouped_attention(source)
    # The block sets PyTorch's backends as users' dry runs find them.
    with mock.patch.object(small_dry_run, "LEAST_ELEMENTS", 0), verify.exact(), without_modes():
        for call in calls:
            arguments = as_call(call.op, call.named)
            if (found := quick_layouts(call.op)(call.op, *arguments)) is None:
                continue
            count += 1
            try:
                wanted: object = dry_run.result_layouts(call.op, *arguments)
            except (RuntimeError, IndexError) as error:
                wanted = error
            if found != wanted:
                problems.append(f"{call.op}, on {_layouts(call)}: {found}, and not {wanted}")
    return judged(count, "calls", problems=problems)
