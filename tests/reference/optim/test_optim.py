import tracemalloc

import numpy as np
import pytest
from values import bits, floats

from samebits.reference import Tensor, engine, hooks, optim
from samebits.verify import digest


def leaf(*values):
    return Tensor(floats(*values), requires_grad=True)


def test_a_parameter_without_a_gradient_is_left_alone():
    params = {"used": leaf(1), "unused": leaf(1)}
    optimizer = optim.AdamW(params)
    params["used"].grad = floats(1)
    optimizer.step()
    assert params["unused"].item() == 1
    assert list(optimizer.state_dict()) == ["used"]


def test_the_state_dict_is_a_copy_and_the_rate_can_change():
    w = leaf(1)
    optimizer = optim.SGD([w], lr=0.5, momentum=0.5)
    w.grad = floats(1)
    optimizer.step()
    state, optimizer.lr = optimizer.state_dict(), 2
    optimizer.step()
    assert (state[0]["step"], state[0]["velocity"].tolist(), w.item()) == (1, [1], -2.5)


@pytest.mark.parametrize("bad", [floats(1, 2), np.ones(1)])
def test_a_bad_gradient_changes_nothing(bad):
    good, other = leaf(1), leaf(1)
    optimizer = optim.Adam([good, other])
    good.grad, other.grad = floats(1), bad
    with pytest.raises((TypeError, ValueError), match=r"Adam: .*grad"):
        optimizer.step()
    assert (good.item(), optimizer.state_dict()) == (1, {})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda w: optim.SGD([w], lr=-1), "lr must be in"),
        (lambda w: optim.SGD([w], lr=float("nan")), "lr must be in"),
        (lambda w: optim.SGD([w], lr="0.1"), "lr must be a number"),
        (lambda w: optim.SGD([w], lr=1, nesterov=True), "nesterov needs a momentum"),
        (lambda w: optim.SGD([w, w], lr=1), "each once"),
        (lambda w: optim.SGD([], lr=1), "one or more"),
        (lambda w: optim.SGD(w, lr=1), "a list or a dict"),
        (lambda w: optim.SGD([w * 2], lr=1), "parameter 0 is not a Tensor made with"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), "betas must be in"),
        (lambda w: optim.Adam([{"params": [w], "lr": 1}]), "not 'lr' .lr_scale multiplies"),
        (lambda w: optim.Adam([{"params": [w], "momentum": 1}]), "may set .* not 'momentum'"),
        (lambda w: optim.Adam([{"params": [w], "eps": -1}]), "eps must be in"),
        (lambda w: optim.Adam([{"eps": 1}]), 'a group needs "params"'),
        (lambda w: optim.Adam([{"params": [w]}, {"params": [w]}]), "each once"),
        (lambda w: optim.Adam([{"params": {"w": x}} for x in (w, leaf(1))]), "two groups name"),
        (lambda w: optim.PackedAdamW([w], seed=-1), "seed must be from 0"),
        (lambda w: optim.PackedAdamW({w}), "that of a set varies"),
        (lambda w: optim.PackedAdamW({object(): w}), "name must be a string"),
        (lambda w: optim.clip_grad_norm([w], 0), "max_norm must be positive"),
        (lambda w: optim.clip_grad_norm([w], float("nan")), "max_norm must be positive"),
        (lambda w: optim.clip_grad_norm([w], -np.inf), "max_norm must be positive"),
        (lambda w: optim.warmup_rate(-1, 1, 5), "step must not be negative"),
        (lambda w: optim.warmup_rate(0.5, 1, 5), "step must be an integer"),
        (lambda w: optim.cosine_rate(0, 1, 5, warmup=5), "warmup must be below total"),
        (lambda w: optim.cosine_rate(0, 1, 5, final=2), "final must be finite, and from 0 to 1"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(leaf(1))


@pytest.mark.parametrize("engine_name", ["soft", "fast"])
def test_a_step_makes_no_temporary_of_a_parameters_size(engine_name):
    w = Tensor(np.ones(1 << 20, np.float32), requires_grad=True)
    w.grad, optimizer = w.numpy(), optim.AdamW([w])
    with engine(engine_name):
        optimizer.step()
        tracemalloc.start()
        optimizer.step()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < w.data.nbytes / 2


def stepped(kind, **settings):
    weights = {"a": leaf(1, 2), "b": leaf(3)}
    optimizer = kind(weights, lr=0.1, **settings)
    for tensor in weights.values():
        tensor.grad = tensor.numpy()
    optimizer.step()
    return weights, optimizer


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(optim.SGD, {}), (optim.SGD, {"momentum": 0.5}), (optim.Adam, {}), (optim.PackedAdamW, {})],
)
def test_loaded_state_is_a_copy_that_goes_on_alike(kind, settings):
    (weights, optimizer), (twins, twin) = stepped(kind, **settings), stepped(kind, **settings)
    optimizer.step()
    state = optimizer.state_dict()
    before = digest(state)
    twin.load_state_dict(state)
    for name, tensor in twins.items():
        tensor.data = weights[name].data
    optimizer.step()
    twin.step()
    assert bits(twins["a"]) == bits(weights["a"])
    assert digest(twin.state_dict()) == digest(optimizer.state_dict())
    assert digest(state) == before
    twin.load_state_dict({})
    assert twin.state_dict() == {}


