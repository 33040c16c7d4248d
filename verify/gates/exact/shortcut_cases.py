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
_CELLS: dict[str, Callable[..., nn.Module]] = {
    "LSTM": nn.LSTMCell,
    "GRU": nn.GRUCell,
    "tanh RNN": nn.RNNCell,
    "relu RNN": partial(nn.RNNCell, nonlinearity="relu"),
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
    wanted = source.choice([[x], [x, *(p for p in layer.parameters() if p.requires_grad)]])
    root = loss + after if source.random() < 0.5 else loss
    found = torch.autograd.grad(root, wanted, create_graph=True, allow_unused=True)
    penalty = sum(g.square().sum() for g in found if g is not None)
    source.choice([penalty + loss + before + after, penalty + before, loss + after]).backward()
    return [*results, *found]


def _batched(source: Random, layer: nn.Module, x: Tensor, first: Any) -> list[Any]:
    """Several cotangents at once, as in a vectorised Jacobian, through two calls."""
    y = _flat(layer(x, first))[0] + _flat(layer(x * 2, first))[0]
    wanted = [x, *(p for p in layer.parameters() if p.requires_grad)]
    return [*torch.autograd.grad(y, wanted, values(source, 3, *y.shape), is_grads_batched=True)]


def _edited(source: Random, layer: nn.Module, x: Tensor, first: Any) -> list[Any]:
    """The parameters change before the backward pass, in ways that PyTorch does not forbid."""
    loss = _loss(source, results := _flat(layer(x, first)))
    with torch.no_grad():
        for p in layer.parameters():
            if source.random() < 0.5:
                p.data = p * 2
            else:
                (p if p.dim() == 1 else p.data).mul_(3)
    (of_x,) = torch.autograd.grad(loss, x, create_graph=source.random() < 0.7, retain_graph=True)
    (loss + of_x.square().sum()).backward()
    return [*results, of_x]


def _inference(source: Random, layer: nn.Module, x: Tensor, first: Any) -> list[Any]:
    with source.choice([torch.no_grad, torch.inference_mode])():
        return _flat(layer(x.detach(), first))


def _packed(lengths: list[int], layer: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    x, first = arguments
    return rnn.pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False), first


def _other_layouts(x: Tensor) -> list[Tensor]:
    """The same sequences with the features first, as a convolution leaves them, and with gaps."""
    features_first = x.permute(2, 0, 1).contiguous().permute(1, 2, 0)
    return [features_first, x.mT.contiguous().mT, torch.cat([x, x], 2)[..., : x.shape[2]]]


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
    x = source.choice([x, x, x, *_other_layouts(x)])
    shape = layers * (2 if flags["bidirectional"] else 1), batch, size
    states = [values(source, *shape).requires_grad_(source.random() < 0.7) for _ in range(2)]
    first = source.choice([None, tuple(states) if kind == "LSTM" else states[0]])
    if source.random() < 0.5:
        lengths = [source.randint(1, steps) for _ in range(batch)]
        layer.register_forward_pre_hook(partial(_packed, lengths))
    return _with_gradients(use(source, layer, x.requires_grad_(), first), layer, x, *states)


class _Loop(nn.Module):  # type: ignore[misc]
    """Calls a cell, or a layer, a step at a time. With `feeds_back`, its input is its own h."""

    def __init__(self, step: nn.Module, feeds_back: bool) -> None:
        super().__init__()
        self.step, self.feeds_back = step, feeds_back

    def forward(self, x: Tensor, state: Any) -> tuple[Tensor, Any]:
        outputs: list[Tensor] = []
        for row in x:
            given = outputs[-1] if self.feeds_back and outputs else row
            if isinstance(self.step, nn.RNNBase):
                y, state = self.step(given[None], state)
                outputs.append(y[0])
            else:
                state = self.step(given, state)
                outputs.append(state[0] if isinstance(state, tuple) else state)
        return torch.stack(outputs), state


def _stepwise(kind: str, use: Callable[..., list[Any]], seed: int) -> object:
    source = Random(seed)
    steps, batch, size = (source.choice(own) for own in ([1, 2, 4], [1, 2, 7], [1, 3, 17, 70]))
    inputs, is_cell = source.choice([1, 6, size, size]), source.random() < 0.7
    step = (_CELLS if is_cell else _LAYERS)[kind](inputs, size, bias=source.random() < 0.7)
    if is_cell and inputs == size and source.random() < 0.3:
        step.weight_ih, step.bias_ih = step.weight_hh, step.bias_hh
    if biases := [p for p in step.parameters() if p.dim() == 1]:
        source.choice(biases).requires_grad_(source.random() < 0.8)
    x, shape = values(source, steps, batch, inputs), (1, batch, size)[is_cell:]
    states = [values(source, *shape).requires_grad_(source.random() < 0.7) for _ in range(2)]
    pair = states[0], source.choice(states)
    first = source.choice([None, pair if kind == "LSTM" else states[0]])
    loop = _Loop(step, feeds_back=inputs == size and source.random() < 0.6)
    if loop.feeds_back and steps > 1:  # A transposed input takes no shortcut, but later steps do.
        x = source.choice([x, x.mT.contiguous().mT])
    return _with_gradients(use(source, loop, x.requires_grad_(), first), loop, x, *states)


def _with_gradients(results: list[Any], layer: nn.Module, *inputs: Tensor) -> object:
    everything = [*results, *(leaf.grad for leaf in (*inputs, *layer.parameters()))]
    return [everything, [y.stride() for y in everything if y is not None]]


def _adam(seed: int) -> object:
    source = Random(seed)
    shapes = (), (37,), (5, 9), (2, 3, 4, 5), (130, 127), (6, 4)
    parameters = [values(source, *shape) for shape in shapes]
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
    uses = _once, _shared, _second_order, _batched, _edited, _inference
    for build, kind, use, _ in itertools.product(
        (_recurrent, _stepwise), _LAYERS, uses, range(count)
    ):
        seed = source.getrandbits(30)
        name = f"{kind}, {build.__name__[1:]}, {use.__name__[1:]}, seed {seed}"
        yield name, partial(build, kind, use, seed)
    for seed in [source.getrandbits(30) for _ in range(4 * count)]:
        yield f"Adam, seed {seed}", partial(_adam, seed)
