"""A cell's step adds to autograd's totals itself, and must leave every bit as its ops would."""

import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from samebits.reference.engines.fast import tracing
from samebits.verify import digest, exact
from samebits.verify.gates.exact.shortcuts import _outcome
from samebits.verify.pytorch import internals
from samebits.verify.pytorch.bridge.shortcuts import array_ops, conditions, totals

STEPS, SIZE = 7, 4


def looped(cell, between=lambda step, h: h, batch=SIZE, first=None):
    h = first
    for step, x in enumerate(torch.randn(STEPS, batch, SIZE)):
        h = between(step, cell(x, h))
    return (h * torch.randn(h.shape)).sum()


def gradients(cell):
    return [p.grad for p in cell.parameters()]


def plain(cell):
    looped(cell).backward()


def one_row(cell):
    """Both biases' gradients are then the same row, which they must not share."""
    looped(cell, batch=1).backward()


def weight_used_between_steps(cell):
    looped(cell, lambda step, h: h + cell.weight_hh[:SIZE] if step == 3 else h).backward()


def weight_as_the_first_state(cell):
    looped(cell, first=cell.weight_hh if len(cell.weight_hh) == SIZE else None).backward()


def weights_from_one_node(cell):
    """They are two outputs of that node, so its number alone does not tell their totals apart."""
    both = torch.stack([cell.weight_ih, cell.weight_hh]).unbind()
    step = torch._VF.gru_cell if isinstance(cell, nn.GRUCell) else torch._VF.rnn_tanh_cell
    h = torch.ones(2, SIZE)
    for x in torch.randn(STEPS, 2, SIZE):
        h = step(x, h, *both, None, None)
    h.sum().backward()


def earlier_gradients_kept_as_views(cell):
    loss = looped(cell)
    kept = [g.view(-1) for g in torch.autograd.grad(loss, [*cell.parameters()], retain_graph=True)]
    loss.backward()
    return kept


def a_pass_within_the_pass(cell):
    x = torch.randn(SIZE, SIZE)

    def between(step, h):
        return checkpoint(lambda h: cell(x, cell(x, h)), h, use_reentrant=True) if step == 3 else h

    looped(cell, between).backward()


def a_hook_keeps_views(cell):
    kept = []

    def between(step, h):
        h.grad_fn.register_hook(lambda gs, _: kept.extend(g.view(-1) for g in gs if g is not None))
        return h

    (looped(cell, between) + sum(p.square().sum() for p in cell.parameters())).backward()


def a_debugger_keeps_the_totals(cell):
    kept, sound = [], totals.note
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(totals, "note", lambda edge, g: kept.append(g) or sound(edge, g))
        weight_used_between_steps(cell)


PROGRAMS = [
    plain,
    one_row,
    weight_used_between_steps,
    weight_as_the_first_state,
    weights_from_one_node,
    earlier_gradients_kept_as_views,
    a_pass_within_the_pass,
    a_hook_keeps_views,
    a_debugger_keeps_the_totals,
]


def outcome(program, takes_shortcuts, kind=nn.RNNCell):
    def run():
        cell = kind(SIZE, SIZE)
        return program(cell), gradients(cell)

    return _outcome(run, takes_shortcuts)


def agrees(program, kind=nn.RNNCell):
    return outcome(program, True, kind)[0] == outcome(program, False, kind)[0]


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell])
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_gradients_have_the_bits_of_the_ops(program, kind):
    assert agrees(program, kind)


@pytest.mark.parametrize("program", [plain, one_row])
def test_so_do_those_of_a_step_that_cannot_be_traced(monkeypatch, program):
    monkeypatch.setattr(tracing, "traced", lambda *_: None)
    monkeypatch.setattr(array_ops, "_traced", array_ops._traced.__wrapped__)
    assert agrees(program)


def test_autograd_is_left_nothing_to_add():
    assert torch.ops.aten.add.Tensor not in outcome(plain, True)[1]


@pytest.mark.parametrize(
    ("owner", "name", "fault", "program"),
    [
        (internals, "backward_pass_id", lambda: 0, earlier_gradients_kept_as_views),
        (internals, "holder_count", lambda _: 2, a_debugger_keeps_the_totals),
    ],
)
def test_a_total_that_autograd_does_not_hold_would_be_seen(
    monkeypatch, owner, name, fault, program
):
    monkeypatch.setattr(owner, name, fault)
    assert not agrees(program)


def test_anomaly_detection_sees_a_nan_in_one_steps_term():
    cell, xs = nn.RNNCell(1, 1), torch.tensor([torch.inf, 1.0])
    with exact(), torch.autograd.set_detect_anomaly(True), pytest.warns(UserWarning):
        loss = cell(xs[1:, None], cell(xs[:1, None])).sum()
        with pytest.raises(RuntimeError, match="returned nan values"):
            loss.backward()


def test_a_block_that_may_use_another_device_leaves_the_totals_to_autograd(monkeypatch):
    monkeypatch.delattr(totals, "held")
    digests = set()
    for is_tried in (True, False):
        monkeypatch.setattr(conditions, "IS_TRIED", is_tried)
        with exact(allow_inexact=True):
            torch.manual_seed(0)
            plain(cell := nn.RNNCell(SIZE, SIZE))
        digests.add(digest(gradients(cell)))
    assert len(digests) == 1


def test_no_total_outlives_its_use():
    cell = nn.RNNCell(SIZE, SIZE)
    with exact():
        loss = looped(cell)
        total = weakref.ref(torch.autograd.grad(loss, cell.weight_hh, retain_graph=True)[0])
    assert total() is None
