"""Short training runs of stock PyTorch, for the gates of `record`."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import nn

Sample: TypeAlias = tuple[Any, Callable[[], Any]]  # A model, and a call of it on a new batch.

_M_PERTURB = -6


@contextmanager
def littered(byte: int) -> Iterator[None]:
    """With glibc, `malloc` fills what it returns in this block with the inverse of `byte`."""
    mallopt = getattr(ctypes.pythonapi, "mallopt", lambda *_: 0)
    mallopt(_M_PERTURB, byte)
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)


def _mlp() -> Sample:
    model = nn.Sequential(nn.Linear(70, 130), nn.GELU(), nn.Linear(130, 5))
    return model, lambda: model(torch.randn(40, 70))


def _cnn() -> Sample:
    features = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    model = nn.Sequential(*features, nn.Dropout(0.2), nn.Flatten(), nn.Linear(200, 5))
    return model, lambda: model(torch.randn(20, 3, 12, 12))


def _lstm() -> Sample:
    model = nn.LSTM(6, 9, num_layers=2, dropout=0.1, bidirectional=True)
    return model, lambda: model(torch.randn(5, 3, 6))[0]


def _encoder() -> Sample:
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), 2)
    padding = torch.arange(7) >= torch.tensor([[7], [4], [5]])  # In eval, it makes nested tensors.
    return model, lambda: model(model(torch.randn(3, 7, 16)), src_key_padding_mask=padding)


def _bag() -> Sample:
    model = nn.EmbeddingBag(20, 6, mode="sum")

    def call() -> Any:
        buffer = torch.empty(8, 6)  # Written in part, and then copied whole.
        buffer[:4] = model(torch.randint(20, (4, 3)))
        return buffer.clone()[:4]

    return model, call


def _language_model(name: str) -> Sample:
    import transformers

    sizes = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "vocab_size": 50}
    own = {"intermediate_size": 24, "num_key_value_heads": 1} if name == "llama" else {}
    config = transformers.AutoConfig.for_model(name, bos_token_id=0, eos_token_id=1, **sizes, **own)
    model = transformers.AutoModelForCausalLM.from_config(config)
    return model, lambda: model(torch.randint(50, (3, 9))).logits


MODELS: dict[str, Callable[[], Sample]] = {
    "mlp": _mlp,
    "cnn": _cnn,
    "lstm": _lstm,
    "encoder": _encoder,
    "bag": _bag,
    "gpt2": lambda: _language_model("gpt2"),
    "llama": lambda: _language_model("llama"),
}
OPTIMIZERS: dict[str, Callable[[Any], Any]] = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9),
    "foreach": lambda parameters: torch.optim.AdamW(parameters, foreach=True),
    "fused": lambda parameters: torch.optim.AdamW(parameters, fused=True),
}


def train(name: str, optimizer_name: str, begin: Callable[[int], None] = lambda _: None) -> Any:
    """Two steps, each announced to `begin`, and two evaluations. All that came of them."""
    torch.manual_seed(0)
    model, call = MODELS[name]()
    optimizer = OPTIMIZERS[optimizer_name](model.parameters())
    for step in (1, 2):
        begin(step)
        optimizer.zero_grad()
        y = call().flatten(end_dim=-2)
        nn.functional.cross_entropy(y, torch.randint(y.shape[1], y.shape[:1])).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    model.eval()
    results = [model.state_dict(), optimizer.state_dict(), [p.grad for p in model.parameters()]]
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            results.append(call())
    return results
