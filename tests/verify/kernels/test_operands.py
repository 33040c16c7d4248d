"""The values, shapes and memory of the operands that a kernel is given."""

import numpy as np
import pytest
import torch

from samebits.verify.kernels.faults import CHANGED_INPUT, OUT_OF_BOUNDS, Fault
from samebits.verify.kernels.frameworks import NumPy, StridedOperand, Torch, as_array, placement
from samebits.verify.kernels.inputs import KINDS, Fill
from samebits.verify.kernels.precision import Precision
from samebits.verify.kernels.subject import Drawing, Trial


@pytest.mark.parametrize(
    ("layout", "shape", "strides", "start"),
    [
        ("contiguous", (2, 3, 5), [15, 5, 1], 0),
        ("contiguous", (2, 0, 1), [1, 1, 1], 0),
        ("transposed", (2, 3, 5), [15, 1, 3], 0),
        ("channels last", (2, 3, 5), [15, 1, 3], 0),
        ("channels last", (2, 3, 5, 7), [105, 1, 21, 3], 0),
        ("channels last", (5,), [1], 0),
        ("padded rows", (2, 3, 5), [24, 8, 1], 1),
        ("padded rows", (), [], 1),
        ("every other", (2, 3, 5), [30, 10, 2], 0),
        ("offset", (3, 5), [5, 1], 1),
    ],
)
def test_each_layout(layout, shape, strides, start):
    assert placement(shape, layout) == (strides, start)


@pytest.fixture(params=[NumPy(), Torch("cpu")], ids=["numpy", "torch"])
def framework(request):
    return request.param


@pytest.mark.parametrize(("dtype", "filler"), [("float32", np.nan), ("int32", 0)])
def test_an_operand_lies_between_two_guard_zones(framework, dtype, filler):
    placed = StridedOperand(framework, np.array([[1, 2], [3, 4]], dtype), "padded rows")
    inner = [filler, 1, 2, filler, filler, filler, 3, 4]
    expected = [filler] * 4096 + inner + [filler] * 4096
    np.testing.assert_array_equal(framework.read(placed._memory), expected)
    placed.overwrite(np.array([[5, 6], [7, 8]], dtype))
    assert placed.view.tolist() == [[5, 6], [7, 8]]
    placed.require_intact("x")


@pytest.mark.parametrize("may_change", [False, True])
@pytest.mark.parametrize("place", [0, 4095, 4096, 4097, 4098, 4099, -1])
def test_a_write_is_told_by_its_place(framework, place, may_change):
    placed = StridedOperand(framework, np.ones(2, "float32"), "every other")
    placed._memory[place] = 5
    is_element = place in (4096, 4098)
    if is_element and may_change:
        placed.require_intact("x", may_change)
    else:
        with pytest.raises(Fault, match=CHANGED_INPUT if is_element else OUT_OF_BOUNDS):
            placed.require_intact("x", may_change)


def test_a_tensor_has_its_own_offset_and_must_keep_its_shape():
    placed = StridedOperand(Torch("cpu"), np.ones((2, 3), "float32"), (1, 2))
    assert (placed.view.stride(), placed.view.storage_offset()) == ((1, 2), 0)
    assert placed.view.untyped_storage().nbytes() == 24
    placed.view.t_()
    with pytest.raises(Fault, match=CHANGED_INPUT):
        placed.require_intact("x")


@pytest.mark.parametrize("dtype", ["float8_e5m2", "bfloat16", "float32", "int16", "complex64"])
def test_a_tensor_is_read_in_its_own_dtype(dtype):
    found = as_array(torch.tensor([1, -2]).to(getattr(torch, dtype)).conj())
    assert (found.dtype.name, found.tolist()) == (dtype, [1, -2])


def test_a_result_of_the_wrong_kind_is_a_fault():
    for result in (np.ones(1), torch.ones(1, device="meta"), torch.ones(1).to_sparse()):
        with pytest.raises(Fault, match="wrong type"):
            Torch("cpu").read(result)


