"""When exact()'s shortcuts are taken, and that the faults which they invite would be seen."""

import copy
import functools
import itertools
import os
import subprocess
import sys
import time
from random import Random

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from trees import python

from samebits import verify
from samebits.reference import engine
from samebits.reference.engines.fast import recurrent
from samebits.verify import digest, exact, record
from samebits.verify.gates.exact import shortcut_cases, shortcuts
from samebits.verify.pytorch.bridge import dry_run, openmp, repeats
from samebits.verify.pytorch.bridge.shortcuts import (
    adam,
    conditions,
    one_step,
    projection,
    rebuilding,
)
from samebits.verify.pytorch.launching import precompiling


def layer_and_input(kind=nn.LSTM, **options):
    torch.manual_seed(0)
    return kind(3, 5, **options), torch.randn(4, 2, 3)


def trained(layer, x, call=lambda layer, x: layer(x)):
    layer = copy.deepcopy(layer)
    optimizer = torch.optim.AdamW(layer.parameters())
    for _ in range(2):
        call(layer, x)[0].square().sum().backward()
        optimizer.step()
    return digest(layer.state_dict())


class Model(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


def is_whole(y):
    return "TimeLoop" in y.grad_fn.name()


def test_a_layer_is_whole_only_inside_the_block_and_when_nothing_watches(tmp_path):
    layer, x = layer_and_input()
    with exact():
        assert is_whole(layer(x)[0])
        with record(tmp_path / "trace"):
            assert not is_whole(layer(x)[0])
        with engine("soft"):
            assert not is_whole(layer(x)[0])
    assert not is_whole(layer(x)[0]) and torch._VF.lstm is torch.lstm


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_bits_are_the_same_however_the_layer_is_called(tmp_path):
    layer, x = layer_and_input(num_layers=2)
    with exact():
        wanted = trained(layer, x)
        with record(tmp_path / "trace"):
            assert trained(layer, x) == wanted
        recomputed = trained(layer, x, lambda f, x: checkpoint(f, x, use_reentrant=False))
        assert recomputed == wanted
        assert digest(torch.jit.script(Model(layer))(x)) == digest(layer(x))


def test_a_recording_of_the_backward_pass_alone_has_no_forward_op(tmp_path):
    layer, x = layer_and_input(nn.GRU)
    with exact():
        loss = layer(x)[0].sum()
        with record(tmp_path / "trace"):
            loss.backward()
    text = (tmp_path / "trace").read_text()
    assert "sigmoid_backward" in text and "addmm" not in text


def test_wrong_shapes_get_pytorchs_own_errors():
    layer, x = layer_and_input()
    layer.weight_hh_l0.data = torch.ones(20, 4)
    with exact(), pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        layer(x)


def test_a_weight_changed_before_the_backward_pass_is_an_error():
    layer, x = layer_and_input()
    optimizer = torch.optim.Adam([layer.weight_hh_l0])
    with exact():
        layer(x)[0].sum().backward()
        loss = layer(x)[0].sum()
        optimizer.step()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_the_backward_pass_uses_the_weight_of_the_forward_pass():
    layer, x = layer_and_input()
    with exact():
        (wanted,) = torch.autograd.grad(layer(x.requires_grad_())[0].sum(), x)
        loss = layer(x)[0].sum()
        layer.weight_hh_l0.data = torch.zeros(20, 5)
        assert torch.equal(torch.autograd.grad(loss, x)[0], wanted)


def test_a_wide_layer_on_two_threads_has_the_bits_of_its_ops(monkeypatch):
    torch.manual_seed(0)
    layer, x = nn.LSTM(4, 210), torch.randn(6, 15, 4)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    with exact(), engine("fast", 2):
        whole = trained(layer, x)
        monkeypatch.setattr(conditions, "IS_TRIED", False)
        assert trained(layer, x) == whole


@pytest.mark.skipif(openmp._set_threads is None, reason="this PyTorch has no OpenMP")
@pytest.mark.parametrize("owner, name", [(torch, "clone"), (torch, "stack"), (projection, "_rows")])
def test_a_layers_copies_leave_openmps_threads_asleep(monkeypatch, request, owner, name):
    threads, sound = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda x: threads.append(torch.get_num_threads()) or sound(x))
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    layer, x = layer_and_input(batch_first=True)
    with exact():
        layer(x)
    assert set(threads) == {1} and torch.get_num_threads() == 2


def differs_somewhere(use):
    programs = (p for name, p in shortcut_cases.programs(Random(0), 40) if use in name)
    return any(shortcuts._outcome(p, True)[0] != shortcuts._outcome(p, False)[0] for p in programs)


@pytest.mark.parametrize("build", ["recurrent", "stepwise"])
def test_the_gate_sees_second_order_gradients_added_in_another_order(monkeypatch, build):
    monkeypatch.setattr(rebuilding.Rebuilt, "try_hand_over", lambda *_: False)
    assert differs_somewhere(f"{build}, second_order")


