"""matmul's innermost loop, a register tile, generated to fit the host's vector registers."""

from collections.abc import Callable

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils

from samebits.reference.engines.fast.fma import emit_fma
from samebits.reference.native import host
from samebits.reference.native.compiler import builtin
from samebits.reference.native.instructions import (
    FLOAT,
    INT64,
    call,
    constant,
    element_size,
    emit_canonical,
    prefetch,
    splat,
)
from samebits.reference.native.memory import Floats

Matrix = tuple[Floats, int, int]  # The first element, and strides across and along k.


def _shape() -> tuple[int, int, int]:
    """Rows, vectors in a row and lanes in a vector, such that all stay in registers."""
    if host.has("avx512f"):
        return 6, 4, 16
    if host.is_arm():
        return 6, 4, 4
    return (6, 2, 8) if host.has("avx") else (4, 2, 4)


ROWS, _VECTORS, LANES = _shape()
COLUMNS = _VECTORS * LANES
VECTOR = ir.VectorType(FLOAT, LANES)
_LINE = 64  # Bytes in a cache line.
_UNROLL = 4


def place_at(builder: IRBuilder, base: Value, row: Value, stride: Value, column: int) -> Value:
    return builder.gep(base, [builder.add(builder.mul(row, stride), INT64(column))])


def _vector_type(pointer: Value) -> ir.VectorType:
    """A register of the pointer's elements. The constants above count float32 ones."""
    return ir.VectorType(pointer.type.pointee, LANES * 4 // element_size(pointer))


@builtin(int, Floats, any_width=True)
def columns_for(builder: IRBuilder, pointer: Value) -> Value:
    """The width of a tile of the pointer's elements."""
    return INT64(_VECTORS * _vector_type(pointer).count)


@builtin(Floats, Floats, any_width=True)
def spare_like(builder: IRBuilder, pointer: Value) -> Value:
    """A tile of the pointer's elements, on the calling kernel's stack."""
    with builder.goto_entry_block():
        memory = builder.alloca(pointer.type.pointee, ROWS * COLUMNS * 4 // element_size(pointer))
    memory.align = _LINE
    return memory


def vector_at(builder: IRBuilder, base: Value, row: Value, stride: Value, vector: int) -> Value:
    kind = _vector_type(base)
    place = place_at(builder, base, row, stride, vector * kind.count)
    return builder.bitcast(place, kind.as_pointer())


def _multiply(
    vectors: int,
    builder: IRBuilder,
    rows: Value,
    depth: Value,
    a: Value,
    across: Value,
    along: Value,
    b: Value,
    c: Value,
    stride: Value,
    resume: Value,
) -> None:
    """Compute `depth` steps of k for a tile of c, from a and a packed panel of b.

    a is read in place. It may have only `rows` rows, and the tile's other rows repeat the last.
    With `resume`, the totals are loaded from c, not added to it afterwards: that keeps each
    element one unbroken chain of fma, however k is cut up for the caches.
    """
    vector, line_size = _vector_type(c), _LINE // element_size(c)
    columns = _VECTORS * vector.count
    cells = [(i, v) for i in range(ROWS) for v in range(vectors)]
    outputs = {(i, v): vector_at(builder, c, INT64(i), stride, v) for i, v in cells}
    totals = {cell: cgutils.alloca_once_value(builder, constant(vector, 0)) for cell in cells}
    last = builder.sub(rows, INT64(1))
    places = [call(builder, "llvm.smin.i64", INT64, INT64(i), last) for i in range(ROWS)]
    lines = [place_at(builder, a, place, across, 0) for place in places]
    with builder.if_then(resume):
        for cell in cells:
            builder.store(builder.load(outputs[cell], align=4), totals[cell])
    for i in range(ROWS):  # Prefetch the next tile of c.
        for column in range(columns + line_size - 1, 2 * columns + line_size - 1, line_size):
            prefetch(builder, place_at(builder, c, INT64(i), stride, column), level=1)

    def step(k: Value) -> None:
        row = [
            builder.load(vector_at(builder, b, k, INT64(columns), v), align=4)
            for v in range(vectors)
        ]
        for i, line in enumerate(lines):
            factor = splat(builder, vector, builder.load(place_at(builder, line, k, along, 0)))
            for v in range(vectors):
                total = builder.load(totals[i, v])
                builder.store(emit_fma(builder, factor, row[v], total), totals[i, v])

    unrolled = builder.and_(depth, INT64(-_UNROLL))
    with cgutils.for_range_slice(builder, INT64(0), unrolled, INT64(_UNROLL)) as (k, _):
        for ahead in range(_UNROLL):
            step(builder.add(k, INT64(ahead)))
    with cgutils.for_range(builder, depth, unrolled) as loop:
        step(loop.index)
    for cell in cells:
        builder.store(emit_canonical(builder, builder.load(totals[cell])), outputs[cell], align=4)


def _of_width(vectors: int) -> Callable[..., None]:
    @builtin(type(None), int, int, Floats, int, int, Floats, Floats, int, bool, any_width=True)
    def write(builder: IRBuilder, *values: Value) -> None:
        _multiply(vectors, builder, *values)

    return write


# The second computes only the left half of a tile, for the last columns of a product.
multiply, multiply_half = _of_width(_VECTORS), _of_width(_VECTORS // 2)
