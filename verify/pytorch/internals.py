"""Every use that samebits makes of PyTorch's private API, under plain names.

Most names here are bound straight to PyTorch's own objects, so they cost nothing on the path of an
op. A release of PyTorch may drop any of them. This module then still imports, and `require` tells
the user everything that is missing, but only once they call a tool that needs some of it.
"""

import ctypes
import operator
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd.graph import Node

from samebits.verify.common import patching

MISSING: dict[str, str] = {}  # Each private name that this PyTorch lacks, and what needs it.
_EVERY_TOOL = "exact, record, audit"


def _unsupported() -> ImportError:
    listed = "".join(f"\n  {name} (needed by {users})" for name, users in MISSING.items())
    return ImportError(
        f"samebits does not support PyTorch {torch.__version__}, which lacks:{listed}\n"
        "Upgrade samebits, or install an earlier PyTorch."
    )


def require(tool: str) -> None:
    """Raise ImportError if "exact", "record" or "audit" cannot work on this PyTorch."""
    if any(tool in users.split(", ") for users in MISSING.values()):
        raise _unsupported()


class _StandIn:
    """Takes the place of a missing name. It can be subclassed, and raises when it is called."""

    def __new__(cls, *args: object, **kwargs: object) -> "_StandIn":
        raise _unsupported()


