"""Matrix products and convolutions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from samebits.verify.kernels.bounded import Bounded, Products
from samebits.verify.kernels.families.products import Convolution, biased
from samebits.verify.pytorch.auditing import tiles as tiling
from samebits.verify.pytorch.auditing.calls import Call
from samebits.verify.pytorch.auditing.rules.table import Claims, rule, scaled
from samebits.verify.pytorch.auditing.tiles import (
    ALL,
    Target,
    Tensor,
    Unchecked,
    joined,
    runs,
    take,
    tiles,
)


def _matrices(call: Call) -> tuple[Tensor, Tensor, Tensor]:
    """The term that is added, or None, and the factors as batches of matrices."""
    *added, a, b = [x for x in call.given.values() if hasattr(x, "ndim")]
    added = [x[:, None] if b.ndim == 1 and x.ndim else x for x in added if call["beta"] != 0]
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    a, b = (x if x.ndim == 3 else x[None] for x in (a, b))
    return added[0] if added else None, a, b


@rule("mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv")
def _product(call: Call) -> Claims:
    added, a, b = _matrices(call)
    (batch, m, k), n, side = a.shape, b.shape[2], 2 * math.isqrt(tiling.ELEMENTS)
    result = Target("result", call.results[0], (batch, m, n))
    cost = min(max(m, k), side) * min(max(n, k), side)
    for (some,) in tiles([batch], cost=cost):
        for tile in [(some, rows, columns) for rows in runs(m, side) for columns in runs(n, side)]:
            sums = Products()
            for cut in runs(k, side) or [ALL]:
                left = scaled(Bounded(take(a, (some, tile[1], cut))), call.get("alpha", 1))
                sums.add(np.matmul, left, Bounded(take(b, (some, cut, tile[2]))))
            y = sums.total()
            if added is not None:  # As in `linear`: one more term, maybe after the rest is stored.
                term = scaled(Bounded(take(added, tile)), call["beta"])
                storing = y.stored().error - y.error
                y = sums.add(np.multiply, term, Bounded(1)).total().looser(storing)
            yield result.claim(y, tile)


class _Layer:
    """A convolution in two dimensions. A transposed one swaps the roles of input and result."""

    def __init__(self, call: Call, y: Tensor) -> None:
        rank = call["weight"].ndim
        if rank > 4:
            raise Unchecked("there is no bound for a convolution in three dimensions")
        self.x, self.y, weight = (
            t if rank == 4 else t[:, :, None] for t in (call["input"], y, call["weight"])
        )
        self.weight, self.is_transposed = take(weight), call["transposed"]
        self._options: dict[str, Any] = {"groups": call["groups"]}
        for name, neutral in (("stride", 1), ("padding", 0), ("dilation", 1)):
            self._options[name] = [neutral] * (4 - rank) + list(call[name])
        image = max(math.prod(t.shape[1:]) for t in (self.x, self.y))
        self.tiles = [(cut, ALL, ALL, ALL) for (cut,) in tiles(self.x.shape[:1], cost=image)]

    def _of(self, x: Any, y: Any) -> Convolution:
        if self.is_transposed:
            return Convolution(y, self.weight, **self._options).limited_to(x.shape[2:])
        return Convolution(x, self.weight, **self._options)

    def carried(self, tile: Any, source: Any, is_forward: bool) -> Bounded:
        """Input to result, or the result's gradient to the input's."""
        convolution = self._of(*[np.empty(t[tile].shape) for t in (self.x, self.y)])
        spreads = is_forward == self.is_transposed
        product = convolution.of_input if spreads else convolution.forward
        sums = Products().add(product, Bounded(source), Bounded(self.weight))
        return sums.total(self.weight[0, 0].size + 1 if spreads else None)

    def of_weight(self, x: Any, g: Any) -> Callable[..., Any]:
        """A product of the gradient and the input, in that order."""
        product = self._of(x, g).of_weight
        return (lambda g, x: product(x, g)) if self.is_transposed else product


@rule("convolution", "_convolution")
def _convolution(call: Call) -> Claims:
    layer = _Layer(call, call.results[0])
    result = Target("result", call.results[0], (len(layer.x), *layer.y.shape[1:]))
    add_bias = partial(biased, bias=take(call["bias"]), terms=layer.weight.size // result.shape[1])
    for tile in layer.tiles:
        yield result.claim(add_bias(layer.carried(tile, take(layer.x, tile), True)), tile)


@rule("convolution_backward")
def _convolution_backward(call: Call) -> Claims:
    layer = _Layer(call, call["grad_output"])
    wants_x, wants_weight, wants_bias = call["output_mask"]
    of_x = Target("input gradient", call.results[0], layer.x.shape) if wants_x else None
    of_weight, of_bias, terms = Products(), None, layer.y.numel() // layer.y.shape[1]
    for tile in layer.tiles:
        g = take(layer.y, tile)
        if of_x:
            yield of_x.claim(layer.carried(tile, g, False), tile)
        if wants_weight:
            x = take(layer.x, tile)
            of_weight.add(layer.of_weight(x, g), Bounded(g), Bounded(x))
        if wants_bias:
            of_bias = joined(of_bias, Bounded(g).part_of_sum((0, 2, 3), terms))
    if wants_weight:
        target = Target("weight gradient", call.results[1], layer.weight.shape)
        yield target.claim(of_weight.total(len(layer.x) + 1))
    if of_bias:
        yield Target("bias gradient", call.results[2], of_bias.value.shape).claim(of_bias)
