"""The trials of a check against eager, and the units of error that the noisy runs give."""

from functools import partial
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from recorded_bounds.summaries import mean_log, short_digest
from samebits.verify import check_kernel
from samebits.verify.checking.eager import judging, planning, running

TOLERANCE = 1e-3


def _normal(*shape, dtype=torch.float32):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape)).to(dtype)


def _layers():
    model = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.ELU()).eval()
    model[0].weight.data, model[0].bias.data = _normal(5, 6), _normal(5)
    return model, [_normal(4, 6)], {}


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
}


def _summary(build):
    step = 1 if build is _layers else 3  # For speed, most blocks run only some of their trials.
    eager, inputs, declared = build()
    plans, drawn, units = [], [], []

    def noting(found, function):
        return lambda *arguments: found.append(result := function(*arguments)) or result

    plan = noting(plans, planning.trials)
    with (
        mock.patch.object(planning, "trials", lambda *given: plan(*given)[::step]),
        mock.patch.object(running, "Drawing", noting(drawn, running.Drawing)),
        mock.patch.object(judging, "_units", noting(units, judging._units)),
    ):
        result = check_kernel(eager, eager, inputs=tuple(inputs), **declared)
    tensors = [x for own in drawn for x in (own.inputs | own.weights).values()]
    return {
        "trials": short_digest(repr(plans)),
        "inputs": mean_log(x.detach().double().numpy() for x in tensors),
        "units": mean_log(x.numpy() for x in units),
        "verdict": result.verdict.name,
    }


CASES = {f"eager, {name}": partial(_summary, build) for name, build in _BLOCKS.items()}
