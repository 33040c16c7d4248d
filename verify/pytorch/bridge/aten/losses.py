"""Losses and their backward ops. Rows that are ignored are skipped, not multiplied by 0."""

from typing import Any

import numpy as np

from samebits.reference import ops
from samebits.verify.pytorch.bridge.aten.activations import log1p_exp
from samebits.verify.pytorch.bridge.mapping import Indices, Real, constant, maps

NONE, MEAN, SUM = range(3)


def _reduced(losses: Any, reduction: int) -> Any:
    return losses if reduction == NONE else (ops.mean if reduction == MEAN else ops.sum)(losses)


def _shared(g: Any, reduction: int, count: int) -> Any:
    """The gradient of each of `count` losses."""
    return ops.div(g, count) if reduction == MEAN else g


def _require_classes(targets: Any, classes: int) -> None:
    if (wrong := targets[(targets < 0) | (targets >= classes)]).size:
        raise IndexError(f"Target {wrong[0]} is out of bounds.")


def _picked(shape: tuple[int, ...], targets: Any, ignore_index: int) -> tuple[Any, Any, Any]:
    """The flat places of the targets that count, their classes, and their places in the input."""
    shape = (1, *shape) if len(shape) == 1 else shape
    targets = targets.reshape(shape[0], *shape[2:])
    counts = targets != ignore_index
    classes, (batch, *spot) = targets[counts], np.nonzero(counts)
    _require_classes(classes, shape[1])
    return counts.reshape(-1), classes, (batch, classes, *spot)


@maps("nll_loss_forward", "nll_loss2d_forward")
def _nll_loss(x: Real, targets: Indices, /, weight: Real, reduction: int, ignore_index: int) -> Any:
    counts, classes, places = _picked(x.shape, targets, ignore_index)
    losses, total = ops.sub(0, np.atleast_2d(x)[places]), constant(len(classes))
    if weight is not None:
        losses, total = ops.mul(losses, weight[classes]), ops.sum(weight[classes])
    if reduction == NONE:
        padded = np.zeros(counts.size, np.float32)
        padded[counts] = losses
        return padded, total if x.ndim == 1 else constant(0)
    return ops.div(ops.sum(losses), total) if reduction == MEAN else ops.sum(losses), total


@maps("nll_loss_backward", "nll_loss2d_backward")
def _nll_loss_backward(
    g: Real,
    x: Any,
    targets: Indices,
    /,
    weight: Real,
    reduction: int,
    ignore_index: int,
    total_weight: Real,
) -> Any:
    counts, classes, places = _picked(tuple(x.shape), targets, ignore_index)
    shares = ops.neg(g.reshape(-1)[counts] if reduction == NONE else g.reshape(()))
    shares = ops.div(shares, total_weight) if reduction == MEAN else shares
    gradient = np.atleast_2d(np.zeros(tuple(x.shape), np.float32))
    gradient[places] = shares if weight is None else ops.mul(shares, weight[classes])
    return gradient


@maps("mse_loss")
def _mse_loss(x: Real, targets: Real, /, reduction: int) -> Any:
    x, targets = np.broadcast_arrays(x, targets)
    return ops.mse_loss(x, targets, ("none", "mean", "sum")[reduction])


@maps("mse_loss_backward")
def _mse_loss_backward(g: Real, x: Real, targets: Real, /, reduction: int) -> Any:
    return ops.mul(ops.sub(x, targets), ops.div(g, (x.size if reduction == MEAN else 1) / 2))


@maps("huber_loss")
def _huber_loss(x: Real, targets: Real, /, reduction: int, delta: float) -> Any:
    size = ops.abs(ops.sub(x, targets))
    near, far = ops.mul(ops.mul(size, 0.5), size), ops.mul(ops.sub(size, delta / 2), delta)
    return _reduced(ops.where(ops.less(size, delta), near, far), reduction)


@maps("huber_loss_backward")
def _huber_loss_backward(g: Real, x: Real, targets: Real, /, reduction: int, delta: float) -> Any:
    return ops.mul(ops.clamp(ops.sub(x, targets), -delta, delta), _shared(g, reduction, x.size))


@maps("smooth_l1_loss")
def _smooth_l1_loss(x: Real, targets: Real, /, reduction: int, beta: float) -> Any:
    size = ops.abs(ops.sub(x, targets))
    near = ops.mul(ops.mul(size, 0.5), ops.div(size, beta))
    return _reduced(ops.where(ops.less(size, beta), near, ops.sub(size, beta / 2)), reduction)


@maps("smooth_l1_loss_backward")
def _smooth_l1_backward(g: Real, x: Real, targets: Real, /, reduction: int, beta: float) -> Any:
    slope = ops.clamp(ops.div(ops.sub(x, targets), beta), -1, 1)
    return ops.mul(slope, _shared(g, reduction, x.size))


def _weighted(values: Any, weight: Any) -> Any:
    return values if weight is None else ops.mul(values, weight)


