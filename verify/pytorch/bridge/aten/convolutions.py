"""Convolution in one to three dimensions, plain and transposed, all by the reference's conv2d."""

from typing import Any, NamedTuple

import numpy as np

from samebits.reference import ops
from samebits.verify.pytorch.bridge.aten.scatters import onto_zeros
from samebits.verify.pytorch.bridge.mapping import Real, maps, rules_of
from samebits.verify.pytorch.bridge.rehearsal import Layout

Shape = tuple[int, ...]


class _Plain:
    """A convolution from inputs of one shape to outputs of another.

    One dimension becomes a single row. Of three, each output depth becomes an image, whose
    channels are (channel, depth tap).
    """

    def __init__(self, shapes: "_Shapes", *options: list[int], groups: int) -> None:
        self._shapes, rank = shapes, len(shapes.weight) - 2
        stride, padding, dilation = (option * (rank // len(option)) for option in options)
        self._options = [1, *stride][-2:], [0, *padding][-2:], [1, *dilation][-2:], groups
        self._depths = None
        if rank == 3:
            starts = np.arange(shapes.y[2])[:, None] * stride[0] - padding[0]
            depths = starts + np.arange(shapes.weight[2]) * dilation[0]
            self._depths = np.where((depths >= 0) & (depths < shapes.x[2]), depths, shapes.x[2])

    def _images(self, x: Any) -> Any:
        if self._depths is None:
            return x if x.ndim == 4 else x[:, :, None]
        taps = ops.pad(x, [(0, 0), (0, 0), (0, 1), (0, 0), (0, 0)])[:, :, self._depths]
        return taps.swapaxes(1, 2).reshape(-1, x.shape[1] * taps.shape[3], *x.shape[3:])

    def _filters(self, weight: Any) -> Any:
        plane = (1, *weight.shape[2:])[-2:]
        return weight.reshape(len(weight), -1, *plane)

    def _outputs(self, y: Any) -> Any:
        if self._depths is None:
            return y if y.ndim == 4 else y[:, :, None]
        return y.swapaxes(1, 2).reshape(-1, y.shape[1], *y.shape[3:])

    def forward(self, x: Any, weight: Any) -> Any:
        y = ops.conv2d(self._images(x), self._filters(weight), None, *self._options)
        if self._depths is not None:
            return y.reshape(len(x), -1, *y.shape[1:]).swapaxes(1, 2)
        return y if x.ndim == 4 else y[:, :, 0]

    def input_gradient(self, g: Any, weight: Any) -> Any:
        batch, channels, *spatial = self._shapes.x
        images = self._images(np.zeros(self._shapes.x, np.float32))
        gradient = rules_of(ops.conv2d, images, self._filters(weight), None, *self._options)
        shares = gradient(0, self._outputs(g))
        if self._depths is None:
            return shares.reshape(self._shapes.x)
        shares = shares.reshape(batch, len(self._depths), channels, -1, *spatial[1:])
        shape = (spatial[0] + 1, batch, channels, *spatial[1:])
        totals = onto_zeros(shape, self._depths, shares.transpose(1, 3, 0, 2, 4, 5))
        return np.moveaxis(totals[:-1], 0, 2)

    def weight_gradient(self, g: Any, x: Any) -> Any:
        filters = self._filters(np.zeros(self._shapes.weight, np.float32))
        gradient = rules_of(ops.conv2d, self._images(x), filters, None, *self._options)
        return gradient(1, self._outputs(g))


class _Shapes(NamedTuple):
    x: Shape
    weight: Shape
    y: Shape


def _corner(x: Any, shape: Shape) -> Any:
    return x[tuple([slice(length) for length in shape])]


def _underlying(small: Shape, weight: Shape, large: Shape, *options: Any, groups: int) -> Any:
    """The plain convolution of which a transposed one is the input gradient.

    With a large `output_padding` it has more outputs than the transposed one has inputs. This also
    gives the function that pads those with zeros.
    """
    stride, padding, dilation = (option * ((len(weight) - 2) // len(option)) for option in options)
    spans = zip(large[2:], weight[2:], stride, padding, dilation, strict=True)
    grid = (*small[:2], *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in spans))
    surplus = [(0, n - own) for n, own in zip(grid, small, strict=True)]
    plain = _Plain(_Shapes(large, weight, grid), *options, groups=groups)
    return plain, lambda x: x if grid == small else ops.pad(x, surplus)


@maps("convolution", ignores=["output_padding"])
@maps(
    "_convolution",
    ignores=["output_padding", "benchmark", "deterministic", "cudnn_enabled", "allow_tf32"],
)
def _convolution(
    x: Real,
    weight: Real,
    bias: Real,
    /,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    groups: int,
    result: Layout,
) -> Any:
    options = stride, padding, dilation
    if not x.size or not weight.size:
        y = np.zeros(result.shape, np.float32)
    elif transposed:
        plain, padded = _underlying(x.shape, weight.shape, result.shape, *options, groups=groups)
        y = plain.input_gradient(padded(x), weight)
    else:
        plain = _Plain(_Shapes(x.shape, weight.shape, result.shape), *options, groups=groups)
        y = plain.forward(x, weight)
    return y if bias is None else ops.add(y, bias.reshape(-1, *[1] * (y.ndim - 2)))


@maps("convolution_backward", ignores=["bias_sizes", "output_padding"])
def _convolution_backward(
    g: Real,
    x: Real,
    weight: Real,
    /,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    groups: int,
    output_mask: list[bool],
) -> Any:
    options = stride, padding, dilation
    of_bias = ops.sum(g, [0, *range(2, g.ndim)]) if output_mask[2] else None
    if not (x.size and g.size):
        return np.zeros(x.shape, np.float32), np.zeros(weight.shape, np.float32), of_bias
    if transposed:
        plain, padded = _underlying(x.shape, weight.shape, g.shape, *options, groups=groups)
        of_x = _corner(plain.forward(g, weight), x.shape) if output_mask[0] else None
        return of_x, plain.weight_gradient(padded(x), g) if output_mask[1] else None, of_bias
    plain = _Plain(_Shapes(x.shape, weight.shape, g.shape), *options, groups=groups)
    of_x = plain.input_gradient(g, weight) if output_mask[0] else None
    return of_x, plain.weight_gradient(g, x) if output_mask[1] else None, of_bias