def test_the_gate_sees_a_cell_that_takes_its_products_in_the_other_order(monkeypatch):
    sound = one_step.one_step
    monkeypatch.setattr(one_step, "one_step", lambda *call, **_: sound(*call[:4], False))
    assert differs_somewhere("GRU, stepwise, once")


@pytest.mark.parametrize("is_fused", [False, True])
def test_the_gate_sees_a_projection_that_adds_its_bias_in_one_way_only(monkeypatch, is_fused):
    sound = projection._Projection.apply
    monkeypatch.setattr(
        projection._Projection, "apply", lambda shape, _, *rest: sound(shape, is_fused, *rest)
    )
    assert differs_somewhere("recurrent, second_order")


def test_the_gate_sees_a_projection_that_gives_a_gradient_another_layout(monkeypatch):
    monkeypatch.setattr(projection, "_is_supported", lambda x, w: x.dim() == 3 and w.requires_grad)
    assert differs_somewhere("recurrent, second_order")


def outcome_after_overwriting(name, is_batch_first, needs_gradient, is_frozen):
    layer, x = layer_and_input(batch_first=is_batch_first)
    layer.weight_ih_l0.requires_grad_(not is_frozen)
    loss = layer(x.requires_grad_(needs_gradient))[0].sum()
    (x if name == "x" else getattr(layer, name)).detach().mul_(2)
    try:
        loss.backward()
    except RuntimeError as error:
        return str(error).partition(":")[0]
    return digest([x.grad, *(p.grad for p in layer.parameters())])


@pytest.mark.parametrize("name", ["x", "weight_ih_l0", "bias_ih_l0"])
def test_a_projection_lets_the_same_tensors_be_overwritten_as_pytorch_does(monkeypatch, name):
    cases = list(itertools.product([False, True], repeat=3))
    with exact():
        ours = [outcome_after_overwriting(name, *case) for case in cases]
        monkeypatch.setattr(conditions, "IS_TRIED", False)
        assert ours == [outcome_after_overwriting(name, *case) for case in cases]


def test_a_projection_is_one_node_unless_pytorch_is_told_to_flatten_it(monkeypatch):
    x, weight = torch.ones(4, 2, 3), torch.ones(5, 3, requires_grad=True)
    with exact():
        assert "Projection" in projection.projected(x, weight, None).grad_fn.name()
        monkeypatch.setenv("TORCH_LINEAR_FLATTEN_3D", "1")
        assert "Projection" not in projection.projected(x, weight, None).grad_fn.name()


def test_the_gate_sees_a_step_of_adam_with_another_correction(monkeypatch):
    sound = adam._constants
    monkeypatch.setattr(adam, "_constants", lambda options, step: sound(options, step + 1e-5))
    assert differs_somewhere("Adam")


def test_a_cell_is_one_node_unless_its_weight_is_frozen():
    cell, x = nn.GRUCell(3, 5), torch.ones(2, 3, requires_grad=True)
    with exact():
        assert "Step" in cell(x).grad_fn.name()
        cell.weight_ih.requires_grad_(False)
        y = cell(reused := x.clone())
        reused.zero_()  # PyTorch has not saved it.
        y.sum().backward()
    assert x.grad.count_nonzero() == 6


def test_a_cell_with_wrong_shapes_gets_pytorchs_own_errors():
    cell, x = nn.LSTMCell(3, 5), torch.ones(2, 3)
    with exact():
        with pytest.raises(RuntimeError, match="doesn't match hidden0 batch size 1"):
            cell(x, (torch.ones(1, 5), torch.ones(1, 5)))
        loss = cell(x)[0].sum()
        x.data = torch.ones(7, 3)
        with pytest.raises(RuntimeError, match="size"):
            loss.backward()


def test_the_gate_sees_a_negative_zero_that_packing_would_have_lost(monkeypatch):
    monkeypatch.setattr(recurrent, "plus_zero", lambda e, x: x)
    assert differs_somewhere("recurrent, once")


def test_a_repeat_tells_the_zeros_apart_and_copies_an_operand_that_overlaps(monkeypatch):
    calls = []
    sound = repeats._Repeat.__call__
    monkeypatch.setattr(repeats._Repeat, "__call__", lambda *a: calls.append(1) or sound(*a))
    with exact():
        for _ in range(3):
            assert not (torch.ones(3) * 0.0).signbit().any()
            assert (torch.ones(3) * -0.0).signbit().all()
            x = torch.arange(300.0)
            torch.ones(299).add_(x[1:])
            x[1:].add_(x[:-1])
            assert x.tolist() == [0, *range(1, 599, 2)]
    assert calls


