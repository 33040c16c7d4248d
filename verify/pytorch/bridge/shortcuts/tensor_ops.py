"""The aten ops behind a recurrent cell's step, for passes that autograd must record."""

import torch

from samebits.reference.ops.recurrent import Ops

ON_TENSORS = Ops(
    add=torch.add,
    sub=torch.sub,
    mul=torch.mul,
    mm=torch.mm,
    addmm=torch.addmm,
    sum_rows=lambda x: x.sum(0),
    sigmoid=torch.sigmoid,
    tanh=torch.tanh,
    relu=torch.relu,
    sigmoid_backward=torch.ops.aten.sigmoid_backward,
    tanh_backward=torch.ops.aten.tanh_backward,
    relu_backward=lambda g, y: torch.ops.aten.threshold_backward(g, y, 0),
    chunk=lambda x, count: x.unsafe_chunk(count, 1),
    join=lambda *parts: torch.cat(parts, 1),
    zeros_like=torch.zeros_like,
)
