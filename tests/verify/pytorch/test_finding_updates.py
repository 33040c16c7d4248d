"""What `diff` takes for weights, state and averages, against the tensors that really are."""

import itertools

import pytest
import torch
from torch import nn

from samebits.verify import record
from samebits.verify.pytorch.recording.values import value_of
from samebits.verify.traces import divergence
from samebits.verify.traces.training import manual_updates, operands, windows
from samebits.verify.traces.training.updates import Updates


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "trace"


def reader_of(path):
    return divergence.compare(path, path).readers[0]


def events_of(path, op):
    return [event for event in reader_of(path).events(1, 1000) if event.op == op]


def values_of(tensors):
    return {value_of(tensor) for tensor in tensors if isinstance(tensor, torch.Tensor)}


def randomised(layer):
    for tensor in layer.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(1, 2)
    return layer


@pytest.mark.parametrize(
    ("op", "make", "shape"),
    [
        ("embedding", lambda: nn.Embedding(1, 3), None),
        ("addmm", lambda: nn.Linear(3, 4), (2, 3)),
        ("convolution", lambda: nn.Conv1d(3, 4, 1), (2, 3, 5)),
        ("native_layer_norm", lambda: nn.LayerNorm(3), (2, 3)),
        ("native_group_norm", lambda: nn.GroupNorm(1, 3), (2, 3)),
        ("native_batch_norm", lambda: nn.BatchNorm1d(3), (2, 3)),
    ],
)
def test_the_inputs_taken_for_weights_are_the_layers_own(path, op, make, shape):
    layer, x = randomised(make()), torch.randn(shape) if shape else torch.tensor([0])
    own = values_of(layer.state_dict().values()) | values_of([op == "addmm" and layer.weight.T])
    with record(path):
        layer(x)
    (event,) = events_of(path, op)
    found = [place for place in range(8) if operands.takes_a_weight(event, place)]
    assert found == [place for place, value in enumerate(event.inputs) if value in own]


@pytest.mark.parametrize(("affine", "tracks", "trains"), [*itertools.product([1, 0], repeat=3)])
def test_running_statistics_are_ignored_only_in_training(path, affine, tracks, trains):
    layer = randomised(nn.BatchNorm1d(3, affine=affine, track_running_stats=tracks))
    statistics = layer.running_mean, layer.running_var
    before, x = values_of(statistics), torch.randn(4, 3, requires_grad=True)
    with record(path):
        layer.train(bool(trains))(x).sin().sum().backward()
    after = values_of(statistics)
    (forward,), (backward,) = (events_of(path, f"native_batch_norm{s}") for s in ("", "_backward"))
    for event, wanted in (forward, before), (backward, after):
        ignored = {event.inputs[place] for place in operands.statistics_read(event)}
        assert ignored == (wanted if trains else set())
    assert not trains or set(operands.statistics_written(forward)) == after
    assert not operands.statistics_written(backward)


@pytest.mark.parametrize("way", ["foreach", "fused", None])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Adam", {}),
        ("Adam", {"amsgrad": True}),
        ("AdamW", {}),
        ("Adagrad", {}),
        ("SGD", {}),
        ("SGD", {"momentum": 0.9}),
    ],
)
def test_the_state_found_is_the_optimizers(path, kind, options, way):
    layers = nn.Sequential(*[nn.Linear(3, 3) for _ in range(4)])
    options = options | ({way: True} if way else {})
    optimizer = getattr(torch.optim, kind)(layers.parameters(), 0.1, **options)

    def step():
        layers(torch.randn(4, 3)).sin().sum().backward()
        optimizer.step()

    step()
    state = values_of(x for own in optimizer.state.values() for x in own.values())
    with record(path):
        step()
    found = Updates(reader_of(path)).first
    assert {w.new for w in found.weights} == values_of(layers.parameters())
    assert {value for value in found.state if value.shape} == {v for v in state if v.shape}


