"""What single rules of an audit accept, at the points where an op's formula changes."""

import math
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from audit_samples import replacing
from torch import tensor

from samebits.verify import audit, exact
from samebits.verify.kernels.bounded import Bounded, bounding
from samebits.verify.kernels.precision import Precision
from samebits.verify.pytorch.auditing import tiles
from samebits.verify.pytorch.auditing.calls import AtenCall, captured
from samebits.verify.pytorch.auditing.rules import elementwise
from samebits.verify.pytorch.auditing.rules.table import RULES, rule_for
from samebits.verify.pytorch.dispatch.schemas import schema, tensors_in

aten = torch.ops.aten
POINTS = tensor([-2, -1, -0.5, 0, 0.25, 0.5, 1, 2, 3])


@pytest.fixture(autouse=True)
def in_float32():
    with bounding(Precision("float32", "float32")):
        yield


def expected(op, *args, results=None):
    """What the op's rule expects of each result. By default those are PyTorch's."""
    named, results = captured(op, schema(op).named(args, {})), results or [*tensors_in(op(*args))]
    return [each.expected for each in rule_for(op).expectations(AtenCall(named, named, results))]


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (aten.elu.default, (POINTS, 2, 3, 0.5)),
        (aten.elu_backward.default, (POINTS + 4, 2, 3, 0.5, False, POINTS)),
        (aten.elu_backward.default, (POINTS + 4, 2, 3, 0.5, True, POINTS)),
        (aten.elu_backward.default, (POINTS + 4, 5, 3, 0.5, False, POINTS)),
        (aten.leaky_relu.default, (POINTS, 0.25)),
        (aten.leaky_relu_backward.default, (POINTS + 4, POINTS, 0.25, False)),
        (aten.threshold_backward.default, (POINTS + 4, POINTS, 0.5)),
        (aten.hardtanh_backward.default, (POINTS + 4, POINTS, -1, 2)),
        (aten.softplus.default, (POINTS, 1, 2)),
        (aten.softplus_backward.default, (POINTS + 4, POINTS, 1, 2)),
        (aten.clamp.default, (POINTS, -0.7, 0.7)),
        (aten.pow.Tensor_Scalar, (POINTS, 3)),
        (aten.native_dropout.default, (POINTS, 0.5, False)),
        (aten.native_dropout.default, (POINTS, 0.5, None)),
    ],
)
def test_a_rule_takes_the_same_side_of_each_kink_as_pytorch(op, args):
    results = [*tensors_in(op(*args))]
    (found,) = expected(op, *args, results=results)
    np.testing.assert_allclose(found.value, results[0], rtol=1e-6)
    assert (found.error <= 1e-5 * (1 + found.size)).all()


def test_either_side_will_do_only_where_rounding_decides():
    x = Bounded([0.5, 0.75, 1.25, 1.5], 0.125)
    found = elementwise._above(x, Bounded(1, 0.125), Bounded(7, 1), Bounded(3, 0.5))
    assert found.value.tolist() == [3, 3, 7, 7] and found.error.tolist() == [0.5, 6, 6.5, 1]


def test_an_extremum_has_the_error_of_its_choice_or_of_both_if_they_are_near():
    found = elementwise._extremum("maximum", Bounded([0, 1, 7, 8], 1), Bounded(4, 2))
    assert found.value.tolist() == [4, 4, 7, 8] and found.error.tolist() == [2, 3, 3, 1]


def test_lerp_starts_from_the_nearer_end():
    def error(start, end, weight):
        return elementwise._lerp(Bounded(start), Bounded(end), Bounded(weight)).error

    assert error(0, 1, 0.49) < error(0, 1, 0.5) / 2


def test_a_power_magnifies_the_error_of_its_base():
    found = elementwise._pow(Bounded([0.5, 0], 1e-3), Bounded(3))
    assert found.error == pytest.approx([3 * 0.25e-3, 0], rel=0.01)


def test_only_a_cast_to_16_bits_may_round_twice():
    x = tensor([0.1], dtype=torch.float64)
    for dtype, is_exact in ((torch.float32, True), (torch.float16, False)):
        (found,) = expected(aten.copy_.default, torch.zeros(1, dtype=dtype), x)
        assert (found.error == 0) == is_exact


