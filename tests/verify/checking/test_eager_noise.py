"""The errors that each of eager's ops is allowed, and how the oracle's noisy runs apply them."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

from samebits.verify.checking.eager import noise
from samebits.verify.checking.eager.noise import Precision
from samebits.verify.checking.eager.oracle import Errors, Oracle, work_of
from samebits.verify.checking.eager.tape import Tape
from samebits.verify.kernels.faults import Undecided

U, HALF = 2.0**-24, 2.0**-11
PLAIN = Precision(False, "float32", 0, False)
IN_HALF = Precision(False, "float32", HALF, True)


def mixed(*shape, dtype=torch.float32):
    """Values whose mean is 0 in each pair, and which 16 bits do not hold."""
    return ((torch.arange(math.prod(shape)) % 2 - 0.5) * 0.7).reshape(shape).to(dtype)


def taped(function, *inputs, is_backward=False):
    tape = Tape()
    tape.is_backward = is_backward
    with tape:
        y = function(*inputs)
    return tape, y


def oracle(function, *inputs, precision=PLAIN, is_backward=False):
    tape, y = taped(function, *inputs, is_backward=is_backward)
    return Oracle(tape, {"y": tape.view(y)}, precision, Errors())


def sizes(function, *inputs, **given):
    """Of the last op."""
    return oracle(function, *inputs, **given)._noises[-1][0]


def roundings(function, *inputs, **given):
    """Those of the last op's operands, and then of its results, in float32's unit."""
    found = sizes(function, *inputs, **given)
    return pytest.approx([size / U for size in (*found.operands.values(), *found.results)])


def samples(function, *inputs, count=32):
    found = oracle(function, *inputs)
    found.sample(count)
    return torch.stack([sample["y"] for sample in found.samples])


def test_the_units_of_each_dtype():
    assert [noise.stored_unit(d) for d in (torch.float16, torch.float32)] == [HALF, 0]
    lost = [noise.underflow(d) for d in (torch.float16, torch.bfloat16, torch.float32)]
    assert lost == [2.0**-25, 2.0**-126, 2.0**-126]
    wide = replace(PLAIN, has_float64=True)
    assert [wide.unit(d) for d in (torch.complex128, torch.float32)] == [2.0**-51, U]
    assert PLAIN.unit(torch.float64) == U


def test_whole_numbers_must_fit_the_dtype():
    assert noise.is_whole(tensor([1.0, 2048]), torch.float16)
    assert not noise.is_whole(tensor([1.0, 2050]), torch.float16)
    assert not any(map(noise.is_whole, (tensor([1, 1.5]), tensor([1 + 0j]), torch.empty(0))))


def test_rounding_to_integers_or_to_fp8_makes_eager_a_quantiser():
    functions = torch.round, lambda x: x.to(torch.float8_e5m2), torch.Tensor.half
    assert [oracle(function, mixed(2)).quantises for function in functions] == [True, True, False]


def test_exact_ops_have_no_error():
    x, whole = mixed(4), torch.arange(4.0)
    assert roundings(torch.relu, x) == [0]
    assert roundings(torch.floor, x) == [0]
    assert roundings(torch.mul, whole, whole) == [0]
    assert roundings(torch.Tensor.float, x.half()) == [0]
    assert roundings(lambda x: x.to(torch.float8_e5m2), x) == [0]
    assert roundings(torch.exp, whole) == [3]
    assert roundings(torch.mul, whole * 5000, whole * 5000) == [3]
    assert roundings(torch.mul, x, x * 0 + 20) == [3, 3]


def test_a_cast_rounds_once():
    assert roundings(torch.Tensor.half, mixed(4)) == [HALF / U]
    assert roundings(torch.Tensor.float, mixed(4).double()) == [1]
    assert roundings(torch.Tensor.float, tensor([2**24 + 3])) == [1]
    assert roundings(torch.Tensor.copy_, mixed(4), mixed(4)) == [0]


def test_a_sum_has_an_error_that_grows_as_the_root_of_its_terms():
    assert roundings(torch.sum, mixed(26)) == [3 + 6] * 2
    assert roundings(lambda x: x.cumsum(0), mixed(26, 1)) == [3 + 6] * 2
    assert roundings(lambda x: (x * 9).softmax(0), mixed(26)) == [3, 3 + 6]
    halved = replace(PLAIN, accumulation="float16")
    assert roundings(torch.sum, mixed(26), precision=halved) == [9 + 5 / 3 * HALF / U] * 2


def test_terms_that_are_alike_add_an_error_that_grows_as_their_number():
    x = mixed(26) / 0.35
    assert roundings(torch.sum, -2 + x * 0.099) == [9, 9 + 26 / 8]
    assert roundings(torch.sum, -2 + x * 0.101) == [9, 9]
    assert roundings(lambda x: x.softmax(0), 5 + x * 0.049) == [3, 9 + 26 / 8]
    assert roundings(lambda x: x.softmax(0), 5 + x * 0.051) == [3, 9]
    a, b = mixed(2, 26) * 0 + 0.3, mixed(26, 2)
    assert roundings(torch.addmm, mixed(2), a, b) == [9, 9, 9, 9 + 26 / 8]
    assert roundings(torch.exp, a) == [3, 3]


def test_how_many_terms_an_op_sums():
    def terms(function, *inputs):
        return round(((sizes(function, *inputs).results[0] / U - 3) / 1.2) ** 2) + 1

    x, w = mixed(2, 3, 8), mixed(4, 3, 2)
    backward = torch.ops.aten.convolution_backward
    options = [4], [1], [0], [1], False, [0], 1, [True, True, False]
    assert terms(torch.mm, mixed(2, 6), mixed(6, 4)) == 6
    assert terms(F.conv1d, x, w) == 6
    assert terms(lambda g, x, w: backward(g, x, w, *options)[0], mixed(2, 4, 7), x, w) == 14
    assert terms(torch.add, mixed(6, 4), mixed(4)) == 1
    assert terms(lambda x: F.avg_pool2d(x, (2, 3), 1), mixed(1, 8, 8)) == 6
    assert (
        terms(lambda y, i, x: y.index_add(0, i, x), mixed(4, 2), tensor([0] * 4), mixed(4, 2)) == 4
    )


def test_sixteen_bits_add_half_a_rounding_to_each_term_and_one_to_the_result():
    x, half = mixed(26, dtype=torch.float16), HALF / U
    assert roundings(torch.exp, x, precision=IN_HALF) == [3, 3 + half]
    assert roundings(torch.add, x, x, precision=IN_HALF) == [3 + half / 2, 3 + half]
    assert roundings(torch.sum, x, precision=IN_HALF) == [9 + half / 2, 9 + half]
    assert roundings(torch.sum, mixed(26), precision=IN_HALF) == [9, 9]
    assert roundings(torch.sum, mixed(26), precision=IN_HALF, is_backward=True) == [9 + half / 2, 9]
    assert sizes(torch.tanh, x).absolute == 3 * U + HALF / 2


@pytest.mark.parametrize(
    ("accumulation", "factor", "unit"), [("tf32", HALF / U, 1), ("fp8", 0, 2**10)]
)
@pytest.mark.parametrize("alike", [0, 1 / 4])
def test_a_tensor_core_cuts_its_factors_and_truncates_its_sums(accumulation, factor, unit, alike):
    a = (
        mixed(2, 26) if not alike else tensor([0.3, -0.1]).repeat(2, 13)
    )  # Its mean is half its size.
    cut = (26 * (1 / 12 + alike / 2) + 8) * unit
    found = roundings(torch.mm, a, a.T.clone(), precision=replace(PLAIN, accumulation=accumulation))
    assert found == [9 + factor + cut / 8] * 2 + [9 + cut]


def test_beside_narrow_inputs_a_computed_factor_may_be_rounded_to_16_bits():
    def extra(first, a):
        found = sizes(lambda a, b: first(a) @ b, a, mixed(4, 2), precision=IN_HALF)
        computed, constant = found.operands.values()
        return computed - constant

    assert extra(torch.sin, mixed(2, 4)) == pytest.approx(HALF / 2)
    assert extra(torch.Tensor.float, mixed(2, 4).half()) == 0
    assert extra(torch.Tensor.float, mixed(2, 4).bfloat16() / 1e9) == 0


def test_which_ops_have_an_absolute_error():
    x = mixed(2)
    assert sizes(torch.exp, x)[2:] == (0, 0, 0)
    assert sizes(torch.tanh, x)[2:] == (3 * U, 0, 0)
    assert sizes(F.gelu, x)[2:] == (0, 3 * U, 0)
    assert sizes(lambda x: x.softmax(0), x)[2:] == (0, 0, 3 * U)


def test_the_work_of_a_replay():
    def work(function, *inputs):
        return work_of(taped(function, *inputs)[0]) - 20_000

    assert work(torch.exp, mixed(6)) == 12
    assert work(torch.mm, mixed(2, 6), mixed(6, 4)) == 12 + 24 + 8 + 48 / 8
    assert work(F.conv1d, mixed(2, 3, 8), mixed(4, 3, 2)) == 48 + 24 + 56 + 56 * 6 / 8


def test_random_errors_have_either_sign_and_a_size_near_one():
    errors = Errors().like(torch.empty(10_000))
    assert (errors.abs().min(), errors.abs().max()) == pytest.approx((0.5, 1.5), abs=0.01)
    assert abs(errors.mean()) < 0.05


def test_far_runs_have_three_times_the_errors_and_leave_the_others_alone():
    found = oracle(torch.Tensor.half, mixed(1000))
    far = found.far_samples()
    found.sample(2)
    gaps = [(runs[1]["y"] / found.expected["y"] - 1).abs().mean() for runs in (far, found.samples)]
    assert gaps == pytest.approx([3 * HALF, HALF], rel=0.05) and len(far) == 24


def test_absolute_errors_reach_the_result():
    x = torch.full((50,), -20.5)
    assert samples(F.softplus, x).abs().mean() == pytest.approx(3 * U, rel=0.05)
    assert samples(F.gelu, x).abs().mean() == pytest.approx(20.5 * 3 * U, rel=0.05)
    logits = tensor([[1000.0, 990]] * 50)
    for function, scale in ((F.log_softmax, 1), (F.softmax, math.exp(-10))):
        gaps = samples(lambda x, f=function: f(x, 1), logits) - function(logits.double(), 1)
        assert gaps[..., 1].abs().mean() == pytest.approx(1000 * 3 * U * scale, rel=0.05)


def test_a_result_near_underflow_may_be_lost_and_a_zero_stays_one():
    found = samples(torch.mul, tensor([2.0**-70, 0] * 25), tensor(2.0**-50))
    assert (found[:, ::2] - 2.0**-120).abs().mean() / 2.0**-126 == pytest.approx(1, rel=0.05)
    assert not found[:, 1::2].any()


def test_noise_keeps_a_probability_within_its_range():
    found = samples(F.binary_cross_entropy, tensor([1.0, 0.3]), tensor([1.0, 0.4]))
    assert found.isfinite().all() and found.std() > 0


def test_ties_are_broken_each_way():
    assert sorted(samples(torch.argmax, torch.ones(50) * 0.3, count=2).tolist()) == [0, 49]
    assert len(samples(torch.argmax, torch.zeros(50)).unique()) > 10
    assert samples(torch.argmax, tensor([0, 1e-37, 0])).unique().tolist() == [1]
    assert not samples(lambda x: x.max(0).values, torch.zeros(4)).any()
    is_first = samples(lambda a, b: torch.maximum(a, b) == a, mixed(1), mixed(1), count=2)
    assert sorted(is_first.flatten().tolist()) == [False, True]


def test_only_a_zero_of_the_inputs_may_lie_on_either_side_of_a_kink():
    assert samples(lambda x: x.relu() > 0, torch.zeros(1), count=2).sum() == 1
    assert not samples(lambda x: (x * 0).relu(), torch.ones(4)).any()


def test_a_broken_tie_does_not_change_a_cast_to_integers():
    found = samples(lambda x: x.relu().long(), tensor([3.0, 700, 2.9999998]))
    assert (found == tensor([3, 700, 2])).all()


def test_a_replay_follows_views_and_writes_in_place():
    def eager(x, z):
        y = torch.empty_like(x.T)
        torch.mul(x.T, 2, out=y)
        x[1:].add_(y[0])
        return torch.cat([x.flatten(), y.flatten(), z.conj().imag, (z.conj() * z).real])

    inputs = torch.arange(4.0).reshape(2, 2) + 0.5, tensor([1 + 2j])
    expected = eager(*(x.clone() for x in inputs))
    assert torch.equal(oracle(eager, *(x.clone() for x in inputs)).expected["y"], expected.double())
    assert torch.allclose(samples(eager, *inputs).float(), expected)


@pytest.mark.parametrize("p", [0.5, 0.75, 1.0])
def test_a_replay_keeps_what_eager_drew(p):
    def eager(x):
        return torch.native_dropout(x, p, True)[0] + torch.empty(40).bernoulli_(0.5)

    tape, y = taped(eager, torch.ones(40))
    assert torch.equal(Oracle(tape, {"y": tape.view(y)}, PLAIN, Errors()).expected["y"], y.double())


def test_what_a_tape_cannot_follow():
    with pytest.raises(Undecided, match="reads the bits"):
        taped(lambda x: (x + 1).view(torch.int32) + 1, mixed(2))
    with pytest.raises(Undecided, match="sparse"):
        taped(torch.neg, mixed(2).to_sparse())
