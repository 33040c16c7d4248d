"""Adapters for activations and their backward ops."""

import math

import numpy as np
from torch import Generator, Tensor

from samebits.reference import engines, ops
from samebits.reference.native.memory import Array
from samebits.reference.ops import activations, selection
from samebits.reference.ops.random import uniform_between
from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.bridge.aten import random
from samebits.verify.pytorch.bridge.mapping import (
    Deferred,
    Real,
    constant,
    maps,
    maps_recipe,
    vjp_of,
)

maps_recipe(activations.celu)
maps_recipe(activations.elu)
maps_recipe(activations.elu_backward)
maps_recipe(activations.hardshrink)
maps_recipe(activations.hardsigmoid)
maps_recipe(activations.hardsigmoid_backward)
maps_recipe(activations.hardswish)
maps_recipe(activations.hardswish_backward)
maps_recipe(activations.hardtanh_backward)
maps_recipe(activations.mish)
maps_recipe(activations.mish_backward)
maps_recipe(activations.softplus)
maps_recipe(activations.softplus_backward)
maps_recipe(activations.softshrink)
maps_recipe(activations.threshold)
maps_recipe(activations.threshold_backward)
maps_recipe(activations.leaky_relu, "leaky_relu", "_prelu_kernel")
maps_recipe(activations.leaky_relu_backward, ignores=["self_is_result"])
maps_recipe(activations.log_sigmoid, "log_sigmoid_forward")
maps_recipe(activations.log_sigmoid_backward, ignores=["buffer"])
maps_recipe(activations.prelu_backward, "_prelu_kernel_backward")
maps_recipe(activations.shrink_backward, "hardshrink_backward", "softshrink_backward")


@maps("relu")
def _relu(x: Real, /) -> Deferred:
    return Deferred(selection.clamp_formula, x, constant(0), constant(math.inf))


@maps("gelu")
def _gelu(x: Real, /, approximate: str) -> Deferred:
    return Deferred("gelu_tanh" if approximate == "tanh" else "gelu", x)


@maps("gelu_backward")
def _gelu_backward(g: Real, x: Real, /, approximate: str) -> Array:
    return vjp_of(ops.gelu_tanh if approximate == "tanh" else ops.gelu, x)(0, g)


@maps("rrelu_with_noise")
def _rrelu(
    x: Real,
    /,
    noise: Tensor,
    lower: float,
    upper: float,
    training: bool,
    generator: Generator | None,
) -> Array:
    e = engines.current()
    if not training:
        return activations.rrelu_mean_slope(e, x, x, lower, upper)
    drawn = uniform_between(e, x.shape, lower, upper, random.draw_seed(generator))
    y, slopes = activations.rrelu_training(e, x, drawn)
    arrays.store(noise, slopes)
    return y


@maps("rrelu_with_noise_backward", ignores=["self_is_result"])
def _rrelu_backward(
    g: Real, x: Real, /, noise: Real, lower: float, upper: float, training: bool
) -> Array:
    if training:
        return np.asarray(ops.mul(g, noise))
    return activations.rrelu_mean_slope(engines.current(), g, x, lower, upper)


@maps("glu")
def _glu(x: Real, /, dim: int) -> Array:
    return activations.glu(engines.current(), *np.split(x, 2, dim))


@maps("glu_backward")
def _glu_backward(g: Real, x: Real, /, dim: int) -> Array:
    return np.concatenate(activations.glu_backward(engines.current(), g, *np.split(x, 2, dim)), dim)