@maps("binary_cross_entropy")
def _bce(x: Real, targets: Real, /, weight: Real, reduction: int) -> Any:
    for name, values in (("input", x), ("target", targets)):
        if not (ops.greater_equal(values, 0) & ops.less_equal(values, 1)).all():
            raise RuntimeError(f"all elements of {name} should be between 0 and 1")
    if_one, if_zero = (ops.maximum(log, -100) for log in (ops.log(x), ops.log1p(ops.neg(x))))
    losses = ops.fma(ops.sub(targets, 1), if_zero, ops.neg(ops.mul(targets, if_one)))
    return _reduced(_weighted(losses, weight), reduction)


@maps("binary_cross_entropy_backward")
def _bce_backward(g: Real, x: Real, targets: Real, /, weight: Real, reduction: int) -> Any:
    slope = ops.div(ops.sub(x, targets), ops.maximum(ops.mul(ops.sub(1, x), x), 1e-12))
    return ops.mul(_weighted(slope, weight), _shared(g, reduction, x.size))


@maps("binary_cross_entropy_with_logits")
def _bce_with_logits(
    x: Real, targets: Real, /, weight: Real, pos_weight: Real, reduction: int
) -> Any:
    x, targets = np.broadcast_arrays(x, targets)
    if pos_weight is None:
        losses = ops.binary_cross_entropy_with_logits(x, targets, "none")
    else:
        if_one = ops.mul(ops.mul(pos_weight, targets), log1p_exp(ops.neg(x)))
        losses = ops.fma(ops.sub(1, targets), log1p_exp(x), if_one)
    return _reduced(_weighted(losses, weight), reduction)


@maps("soft_margin_loss")
def _soft_margin_loss(x: Real, targets: Real, /, reduction: int) -> Any:
    return _reduced(log1p_exp(ops.neg(ops.mul(x, targets))), reduction)


@maps("soft_margin_loss_backward")
def _soft_margin_backward(g: Real, x: Real, targets: Real, /, reduction: int) -> Any:
    slope = ops.mul(ops.neg(targets), ops.sigmoid(ops.neg(ops.mul(x, targets))))
    return ops.mul(slope, _shared(g, reduction, x.size))


def _shortfalls(x: Any, targets: Any, margin: Any, weight: Any) -> tuple[Any, Any, Any]:
    """By how much each other class comes within the margin; the targets' places; their weights."""
    x, classes = np.atleast_2d(x), targets.reshape(-1, 1)
    _require_classes(classes, x.shape[1])
    places = np.arange(len(x))[:, None], classes
    shortfalls = ops.relu(ops.add(ops.sub(margin, x[places]), x))
    shortfalls[places] = 0
    return shortfalls, places, None if weight is None else weight[classes]


@maps("multi_margin_loss")
def _multi_margin_loss(
    x: Real, targets: Indices, /, p: float, margin: Real, weight: Real, reduction: int
) -> Any:
    shortfalls, _, weights = _shortfalls(x, targets, margin, weight)
    losses = shortfalls if p == 1 else ops.mul(shortfalls, shortfalls)
    return _reduced(ops.mean(_weighted(losses, weights), 1), reduction)


@maps("multi_margin_loss_backward")
def _multi_margin_backward(
    g: Real, x: Real, targets: Indices, /, p: float, margin: Real, weight: Real, reduction: int
) -> Any:
    shortfalls, places, weights = _shortfalls(x, targets, margin, weight)
    slopes = ops.cast(ops.greater(shortfalls, 0), np.float32) if p == 1 else ops.mul(shortfalls, 2)
    slopes[places] = ops.neg(ops.sum(slopes, 1, keepdims=True))
    share = ops.div(_shared(g, reduction, len(slopes)).reshape(-1, 1), slopes.shape[1])
    return ops.mul(_weighted(slopes, weights), share)


def _label_shortfalls(x: Any, targets: Any) -> tuple[Any, Any]:
    """[rows, target class, other class], and how often each row names each class."""
    x, targets = np.atleast_2d(x, targets)
    is_named = np.logical_and.accumulate(targets >= 0, axis=1)  # A negative one ends the list.
    _require_classes(targets[is_named], x.shape[1])
    times = np.zeros(x.shape, np.int64)
    np.add.at(times, (np.nonzero(is_named)[0], targets[is_named]), 1)
    shortfalls = ops.relu(ops.add(ops.sub(1, x[:, :, None]), x[:, None, :]))
    is_pair = (times > 0)[:, :, None] & (times == 0)[:, None, :]
    return ops.where(is_pair, shortfalls, 0), ops.cast(times, np.float32)


@maps("multilabel_margin_loss_forward")
def _multilabel_margin_loss(x: Real, targets: Indices, /, reduction: int) -> Any:
    shortfalls, times = _label_shortfalls(x, targets)
    losses = ops.mean(ops.mul(ops.sum(shortfalls, 2), times), 1)
    return _reduced(losses, reduction), ops.minimum(times, 1)


@maps("multilabel_margin_loss_backward", ignores=["is_target"])
def _multilabel_margin_backward(g: Real, x: Real, targets: Indices, /, reduction: int) -> Any:
    shortfalls, times = _label_shortfalls(x, targets)
    pairs = ops.where(ops.greater(shortfalls, 0), times[:, :, None], 0)
    share = ops.div(_shared(g, reduction, len(times)).reshape(-1, 1), times.shape[1])
    return ops.mul(ops.sub(ops.sum(pairs, 1), ops.sum(pairs, 2)), share)
