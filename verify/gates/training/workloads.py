"""The training runs that goldens record. Each runs on the current engine."""

import gzip
import sys
from collections.abc import Container, Iterable, Iterator
from functools import cache
from importlib import resources

import numpy as np

from samebits.reference import Tensor, no_grad, ops, optim, random
from samebits.reference.models.mlp import MLP
from samebits.reference.native.memory import Array
from samebits.reference.optim.base import Optimizer
from samebits.verify.goldens.store import Recording

LINE_EPOCHS = 500
DIGITS_WIDTHS, DIGITS_SEED = (64, 64, 10), 1797
DIGITS_EPOCHS, DIGITS_BATCH, DIGITS_HELD_OUT, DIGITS_RATE = 8, 64, 360, 0.01


def take_step(optimizer: Optimizer, loss: Tensor) -> Tensor:
    """Backpropagate the loss, update the weights, and return the loss."""
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def ratio(numerator: int, denominator: int) -> Array:
    """A fraction, divided by the current engine and not by Python."""
    return ops.div(numerator, denominator)


def fit_line() -> Recording:
    """Fit y = 1.5x - 0.5 at eight points, one scalar op at a time."""
    xs = [ratio(i, 4) for i in range(8)]
    ys = [ops.sub(ops.mul(ratio(3, 2), x), ratio(1, 2)) for x in xs]
    w, b = Tensor(0, requires_grad=True), Tensor(0, requires_grad=True)
    optimizer = optim.SGD([w, b], lr=float(ratio(1, 20)))
    history = np.empty((LINE_EPOCHS, 3), np.float32)
    for epoch in range(LINE_EPOCHS):
        total = Tensor(0)
        for x, y in zip(xs, ys, strict=True):
            error = (w * x + b) - y
            total = total + error * error
        loss = total * ratio(1, 8)
        take_step(optimizer, loss)
        history[epoch] = np.stack([loss.data, w.data, b.data])
    recording = Recording(figures={"losses": history[:, 0].tolist()})
    for epoch in (1, 2, 10, 100, LINE_EPOCHS):
        for name, value in zip(("loss", "weights/w", "weights/b"), history[epoch - 1], strict=True):
            recording.add(f"step {epoch:04d}/{name}", value)
    recording.add("whole history", history)
    recording.figures["w"], recording.figures["b"] = w.item(), b.item()
    return recording


@cache
def digits_table() -> Array:
    packed = resources.files("samebits.verify").joinpath("data/digits.csv.gz").read_bytes()
    rows = gzip.decompress(packed).decode().split()
    return np.array([[int(cell) for cell in row.split(",")] for row in rows], np.int64)


class Digits:
    """The UCI digits, scaled to [0, 1], with a fixed random part held out."""

    def __init__(self) -> None:
        table = digits_table()[random.permutation(len(digits_table()), seed=DIGITS_SEED)]
        images, labels = ops.div(ops.cast(table[:, :-1], np.float32), 16), table[:, -1]
        self.held_out = images[:DIGITS_HELD_OUT], labels[:DIGITS_HELD_OUT]
        self._images, self._labels = images[DIGITS_HELD_OUT:], labels[DIGITS_HELD_OUT:]

    def batches(self, epochs: int = DIGITS_EPOCHS) -> Iterator[tuple[Array, Array]]:
        """Whole batches only, shuffled anew for each epoch."""
        for epoch in range(epochs):
            order = random.permutation(len(self._labels), seed=DIGITS_SEED, stream=100 + epoch)
            for start in range(0, len(order) - DIGITS_BATCH + 1, DIGITS_BATCH):
                chosen = order[start : start + DIGITS_BATCH]
                yield self._images[chosen], self._labels[chosen]

    def held_out_accuracy(self, model: MLP) -> float:
        images, labels = self.held_out
        with no_grad():
            return float(np.mean(model(images).data.argmax(axis=1) == labels))


def digits_model() -> tuple[MLP, optim.Adam]:
    model = MLP(DIGITS_WIDTHS, DIGITS_SEED)
    return model, optim.Adam(model.parameters, lr=DIGITS_RATE)


def record_state(
    recording: Recording, step: int, weights: dict[str, Tensor], optimizer: Optimizer
) -> None:
    """Record the optimizer's state and the weights."""
    for name, state in optimizer.state_dict().items():
        for part in sorted(state.keys() - {"step"}):
            recording.add(f"step {step:04d}/optimizer/{name}.{part}", state[part])
    for name, tensor in weights.items():
        recording.add(f"step {step:04d}/weights/{name}", tensor.data)


def record_training(
    losses: Iterable[Tensor], weights: dict[str, Tensor], optimizer: Optimizer, at: Container[int]
) -> Recording:
    """Iterating over `losses` takes the steps. Record each loss, and the state `at` some steps."""
    recording = Recording(figures={"losses": []})
    if 0 in at:
        record_state(recording, 0, weights, optimizer)
    for step, loss in enumerate(losses, start=1):
        recording.add(f"step {step:04d}/loss", loss.data)
        recording.figures["losses"].append(loss.item())
        if step in at:
            record_state(recording, step, weights, optimizer)
    return recording


def train_digits() -> Recording:
    (model, optimizer), data = digits_model(), Digits()
    losses = (take_step(optimizer, ops.cross_entropy(model(x), y)) for x, y in data.batches())
    every_step = range(sys.maxsize)
    recording = record_training(losses, model.parameters, optimizer, at=every_step)
    recording.figures["accuracy"] = data.held_out_accuracy(model)
    return recording
