"""Compiles our Python to machine code, through Numba.

A `Program` is an entry point. It may call functions that are marked `inline` or `routine`, and
instructions that `builtin` or `define` write directly in LLVM IR.
"""

import ctypes
import os
import signal
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast, get_type_hints

import numba
import numpy as np
from llvmlite.binding import ModuleRef, parse_assembly
from llvmlite.ir import IRBuilder, Module, Value
from numba import types
from numba.core import serialize, typing
from numba.core.base import BaseContext
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing.templates import AbstractTemplate, infer, infer_global
from numba.extending import lower_builtin, register_jitable

from samebits.reference.native import cache, notice
from samebits.reference.native.fingerprint import DECLARATIONS
from samebits.reference.native.memory import Doubles, Floats, Longs, Words

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R")

# What Numba passes to a function that emits IR. Other files take the types from here, because an
# edit to a file that imports Numba's internals empties the kernel cache.
Context: TypeAlias = BaseContext
Signature: TypeAlias = typing.Signature
Values: TypeAlias = Sequence[Value]

# No exceptions, no heap and, above all, no fastmath.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "boundscheck": False}

NUMBA_TYPES: dict[type, types.Type] = {
    type(None): types.void,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    np.float32: types.float32,
    Floats: types.CPointer(types.float32),
    Doubles: types.CPointer(types.float64),
    Words: types.CPointer(types.uint32),
    Longs: types.CPointer(types.int64),
}


class _HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The code of a function that is only ever linked into programs.

    Numba would optimise it and make machine code of it, and then do both again in each caller.
    That is over a third of the time that compiling takes.
    """

    _final_module: ModuleRef

    def add_ir_module(self, module: Module) -> None:
        """A routine stays a call. Inlined into an outer loop, its own loop may not vectorise."""
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        """The program that links it optimises it."""

    def _finalize_final_module(self) -> None:
        """Load only the variables, since Numba goes on to set one of them."""
        whole = self._final_module
        variables = (str(v) for v in whole.global_variables if "NumbaEnv" in v.name)
        self._final_module = parse_assembly("\n".join(variables))
        self._final_module.triple, self._final_module.data_layout = whole.triple, whole.data_layout
        super()._finalize_final_module()
        self._loaded, self._final_module = self._final_module, whole


class _HelperCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> CompileResult:
        codegen = self.state.targetctx.codegen()
        self.state.library = _HelperLibrary(codegen, function.__qualname__)
        return super().compile_extra(function)


def _helper(function: F, is_inline: bool) -> F:
    # Unless it is given, Numba takes `forceinline` from the first caller.
    options = {"forceinline": is_inline, "pipeline_class": _HelperCompiler, **_OPTIONS}
    return cast(F, register_jitable(**options)(function))


def inline(function: F) -> F:
    """Let compiled code call `function`, inlined so that loops over it vectorise."""
    DECLARATIONS.setdefault(function, []).append("inline")
    return _helper(function, is_inline=True)


def routine(function: F) -> F:
    """Let compiled code call `function`, which is too large to inline."""
    DECLARATIONS.setdefault(function, []).append("routine")
    return _helper(function, is_inline=False)


def define(
    key: object, typer: Callable[..., Signature], emit: Callable[..., Value], *accepts: object
) -> None:
    """Make `key` callable in compiled code.

    `typer(*argument_types)` returns a Numba signature, or None to decline, and
    `emit(context, builder, sig, args)` writes the LLVM IR.
    """

    def generic(self: object, args: Sequence[types.Type], kws: object) -> Signature | None:
        return None if kws else typer(*args)

    DECLARATIONS.setdefault(key, []).append((typer, emit, accepts))
    template = type("Template", (AbstractTemplate,), {"key": key, "generic": generic})
    infer_global(key, types.Function(infer(template)))
    lower_builtin(key, *(accepts or (types.VarArg(types.Any),)))(emit)


def builtin(
    result: type[R], *parameters: type, any_width: bool = False
) -> Callable[[Callable[..., Value]], Callable[..., R]]:
    """Define an instruction by a function `(builder, *values)` that writes its LLVM IR.

    With `any_width`, it may be called with `Doubles` wherever the types say `Floats`.
    """
    narrow, wide = (
        kinds[result](*(kinds[parameter] for parameter in parameters))
        for kinds in (NUMBA_TYPES, NUMBA_TYPES | {Floats: NUMBA_TYPES[Doubles]})
    )

    def typer(*given: types.Type) -> Signature:
        return wide if any_width and NUMBA_TYPES[Doubles] in given else narrow

    def decorate(write: Callable[..., Value]) -> Callable[..., R]:
        def emit(context: Context, builder: IRBuilder, sig: Signature, args: Values) -> Value:
            value = write(builder, *args)
            return context.get_dummy_value() if value is None else value

        define(write, typer, emit)
        return write

    return decorate


class MachineCode(NamedTuple):
    address: int  # The entry point, for other compiled code.
    call: Callable[..., Any]  # The same for Python: it takes addresses, and releases the GIL.
    ir: bytes
    owner: object  # Keeps the machine code alive.


class Program:
    """A function compiled on first use, with the C signature that its annotations give.

    `name` must differ between closures of one function: it names the cache entry and the symbol.
    """

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        self.name = name or f"{function.__module__}.{function.__qualname__}"
        self.function = function
        function.__qualname__ = self.name
        self._code: MachineCode | None = None

    @property
    def code(self) -> MachineCode:
        if self._code is None:
            with _exclusive():
                if self._code is None:  # Another thread may have loaded it while this one waited.
                    self._code = self._load()
        return self._code

    def _hints(self) -> tuple[type, list[type]]:
        hints = get_type_hints(self.function)
        return hints.pop("return"), list(hints.values())

    def _load(self) -> MachineCode:
        if numba.config.DISABLE_JIT:
            raise RuntimeError("samebits needs Numba's compiler: unset NUMBA_DISABLE_JIT")
        stored, ir = cache.fetch(self.name, (self.function, self._signature()), self._compile)
        rtsys.initialize(cpu_target.target_context)  # A cached kernel needs no more of Numba.
        compiled = CompileResult._rebuild(cpu_target.target_context, *serialize.loads(stored))
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)
        result, parameters = self._hints()
        arguments = [ctypes.c_int64 if hint is int else ctypes.c_void_p for hint in parameters]
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64 if result is int else None, *arguments)
        return MachineCode(address, prototype(address), ir, compiled)

    def _signature(self) -> Signature:
        result, parameters = self._hints()
        return NUMBA_TYPES[result](*(NUMBA_TYPES[parameter] for parameter in parameters))

    def _compile(self) -> tuple[bytes, bytes]:
        dispatcher = numba.njit(no_cpython_wrapper=True, **_OPTIONS)(self.function)
        with notice.compiling():
            dispatcher.compile(self._signature())
        (compiled,) = dispatcher.overloads.values()
        ir = zlib.compress(compiled.library.get_llvm_str().encode())
        return serialize.dumps(compiled._reduce()), ir

    def llvm_ir(self) -> str:
        """The optimised IR from which the running code was made."""
        return zlib.decompress(self.code.ir).decode()


_loading = threading.RLock()


@contextmanager
def _exclusive() -> Iterator[None]:
    """Admit one thread at a time, and defer Ctrl-C, which would leave Numba and LLVM corrupt."""
    with _interrupts_deferred(), _loading, global_compiler_lock:
        yield


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)


if hasattr(os, "register_at_fork"):
    # A child forked in the middle of a compilation would inherit locks that nobody releases.
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )
