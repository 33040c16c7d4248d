"""Trains to the same bits on any number of workers, and resumes from its checkpoint.

torchrun --standalone --nproc-per-node 3 train_on_workers.py
python train_on_workers.py
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Dataset, default_collate

from samebits.verify import accumulate, digest, exact


class Blobs(Dataset):
    """Points round four centres, with fresh noise each time as their augmentation."""

    def __len__(self):
        return 480

    def __getitem__(self, index):
        label = index % 4
        return F.one_hot(torch.tensor(label), 8) * 2 + torch.randn(8), label


def microbatches_of(step, dataset, count=6, size=8):
    """The indices for one step. They depend only on its number, so a resume needs no more."""
    epoch, place = divmod(step, len(dataset) // (count * size))
    order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(epoch))
    return order[place * count * size :][: count * size].view(count, size).tolist()


def train(steps, checkpoint):
    torch.manual_seed(0)  # The same on every rank.
    layers = nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4)
    model, dataset, start = nn.Sequential(*layers), Blobs(), 0
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    if checkpoint and checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["generator"])
        start = state["step"]

    def loss_of(indices):
        # The items are read here, so their augmentation has this micro-batch's random numbers.
        x, labels = default_collate([dataset[index] for index in indices])
        return F.cross_entropy(model(x), labels)

    is_first = not dist.is_initialized() or dist.get_rank() == 0
    for step in range(start, steps):
        optimizer.zero_grad()
        accumulate(model, loss_of, microbatches_of(step, dataset))
        optimizer.step()
        if checkpoint and is_first:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            state |= {"generator": torch.get_rng_state(), "step": step + 1}
            torch.save(state, draft := checkpoint.with_suffix(".draft"))
            draft.replace(checkpoint)
    if is_first:
        print(f"weights {digest(model.state_dict())[:16]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--checkpoint", type=Path)
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    with exact():  # Without it, the bits also depend on the processor and the thread count.
        train(**vars(parser.parse_args()))
    if dist.is_initialized():
        dist.destroy_process_group()
