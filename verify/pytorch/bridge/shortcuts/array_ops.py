"""Runs a function of a cell's ops on tensors' memory, as one compiled call where it can."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from samebits.reference import engines
from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.fast import tracing
from samebits.reference.ops import recurrent
from samebits.reference.ops.recurrent import Ops, Values
from samebits.verify.pytorch.bridge import arrays

# It takes the ops, settings that do not change, and arrays. An array or a result may be None.
_Function: TypeAlias = Callable[[Ops, Any, Values], Values]


def call(function: _Function, settings: Hashable, tensors: Sequence[Tensor | None]) -> list[Any]:
    """The results, as new tensors. The caller checks that the tensors are plain."""
    given = [x for x in tensors if x is not None]
    layouts = tuple([None if x is None else (x.shape, x.stride()) for x in tensors])
    threads = min(engines.current().threads, torch.get_num_threads())
    if (trace := _traced(function, settings, layouts, threads)) is None:
        inputs = [None if x is None else arrays.view(x) for x in tensors]
        outputs = arrays.on_torch_threads(_on_arrays, function, settings, *inputs)
        return [None if y is None else torch.from_numpy(y) for y in outputs]
    results = [None if shape is None else given[0].new_empty(shape) for shape in trace.shapes]
    trace.run(*[x.data_ptr() for x in (*given, *results) if x is not None])
    return results


def _on_arrays(function: _Function, settings: Hashable, *inputs: Any) -> Values:
    return function(recurrent.on_arrays(engines.current(), tracing.join), settings, inputs)


@lru_cache(maxsize=1024)
def _traced(
    function: _Function, settings: Hashable, layouts: tuple[Any, ...], _threads: int
) -> tracing.Trace | None:
    in_bytes = [x and (tuple(x[0]), arrays.in_bytes(x[1], FLOAT32.itemsize)) for x in layouts]
    on_arrays = partial(_on_arrays, function, settings)
    return arrays.on_torch_threads(tracing.traced, on_arrays, in_bytes)
