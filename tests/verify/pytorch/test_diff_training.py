"""`samebits diff` on recordings of training: whether, when and why the weights part."""

import copy
import inspect
import json
import time

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from samebits.verify import cli, digest, record
from samebits.verify.traces import divergence
from samebits.verify.traces.training import updates, windows

STEPS, SAVED = 5, 2
OPTIMIZERS = {
    "AdamW": lambda parameters: [torch.optim.AdamW(parameters, 0.01)],
    "foreach": lambda parameters: [torch.optim.AdamW(parameters, 0.01, foreach=True)],
    "fused": lambda parameters: [torch.optim.AdamW(parameters, 0.01, fused=True)],
    "momentum": lambda parameters: [torch.optim.SGD(parameters, 0.01, momentum=0.9)],
    "two": lambda p: [torch.optim.Adam(p[:2], 0.01), torch.optim.SGD(p[2:], 0.01, momentum=0.9)],
    "by hand": lambda parameters: [],
}


class Net(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(3, 6), nn.BatchNorm1d(6), nn.Linear(6, 1)
        self.drop, self.scale = nn.Dropout(0.3), scale

    def forward(self, x):
        return self.last(self.drop(self.scale(self.norm(self.first(x)).view(-1, 2, 3)).flatten(1)))


def divide(x):
    return x / 6**0.5


def multiply(x):
    return x * 6**-0.5


def train(
    path,
    kind="AdamW",
    *,
    resume=None,
    forget="",
    scale=divide,
    after=lambda step, model, loss: None,
    rate=lambda step: 1 / (1 + step),
    workers=0,
    batches=1,
    steps=STEPS,
    seed=0,
):
    """Returns the checkpoint that it took after step SAVED."""
    saved = None
    with record(path):
        torch.manual_seed(seed)
        model = Net(scale)
        optimizers = OPTIMIZERS[kind](list(model.parameters()))
        schedulers = [torch.optim.lr_scheduler.LambdaLR(each, rate) for each in optimizers]
        parts = {"weights": [model], "optimizer": optimizers, "scheduler": schedulers}
        data = TensorDataset(torch.arange(120.0).view(40, 3).sin())
        loader = iter(DataLoader(data, 4, num_workers=workers, generator=torch.Generator()))
        if resume:
            for name in parts.keys() - {forget}:
                for part, state in zip(parts[name], resume[name], strict=True):
                    part.load_state_dict(copy.deepcopy(state))
            for _ in range(0 if forget == "data" else SAVED * batches):
                next(loader)
            if forget != "generator":
                torch.set_rng_state(resume["generator"])
        for step in range(SAVED + 1 if resume else 1, steps + 1):
            model.zero_grad()
            for _ in range(batches):
                (loss := model(*next(loader)).square().mean()).backward()
            for part in optimizers + schedulers:
                part.step()
            with torch.no_grad():
                for parameter in () if optimizers else model.parameters():
                    parameter -= 0.01 * rate(step) * parameter.grad
                after(step, model, loss)
            if step == SAVED:
                states = {name: [part.state_dict() for part in parts[name]] for name in parts}
                saved = copy.deepcopy(states) | {"generator": torch.get_rng_state()}
    return saved


@pytest.fixture
def a(tmp_path):
    return tmp_path / "a"


@pytest.fixture
def b(tmp_path):
    return tmp_path / "b"


@pytest.fixture
def diff(capsys):
    def call(*files):
        assert cli.main(["diff", *map(str, files)]) == 1
        text = capsys.readouterr().out
        assert text.startswith("DIFFERENT") and len(text.splitlines()) <= 24
        cli.main(["diff", "--json", *map(str, files)])
        found = json.loads(capsys.readouterr().out)
        return text, found["weights"], found["beginning"]

    return call


def evaluate(step, model, loss):
    model.eval()(torch.ones(4, 3)).mean().item()
    model.train()


def log(step, model, loss):
    (loss + torch.tensor(time.perf_counter() % 1)).item()


@pytest.mark.parametrize(("kind", "batches"), [*((kind, 1) for kind in OPTIMIZERS), ("AdamW", 2)])
def test_a_right_resume_keeps_the_weights_equal(a, b, diff, kind, batches):
    train(b, kind, batches=batches, resume=train(a, kind, batches=batches))
    for files, run in ((a, b), "B"), ((b, a), "A"):
        text, found, beginning = diff(*files)
        assert (found["finding"], found["equal_steps"], beginning) == ("equal", 3, None)
        assert found["resumed"] == {"run": run, "after": SAVED} and not found["kept"]
        assert "equal after each of the 3 steps" in text and "generator" not in text


@pytest.mark.parametrize(
    ("kind", "forget", "source", "step"),
    [
        ("AdamW", "generator", "generator", 1),
        ("AdamW", "data", "data", 1),
        ("AdamW", "weights", "weights", 1),
        ("AdamW", "scheduler", "setting", 2),  # The optimizer's state has the next rate.
        ("fused", "scheduler", "setting", 2),
        *((kind, "optimizer", "optimizer state", 1) for kind in list(OPTIMIZERS)[:5]),
        ("by hand", "generator", "generator", 1),
    ],
)
def test_a_wrong_resume_names_what_it_forgot(a, b, diff, kind, forget, source, step):
    train(b, kind, resume=train(a, kind), forget=forget)
    for files, steps in ((a, b), [SAVED + step, step]), ((b, a), [step, SAVED + step]):
        text, found, beginning = diff(*files)
        assert (found["parting"]["steps"], beginning["source"]) == (steps, source)
        assert f"step {steps[0]} of A, which is step {steps[1]} of B" in text.splitlines()[0]
        assert ("generator" in text) == (source == "generator")


def test_a_run_that_raised_is_compared_as_far_as_it_got(a, b, diff):
    saved = train(b)
    with pytest.raises(ZeroDivisionError):
        train(a, after=lambda step, *_: 1 / (step - SAVED - 1))
    train(b, resume=saved)
    assert diff(a, b)[1]["last_equal"] == [SAVED + 1, 1]


def test_runs_with_no_step_in_common_are_not_called_equal(a, b, diff):
    train(b, resume=train(a, steps=SAVED))
    text, found, _ = diff(a, b)
    assert found["finding"] == "unknown" and "begins where the other ends" in text


@pytest.mark.filterwarnings("ignore:.*(DataLoader|fork)")
@pytest.mark.parametrize("extra", [{"workers": 2}, {"after": evaluate}, {"after": log}])
def test_ops_of_one_run_are_passed_over(a, b, diff, extra):
    train(a)
    train(b, **extra)
    assert diff(a, b)[1]["equal_steps"] == STEPS
    late = lambda step: 1 / (1 + min(step, 2))  # noqa: E731
    train(b, rate=late, **extra)
    _, found, beginning = diff(a, b)
    assert (found["parting"]["steps"], beginning["source"]) == ([4, 4], "setting")


def test_changed_code_is_found_behind_an_earlier_harmless_difference(a, b, diff):
    def scale(function):
        return lambda x: (log(0, None, x.detach().sum()), function(x))[1]

    train(a, scale=scale(divide))
    train(b, scale=scale(multiply))
    text, found, beginning = diff(a, b)
    assert (found["parting"]["steps"], beginning["source"]) == ([1, 1], "code")
    places = [(event["op"], event["name"]) for event in beginning["events"]]
    assert places == [("div.Tensor", "Net"), ("mul.Tensor", "Net")]
    assert f"test_diff_training.py:{inspect.getsourcelines(multiply)[1] + 1}" in text


def test_changed_code_with_equal_results_is_harmless(a, b, diff):
    train(a, scale=lambda x: x / 4)
    train(b, scale=lambda x: x * 0.5 * 0.5)
    assert diff(a, b)[1]["finding"] == "equal"


def test_a_changed_view_is_changed_code(a, b, diff):
    train(a, scale=lambda x: x.transpose(1, 2).sin())
    train(b, scale=lambda x: x.view(-1, 3, 2).sin())
    beginning = diff(a, b)[2]
    assert beginning["source"] == "code" and beginning["events"][0]["op"] == "transpose.int"


def test_a_difference_waits_in_the_optimizer_while_the_rate_is_zero(a, b, diff):
    for path, scale in (a, divide), (b, multiply):
        train(path, scale=scale, rate=lambda step: float(step >= 2))
    _, found, beginning = diff(a, b)
    assert found["parting"]["steps"] == [3, 3] and beginning["source"] == "code"
    assert beginning["events"][0]["step"] == 1


def test_the_op_that_moved_the_generator_on_is_named(a, b, diff):
    train(a)
    train(b, after=lambda step, *_: step == 3 and torch.rand(1))
    text, found, beginning = diff(a, b)
    assert (found["parting"]["steps"], beginning["source"]) == ([4, 4], "generator")
    assert "B drew random numbers that A did not, at step 3, other rand" in text


def test_a_shuffle_from_another_state_is_named_beside_the_data(a, b, diff):
    for path, seed in (a, 1), (b, 2):
        with record(path):
            torch.manual_seed(0)
            model = nn.Linear(1, 1)
            torch.manual_seed(seed)
            batch = next(iter(DataLoader(torch.arange(40.0).view(40, 1), 4, shuffle=True)))
            model(batch).sum().backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
    text, _, beginning = diff(a, b)
    assert beginning["source"] == "data" and "shuffled with different generator states" in text


def test_another_seed_differs_from_the_start(a, b, diff):
    train(a)
    train(b, seed=1)
    text, found, beginning = diff(a, b)
    assert "already differ before step 1" in text and beginning["source"] == "generator"
    assert found["resumed"] is None


@pytest.mark.parametrize(
    "meddle",
    [
        lambda step, model, _: step == STEPS and model.last.weight.mul_(2),
        lambda step, model, _: step == STEPS and model.last.weight.copy_(model.norm.bias),
        lambda step, model, _: step == STEPS and model.first.weight.data[0].mul_(2),
        lambda step, model, _: step == STEPS and model.first.weight[1:, 0].zero_(),
        lambda step, model, _: step == STEPS and model.first.weight.__setitem__((0, 0), 1),
        lambda step, model, _: step == STEPS and model.norm.bias.__setitem__([0, 2], 1),
        lambda step, model, _: step == STEPS and model.norm.bias.zero_(),
        lambda step, model, _: step == STEPS and nn.init.normal_(model.first.weight),
        lambda step, model, _: step == STEPS and torch._foreach_mul_([*model.parameters()], 2),
        lambda step, model, _: step == 1 and model.norm.running_mean.add_(1),
    ],
)
def test_a_change_that_no_update_reads_is_not_hidden(a, b, diff, meddle):
    train(a)
    train(b, after=meddle)
    text, found, _ = diff(a, b)
    assert found["finding"] == "equal" and "but a saved or stored tensor differs at the end" in text


def test_a_last_change_counts_by_its_place_and_only_if_it_changes_something(a, b, diff):
    def zero(row):
        return lambda step, model, _: step == STEPS and model.first.weight[row].zero_()

    def harmless(step, model, loss):
        model.load_state_dict(copy.deepcopy(model.state_dict()))
        model.first.weight[1].mul_(1)
        loss.clone().add_(model.first.weight[0, 0].item())
        zero(0)(step, model, loss)

    train(a, after=zero(0))
    train(b, after=zero(1))
    assert diff(a, b)[1]["kept"]["op"] == "zero_"
    train(b, after=harmless)
    assert diff(a, b)[1]["kept"] is None


def test_a_change_between_updates_is_found(a, b, diff):
    train(a)
    train(b, after=lambda step, model, _: step == 2 and model.last.weight.clamp_(min=0))
    text, _, beginning = diff(a, b)
    assert "already differ before step 3" in text and beginning["events"][1]["op"] == "clamp_"


def test_updates_by_hand_are_counted_as_steps(a, b, diff):
    train(a, "by hand")
    train(b, "by hand", rate=lambda step: 1 / (1 + min(step, 3)))
    _, found, beginning = diff(a, b)
    assert (found["parting"]["steps"], found["parting"]["total"]) == ([4, 4], 6)
    assert beginning["source"] == "setting"


def test_without_updates_the_weights_are_not_called_equal(a, b, diff):
    for path, scale in (a, divide), (b, multiply):
        with record(path), torch.no_grad():
            torch.manual_seed(0)
            log(0, None, torch.ones(()))
            Net(scale)(torch.arange(12.0).view(4, 3))
    text, found, beginning = diff(a, b)
    assert (found["finding"], beginning["source"]) == ("unknown", "code")
    assert "results part at step 1, forward div.Tensor 'Net'" in text and "not compared" in text


def test_a_bounded_search_says_so(a, b, diff, monkeypatch):
    train(a)
    train(b, scale=multiply)
    monkeypatch.setattr(windows, "MOST_EVENTS", 70)
    assert "may have begun earlier" in diff(a, b)[0]


def optimizers_of_torch():
    for name in sorted(set(torch.optim.__all__) - {"Optimizer", "SparseAdam"}):
        if inspect.isclass(kind := getattr(torch.optim, name)):
            yield pytest.param(kind, {}, id=name)
            for way in sorted({"foreach", "fused"} & set(inspect.signature(kind).parameters)):
                yield pytest.param(kind, {way: True}, id=f"{name}, {way}")


@pytest.mark.parametrize(("kind", "options"), list(optimizers_of_torch()))
def test_the_weights_found_are_the_parameters(a, kind, options):
    torch.manual_seed(0)
    model, wanted = Net(divide), []
    nn.init.zeros_(model.first.bias)  # As the norm's bias is, and as all state begins.
    parameters = [p for p in model.parameters() if p.ndim == 2 or kind.__name__ != "Muon"]
    optimizer = kind(parameters, lr=0.01, **options)

    def closure():
        model.zero_grad()
        (loss := model(torch.arange(12.0).view(4, 3).sin()).square().mean()).backward()
        return loss

    with record(a):
        for _ in range(3):
            optimizer.step(closure)
            wanted.append(sorted(digest(p.detach().numpy())[:32] for p in parameters))
    found = updates.Updates(divergence.compare(a, a).readers[0])
    assert [sorted(w.new.digest for w in update.weights) for update in found] == wanted
    assert not any(w.may_be_an_average for update in found for w in update.weights)


def test_without_updates_a_difference_at_the_first_event_is_found(a, b, diff):
    for path, x in (a, torch.ones(3)), (b, torch.zeros(3)):
        with record(path), torch.no_grad():
            nn.Tanh()(x)
    assert diff(a, b)[2]["numbers"] == [1, 1]


def short_run(path, prepare=lambda weight: None, before_update=lambda weight: None):
    with record(path):
        torch.manual_seed(0)
        model = nn.Linear(3, 2)
        prepare(model.weight.data)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            model(torch.ones(4, 3)).sum().backward()
            before_update(model.weight)
            optimizer.step()


def test_weights_that_are_made_by_other_ops_are_the_cause(a, b, diff):
    short_run(a, prepare=torch.Tensor.neg_)
    short_run(b, prepare=torch.Tensor.abs_)
    assert diff(a, b)[2]["source"] == "weights"


def test_a_number_that_scales_the_gradient_is_a_setting_and_not_data(a, b, diff):
    short_run(a, before_update=lambda weight: weight.grad.mul_(torch.tensor(0.5)))
    short_run(b, before_update=lambda weight: weight.grad.mul_(torch.tensor(0.25)))
    assert diff(a, b)[2]["source"] == "setting"
