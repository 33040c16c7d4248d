"""Calls whose sizes depend on each other, so that resizing a sample seldom gives a valid one."""

from collections.abc import Iterator
from contextlib import suppress
from random import Random

import torch
from torch import Tensor

from samebits.verify.gates.exact.overloads import SampleCall
from samebits.verify.pytorch.dispatch.schemas import Overload, schema

aten = torch.ops.aten
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def _laid_out(source: Random, *shape: int) -> Tensor:
    """Contiguous, with its channels last, with its axes 1 and 2 exchanged, or in any order."""
    axes = list(range(len(shape)))
    orders = axes, [0, *axes[2:], 1], [0, 2, 1, *axes[3:]], source.sample(axes, len(axes))
    return torch.empty_permuted(shape, source.choice(orders)).fill_(1)


def _call(op: Overload, *args: object) -> SampleCall:
    return SampleCall(op, schema(op).named(args, {}))


def convolutions(source: Random) -> Iterator[SampleCall]:
    """A convolution, which may be invalid, and its gradient, whose cotangent may be too long."""
    rank, groups, is_transposed = source.randint(1, 3), source.randint(1, 2), source.random() < 0.4
    batch, inputs, outputs = source.choices([1, 2, 3, 5], k=3)
    sizes, kernel, stride, padding, dilation, extra = (
        [source.randint(*ends) for _ in range(rank)]
        for ends in [(1, 14), (1, 3), (1, 3), (0, 2), (1, 2), (0, int(is_transposed))]
    )
    x = _laid_out(source, batch, inputs * groups, *sizes)
    channels = (inputs * groups, outputs) if is_transposed else (outputs * groups, inputs)
    weight = _laid_out(source, *channels, *kernel)
    options = stride, padding, dilation, is_transposed, extra, groups
    yield (forward := _call(aten.convolution.default, x, weight, None, *options))
    with suppress(RuntimeError):
        *shape, last = forward.op(**forward.named).shape
        g = _laid_out(source, *shape, last + (source.random() < 0.1))
        wanted = [source.random() < 0.8 for _ in range(3)]
        yield _call(aten.convolution_backward.default, g, x, weight, [shape[1]], *options, wanted)


def grouped_attention(source: Random) -> Iterator[SampleCall]:
    batch, heads, queries, keys, features = source.choices([1, 2, 3, 5, 8], k=5)
    q, g = (_laid_out(source, batch, 2 * heads, queries, features) for _ in range(2))
    k, v = (_laid_out(source, batch, heads, keys, features) for _ in range(2))
    yield (forward := _call(getattr(aten, _ATTENTION).default, q, k, v))
    results = forward.op(**forward.named)
    yield _call(getattr(aten, f"{_ATTENTION}_backward").default, g, q, k, v, *results, 0.0, False)
