"""Adapters for convolution, plain and transposed, and for `fold`."""

import math

import torch

from samebits.reference import engines
from samebits.reference.native.memory import Array
from samebits.reference.ops.convolution import conv_nd, conv_nd_backward
from samebits.reference.ops.indexing import take_backward
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge.aten.positions import per_axis, source_positions
from samebits.verify.pytorch.bridge.dry_run import Layouts, TensorLayout
from samebits.verify.pytorch.bridge.mapping import Real, maps
from samebits.verify.pytorch.bridge.small_dry_run import Crop, cropped_layouts
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload, schema


def _layouts(op: Overload, args: Args, kwargs: Keywords) -> Layouts | None:
    """Crop to two images, and by whole strides to a result of about two pixels a side."""
    named = schema(op).named(args, kwargs)
    x, weight = named["input"].shape, named["weight"].shape
    options = [named[name] for name in ("stride", "padding", "dilation")]
    is_valid = len(x) == len(weight) > 2 and all(len(own) in (1, len(x) - 2) for own in options)
    # With oneDNN, PyTorch would choose a kernel, and so a layout, by the size of the input.
    if not is_valid or min(named["stride"]) < 1 or internals.is_mkldnn_enabled():
        return None
    of_x, of_y = ([max(x[0] - 2, 0), 0] for _ in range(2))
    axes = zip(x[2:], weight[2:], *per_axis(len(x) - 2, *options), strict=True)
    for n, k, step, pad, gap in axes:
        steps = max(
            n - 2 * pad - 2 if named["transposed"] else (n - gap * (k - 1) - 1) // step - 1, 0
        )
        of_x.append(steps if named["transposed"] else steps * step)
        of_y.append(steps * step if named["transposed"] else steps)
    losses: list[Crop] = [of_x, (), ()] if "grad_output" in named else [of_y]
    return cropped_layouts(op, args, kwargs, {"input": of_x, "grad_output": of_y}, losses)


@maps("convolution", ignores=["output_padding"], layouts=_layouts)
@maps(
    "_convolution",
    ignores=["output_padding", "benchmark", "deterministic", "cudnn_enabled", "allow_tf32"],
)
def _convolution(
    x: Real,
    weight: Real,
    bias: Real | None,
    /,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    groups: int,
    result: TensorLayout,
) -> Array:
    steps, pads, gaps = per_axis(x.ndim - 2, stride, padding, dilation)
    e = engines.current()
    return conv_nd(e, x, weight, bias, steps, pads, gaps, groups, transposed, result.shape)


@maps("convolution_backward", ignores=["bias_sizes", "output_padding"], layouts=_layouts)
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
) -> tuple[Array | None, ...]:
    steps, pads, gaps = per_axis(x.ndim - 2, stride, padding, dilation)
    e = engines.current()
    return conv_nd_backward(e, g, x, weight, steps, pads, gaps, groups, transposed, output_mask)


@maps("col2im", ignores=["output_size"])
def _col2im(
    x: Real,
    /,
    kernel_size: list[int],
    dilation: list[int],
    padding: list[int],
    stride: list[int],
    result: TensorLayout,
) -> Array:
    def unfold(positions: torch.Tensor) -> torch.Tensor:
        """Positions count from 1 here, since `im2col` gives 0 for the padding."""
        return torch.ops.aten.im2col(positions + 1, kernel_size, dilation, padding, stride)

    image = (1, 1, *result.shape[-2:])
    places = source_positions(image, unfold, torch.float64).ravel()
    columns = x.reshape(-1, len(places))
    return take_backward(engines.current(), columns, places, math.prod(image) + 1)[:, 1:]