class Custom(torch.optim.Optimizer):
    """Its rule gets the weight, the gradient and two tensors that it keeps."""

    def __init__(self, weight, rule):
        super().__init__([weight], {})
        self.rule, self.kept = rule, (torch.rand(3), torch.rand(3))

    @torch.no_grad()
    def step(self):
        (weight,) = self.param_groups[0]["params"]
        self.rule(weight, weight.grad, *self.kept)


def descend(w, g):
    return w.add_(g, alpha=-0.1)


# For each rule: what it does with the first tensor that it keeps, `m`.
RULES = {
    "nothing: a scaled gradient": lambda w, g, m, v: w.sub_(g * 0.1),
    "nothing: a temporary that is changed in place": lambda w, g, m, v: w.sub_((g * 2).add_(g)),
    "nothing: a temporary that is dropped": lambda w, g, m, v: (descend(w, g), (v**2).add_(v)),
    "nothing: a norm for a log": lambda w, g, m, v: descend(w, g).norm().item(),
    "nothing: a copy": lambda w, g, m, v: v.copy_(descend(w, g)),
    "nothing: a view of the weight": lambda w, g, m, v: descend(w, g).view(3, 1),
    "nothing: a clamp": lambda w, g, m, v: descend(w, g).clamp_(max=0),
    "nothing: a decay": lambda w, g, m, v: descend(w.mul_(0.9), g),
    "nothing: a new tensor": lambda w, g, m, v: w.copy_(w - g * 0.1),
    "nothing: a decayed new tensor": lambda w, g, m, v: w.copy_(w * 0.9 - g),
    "nothing: a sum that is read through a view": lambda w, g, m, v: (
        (g + v).view(3, 1).square(),
        descend(w, g),
    ),
    "nothing: a sum that goes into a dot product": lambda w, g, m, v: (
        (g + v).dot(v),
        descend(w, g),
    ),
    "nothing: a sum that goes into a matrix": lambda w, g, m, v: (
        torch.stack([g + v, v]),
        descend(w, g),
    ),
    "state: a momentum": lambda w, g, m, v: w.sub_(m.mul_(0.9).add_(g)),
    "state: a negated momentum": lambda w, g, m, v: w.add_(m.add_(g) * -0.1),
    "state: a negated and divided momentum": lambda w, g, m, v: w.add_(-m.add_(g) / 10),
    "state: a sign": lambda w, g, m, v: w.addcmul_(m.add_(g), v, value=0.1),
    "state: an unread second moment": lambda w, g, m, v: (m.addcmul_(g, g), descend(w, g)),
    "state: an unread decay": lambda w, g, m, v: (m.mul_(0.9), descend(w, g)),
    "average: by lerp": lambda w, g, m, v: m.lerp_(descend(w, g), 0.1),
    "average: by a share": lambda w, g, m, v: m.mul_(0.9).add_(descend(w, g), alpha=0.1),
    "average: by a difference": lambda w, g, m, v: m.add_((descend(w, g) - m) * 0.1),
    "average: by the other difference": lambda w, g, m, v: m.sub_((m - descend(w, g)) / 10),
    "average: and then scaled": lambda w, g, m, v: m.lerp_(descend(w, g), 0.1).mul_(0.5),
}


def one_step(path, rule):
    layer = randomised(nn.LayerNorm(3, bias=False))
    optimizer = Custom(layer.weight, rule)
    before = value_of(layer.weight), value_of(optimizer.kept[0])
    with record(path):
        layer(torch.randn(4, 3)).sin().sum().backward()
        optimizer.step()
    after = value_of(layer.weight), value_of(optimizer.kept[0])
    return Updates(reader_of(path)).first, *zip(before, after, strict=True)


