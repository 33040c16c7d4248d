"""Optimizers, clipping and schedules. A step is one pass over a parameter and its state."""

from samebits.reference.optim.adam import Adam, AdamW
from samebits.reference.optim.clipping import clip_grad_norm
from samebits.reference.optim.packed import PackedAdamW
from samebits.reference.optim.schedules import cosine_rate, warmup_rate
from samebits.reference.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "PackedAdamW", "clip_grad_norm", "cosine_rate", "warmup_rate"]
