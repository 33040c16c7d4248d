"""A training step under `record`, beside the same step unrecorded. Needs transformers."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from samebits.verify import record


def mlp() -> tuple[Any, Callable[[], Any]]:
    hidden = nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()
    model = nn.Sequential(*hidden, nn.Linear(1024, 10))
    x, y = torch.randn(256, 784), torch.randint(10, (256,))
    return model, lambda: nn.functional.cross_entropy(model(x), y)


def llama() -> tuple[Any, Callable[[], Any]]:
    sizes = {"hidden_size": 512, "intermediate_size": 1376, "num_attention_heads": 8}
    config = transformers.LlamaConfig(num_hidden_layers=4, vocab_size=4096, **sizes)
    model, tokens = transformers.LlamaForCausalLM(config), torch.randint(4096, (4, 256))
    return model, lambda: model(tokens, labels=tokens).loss


def ratio(model: Any, loss: Callable[[], Any], trace: Path, rounds: int) -> str:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> float:
        start = time.process_time()
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        return time.process_time() - start

    def recorded_step() -> float:
        with record(trace):
            return step()

    recorded_step()
    times = [(step(), recorded_step()) for _ in range(rounds)]
    stock, recorded = map(statistics.median, zip(*times, strict=True))
    size = f"{trace.stat().st_size / 1000:,.0f} kB a step"
    return f"{1000 * recorded:,.0f} ms against {1000 * stock:,.0f}: {recorded / stock:.2f}x, {size}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for make, rounds in (mlp, 15), (llama, 3):
            print(f"{make.__name__}: {ratio(*make(), Path(folder, 'trace'), rounds)}")