@pytest.mark.parametrize("name", RULES)
def test_the_weight_of_a_custom_optimizer_is_found(path, name):
    found, weight, kept = one_step(path, RULES[name])
    assert [(w.old, w.new, w.may_be_an_average) for w in found.weights] == [(*weight, False)]
    assert [(w.old, w.new) for w in found.averages] == [kept] * name.startswith("average")
    assert found.state == (set() if name.startswith("nothing") else {kept[0]})


@pytest.mark.parametrize(
    "rule",
    [
        lambda w, g, m, v: m.add_(descend(w, g)),
        lambda w, g, m, v: m.add_(descend(w, g) * 0.1),
        lambda w, g, m, v: m.mul_(descend(w, g)),
        lambda w, g, m, v: w.copy_(m.lerp_(descend(w, g), 0.5)),
    ],
)
def test_what_may_be_a_weight_or_an_average_is_compared_and_marked(path, rule):
    found, _, kept = one_step(path, rule)
    assert [(w.new, w.may_be_an_average) for w in found.weights] == [(kept[1], True)]


def assign(tensor, value):
    tensor.data = value


BY_HAND = {
    "update: a subtraction": lambda w, g, m: w.sub_(0.1 * g),
    "update: a negative factor": lambda w, g, m: w.add_(g, alpha=-0.1),
    "update: a negative multiple": lambda w, g, m: w.add_(-0.1 * g),
    "update: a negation": lambda w, g, m: w.add_(-g / 10),
    "update: a momentum": lambda w, g, m: w.sub_(m.add_(g)),
    "update: a new tensor": lambda w, g, m: assign(w, w - 0.1 * g),
    "update: foreach": lambda w, g, m: torch._foreach_sub_([w, m], [g, g]),
    "none: a sum of gradients": lambda w, g, m: m.add_(0.1 * g),
    "none: a product with a negated gradient": lambda w, g, m: (m.mul_(-g), m + 1),
    "none: a difference for a log": lambda w, g, m: (m - g).norm(),
    "none: a centred gradient": lambda w, g, m: g.sub_(g * 0.5),
    "none: a subtraction of something else": lambda w, g, m: m.sub_(m * 0.5),
    "none: a teacher": lambda w, g, m: w.mul_(0.9).add_(m, alpha=0.1),
}


def train_by_hand(path, rule, has_optimizer, steps=3):
    weight, momentum, layer = torch.rand(3, requires_grad=True), torch.rand(3), nn.Linear(3, 1)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    with record(path):
        for _ in range(steps):
            weight.grad = None
            layer(torch.randn(3) * weight).sin().sum().backward()
            if has_optimizer:
                optimizer.step()
            with torch.no_grad():
                rule(weight, weight.grad, momentum)
    return reader_of(path)


@pytest.mark.parametrize("name", BY_HAND)
@pytest.mark.parametrize("steps", [1, 3])
def test_an_update_by_hand_is_found_beside_an_optimizer(path, name, steps):
    reader = train_by_hand(path, BY_HAND[name], True, steps)
    # Only the next step shows that the model reads a new tensor.
    is_seen = name.startswith("update") and (steps > 1 or "new tensor" not in name)
    assert len(manual_updates.sites_beside_an_optimizer(reader)) == is_seen


def test_with_no_optimizer_each_update_ends_a_step(path):
    run = Updates(train_by_hand(path, BY_HAND["update: a subtraction"], False))
    found = list(run)
    assert [update.step for update in found] == [1, 2, 3]
    assert [update.start for update in found] == [1, found[0].end + 1, found[1].end + 1]
    window = windows.of_updates(run, found, found[-1].end)
    steps = [step for step, _ in itertools.groupby(event.step for event in window.events)]
    assert steps == [0, 1, 2, 3]  # The first batch is drawn before the first forward op.
    assert [event.step for event in window.events if event.op == "sub_.Tensor"] == [1, 2, 3]


def test_a_change_of_shape_in_place_is_a_view_and_no_update(path):
    x = torch.ones(2, 3)
    with record(path):
        x.t_()
    (event,) = events_of(path, "t_")
    assert operands.is_view(event)
