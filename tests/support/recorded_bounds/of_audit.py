"""The bounds that `audit` gives the calls of each sample."""

import warnings
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np
import torch
from audit_samples import SAMPLES

from recorded_bounds.summaries import mean_log
from samebits.verify import audit, exact
from samebits.verify.pytorch.auditing import judging

TOLERANCE = 1e-4


def _summary(name, dtype):
    bounds, source = [], np.random.default_rng(0)

    def noted(*arguments, compare=judging.compare):
        bounds.append((found := compare(*arguments)).bound)
        return found

    # Each op gets the results of the ones before it, so those must not depend on the machine.
    # The LSTM's rule is for a kernel that `exact` turns off.
    block = nullcontext() if name == "lstm" else exact(allow_inexact=True)
    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(judging, "compare", noted),
        torch.random.fork_rng(devices=[]),
        block,
        audit(),
    ):
        torch.manual_seed(0)
        SAMPLES[name](lambda *shape: torch.tensor(source.standard_normal(shape)).to(dtype))
    return {"bounds": mean_log(bounds)}


CASES = {
    f"audit, {name}, {dtype}": partial(_summary, name, getattr(torch, dtype))
    for name in SAMPLES
    for dtype in ("float32", "bfloat16")
    if (name, dtype) != ("lstm", "bfloat16")  # Only some processors have that kernel.
}
