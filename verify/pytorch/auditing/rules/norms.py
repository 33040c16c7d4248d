"""The normalisations. A backward op is held to the statistics that it was given."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from samebits.verify.kernels.bounded import Bounded
from samebits.verify.kernels.families import SUBJECTS
from samebits.verify.kernels.families.norms import affine, by_given, normalised, through_norm
from samebits.verify.pytorch.auditing.calls import Call
from samebits.verify.pytorch.auditing.rules.table import Claims, rule
from samebits.verify.pytorch.auditing.tiles import Target, Tensor, Tile, joined, take, tiles

_GRADIENTS = {"x": "input gradient", "weight": "weight gradient", "bias": "bias gradient"}


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    axes: tuple[int, ...]  # Those that the statistics are of.
    vector: tuple[int, ...]  # The shape of the weight and the bias.
    saved: int  # As in the family's formulas: how often the statistics may be stored.

    @property
    def statistic(self) -> list[int]:
        return [1 if axis in self.axes else n for axis, n in enumerate(self.shape)]

    def part(self, vector: Tensor, tile: Tile) -> Any:
        return None if vector is None else take(vector.reshape(self.vector), tile)


def _rows(call: Call) -> _Layout:
    columns = math.prod(call["normalized_shape"])
    return _Layout((call["input"].numel() // columns, columns), (1,), (1, columns), 1)


def _groups(call: Call) -> _Layout:
    groups = call["group"], call["C"] // call["group"]
    return _Layout((call["N"], *groups, call["HxW"]), (2, 3), (1, *groups, 1), 3)


def _channels(call: Call) -> _Layout:
    samples, channels, *rest = call["input"].shape
    return _Layout((samples, channels, math.prod(rest)), (0, 2), (1, channels, 1), 3)


def _forward(call: Call, layout: _Layout) -> Claims:
    whole = call["input"].reshape(layout.shape)
    result = Target("result", call.results[0], layout.shape)
    mean = Target("mean", call.results[1], layout.statistic)
    inverse = Target("inverse deviation", call.results[2], layout.statistic)
    for tile in tiles(layout.shape, layout.axes):
        x = take(whole, tile)
        unit, factor = normalised(x, layout.axes, call["eps"], True, layout.saved - 1)
        vectors = [layout.part(call.get(name), tile) for name in ("weight", "bias")]
        yield result.claim(affine(unit, *vectors), tile)
        yield inverse.claim(factor, tile)
        yield mean.claim(Bounded(x).mean(layout.axes), tile)


def _saved(x: Any, mean: Any, factor: Any, layout: _Layout) -> tuple[Bounded, Bounded]:
    """As `normalised`. A kernel may take the mean out after its sums, so it keeps a sum's error."""
    values, scale = Bounded(x), Bounded(factor).rounded().stored(layout.saved)
    values = values - Bounded(mean, values.mean(layout.axes).error).stored(layout.saved)
    return (values * scale).stored(), scale


def _backward(call: Call, layout: _Layout, statistics: Sequence[Tensor], is_fixed: bool) -> Claims:
    """The statistics are the mean and the factor; or if fixed, the mean and variance."""
    wanted = [name for name, on in zip(_GRADIENTS, call["output_mask"], strict=False) if on]
    shapes = {"x": layout.shape, "weight": layout.vector, "bias": layout.vector}
    results = dict(zip(_GRADIENTS, call.results, strict=False))
    targets = {name: Target(_GRADIENTS[name], results[name], shapes[name]) for name in wanted}
    operands = [call[name].reshape(layout.shape) for name in ("grad_out", "input")]
    operands += [s.reshape(layout.statistic) for s in statistics]
    summed = tuple([axis for axis, n in enumerate(layout.vector) if n == 1])
    terms = math.prod(layout.shape[axis] for axis in summed)
    sums: dict[tuple[str, Any], Bounded] = {}
    for tile in tiles(layout.shape, layout.axes):
        g, x, mean, spread = [take(operand, tile) for operand in operands]
        weight = layout.part(call["weight"], tile)
        if is_fixed:
            unit, factor = by_given(x, mean, spread, call["eps"])
            found = {"x": affine(factor, weight, None) * g, "weight": unit * g, "bias": Bounded(g)}
        else:
            unit, factor = _saved(x, mean, spread, layout)
            found = through_norm(g, unit, factor, weight, layout.axes, True, layout.saved)
        place = tuple(
            [(None, None) if a in summed else (c.start, c.stop) for a, c in enumerate(tile)]
        )
        for name in wanted:
            if name == "x":
                yield targets[name].claim(found[name], tile)
            elif set(summed) <= set(layout.axes):
                yield targets[name].claim(found[name].stored().sum(summed), tile)
            else:
                part = found[name].part_of_sum(summed, terms)
                sums[name, place] = joined(sums.get((name, place)), part)
    for (name, place), total in sums.items():
        yield targets[name].claim(total, tuple([slice(*ends) for ends in place]))


@rule("native_layer_norm")
def _layer_norm(call: Call) -> Claims:
    return _forward(call, _rows(call))


@rule("native_layer_norm_backward")
def _layer_norm_backward(call: Call) -> Claims:
    return _backward(call, _rows(call), [call["mean"], call["rstd"]], False)


@rule("native_group_norm")
def _group_norm(call: Call) -> Claims:
    return _forward(call, _groups(call))


@rule("native_group_norm_backward")
def _group_norm_backward(call: Call) -> Claims:
    return _backward(call, _groups(call), [call["mean"], call["rstd"]], False)


def _running_stats(call: Call, layout: _Layout) -> Claims:
    names, whole = ("running_mean", "running_var"), call["input"].reshape(layout.shape)
    targets = [Target(name, call.now[name], layout.shape[1:2]) for name in names]
    for tile in tiles(layout.shape, layout.axes):
        old = [take(call[name], tile[1:2]) for name in names]
        new = SUBJECTS["running_stats"].value(take(whole, tile), *old, call["momentum"])
        yield from (target.claim(y, tile[1:2]) for target, y in zip(targets, new, strict=True))


@rule("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training")
def _batch_norm(call: Call) -> Claims:
    layout = _channels(call)
    if call.get("training"):
        yield from _forward(call, layout)
        if call.get("running_mean") is not None:
            yield from _running_stats(call, layout)
        return
    whole = call["input"].reshape(layout.shape)
    result = Target("result", call.results[0], layout.shape)
    for tile in tiles(layout.shape):
        names = ("weight", "bias", "running_mean", "running_var")
        vectors = [take(call[name], tile[1:2]) for name in names]
        yield result.claim(
            SUBJECTS["batch_norm"].value(take(whole, tile), *vectors, call["eps"]), tile
        )


@rule("native_batch_norm_backward")
def _batch_norm_backward(call: Call) -> Claims:
    names = ("save_mean", "save_invstd") if call["train"] else ("running_mean", "running_var")
    return _backward(call, _channels(call), [call[name] for name in names], not call["train"])
