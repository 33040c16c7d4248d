"""Which trials a check against eager plans, and the inputs and weights that it draws for each."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from subjects import subject_of
from torch import nn, tensor

from samebits.verify.checking.eager import discrete, planning
from samebits.verify.checking.eager.drawing import (
    FREELY,
    KINDS,
    SAME_RANGE,
    SAME_SIGN,
    Drawing,
    _folded,
    structure_of,
)
from samebits.verify.checking.eager.subject import BIASES, OWN, Trial
from samebits.verify.checking.eager.tape import Tape


def halves(*shape, dtype=torch.float32):
    """Values of either sign and of size 1/2, in which there is no structure."""
    return (torch.arange(math.prod(shape)) % 2 - 0.5).reshape(shape).to(dtype)


def drawn(subject, kind="normal", restraint=FREELY, **fields):
    found = Drawing(subject, Trial(kind, **fields), restraint)
    return found.inputs | found.weights


def moments(x):
    return x.double().mean().item(), x.double().std().item()


def near(mean, deviation):
    return pytest.approx((mean, deviation), abs=deviation / 10)


def test_the_structure_that_an_input_seems_to_have():
    row, eps = tensor([0.25, 0.75]), torch.finfo(torch.float16).eps
    cases = [
        (tensor([True]), "integers"),
        (tensor([1j]), None),
        (torch.empty(0), None),
        (tensor([0.0, 2]).to(torch.float8_e5m2), None),
        (tensor([0.5, -math.inf]), "a mask"),
        (tensor([0.5, -1.1e8]), "a mask"),
        (tensor([0.5, -1e8]), None),
        (tensor([0.5, -33_000]).half(), "a mask"),
        (tensor([0.5, -32_000]).half(), None),
        (tensor([0.0, 2]), "whole numbers"),
        (tensor([2.0, 2]), None),
        (tensor([0.0, 0.25, 0.75]), "probabilities"),
        (tensor([-0.25, 1.25]), None),
        (torch.ones(3, 1), None),
        (torch.stack([row, row, row]), "probabilities"),
        (row + 0.45e-4, "probabilities"),
        (row + 0.55e-4, None),
        ((row + 3.5 * eps).half(), "probabilities"),
        ((row + 4 * eps).half(), None),
        (torch.stack([row, row, row]).log() + 3.9e-4, "log-probabilities"),
        (row.log() + 4.1e-4, None),
    ]
    assert [structure_of(x) for x, _ in cases] == [structure for _, structure in cases]


def test_a_kind_is_scaled_by_the_size_of_the_example():
    subject = subject_of(halves(50, 50))
    for name, kind in KINDS.items():
        if kind.fill is KINDS["normal"].fill:
            assert moments(drawn(subject, name)["x"]) == near(kind.offset / 2, kind.scale / 2)
    assert moments(drawn(subject_of(torch.zeros(50, 50)))["x"]) == near(0, 1)


def test_sixteen_bits_get_a_smaller_offset_and_stay_finite():
    subject = subject_of(halves(50, 50, dtype=torch.float16))
    assert moments(drawn(subject, "far offset")["x"]) == near(60, 0.5)
    assert moments(drawn(subject, "far negative")["x"]) == near(-60, 0.5)
    x = drawn(subject_of(halves(50, 50, dtype=torch.float16) * 21), "very large")["x"]
    assert (x.min(), x.max()) == (-65504, 65504)


def test_both_parts_of_a_complex_input_are_drawn():
    x = drawn(subject_of(halves(50, 50) * 1j), restraint=SAME_RANGE)["x"]
    assert moments(x.real) == near(0, 0.5) and moments(x.imag) == near(0, 0.5)


def test_a_kind_can_go_to_one_input_and_never_to_one_that_is_kept():
    subject = subject_of(halves(50, 50), halves(50, 50), halves(3), keep="z")
    found = drawn(subject, "wide", only="y")
    assert moments(found["x"]) == near(0, 0.5) and moments(found["y"]) == near(0, 3)
    assert torch.equal(found["z"], halves(3))


def test_a_single_number_stays_within_a_factor_of_two_unless_it_has_a_range():
    free, ranged = (subject_of(tensor(-3.0), ranges=r) for r in (None, {"x": (10, 11)}))
    values = [drawn(free, "large", seed=seed)["x"].item() for seed in range(100)]
    assert -6 <= min(values) < -5.5 and -1.6 < max(values) <= -1.5
    assert 10 < drawn(ranged)["x"] < 11


@pytest.mark.parametrize("sign", [1, -1])
def test_each_restraint_keeps_closer_to_an_example_of_one_sign(sign):
    subject = subject_of(sign * torch.linspace(0, 0.5, 1000))
    free, signed, ranged = (
        sign * drawn(subject, "wide", restraint)["x"]
        for restraint in (FREELY, SAME_SIGN, SAME_RANGE)
    )
    assert free.min() < -1 and torch.equal(signed, free.abs())
    assert 0 <= ranged.min() < 0.01 and 0.49 < ranged.max() <= 0.5
    assert drawn(subject_of(halves(1000)), "wide", SAME_RANGE)["x"].max() > 3


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ((1, math.inf), [7, 2, 2, 5, 8]),
        ((-math.inf, 3), [-5, 0, 2, 1, -2]),
        ((1, 4), [1, 2, 2, 3, 2]),
        ((3, 3), [3] * 5),
    ],
)
def test_values_out_of_range_are_reflected(ends, expected):
    assert _folded(tensor([-5.0, 0, 2, 5, 8]), *ends).tolist() == expected


def test_a_range_replaces_the_structure_of_an_input():
    integers = drawn(subject_of(torch.zeros(200, dtype=torch.int32), ranges={"x": (-1, 2)}))["x"]
    assert set(integers.tolist()) == {-1, 0, 1, 2} and integers.dtype == torch.int32
    assert drawn(subject_of(tensor([0.25, 0.75]), ranges={"x": (3, 4)}))["x"].min() >= 3


@pytest.mark.parametrize("normalised", [F.softmax, F.log_softmax])
def test_probabilities_stay_probabilities(normalised):
    x = normalised(halves(3, 4, 6), -1)
    new = drawn(subject_of(x), "wide")["x"]
    assert structure_of(new) == structure_of(x) and not torch.equal(new, x)


def test_integers_change_only_in_a_free_draw_of_other_ones():
    subject = subject_of(x := torch.arange(40).reshape(2, 20))
    assert torch.equal(drawn(subject)["x"], x)
    assert torch.equal(drawn(subject, restraint=SAME_SIGN, integers="other")["x"], x)
    assert not torch.equal(drawn(subject, integers="other")["x"], x)


def test_indices_follow_the_shortest_free_axis_that_holds_them():
    subject = subject_of(halves(4, 5, 9), tensor([-100, 2, 3, 4]), shapes=["a b c", "a"])
    found = drawn(subject, sizes={"a": 6, "b": 3, "c": 2})
    assert found["x"].shape == (6, 3, 2) and found["y"].tolist() == [-100, 2, 0, 1, -100, 2]


def test_a_function_gives_new_inputs_for_each_seed_at_its_own_sizes():
    subject = subject_of(seed=5, shapes=["n"], inputs=lambda: (torch.randn(3),))
    first, third = (torch.randn(3, generator=torch.Generator().manual_seed(n)) for n in (5, 7))
    assert torch.equal(drawn(subject, OWN)["x"], first)
    assert torch.equal(drawn(subject, OWN, seed=2)["x"], third)
    assert torch.equal(drawn(subject, OWN, seed=2, sizes={"n": 2})["x"], first[:2])


def layer():
    module = nn.BatchNorm1d(2500)
    module.weight.data *= 2
    module.matrix, module.vector = (
        nn.Parameter(halves(50, 50) / 4),
        nn.Parameter(halves(1, 2500) / 4),
    )
    module.scale = nn.Parameter(tensor([3.0]))
    module.register_buffer("table", halves(4))
    module.register_buffer("epsilon", tensor(0.1))
    return module


def test_the_weights_of_a_new_layer_are_drawn_so_that_their_use_shows():
    subject = subject_of(halves(2, 2500), eager=(module := layer()))
    found = drawn(subject, "wide", weights="other")
    assert moments(found["weight"]) == near(1.4, 2)
    assert moments(found["running_var"].log()) == near(0, 0.5)
    assert moments(found["bias"]) == near(0, 0.5) == moments(found["running_mean"])
    assert moments(found["matrix"]) == near(0, 1 / 8) == moments(found["vector"])
    for name in ("table", "epsilon", "num_batches_tracked"):
        assert torch.equal(found[name], getattr(module, name))
    scales = torch.cat([drawn(subject, weights="other", seed=n)["scale"] for n in range(40)])
    assert scales.min() > 0 and scales.max() > 6


def test_biases_and_variances_can_follow_the_kind():
    subject = subject_of(halves(2, 2500), eager=layer())
    scaled = drawn(subject, "narrow", weights="scaled")
    assert moments(scaled["vector"]) == near(0, 0.05 / 8)
    assert moments(scaled["running_var"].log()) == near(math.log(0.05**2), 0.5)
    assert moments(scaled["matrix"]) == near(0, 1 / 8) and scaled["scale"] > 0.3
    offset = drawn(subject, "offset", weights="other", only=BIASES)
    assert moments(offset["vector"]) == near(30, 0.5)
    assert moments(offset["matrix"]) == near(0, 1 / 8) and moments(offset["input"]) == near(0, 0.5)


def test_weights_can_be_kept_or_given_a_range():
    ranges = {"scale": (20, 21), "matrix": (0, 1)}
    subject = subject_of(halves(2, 2500), eager=layer(), keep="bias", ranges=ranges)
    found = drawn(subject, weights="other")
    assert not found["bias"].any() and 20 < found["scale"] < 21 and found["matrix"].min() >= 0
    assert (drawn(subject)["weight"] == 2).all()


def test_which_integers_count_as_indices():
    def is_index(use, values=(1, 0)):
        table, x = halves(2, 2), tensor(values)
        with Tape() as tape:
            use(table, x)
        return discrete.is_looked_up(tape, x)

    assert is_index(lambda table, x: table[x])
    assert is_index(lambda table, x: table[x.clamp(0, 1).int()])
    assert not is_index(lambda table, x: table[x * x])
    assert not is_index(lambda table, x: table[tensor([0])] + x)
    assert not is_index(lambda table, x: table.index_put((x,), table[x]))
    assert not is_index(lambda table, x: table[x], [True, False])
    assert not is_index(lambda table, x: x[tensor([0])], [0.5])
    assert not is_index(lambda table, x: F.embedding_bag(tensor([0]), table, x), [0])


def varied(x, is_index=False, seed=0):
    return discrete.varied(x, is_index, np.random.default_rng(seed))


def test_a_mask_is_shuffled_within_its_rows_behind_their_first_element():
    x = torch.arange(600).reshape(30, 20)
    assert torch.equal(varied(x).sort(-1).values, x) and torch.equal(varied(x)[:, 0], x[:, 0])
    assert (varied(x) != x)[:, 1:].any(0).all()
    assert not torch.equal(varied(mask := torch.arange(20) > 9), mask)


def test_only_a_sorted_vector_that_is_no_index_stays_as_it_is():
    offsets = torch.arange(20) // 2
    assert torch.equal(varied(offsets), offsets)
    for x, is_index in ((offsets, True), (offsets.roll(1), False), (offsets.roll(-1), False)):
        assert not torch.equal(varied(x, is_index), x)
    assert all(varied(tensor([9]), True, seed) == 9 for seed in range(5))
    assert varied(tensor([999, 999]), True).tolist() != [999, 999]


def test_indices_are_drawn_up_to_the_greatest_with_more_zeros():
    x = tensor([3] * 5000 + [0] * 5000 + [-100] * 100)
    values, counts = varied(x, True).unique(return_counts=True)
    assert values.tolist() == [-100, 0, 1, 2, 3] and counts[0] == 100
    assert counts[1:].tolist() == pytest.approx([3250, 2250, 2250, 2250], rel=0.06)
    assert varied(tensor([-1, -1]), True).tolist() == [-1, -1]


def planned(*inputs, work=1, kinds=KINDS, **declared):
    return planning.trials(subject_of(*inputs, **declared), kinds, work)


def test_the_number_of_trials_follows_eagers_work():
    counts = [len(planned(halves(2, 2), work=work)) for work in (5e8, 5e8 / 13)]
    assert counts == [10, 13]
    assert len(planned(halves(2, 2), work=5e8, shapes=["m n"])) == 20
    assert len(planned(halves(2, 2), work=5e8, thorough=True)) == 40
    every = planned(halves(2, 2))
    assert [trial.seed for trial in every] == [*range(1, 25)]
    assert {trial.kind for trial in every} == set(KINDS)
    assert len(planned(halves(2, 2), contiguous=True)) == 19
    assert len(planned(halves(2, 2), thorough=True)) == 96


def test_integers_and_a_function_of_inputs_each_add_three_trials():
    assert [t.integers for t in planned(halves(2), tensor([1]))].count("other") == 3
    assert [t.kind for t in planned(inputs=lambda: (halves(2),))].count(OWN) == 3


def test_each_kind_goes_to_all_inputs_and_to_each_that_varies():
    def targets(kind, *inputs, **declared):
        found = planning._of_each_kind(subject_of(*inputs, **declared), [kind])
        return [(trial.only, trial.weights) for trial in found]

    x = halves(2)
    assert targets("wide", x, x, x) == [(name, "other") for name in ("x", None, "y", "z")]
    assert targets("small", x, x) == [(name, "scaled") for name in (None, "x", "y")]
    assert targets("wide", x, x, x[:1], keep="y") == [(None, "other")]
    module = nn.Bilinear(2, 2, 2)
    assert [only for only, _ in targets("negative", x, x, eager=module)].count(BIASES) == 1
    assert (BIASES, "other") not in targets("shifted", x, x, eager=module)


def test_other_sizes_start_odd_and_stay_within_four_times_the_example():
    def sizes(*shape, **declared):
        trials = planned(halves(*shape), shapes=["m n"], **declared)
        return [tuple(trial.sizes.values()) for trial in trials if trial.sizes]

    small, large = sizes(8, 5), sizes(256, 256)
    assert small[0] == (7, 7) and len(set(small)) == len(small)
    assert max(map(max, small)) == 16_411 and max(map(math.prod, small)) <= 2**17
    assert (255, 1025) in large and (2, 65_537) in large and max(map(math.prod, large)) <= 2**18
    assert all(
        n % 4 == 0 and n <= 64 for pair in sizes(8, 8, multiple_of=4, max_size=64) for n in pair
    )


def test_a_kind_that_is_left_out_is_in_no_trial():
    kinds = [kind for kind in KINDS if kind != "spike"]
    assert {t.kind for t in planned(halves(2, 2), kinds=kinds, shapes=["m n"])} == set(kinds)


def test_a_trials_argument_has_its_kind_and_what_differs_from_the_example():
    assert replace(Trial(), seed=3).as_argument() == {"kind": OWN, "seed": 3}


def test_what_names_and_shapes_cover():
    x = halves(2, 3)
    subject = subject_of({"a": x, "b": x}, x, keep="x", gradients=["y"], shapes={"y": "_ 3"})
    assert len(subject.kept) == 2 and subject.sizes == {} and subject.must_differentiate
    assert [subject.differentiated(name) for name in subject.example.tensors] == [0, 0, 1]
    assert subject_of(x, ranges={"x": (1, 1)}).ranges == {"x": (1, 1)}
    for ends in ((2, 1), (1, 2, 3), (1, "2"), 1):
        with pytest.raises(ValueError, match="needs a least and a greatest"):
            subject_of(x, ranges={"x": ends})
    for other in (x.to_sparse(), x.to("meta")):
        with pytest.raises(TypeError, match="not a dense tensor"):
            subject_of(other)