def test_an_op_that_sums_nothing_may_not_give_nan_for_an_infinity():
    names = "exp _to_copy arange gather max_unpool2d max_pool2d_with_indices fractional_max_pool3d"
    assert not any(RULES[name].is_lax for name in names.split()) and RULES["avg_pool2d"].is_lax
    assert RULES["gather"].takes_float64 and RULES["adaptive_avg_pool3d_backward"].takes_float64


@pytest.mark.parametrize(
    ("values", "given", "value", "index"),
    [
        ([5, 5, 5, 1], 1, 5, 1),
        ([5, 5, 5, 1], 2, 5, 0),
        ([4, 5, 5, 1], 0, 5, 1),
        ([4, 5, 5, 1], -1, 5, 1),
        ([math.nan, math.nan, 5, 1], 1, math.nan, 1),
        ([4, math.nan, 5, 1], 0, math.nan, 1),
    ],
)
def test_an_index_must_be_of_a_maximum_in_its_own_window(values, given, value, index):
    x, results = tensor([[values]]).float(), [torch.zeros(1, 1, 2), tensor([[[given, 2]]])]
    found = expected(aten.max_pool2d_with_indices.default, x, [1, 2], results=results)
    np.testing.assert_array_equal([each.value[0, 0] for each in found], [[value, 5], [index, 2]])


def test_a_gradient_whose_index_is_outside_its_plane_goes_nowhere():
    op, x = aten.max_pool2d_with_indices_backward.default, torch.zeros(2, 1, 2)
    for indices, grads in (([2, -1], [0, 0, 0, 0]), ([1, 0], [0, 1, 1, 0])):
        args = torch.ones(2, 1, 1), x, [1, 2], [], [0], [1], False, tensor(indices).view(2, 1, 1)
        (found,) = expected(op, *args, results=[x])
        assert found.value.ravel().tolist() == grads


@pytest.mark.parametrize(("got", "wanted"), [(1, 1), (math.nan, math.nan), (3, 3), (4, 3)])
def test_unpooling_may_keep_any_of_the_values_that_share_an_index(got, wanted):
    x, result = tensor([[[1, math.nan, 3]]]), tensor([[[9.0, got]]])
    args = x, torch.ones(1, 1, 3, dtype=torch.int64), [1, 2]
    (found,) = expected(aten.max_unpool2d.default, *args, results=[result])
    np.testing.assert_array_equal(found.value, [[0, wanted]])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.binary_cross_entropy_with_logits(x, x, weight=x),
        lambda x: F.binary_cross_entropy_with_logits(x, x, pos_weight=x),
        lambda x: F.conv3d(x.view(1, 1, 1, 3, 3), x.view(1, 1, 1, 3, 3)),
    ],
)
def test_a_call_that_has_no_bound_is_not_passed(call):
    with audit() as report:
        call(POINTS)
    assert "there is no bound" in str(report) and not report.passed


@pytest.mark.parametrize("block", [nullcontext, exact])
@pytest.mark.parametrize("reduce", [torch.mean, torch.sum, torch.cumsum, torch.softmax])
def test_a_reduction_to_16_bits_may_round_its_operand_first_or_not(block, reduce):
    x = torch.randn(400, 9, generator=torch.Generator().manual_seed(0))
    with block(), audit() as report:
        reduce(x, 1, dtype=torch.bfloat16)
    assert report.passed, report


def test_a_reduction_to_16_bits_is_no_further_off_than_either_way_allows():
    x = tensor([1 + 2**-9, -1.0])  # Rounded first, its sum is 0.
    wrong = dict.fromkeys((2**-8, -(2**-9), -(2**-8)), False)
    for total, is_right in ({0: True, 2**-9: True} | wrong).items():
        kernel = lambda *_, total=total, **__: tensor(total, dtype=torch.bfloat16)  # noqa: E731
        with replacing(aten.sum.default, kernel), audit() as report:
            x.sum(dtype=torch.bfloat16)
        assert ("are wrong" not in str(report)) == is_right


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_a_loss_that_spans_several_tiles(monkeypatch, reduction):
    monkeypatch.setattr(tiles, "ELEMENTS", 4)
    with audit() as report:
        F.mse_loss(POINTS.view(3, 3), POINTS.view(3, 3).T + 0.1, reduction=reduction)
    assert report.passed, report
