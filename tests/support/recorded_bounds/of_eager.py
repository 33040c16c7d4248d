"""The trials of a check against eager, and the units of error that the noisy runs give."""

from functools import partial
from random import Random
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from subjects import subject_of
from torch import nn

from recorded_bounds.summaries import mean_log, short_digest
from samebits.verify import check_kernel
from samebits.verify.checking.eager import judging, noise, planning, running

TOLERANCE = 1e-3


def _normal(*shape, dtype=torch.float32):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape)).to(dtype)


def _layers():
    model = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.ELU()).eval()
    model[0].weight.data, model[0].bias.data = _normal(5, 6), _normal(5)
    return model, [_normal(4, 6)], {}


def _small_layers():
    """Their gains have one or two elements, and a weight is a single row."""
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2), nn.Linear(2, 1), nn.PReLU())
    for layer, rows in (model[0], 2), (model[2], 1):
        layer.weight.data, layer.bias.data = _normal(rows, 2), _normal(rows)
    return model, [_normal(4, 2)], {}


def _attention(q, k):
    return (q.float() @ k.float().T).softmax(-1) @ k.float()


def _quantised(x):
    return (x * 3).to(torch.float8_e4m3fn).float() + x.round()


_BLOCKS = {
    "product": lambda: (
        lambda a, b: F.gelu(a @ b),
        [_normal(4, 9), _normal(9, 3)],
        {"shapes": ["m k", "k n"], "max_size": 130, "accumulate": "tf32"},
    ),
    "attention in 16 bits": lambda: (
        _attention,
        [_normal(n, 8, dtype=torch.bfloat16) for n in (3, 5)],
        {},
    ),
    "sum in 16 bits": lambda: (
        lambda x: (x + x.tanh()).sum(-1),
        [_normal(3, 40, dtype=torch.float16)],
        {"accumulate": "float16"},
    ),
    "convolution": lambda: (
        lambda x, w: F.max_pool1d(F.conv1d(x, w), 2),
        [_normal(2, 3, 9), _normal(4, 3, 2)],
        {},
    ),
    "indices": lambda: (
        lambda x, y, scale: F.cross_entropy(x * scale, y),
        [_normal(5, 7), torch.tensor([0, 6, 2, 2, 3]), torch.tensor(0.7)],
        {"shapes": ["rows classes", "rows", None], "max_size": 70},
    ),
    "probabilities and a range": lambda: (
        lambda p, x: p * x.sqrt(),
        [_normal(3, 6).double().softmax(-1).float(), _normal(3, 6).abs() + 1],
        {"ranges": {"x": (1, 9)}},
    ),
    "float64": lambda: (lambda x: x.log().cumsum(1), [_normal(2, 7).abs().double()], {}),
    "quantiser": lambda: (_quantised, [_normal(3, 8)], {"gradients": False}),
    "layers": _layers,
    "products that add up in bfloat16": lambda: (
        lambda c, a, b: torch.addmm(c, a, b.abs()) + torch.bmm(a[None].abs(), b[None])[0],
        [_normal(3), _normal(4, 9), _normal(9, 3)],
        {"accumulate": "bfloat16"},
    ),
    "two terms in 16 bits": lambda: (
        lambda x: x.sum(-1).tanh() + (x * 0.01 + 5).sum(-1) + x.log_softmax(-1)[:, 0],
        [_normal(5, 2, dtype=torch.bfloat16)],
        {},
    ),
    "a 16-bit input widened": lambda: (
        lambda x: (x.float().sin() * x.float()).sum(0),
        [_normal(5, 3, dtype=torch.float16)],
        {},
    ),
    "one filter": lambda: (F.conv1d, [_normal(2, 3, 9), _normal(1, 3, 2)], {}),
    "complex": lambda: (lambda z: z.conj() * z.sin(), [torch.complex(*_normal(2, 3, 4))], {}),
    "negative, with two elements": lambda: (
        lambda x, y: (-x).log() * y,
        [-_normal(3, 5).abs() - 0.1, _normal(2, 1, 1)],
        {},
    ),
    "another seed": lambda: (torch.sin, [_normal(3, 5)], {"seed": 2**63 + 5}),
    "small layers": _small_layers,
}


def _summary(build):
    step = (
        1 if build in (_layers, _small_layers) else 3
    )  # For speed, most blocks run only some of their trials.
    eager, inputs, declared = build()
    plans, drawn, units, noises = [], [], [], []

    def noting(found, function):
        return lambda *arguments: found.append(result := function(*arguments)) or result

    plan = noting(plans, planning.trials)
    with (
        mock.patch.object(planning, "trials", lambda *given: plan(*given)[::step]),
        mock.patch.object(running, "Drawing", noting(drawn, running.Drawing)),
        mock.patch.object(judging, "_units", noting(units, judging._units)),
        mock.patch.object(noise, "noise_of", noting(noises, noise.noise_of)),
    ):
        result = check_kernel(eager, eager, inputs=tuple(inputs), **declared)
    tensors = [x.detach() for own in drawn for x in (own.inputs | own.weights).values()]
    arrays = [x.to(torch.complex128).numpy() for x in tensors]
    return {
        "trials": short_digest(repr(plans)),
        "inputs": mean_log(arrays),
        "units": mean_log(x.numpy() for x in units),
        "verdict": result.verdict.name,
        # These are formulas and plain draws, so they are scaled up to be compared more closely.
        "noise": 100 * mean_log([*n.operands.values(), *n.results, *n[2:]] for n in noises),
        "signed inputs": 100 * mean_log(x.real.clip(0) + x.imag.clip(0) / 2 for x in arrays),
    }


def _sizes_along_free_axes():
    def planned(*shape):
        subject = subject_of(torch.zeros(shape), shapes=[" ".join("mnk"[: len(shape)])])
        return short_digest(repr(list(planning._of_other_sizes(subject, Random(0)))))

    return {str(shape): planned(*shape) for shape in [(20_000,), (4, 9), (6, 64, 7)]}


CASES = {f"eager, {name}": partial(_summary, build) for name, build in _BLOCKS.items()}
CASES["eager, sizes"] = _sizes_along_free_axes
