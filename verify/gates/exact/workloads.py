"""The ordinary PyTorch training runs of `exact()`'s goldens. Any change here changes those.

Run as a script, it trains the models that its arguments name, and prints each one's digest.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from samebits.verify.gates.training.workloads import digits_table
from samebits.verify.goldens.store import Recording

_HELD_OUT, _TOKENS, _PERIOD = 360, 8, 3
_PRETRAINED, _FINETUNING_STEPS = "distilbert/distilgpt2", 3
_TEXTS = ["Floating-point addition is not associative.", "The order of a sum decides its last bit."]


class _Digits:
    """The UCI digits. A DataLoader draws a fresh random sample for each batch."""

    def __init__(self) -> None:
        table = torch.from_numpy(digits_table())
        images, labels = table[:, :-1].view(-1, 1, 8, 8) / 16, table[:, -1]
        is_held = torch.arange(len(table)) % (len(table) // _HELD_OUT + 1) == 0
        self._rows = images[~is_held], labels[~is_held]
        self.test = images[is_held], labels[is_held]

    def batch(self) -> tuple[Tensor, Tensor]:
        loader = torch.utils.data.DataLoader(range(len(self._rows[0])), 48, shuffle=True)
        chosen = next(iter(loader))
        return self._rows[0][chosen], self._rows[1][chosen]


class _RepeatedWords:
    """A random word, three times over. Only memory or attention can predict the repeats."""

    def __init__(self) -> None:
        self.test = self.batch(64)

    def batch(self, count: int = 16) -> tuple[Tensor, Tensor]:
        text = torch.randint(_TOKENS, (count, _PERIOD)).repeat(1, 3)
        return text[:, :-1], text[:, _PERIOD:].flatten()


class _LanguageModel(nn.Module):  # type: ignore[misc]
    """A language model's logits for the positions that can be predicted."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, text: Tensor) -> Tensor:
        return self.model(text, use_cache=False).logits[:, _PERIOD - 1 :].flatten(0, 1)


class _RowLSTM(nn.Module):  # type: ignore[misc]
    """Reads two rows of an image at each step."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(16, 32, batch_first=True), nn.Linear(32, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.lstm(images.view(-1, 4, 16))[0][:, -1])


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 10))


def _cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, groups=2), nn.BatchNorm2d(16), nn.SiLU(), nn.Dropout(0.1)),
        *(nn.Flatten(), nn.Linear(64, 10)),
    )


def _gpt2() -> nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 4, "n_positions": 16, "n_inner": 32}
    drops = {"resid_pdrop": 0.02, "embd_pdrop": 0.02, "attn_pdrop": 0.02}
    options = {"bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.15}
    config = GPT2Config(vocab_size=_TOKENS, **sizes, **drops, **options)
    return _LanguageModel(GPT2LMHeadModel(config))


def _llama() -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.15}
    return _LanguageModel(LlamaForCausalLM(LlamaConfig(vocab_size=_TOKENS, **sizes, **heads)))


class TorchWorkload(NamedTuple):
    model: Callable[[], nn.Module]
    data: Callable[[], _Digits | _RepeatedWords]
    optimizer: Callable[[Iterator[nn.Parameter]], Optimizer]
    steps: int


WORKLOADS = {
    "mlp": TorchWorkload(_mlp, _Digits, lambda p: torch.optim.SGD(p, 0.4, 0.9, nesterov=True), 60),
    "cnn": TorchWorkload(_cnn, _Digits, lambda p: torch.optim.Adam(p, 0.03, foreach=True), 50),
    "lstm": TorchWorkload(_RowLSTM, _Digits, lambda p: torch.optim.RMSprop(p, 0.01), 90),
    "gpt2": TorchWorkload(_gpt2, _RepeatedWords, lambda p: torch.optim.AdamW(p, 0.02), 70),
    "llama": TorchWorkload(
        _llama, _RepeatedWords, lambda p: torch.optim.AdamW(p, 0.02, fused=True), 70
    ),
}


class Trainer:
    def __init__(self, name: str, seed: int = 0) -> None:
        torch.manual_seed(seed)
        self.workload = workload = WORKLOADS[name]
        self.model, self.data = workload.model().train(), workload.data()
        self.optimizer = workload.optimizer(self.model.parameters())
        self.schedule = torch.optim.lr_scheduler.LinearLR(self.optimizer, 1, 0.1, workload.steps)

    def backward(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        loss = functional.cross_entropy(model(inputs), labels)
        model.zero_grad()
        loss.backward()
        return loss.detach()

    def update(self) -> None:
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.schedule.step()

    def steps(self, count: int) -> Iterator[Tensor]:
        """Take this many steps, and give the loss of each."""
        for _ in range(count):
            loss = self.backward(self.model, *self.data.batch())
            self.update()
            yield loss

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in ("model", "optimizer")}
        return parts | {"schedule": self.schedule.state_dict(), "random": torch.get_rng_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("model", "optimizer", "schedule"):
            getattr(self, name).load_state_dict(state[name])
        torch.set_rng_state(state["random"])

    def accuracy(self) -> float:
        """Call this last, since it leaves the model in evaluation mode."""
        inputs, labels = self.data.test
        with torch.inference_mode():
            return int((self.model.eval()(inputs).argmax(1) == labels).sum()) / len(labels)


def _add_state(recording: Recording, step: int, model: nn.Module, optimizer: Optimizer) -> None:
    for name, tensor in model.state_dict().items():
        recording.add(f"step {step:04d}/weights/{name}", tensor.numpy())
    for place, state in optimizer.state_dict()["state"].items():
        for name, tensor in state.items():
            recording.add(f"step {step:04d}/optimizer/{place:03d}.{name}", tensor.numpy())


def train(name: str) -> Recording:
    if name == "distilgpt2":
        return _finetune()
    trainer, recording, losses = Trainer(name), Recording(), []
    _add_state(recording, 0, trainer.model, trainer.optimizer)
    for step, loss in enumerate(trainer.steps(trainer.workload.steps), start=1):
        recording.add(f"step {step:04d}/loss", loss.numpy())
        losses.append(loss.item())
    _add_state(recording, trainer.workload.steps, trainer.model, trainer.optimizer)
    recording.figures = {"losses": losses, "accuracy": trainer.accuracy()}
    return recording


def _finetune() -> Recording:
    """A few steps on real weights, which it downloads."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(_PRETRAINED)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(_TEXTS, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    model = AutoModelForCausalLM.from_pretrained(_PRETRAINED, dtype=torch.float32).train()
    optimizer, recording, losses = torch.optim.AdamW(model.parameters(), 1e-4), Recording(), []
    for step in range(1, _FINETUNING_STEPS + 1):
        loss = model(**batch, labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        recording.add(f"step {step:04d}/loss", loss.detach().numpy())
        losses.append(loss.item())
    _add_state(recording, _FINETUNING_STEPS, model, optimizer)
    recording.notes, recording.figures = {"model": _PRETRAINED}, {"losses": losses}
    return recording


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(argument, train(argument).digest())
