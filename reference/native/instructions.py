"""Instructions that Numba lacks: bit casts, bit counts, pointer arithmetic and stack memory."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from samebits.reference.native.compiler import builtin, define
from samebits.reference.native.memory import Floats, Longs, Words

INT32, INT64 = ir.IntType(32), ir.IntType(64)
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call the LLVM intrinsic `name`."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix(kind: Any) -> str:
    """How LLVM spells a scalar or vector type in an intrinsic's name."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{suffix(kind.element)}"
    return str(kind.intrinsic_name)


def like(kind: Any, element: Any) -> Any:
    """`element`, or a vector of it if `kind` is a vector."""
    return ir.VectorType(element, kind.count) if isinstance(kind, ir.VectorType) else element


def constant(kind: Any, value: float) -> Any:
    """A scalar constant, or a vector filled with it."""
    return kind([kind.element(value)] * kind.count if isinstance(kind, ir.VectorType) else value)


def splat(builder: Any, kind: Any, value: Any) -> Any:
    """A scalar, or if `kind` is a vector, one filled with it."""
    if not isinstance(kind, ir.VectorType):
        return value
    first = builder.insert_element(kind(ir.Undefined), value, INT32(0))
    return builder.shuffle_vector(first, first, constant(like(kind, INT32), 0))


def prefetch(builder: Any, pointer: Any, level: int) -> None:
    """Into the cache of that level. Any address will do: it never faults."""
    read, data = INT32(0), INT32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, INT32(4 - level), data)


def _opaque(builder: Any, value: Any) -> Any:
    """A constant that the optimiser cannot see, but can still move out of a loop."""
    name = f"samebits_constant_{value.constant:x}"
    home = builder.module.globals.get(name)
    if home is None:
        home = ir.GlobalVariable(builder.module, value.type, name)
        home.initializer, home.linkage = value, "internal externally_initialized"
    loaded = builder.load(home)
    loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
    return loaded


def emit_canonical(builder: Any, value: Any) -> Any:
    """Replace any NaN by the positive quiet one. Processors differ in the NaN that they make.

    LLVM takes one NaN for as good as another, and after a square root it drops this step, unless
    it cannot tell that the replacement is a NaN.
    """
    nan = INT32(0x7FC0_0000) if suffix(value.type).endswith("f32") else INT64(0x7FF8 << 48)
    integer = like(value.type, nan.type)
    replacement, bits = (
        splat(builder, integer, _opaque(builder, nan)),
        builder.bitcast(value, integer),
    )
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.bitcast(builder.select(is_nan, replacement, bits), value.type)


@builtin(np.float32, np.float32)
def canonical(builder: Any, value: Any) -> Any:
    return emit_canonical(builder, value)


def bit_length(value: int) -> int:
    """`int.bit_length` of a value that is not negative, in Python and in compiled code."""
    return value.bit_length()


def _emit_bit_length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.sub(INT64(64), builder.ctlz(arguments[0], cgutils.false_bit))


define(bit_length, lambda _: types.int64(types.int64), _emit_bit_length)


@builtin(int, int)
def widened(builder: Any, value: Any) -> Any:
    """An element of `Words` as an int64. Numba would go on in unsigned arithmetic."""
    return value


@builtin(int, np.float32)
def float_bits(builder: Any, value: Any) -> Any:
    return builder.zext(builder.bitcast(value, INT32), INT64)


@builtin(np.float32, int)
def bits_float(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.trunc(bits, INT32), FLOAT)


@builtin(int, float)
def double_bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, INT64)


@builtin(float, int)
def bits_double(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, DOUBLE)


@builtin(Floats, int)
def floats_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, FLOAT.as_pointer())


@builtin(Words, int)
def words_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, INT32.as_pointer())


@builtin(int, int)
def byte_at(builder: Any, address: Any) -> Any:
    return builder.zext(builder.load(builder.inttoptr(address, ir.IntType(8).as_pointer())), INT64)


@builtin(int, Longs)
def address_of(builder: Any, pointer: Any) -> Any:
    return builder.ptrtoint(pointer, INT64)


@builtin(type(None), Floats, Floats, int)
def copy_floats(builder: Any, target: Any, source: Any, count: Any) -> None:
    """For ranges that do not overlap. A small constant count becomes a few vector moves."""
    cgutils.raw_memcpy(builder, target, source, count, 4)


def _type_advance(*operands: Any) -> Any:
    pointer = operands[0]
    return pointer(pointer, types.int64) if isinstance(pointer, types.CPointer) else None


def _emit_advance(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [arguments[1]])


define(operator.add, _type_advance, _emit_advance, types.CPointer, types.int64)


def stack(kind: Any, count: int) -> Callable[[], Any]:
    """An instruction that gives the calling kernel `count` elements of scratch memory."""
    element = {Floats: FLOAT, Longs: INT64}[kind]

    def allocate(builder: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(element, count)
        memory.align = 64
        return memory

    return builtin(kind)(allocate)
