"""The runs that the optimizers' goldens record."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from samebits.reference import Tensor, ops, optim, random
from samebits.reference.models.mlp import MLP
from samebits.reference.optim.base import Optimizer
from samebits.verify.gates.training import workloads
from samebits.verify.goldens.store import Recording

# Changing anything below changes the goldens' inputs, and so the goldens.
OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    "sgd": ("SGD", {"lr": 0.05}),
    "sgd_momentum": ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01}),
    "sgd_nesterov": ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True}),
    "adam": ("Adam", {"lr": 0.01, "weight_decay": 0.01}),
    "adamw": ("AdamW", {"lr": 0.01, "betas": (0.8, 0.95), "eps": 1e-6, "weight_decay": 0.1}),
    "adamw_packed": ("PackedAdamW", {"lr": 0.01, "weight_decay": 0.1, "seed": 2**63 + 5}),
}
TRAINING_STEPS = 60
_WIDTHS, _SEED, _MICRO_BATCHES, _ROWS = (64, 32, 10), 4, 2, 16


def make_optimizer(name: str, parameters: object, **overrides: object) -> Optimizer:
    kind, settings = OPTIMIZERS[name]
    return getattr(optim, kind)(parameters, **settings | overrides)


def _optimizer(name: str) -> Recording:
    weights = {"p": Tensor(random.normal(1031, seed=0), requires_grad=True)}
    optimizer, recording = make_optimizer(name, weights), Recording()
    scales = ops.exp(ops.mul(random.normal(1031, seed=1), 12))
    for step in range(1, 31):
        weights["p"].grad = ops.mul(random.normal(1031, seed=2, stream=step), scales)
        optimizer.step()
        if step in (1, 2, 3, 30):
            workloads.record_state(recording, step, weights, optimizer)
    return recording


class DigitsTrainer:
    """An MLP on the digits, with groups, a schedule, clipping, micro-batches and random draws."""

    def __init__(self, name: str, seed: int = _SEED) -> None:
        self.model, self.data = MLP(_WIDTHS, seed), workloads.Digits()
        self.weights, self.generator = self.model.parameters, random.Generator(seed)
        matrices, biases = ({k: w for k, w in self.weights.items() if k[0] == c} for c in "wb")
        groups = [{"params": matrices}, {"params": biases, "weight_decay": 0, "lr_scale": 2}]
        self.optimizer = make_optimizer(name, groups)
        # Plain SGD needs a higher peak rate, having no momentum to lengthen its steps.
        self._peak = 1 if name == "sgd" else 4 * OPTIMIZERS[name][1]["lr"]
        self._batches = list(self.data.batches())
        self.state = self.weights, self.optimizer, self.generator  # What a checkpoint holds.

    def _micro_batch(self) -> Tensor:
        batch = int(random.integers(0, len(self._batches), (), **self.generator.key()))
        rows = random.permutation(workloads.DIGITS_BATCH, **self.generator.key())[:_ROWS]
        images, labels = (part[rows] for part in self._batches[batch])
        logits = self.model(ops.dropout(images, 0.1, **self.generator.key()))
        loss: Tensor = ops.cross_entropy(logits, labels) / _MICRO_BATCHES
        loss.backward()
        return loss.detach()

    def step(self, step: int) -> Tensor:
        """Take step number `step`, counted from 0, and return its loss."""
        self.optimizer.zero_grad()
        loss = reduce(ops.add, [self._micro_batch() for _ in range(_MICRO_BATCHES)])
        optim.clip_grad_norm(self.weights, 1)
        self.optimizer.lr = optim.cosine_rate(step, self._peak, TRAINING_STEPS, 5, 1e-3)
        self.optimizer.step()
        return loss


def _training(name: str) -> Recording:
    run = DigitsTrainer(name)
    losses, recorded = map(run.step, range(TRAINING_STEPS)), (1, 2, 10, TRAINING_STEPS)
    recording = workloads.record_training(losses, run.weights, run.optimizer, recorded)
    recording.figures["accuracy"] = run.data.held_out_accuracy(run.model)
    return recording


GOLDENS: dict[str, Callable[[], Recording]] = {
    f"{family}.{name}": partial(make, name)
    for family, make in (("optim", _optimizer), ("training", _training))
    for name in OPTIMIZERS
}