GOOD = {"step": 7, "m": floats(5), "v": floats(5)}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"c": GOOD}, "state for 'c', but no such parameter"),
        ({"a": GOOD}, r"m has shape \(1,\), not \(2,\)"),
        ({"a": None}, "must hold .* got NoneType"),
        ({"a": {"step": 1, "velocity": floats(1, 2)}}, r"must hold \['step', 'm', 'v'\]"),
        ({"b": GOOD | {"extra": 1}}, "must hold"),
        ({"b": GOOD | {"step": 0}}, "step must be at least 1"),
        ({"b": GOOD | {"step": 1.0}}, "step must be an integer"),
        (
            {"b": GOOD | {"v": np.ones(1)}},
            "v must be a NumPy array of float32, got ndarray float64",
        ),
        ({"b": GOOD | {"v": [1.0]}}, "got list"),
    ],
)
def test_state_that_does_not_fit_changes_nothing(bad, message):
    _, optimizer = stepped(optim.Adam)
    before = digest(optimizer.state_dict())
    with pytest.raises((TypeError, ValueError), match=f"Adam: .*{message}"):
        optimizer.load_state_dict({"b": GOOD} | bad)
    assert digest(optimizer.state_dict()) == before


def test_positions_are_counted_through_the_groups():
    params = [leaf(1), leaf(1), leaf(1)]
    optimizer = optim.SGD([{"params": params[:2]}, {"params": params[2:], "lr_scale": 2}], lr=0.25)
    for tensor in params:
        tensor.grad = floats(1)
    optimizer.step()
    assert [tensor.item() for tensor in params] == [0.75, 0.75, 0.5]
    assert list(optimizer.state_dict()) == [0, 1, 2]


def test_a_step_tells_the_hook_what_it_changed():
    w, spans = leaf(1), []
    w.grad = floats(4)
    with hooks.listening(spans.append):
        optim.SGD({"w": w}, lr=0.5, momentum=0.5).step()
    (span,) = spans
    assert span[:3] == ("step", "SGD", "w")
    assert [x.item() for x in (*span.inputs, *span.outputs)] == [1, 0, 4, -1, 4]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_clipping_a_gradient_that_is_not_finite_changes_nothing(bad):
    params = {"a": leaf(1), "b": leaf(1)}
    params["a"].grad, params["b"].grad = floats(100), floats(bad)
    with pytest.raises(FloatingPointError, match="the gradient of 'b' holds NaN or an infinity"):
        optim.clip_grad_norm(params, 1)
    assert params["a"].grad.tolist() == [100]


def test_clipping_skips_missing_gradients_and_leaves_the_callers_array():
    params, shared = [leaf(0, 0) for _ in range(5)], floats(0, -1)
    assert optim.clip_grad_norm(params, 1) == 0
    for tensor in params[1:]:
        tensor.grad = shared
    assert optim.clip_grad_norm(params, 1) == 2
    assert [x.tolist() for x in (params[1].grad, shared)] == [[0, -0.5], [0, -1]]
    assert params[0].grad is None


@pytest.mark.parametrize("infinity", [float("inf"), np.float32("inf")])
def test_an_infinite_limit_only_measures(infinity):
    w = leaf(0, 0)
    w.grad = grad = floats(3, 4)
    assert optim.clip_grad_norm([w], infinity) == 5
    assert w.grad is grad and grad.tolist() == [3, 4]


def test_schedules_meet_their_ends_exactly():
    rates = [optim.cosine_rate(step, 0.3, 10, warmup=3, final=0.1) for step in range(12)]
    assert (rates[2], rates[3], rates[10], rates[11]) == (0.3, 0.3, 0.1, 0.1)
    assert rates[:3] == sorted(rates[:3]) and rates[3:] == sorted(rates[3:], reverse=True)
    assert optim.warmup_rate(0, 0.3, 0) == 0.3


def test_clipping_at_the_limit_leaves_the_gradient_itself():
    (w := Tensor([1.0, 1.0], requires_grad=True)).grad = given = np.array([3, 4], np.float32)
    assert optim.clip_grad_norm([w], 5.0) == 5 and w.grad is given


@pytest.mark.parametrize(
    "use", [optim.PackedAdamW, lambda weights: optim.clip_grad_norm(weights, 1.0)]
)
def test_a_set_is_refused_where_the_order_changes_bits(use):
    weights = {Tensor([1.0], requires_grad=True) for _ in range(2)}
    optim.AdamW(weights)
    with pytest.raises(TypeError, match="order"):
        use(weights)