def _find(name: str, users: str = _EVERY_TOOL) -> Any:
    """The object with this name, which is written as `module:attribute`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        MISSING[name.replace(":", ".")] = users
        return _StandIn


def _op_attribute(name: str, users: str = _EVERY_TOOL) -> Callable[["OpOverload"], Any]:
    """A getter for an attribute that each overload has, though their class does not."""
    if not hasattr(torch.ops.aten.add.Tensor, name):
        MISSING[f"torch._ops.OpOverload.{name}"] = users
    return operator.attrgetter(name)


if TYPE_CHECKING:
    from torch._C import DispatchKey as DispatchKey
    from torch._ops import HigherOrderOperator as HigherOrderOperator
    from torch._ops import OpOverload as OpOverload
    from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
else:
    DispatchKey = _find("torch._C:DispatchKey")
    HigherOrderOperator = _find("torch._ops:HigherOrderOperator")
    OpOverload = _find("torch._ops:OpOverload")
    TorchDispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode")

_FRAMES = "torch._C._dynamo:eval_frame"
_SKIP: object = _find(f"{_FRAMES}._FrameAction.SKIP")
_frame_strategy: Callable[[object, object], object] = _find(f"{_FRAMES}._FrameExecStrategy")
_set_frame_strategy: Callable[[object, object], None] = _find(f"{_FRAMES}.set_code_exec_strategy")


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    """A mode whose handler Dynamo leaves alone.

    PyTorch's own wrapper for that would slow every op, and import Dynamo, which takes seconds.
    """

    def __init_subclass__(cls) -> None:
        if _StandIn not in (_SKIP, _frame_strategy, _set_frame_strategy):
            _set_frame_strategy(cls.__torch_dispatch__.__code__, _frame_strategy(_SKIP, _SKIP))


# Each thread's stack of dispatch modes.
_MODES = "torch.utils._python_dispatch"
push_mode: Callable[[TorchDispatchMode], None] = _find(f"{_MODES}:_push_mode")
pop_mode: Callable[[], object] = _find(f"{_MODES}:_pop_mode")
innermost_mode: Callable[[], object] = _find(f"{_MODES}:_get_current_dispatch_mode")
without_modes: Callable[[], AbstractContextManager[None]]
without_modes = _find(f"{_MODES}:_disable_current_modes", "exact, record")
without_dispatch: Callable[[], AbstractContextManager[None]]  # Quicker, and hides subclasses too.
without_dispatch = _find("torch._C:_DisableTorchDispatch", "exact")
mode_count: Callable[[], int] = _find("torch._C:_len_torch_dispatch_stack")
# PyTorch's own modes for fake tensors and for tracing have slots below that stack.
mode_in_slot: Callable[[object], object] = _find("torch._C:_get_dispatch_mode")
FAKE_SLOT: object = _find("torch._C:_TorchDispatchModeKey.FAKE")
TRACING_SLOT: object = _find("torch._C:_TorchDispatchModeKey.PROXY")

# The dispatcher keeps an op's kernels by key.
_KEY = "torch._C:DispatchKey"
CPU: DispatchKey = _find(f"{_KEY}.CPU", "exact, audit")
CUDA: DispatchKey = _find(f"{_KEY}.CUDA", "audit")
CONJUGATE: DispatchKey = _find(f"{_KEY}.Conjugate")
NEGATIVE: DispatchKey = _find(f"{_KEY}.Negative")
IMPLICIT_COMPOSITE: DispatchKey = _find(f"{_KEY}.CompositeImplicitAutograd", "exact, audit")
EXPLICIT_COMPOSITES: tuple[DispatchKey, ...] = (
    _find(f"{_KEY}.CompositeExplicitAutograd"),
    _find(f"{_KEY}.CompositeExplicitAutogradNonFunctional", "exact, audit"),
)
set_key_excluded: Callable[[DispatchKey, bool], AbstractContextManager[None]]
set_key_excluded = _find("torch._C:_SetExcludeDispatchKeyGuard")
is_dispatched: Callable[[str], bool] = _find("torch._C:_dispatch_has_kernel", "audit")
has_kernel: Callable[[str, DispatchKey], bool]
has_kernel = _find("torch._C:_dispatch_has_kernel_for_dispatch_key", "exact, audit")
every_op_name: Callable[[], list[str]] = _find("torch._C:_dispatch_get_all_op_names", "gates")
function_schema: Callable[[OpOverload], torch.FunctionSchema] = _op_attribute("_schema")
# `kernel_caller(op)(key, *args, **kwargs)` runs the op's kernel for that key.
kernel_caller: Callable[[OpOverload], Callable[..., Any]] = _op_attribute("_op_dk", "exact, audit")
_PYTHON_KERNELS: set[str] = _find("torch.library:_impls", "exact")
# While a dispatch mode handles an op, modes of `__torch_function__` may be switched off.
torch_function_enabled: Callable[[], AbstractContextManager[None]]
torch_function_enabled = _find("torch._C:_EnableTorchFunction", "exact")

# Autograd numbers each thread's nodes in the order in which they are made.
running_node: Callable[[], Node | None] = _find("torch._C:_current_autograd_node")
next_node_number: Callable[[], int] = _find("torch._C._autograd:_get_sequence_nr")
node_number: Callable[[Node], int] = operator.methodcaller("_sequence_nr")
_find("torch.autograd.graph:Node._sequence_nr")

# A zero tensor stands for zeros without storing them.
is_zero_tensor: Callable[[torch.Tensor], bool] = _find("torch:Tensor._is_zerotensor")
has_storage: Callable[[torch.Tensor], bool] = _find("torch._C:_has_storage")
# Unlike the public methods, these also take a sparse tensor that is not coalesced.
coo_indices: Callable[[torch.Tensor], torch.Tensor]
coo_indices = _find("torch:Tensor._indices")
coo_values: Callable[[torch.Tensor], torch.Tensor] = _find("torch:Tensor._values")

# The public setters of these flags either import the compiler, or can be forbidden by the user.
set_deterministic: Callable[..., None] = _find("torch._C:_set_deterministic_algorithms", "exact")
is_mkldnn_enabled: Callable[[], bool] = _find("torch._C:_get_mkldnn_enabled", "exact")
set_mkldnn_enabled: Callable[[bool], None] = _find("torch._C:_set_mkldnn_enabled", "exact")
is_nnpack_enabled: Callable[[], bool] = _find("torch._C:_get_nnpack_enabled", "exact")
set_nnpack_enabled: Callable[[bool], None] = _find("torch._C:_set_nnpack_enabled", "exact")

# Makes a TorchScript function or method drop its optimised plan.
flush_script_cache: Callable[[object], None]
flush_script_cache = operator.methodcaller("_debug_flush_compilation_cache")
_find("torch.jit:ScriptFunction._debug_flush_compilation_cache", "exact")
_find("torch:ScriptMethod._debug_flush_compilation_cache", "exact")

WorkerLoaderIterator: type
WorkerLoaderIterator = _find("torch.utils.data.dataloader:_MultiProcessingDataLoaderIter", "record")

tree_leaves: Callable[[object], list[Any]] = _find(
    "torch.utils._pytree:tree_leaves", "gates, check_kernel"
)
tree_map: Callable[..., Any] = _find("torch.utils._pytree:tree_map", "gates, check_kernel")

_find("torch._ops:HigherOrderOperator.dispatch")
_find("torch.autograd:_engine_run_backward", "exact")


def wrap_backward(wrapper: Callable[..., Any]) -> None:
    """Wrap the one function through which both `backward` and `autograd.grad` pass."""
    patching.wrap(torch.autograd, "_engine_run_backward", wrapper)


_find("torch.optim.adam:_single_tensor_adam", "exact")
_FUNCTIONS: object = _find(
    "torch:_VF", "exact"
)  # Where `torch.nn` finds the recurrent layers' ops.
_register_builtin: Callable[[object, str], None]
_register_builtin = _find("torch.jit._builtins:_register_builtin", "exact")
_is_in_functorch: Callable[[], bool] = _find("torch._C:_are_functorch_transforms_active", "exact")
_saved_tensor_hooks: Callable[[bool], object]
_saved_tensor_hooks = _find("torch._C._autograd:_top_saved_tensors_default_hooks", "exact")
_find("torch.autograd.forward_ad:_current_level", "exact")
will_run: Callable[[Node], bool] = _find("torch._C:_will_engine_execute_node", "exact")
_find("torch._C:_FunctionBase._set_sequence_nr", "exact")
backward_pass_id: Callable[[], int] = _find("torch._C:_current_graph_task_id", "exact")
holder_count: Callable[[torch.Tensor], int] = _find("torch:Tensor._use_count", "exact")  # In C++.
node_class: Callable[[type], Any] = operator.attrgetter("_backward_cls")
_find("torch.autograd:Function._backward_cls", "exact")


def wrap_unfused_adam(wrapper: Callable[..., Any]) -> None:
    patching.wrap(sys.modules["torch.optim.adam"], "_single_tensor_adam", wrapper)


@contextmanager
def layer_ops_replaced(functions: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Have `torch.nn` call the functions for those aten ops. TorchScript still compiles the ops."""
    for name, function in functions.items():
        _register_builtin(function, f"aten::{name}")
        setattr(_FUNCTIONS, name, function)
    try:
        yield
    finally:
        for name in functions:
            delattr(_FUNCTIONS, name)


