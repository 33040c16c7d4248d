"""Adapters for the samplers behind `torch.distributions`, and for their gradients."""

import torch
from torch import Generator

from samebits.reference import engines, ops
from samebits.reference.native.memory import Array
from samebits.reference.ops import distributions
from samebits.verify.pytorch.bridge import dry_run
from samebits.verify.pytorch.bridge.aten.random import draw_seed
from samebits.verify.pytorch.bridge.mapping import Real, maps, maps_recipe
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload

maps_recipe(distributions.standard_gamma_grad, "_standard_gamma_grad")
maps_recipe(distributions.dirichlet_grad, "_dirichlet_grad")


@maps("_standard_gamma")
def _standard_gamma(a: Real, /, generator: Generator | None) -> Array:
    return distributions.standard_gamma(engines.current(), a, draw_seed(generator))


@maps("_sample_dirichlet")
def _dirichlet(a: Real, /, generator: Generator | None) -> Array:
    return distributions.dirichlet(engines.current(), a, draw_seed(generator))


@maps("poisson")
def _poisson(rate: Real, /, generator: Generator | None) -> Array:
    if not ops.greater_equal(rate, 0).all():
        raise RuntimeError("invalid Poisson rate, expected rate to be non-negative")
    return distributions.poisson(engines.current(), rate, draw_seed(generator))


def _without_trials(op: Overload, args: Args, kwargs: Keywords) -> dry_run.Layouts:
    """A dry run on counts of 0. On a count of NaN, stock PyTorch would never return."""
    return dry_run.result_layouts(op, (torch.zeros_like(args[0]), *args[1:]), kwargs)


@maps("binomial", layouts=_without_trials)
def _binomial(count: Real, p: Real, /, generator: Generator | None) -> Array:
    return distributions.binomial(engines.current(), count, p, draw_seed(generator))