@pytest.mark.parametrize(
    ("function", "is_repeated"),
    [
        (lambda x: x.T @ x, True),
        (lambda x: torch.addmm(x[0], x[:, :4], x[:4], beta=2), True),
        (lambda x: x.sum(0), True),
        (lambda x: x.mean((0, 1), keepdim=True), True),
        (lambda x: x[:, ::2].sum(1), False),
        (lambda x: x.sum(0, dtype=torch.int64), False),
        (lambda x: x.sum(0, dtype=torch.float64), False),
    ],
)
def test_products_and_sums_are_repeated_on_new_values(monkeypatch, function, is_repeated):
    inputs, calls, sound = 9 * torch.randn(4, 13, 6), [], repeats._Repeat.__call__
    monkeypatch.setattr(repeats._Repeat, "__call__", lambda *a: calls.append(1) or sound(*a))
    with exact():
        results = [function(x).tolist() for x in inputs]
        assert bool(calls) == is_repeated
        monkeypatch.setattr(repeats.Repeats, "run", lambda *_: None)
        assert results == [function(x).tolist() for x in inputs]


def test_a_trace_of_the_references_ops_has_every_repeated_product(tmp_path):
    x, paths = torch.full((2, 3), 3.0), [tmp_path / name for name in "ab"]
    for path in paths:
        with exact(), verify.trace(path):
            for _ in range(4):
                x @ x.T
    assert paths[0].read_text().count('"matmul"') == 4
    assert paths[0].read_text().splitlines()[1:] == paths[1].read_text().splitlines()[1:]


@pytest.mark.parametrize("function", [torch.mm, torch.mul])
def test_a_repeat_does_not_read_freed_storage(function):
    x = torch.ones(4, 4)
    with exact():
        for _ in range(3):
            function(x, x)
        x.untyped_storage().resize_(0)
        with pytest.raises(ValueError, match="buffer"):
            function(x, x)


def test_a_large_call_with_new_shapes_gets_a_small_dry_run_and_pytorchs_errors(monkeypatch):
    sizes, sound = [], dry_run.result_layouts

    def noted(op, args, kwargs):
        sizes.append(args[0].numel())
        return sound(op, args, kwargs)

    x = torch.ones(3, 1009, 211)
    with exact():
        monkeypatch.setattr(dry_run, "result_layouts", noted)
        y = torch.softmax(x.mT.exp() @ x, -1)
        assert y.shape == (3, 211, 211) and max(sizes, default=0) < 100
        with pytest.raises(RuntimeError, match=r"\(1009x211 and 1009x211\)"):
            x[0] @ x[0]


def test_convolution_and_grouped_attention_get_cropped_dry_runs(monkeypatch):
    sizes, sound = [], dry_run.result_layouts

    def noted(op, args, kwargs):
        sizes.append(args[0].numel())
        return sound(op, args, kwargs)

    x, weight = torch.ones(5, 2, 91, 53), torch.ones(4, 2, 3, 3, requires_grad=True)
    with exact():
        monkeypatch.setattr(dry_run, "result_layouts", noted)
        q = nn.functional.conv2d(x, weight, padding=1)
        y = nn.functional.scaled_dot_product_attention(q, x, x, enable_gqa=True)
        y.backward(torch.ones(y.shape))
    assert y.shape == (5, 4, 91, 53) and max(sizes, default=0) < x.numel() / 20


def test_a_large_product_is_not_written_to_an_expanded_tensor():
    factor = torch.ones(2, 100, 100)
    with exact(), pytest.raises(RuntimeError, match="more than one element"):
        torch.ones(2, 1, 100).expand(2, 100, 100).baddbmm_(factor, factor)


def test_a_block_does_not_import_the_compiler_but_still_forces_it_eager(tmp_path):
    code = """
import sys, torch
from samebits.verify import exact
with exact():
    x = torch.ones(3).exp()
    print("torch._dynamo" in sys.modules)
    print(torch.compile(torch.exp, fullgraph=True, backend=lambda *_: 1 / 0)(x).equal(x.exp()))
print(torch.compile(lambda x: x + 1, backend=lambda *_: lambda x: [x * 0])(x).tolist())
"""
    assert python(code, tmp_path).splitlines() == ["False", "True", "[0.0, 0.0, 0.0]"]


def test_a_helper_compiles_into_an_empty_cache_and_ends_with_its_script(tmp_path):
    script = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    line = [sys.executable, "-m", precompiling.__name__, str(script.pid), "1"]
    environment = os.environ | {"SAMEBITS_CACHE_DIR": str(tmp_path)}
    with script, subprocess.Popen(line, env=environment, stdout=subprocess.PIPE) as helper:
        deadline = time.monotonic() + 120
        while not any(tmp_path.rglob("*.kernel")) and time.monotonic() < deadline:
            time.sleep(0.05)
        script.communicate(b"\n")
        helper.stdout.read()  # It ends when the last process that holds the pipe does.
    assert 0 < len(list(tmp_path.rglob("*.kernel"))) < len(precompiling._loaders())