def is_transformed() -> bool:
    """Whether `torch.func`, forward-mode autograd or hooks on saved tensors are at work."""
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    return _is_in_functorch() or has_tangents or _saved_tensor_hooks(True) is not None


def openmp_thread_setter() -> Callable[[int], None] | None:
    """`omp_set_num_threads` of the library that PyTorch is linked to, if it has one."""
    return getattr(ctypes.PyDLL(torch._C.__file__), "omp_set_num_threads", None)


def set_node_number(node: Any, number: int) -> None:
    node._set_sequence_nr(number)


def is_python_kernel(op: OpOverload, key: DispatchKey) -> bool:
    return f"{op.name().replace('::', '/')}/{key.name}" in _PYTHON_KERNELS


def eager_kernel(op: HigherOrderOperator) -> Callable[..., Any]:
    """The Python function that runs a higher-order op on real tensors."""
    return op.py_kernels[EXPLICIT_COMPOSITES[0]]


# A build of PyTorch may have no collectives, so these find their names only when they are called.
def reduction_name(op: torch.ScriptObject) -> str:
    return str(torch.distributed.ReduceOp.RedOpType(op.op()).name)


def finished_work(results: list[torch.Tensor]) -> torch.ScriptObject:
    """What a collective's op returns, for one that is already complete."""
    (future := torch.futures.Future()).set_result(results)
    return pkgutil.resolve_name("torch._C._distributed_c10d:_create_work_from_future")(
        future
    ).boxed()


COMPILER = "torch._dynamo"


# The compiler takes seconds to import, so these find its names only when they are called.
@contextmanager
def compiler_settings(recompile_limit: int) -> Iterator[None]:
    """Have `torch.compile` raise instead of falling back, and draw eager's random numbers."""
    limits = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), recompile_limit)
    dynamo, inductor = (pkgutil.resolve_name(f"torch.{n}.config") for n in ("_dynamo", "_inductor"))
    with (
        dynamo.patch(**limits, fail_on_recompile_limit_hit=True, suppress_errors=False),
        inductor.patch(fallback_random=True),
    ):
        yield


def frames_compiled() -> int:
    return int(pkgutil.resolve_name("torch._dynamo.utils:counters")["frames"]["total"])


def is_compiled(function: object) -> bool:
    """Whether it is what `torch.compile` returned, or a module whose `compile` was called."""
    if getattr(function, "_torchdynamo_disable", False):
        return False
    marks = "_torchdynamo_orig_callable", "_orig_mod", "_compiled_call_impl"
    return any(getattr(function, mark, None) is not None for mark in marks)


def sample_databases() -> tuple[list[Any], list[Any]]:
    """PyTorch's OpInfo and ModuleInfo records. They take seconds to import, and need expecttest."""
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    return op_db, module_db
