"""Programs for which `exact()` has a shortcut. Each is built from a seed."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

Program: TypeAlias = Callable[[], object]

_LAYERS: dict[str, Callable[..., nn.Module]] = {
    "LSTM": nn.LSTM,
    "GRU": nn.GRU,
    "tanh RNN": nn.RNN,
    "relu RNN": partial(nn.RNN, nonlinearity="relu"),
}
_SPECIAL = [0.0, -0.0, 1e-42, 3e38, -1e4, 40.0]
_NOT_FINITE = [float("inf"), -float("nan")]


def values(source: Random, *shape: int) -> Tensor:
    """Normal values. Some tensors get a few zeros and extremes, and fewer get inf and NaN."""
    x = torch.randn(shape)
    (specials,) = source.choices([[], _SPECIAL, _SPECIAL + _NOT_FINITE], [80, 17, 3])
    for special in specials:
        x.view(-1)[source.randrange(x.numel())] = special
    return x


def _flat(results: Any) -> list[Tensor]:
    y, last = results
    return [
        y.data if isinstance(y, rnn.PackedSequence) else y,
        *(last if isinstance(last, tuple) else [last]),
    ]


def _loss(source: Random, results: list[Tensor]) -> Tensor:
    """Some results are left out, so that they have no cotangent."""
    used = source.sample(results, source.randint(1, len(results)))
    # With a scale of zero, a result shows whether each -0 came out as it does op by op.
    weights = [values(source, *y.shape) for y in used]
    if source.random() < 0.3:
        weights = [source.choice([w * 0, w.abs() * -0.0]) for w in weights]
    return torch.stack([(y * w).sum() for y, w in zip(used, weights, strict=True)]).sum()


def _once(source: Random, layer: nn.Module, x: Tensor, first: Any) -> list[Any]:
    _loss(source, results := _flat(layer(x, first))).backward()
    return results


def _shared(source: Random, layer: nn.Module, x: Tensor, first: Any) -> list[Any]:
    """The weights' gradients have terms from two calls, a penalty and two backward passes."""
    y, last = layer(x, first)
    y = _flat((y, last))[0]
    penalty = sum(p.square().sum() for p in layer.parameters())
    loss = _loss(source, [y]) + _loss(source, results := _flat(layer(x.flip(2), last))) + penalty
    loss.backward(retain_graph=True)
    (loss * 0.3 + sum(p.sum() for p in layer.parameters())).backward()
    return results


def _second_order(source: Random, layer: nn.Module, x: Tensor, first: Any) -> list[Any]:
    """A penalty on gradients, as in WGAN-GP, between two plain uses of the layer."""
    before, results = _loss(source, _flat(layer(x * 2, first))), _flat(layer(x, first))
    loss, after = _loss(source, results), _loss(source, _flat(layer(x * 3, first)))
    wanted = [x, *(p for p in layer.parameters() if p.requires_grad)]
    root = loss + after if source.random() < 0.5 else loss
    found = torch.autograd.grad(root, wanted, create_graph=True, allow_unused=True)
    penalty = sum(g.square().sum() for g in found if g is not None)
    source.choice([penalty + loss + before + after, penalty + before, loss + after]).backward()
    return [*results, *found]


def _inference(source: Random, layer: nn.Module, x: Tensor, first: Any) -> list[Any]:
    with source.choice([torch.no_grad, torch.inference_mode])():
        return _flat(layer(x.detach(), first))


def _packed(lengths: list[int], layer: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    x, first = arguments
    return rnn.pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False), first


def _recurrent(kind: str, use: Callable[..., list[Any]], seed: int) -> object:
    source = Random(seed)
    steps, batch = source.choice([1, 2, 5, 9]), source.choice([1, 2, 7, 13])
    inputs, size, layers = (
        source.choice([1, 6]),
        source.choice([1, 3, 17, 70]),
        source.randint(1, 2),
    )
    flags = {name: source.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    dropout = source.choice([0, 0.25]) if layers > 1 else 0
    layer = _LAYERS[kind](inputs, size, layers, dropout=dropout, **flags)
    source.choice([nn.Parameter(torch.ones(1)), *layer.parameters()]).requires_grad_(False)
    x = values(source, *((batch, steps) if flags["batch_first"] else (steps, batch)), inputs)
    shape = layers * (2 if flags["bidirectional"] else 1), batch, size
    states = [values(source, *shape).requires_grad_(source.random() < 0.7) for _ in range(2)]
    first = source.choice([None, tuple(states) if kind == "LSTM" else states[0]])
    if source.random() < 0.5:
        lengths = [source.randint(1, steps) for _ in range(batch)]
        layer.register_forward_pre_hook(partial(_packed, lengths))
    results = use(source, layer, x.requires_grad_(), first)
    everything = [*results, *(leaf.grad for leaf in (x, *states, *layer.parameters()))]
    return [everything, [y.stride() for y in everything if y is not None]]


def _adam(seed: int) -> object:
    source = Random(seed)
    parameters = [values(source, *shape) for shape in [(), (37,), (5, 9), (2, 3, 4, 5), (6, 4)]]
    parameters[3] = parameters[3].contiguous(memory_format=torch.channels_last)
    parameters += [parameters.pop()[:, :3], torch.randn(5, dtype=torch.float64)]
    optimizer = source.choice([torch.optim.Adam, torch.optim.AdamW])(
        parameters,
        lr=source.choice([1e-3, 0.7]),
        betas=source.choice([(0.9, 0.999), (0.3, 0.5), (0.0, 0.0)]),
        eps=source.choice([1e-8, 0.0]),
        weight_decay=source.choice([0, 0.01, 1]),
        amsgrad=source.random() < 0.3,
    )
    for _ in range(4):
        for p in parameters:
            p.grad = torch.empty_like(p).copy_(values(source, *p.shape))
        optimizer.step()
    return [parameters, [p.grad for p in parameters], optimizer.state_dict()["state"]]


def programs(source: Random, count: int) -> Iterator[tuple[str, Program]]:
    """`count` programs of each kind, with their names."""
    uses = _once, _shared, _second_order, _inference
    for kind, use, _ in itertools.product(_LAYERS, uses, range(count)):
        seed = source.getrandbits(30)
        yield f"{kind}, {use.__name__[1:]}, seed {seed}", partial(_recurrent, kind, use, seed)
    for seed in [source.getrandbits(30) for _ in range(4 * count)]:
        yield f"Adam, seed {seed}", partial(_adam, seed)
