"""Small training runs on which the gates try the audit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

Loss = Callable[[], Any]
Model = Callable[[Any], tuple[Any, Loss]]  # From a dtype.


def _classifier(dtype: Any, shape: tuple[int, ...], *layers: Any) -> tuple[Any, Loss]:
    model = nn.Sequential(*layers).to(dtype)
    return model, lambda: F.cross_entropy(
        model(torch.randn(shape, dtype=dtype)), torch.randint(5, shape[:1])
    )


def mlp(dtype: Any) -> tuple[Any, Loss]:
    layers = nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.LayerNorm(32), nn.Linear(32, 5)
    return _classifier(dtype, (8, 16), *layers)


def cnn(dtype: Any) -> tuple[Any, Loss]:
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return _classifier(dtype, (4, 3, 8, 8), *layers, nn.Flatten(), nn.Linear(36, 5))


def lstm(dtype: Any) -> tuple[Any, Loss]:
    embed, layer = model = nn.ModuleList([nn.Embedding(20, 8), nn.LSTM(8, 12)]).to(dtype)
    return model, lambda: F.mse_loss(
        layer(embed(torch.randint(20, (5, 3))))[0], torch.randn(5, 3, 12, dtype=dtype)
    )


def _language_model(kind: str, dtype: Any, **sizes: int) -> tuple[Any, Loss]:
    import transformers

    sizes |= {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0, "hidden_size": 16}
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=1, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).to(dtype)
    model.loss_type = "ForCausalLM"

    def loss() -> Any:
        tokens, shown = torch.randint(50, (2, 9)), torch.arange(9) >= torch.tensor([[0], [3]])
        return model(tokens, labels=tokens, attention_mask=shown).loss

    return model, loss


gpt2 = partial(_language_model, "gpt2", n_head=2, n_positions=16)
llama = partial(
    _language_model, "llama", num_attention_heads=4, num_key_value_heads=2, intermediate_size=24
)

# float16 cannot hold Adam's usual eps. Fused SGD is wrong in 16 bits, as docs/audit.md says.
OPTIMIZERS: list[Callable[..., Any]] = [
    partial(torch.optim.AdamW, eps=1e-4, foreach=True),
    partial(torch.optim.SGD, lr=0.01, momentum=0.9, weight_decay=0.01),
    partial(torch.optim.Adam, eps=1e-4, fused=True),
    partial(torch.optim.AdamW, eps=1e-4, fused=True),
    partial(torch.optim.Adam, eps=1e-4),
    partial(torch.optim.SGD, lr=0.01, momentum=0.9, nesterov=True, foreach=True),
]


def train(make: Model, dtype: str, optimizer: Callable[..., Any], steps: int, seed: int) -> Any:
    """All that the run leaves behind, the random state included."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model, loss = make(getattr(torch, dtype))
        stepper = optimizer(model.parameters())
        for _ in range(steps):
            stepper.zero_grad()
            loss().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            stepper.step()
        model.eval()
        with torch.inference_mode():
            return [loss(), model.state_dict(), stepper.state_dict(), torch.get_rng_state()]
