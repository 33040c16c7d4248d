"""The ops. NumPy in, NumPy out; given a Tensor, they return one and record on the tape."""

from samebits.reference.ops.attending import attention
from samebits.reference.ops.casts import cast
from samebits.reference.ops.comparisons import (
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    not_equal,
)
from samebits.reference.ops.convolution import conv2d
from samebits.reference.ops.elementwise import add, div, fma, mul, neg, relu, sqrt, sub
from samebits.reference.ops.functions import (
    cos,
    erf,
    exp,
    gelu,
    gelu_tanh,
    log,
    log1p,
    pow,
    rsqrt,
    sigmoid,
    silu,
    sin,
    tanh,
)
from samebits.reference.ops.indexing import embedding, gather, scatter_add
from samebits.reference.ops.joining import concat, split, stack
from samebits.reference.ops.logarithms import log_softmax, logsumexp
from samebits.reference.ops.losses import binary_cross_entropy_with_logits, mse_loss
from samebits.reference.ops.norms import batch_norm, layer_norm, rms_norm, running_stats
from samebits.reference.ops.padding import pad
from samebits.reference.ops.pooling import avg_pool2d, max_pool2d
from samebits.reference.ops.probability import cross_entropy, softmax
from samebits.reference.ops.products import linear, matmul
from samebits.reference.ops.reductions import argmax, argmin, cumsum, max, mean, min, sum
from samebits.reference.ops.rotary import rope
from samebits.reference.ops.selection import abs, clamp, maximum, minimum, where
from samebits.reference.ops.shapes import permute, reshape, slice, transpose
from samebits.reference.ops.spreads import norm, var
from samebits.reference.ops.stochastic import dropout

__all__ = [
    "abs",
    "add",
    "argmax",
    "argmin",
    "attention",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy_with_logits",
    "cast",
    "clamp",
    "concat",
    "conv2d",
    "cos",
    "cross_entropy",
    "cumsum",
    "div",
    "dropout",
    "embedding",
    "equal",
    "erf",
    "exp",
    "fma",
    "gather",
    "gelu",
    "gelu_tanh",
    "greater",
    "greater_equal",
    "layer_norm",
    "less",
    "less_equal",
    "linear",
    "log",
    "log1p",
    "log_softmax",
    "logsumexp",
    "matmul",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mse_loss",
    "mul",
    "neg",
    "norm",
    "not_equal",
    "pad",
    "permute",
    "pow",
    "relu",
    "reshape",
    "rms_norm",
    "rope",
    "rsqrt",
    "running_stats",
    "scatter_add",
    "sigmoid",
    "silu",
    "sin",
    "slice",
    "softmax",
    "split",
    "sqrt",
    "stack",
    "sub",
    "sum",
    "tanh",
    "transpose",
    "var",
    "where",
]
