"""Convolution, as a matrix product over the windows."""

import math

from samebits.reference.dtypes import FLOAT32
from samebits.reference.engines.base import Engine
from samebits.reference.native.memory import Array
from samebits.reference.ops.op import Inferred, Operand, Shaped, Traced, op
from samebits.reference.ops.rules import integer
from samebits.reference.ops.windows import Pair, Windows, in_chunks, unfolded


def _conv2d_shape(
    x: Shaped,
    weight: Shaped,
    bias: Shaped | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Inferred:
    if len(weight.shape) != 4:
        raise ValueError(f"weight must be [out, in / groups, rows, columns], got {weight.shape}")
    windows, outputs = (
        Windows(x.shape, weight.shape[2:], stride, padding, dilation),
        weight.shape[0],
    )
    if integer("groups", groups) < 1 or outputs % groups or weight.shape[1] * groups != x.shape[1]:
        raise ValueError(
            f"the channels of x {x.shape} and weight {weight.shape} do not make {groups} groups"
        )
    if bias is not None and bias.shape != (outputs,):
        raise ValueError(f"bias must have shape ({outputs},), got {bias.shape}")
    return (x.shape[0], outputs, *windows.grid), FLOAT32


def _matrices(x: Array, rows: int, columns: int) -> Array:
    """From the axis `rows` on, as matrices whose columns start at the axis `columns`."""
    lengths = math.prod(x.shape[rows:columns]), math.prod(x.shape[columns:])
    return x.reshape(*x.shape[:rows], *lengths)


@op(_conv2d_shape)
def conv2d(
    e: Engine,
    x: Operand,
    weight: Operand,
    bias: Operand = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Traced:
    """PyTorch's conv2d. Each element is `matmul`'s chain over (channel, row, column)."""
    windows = Windows(x.shape, weight.shape[2:], stride, padding, dilation)
    batch, outputs, places = len(x), len(weight) // groups, math.prod(windows.grid)
    channels, area = weight.shape[1], math.prod(windows.kernel)
    grouped = (batch, groups, channels, *x.shape[2:])
    images, filters = x.reshape(grouped), weight.reshape(groups, outputs, channels, area)

    # No chunk cuts a chain: each is along axes that its product does not sum over.
    def products(image: slice, group: slice) -> Array:
        seen = unfolded(e, windows, images[image, group], False)
        return e.matmul(_matrices(filters[group], 1, 2), _matrices(seen, 2, 5))

    def input_gradient(e: Engine, g: Array) -> Array:
        by_group = g.reshape(batch, groups, outputs, places)

        def folded(image: slice, group: slice, channel: slice) -> Array:
            taps = filters[group, :, channel]
            shares = e.matmul(_matrices(taps, 1, 2).mT, by_group[image, group])
            shape = (*shares.shape[:2], taps.shape[2], *windows.kernel, *windows.grid)
            return windows.fold(e, shares.reshape(shape))

        return in_chunks(folded, grouped, 3, windows.footprint).reshape(windows.shape)

    def weight_gradient(e: Engine, g: Array) -> Array:
        by_filter = g.swapaxes(0, 1).reshape(groups, outputs, batch * places)

        def chains(group: slice, channel: slice) -> Array:
            seen = unfolded(e, windows, images[:, group, channel], True)
            sums = e.matmul(by_filter[group], _matrices(seen, 1, 4).mT)
            return sums.reshape(len(seen), outputs, seen.shape[1], area).swapaxes(1, 2)

        # A chunk may be as large as g, which each of them reads: thinner products are slow.
        shape = (groups, channels, outputs, area)
        by_channel = in_chunks(chains, shape, 2, batch * windows.footprint, room=g.size)
        return by_channel.swapaxes(1, 2).reshape(weight.shape)

    y = in_chunks(products, (batch, groups, outputs, places), 2, channels * windows.footprint)
    y = y.reshape(batch, len(weight), *windows.grid)
    return y if bias is None else e.add(y, bias[:, None, None]), (
        input_gradient,
        weight_gradient,
        lambda e, g: e.sum(g, (0, 2, 3)).reshape(-1),
    )