def draws(kind, is_half, rows=20):
    return [KINDS[kind](Fill(np.random.default_rng(n), rows, 50, is_half)) for n in range(60)]


@pytest.mark.parametrize(
    ("kind", "scales", "in_half"),
    [
        ("near eps", [3e-4, 1e-3, 3e-3, 1e-2], [3e-4, 1e-3, 3e-3, 1e-2]),
        ("small", [1e-12, 1e-8, 1e-5], [1e-4, 1e-3]),
        ("large", [1e3, 1e5, 1e8, 1e11], [100, 300]),
        ("tiny", [1e-30, 1e-24], [2e-5]),
        ("huge", [1e20, 1e25, 1e30], [1e3, 5e3]),
    ],
)
def test_the_scales_of_each_kind(kind, scales, in_half):
    for is_half, expected in ((False, scales), (True, in_half)):
        found = {float(f"{x.std():.0e}") for x in draws(kind, is_half, rows=400)}
        assert sorted(found) == expected


@pytest.mark.parametrize(
    ("kind", "offsets", "in_half"),
    [
        ("offset", {30, 300, 1e3, 4e3, 1e4}, {30, 300}),
        ("negative", {-8, -20, -150, -2e4}, {-8, -20, -150}),
    ],
)
def test_the_offsets_of_each_kind(kind, offsets, in_half):
    assert [{round(x.mean()) for x in draws(kind, half)} for half in (0, 1)] == [offsets, in_half]


def test_values_near_overflow_fill_the_range():
    for is_half, most in ((False, 3e38), (True, 6e4)):
        x = np.array(draws("near overflow", is_half))
        assert (x.min(), x.max()) == pytest.approx((-most, most), rel=1e-3)


def test_a_mask_leaves_each_row_an_element():
    is_finite = np.isfinite(draws("masks", False))
    assert is_finite.any(-1).all() and 0.4 < is_finite.mean() < 0.6


def test_a_chosen_place_is_mostly_an_end_of_the_row_or_of_a_tile():
    places = Fill(np.random.default_rng(0), 6000, 1000, False).places()
    assert (places.sum(1) == 1).all()
    columns = places.argmax(1)
    inner = columns[(columns > 0) & (columns < 999)]
    assert np.mean(columns == 999) > 1 / 3 and np.mean(columns == 0) > 1 / 6
    assert np.mean(inner % 4 == 0) > 0.3 < np.mean(inner % 4 == 3)


def drawing(rank=2, seed=0, broadcasts=True, given=(), fixed=()):
    trial = Trial("normal", {"batch": 7, "m": 11, "n": 13}, rank, seed, given)
    return Drawing(trial, Precision("float16", "float32"), {"eps": 0}, fixed, broadcasts)


def test_a_shape_suits_the_trials_rank():
    shapes = [drawing(rank).shape("m", "n") for rank in (0, 1, 2, 3, 6)]
    assert shapes == [(), (13,), (11, 13), (7, 11, 13), (7, 2, 3, 2, 11, 13)]


def test_a_second_operand_broadcasts_in_every_way_that_the_kernel_takes():
    shapes = {drawing(seed=seed).narrowed((4, 5)) for seed in range(200)}
    assert shapes == {(4, 5), (1, 5), (4, 1), (1, 1), (5,), (1,), ()}
    assert {drawing(seed=n, broadcasts=False).narrowed((4, 5)) for n in range(20)} == {(4, 5)}


def test_an_option_varies_only_if_it_is_given_and_not_fixed():
    ways = [{}, {"given": ["eps"]}, {"given": ["eps"], "fixed": ["eps"]}]
    assert [drawing(**way).option("eps", 1) for way in ways] == [0, 1, 0]


def test_a_trials_argument_keeps_a_rank_and_a_seed_of_any_value():
    for n in (0, 1):
        assert Trial("wide", {}, n, n).as_argument() == {"kind": "wide", "rank": n, "seed": n}
