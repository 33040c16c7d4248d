"""What a recording keeps of large tensors, and of those that are not just their elements."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from samebits.verify import record
from samebits.verify.pytorch.recording import values
from samebits.verify.traces.events import UNREAD


def shrunk(fill, size):
    x = torch.full((100, 100), fill)
    x.untyped_storage().resize_(size)
    return x


def test_a_shrunk_tensor_counts_by_what_is_left_of_it():
    tensors = [torch.zeros(100, 100), shrunk(0.0, 0), shrunk(0.0, 8), shrunk(1.0, 8)]
    assert len(set(map(values.value_of, tensors))) == len(tensors)
    assert values.value_of(shrunk(1.0, 0)) == values.value_of(shrunk(2.0, 0))


def test_memory_that_does_not_hold_the_values_is_not_read():
    found = []

    def work(x):
        found.append(values.saved_values(y := x * 2, y)[0].digest)
        return x.sum()

    for transform in (torch.func.functionalize, torch.func.vmap, torch.func.grad):
        transform(work)(torch.ones(2, 3))
    with torch._subclasses.FakeTensorMode():
        work(torch.ones(2))
    assert found == [UNREAD] * 4


def test_a_saved_tensor_counts_with_its_attributes():
    def saved(**attributes):
        vars(x := torch.ones(2)).update(attributes)
        return values.saved_values(x, x)

    def scales():
        loop = SimpleNamespace(bits=4)
        loop.itself = loop
        nested = [{"a": 1}, {"a": 2}, {1}, {2}, SimpleNamespace(bits=8), loop]
        return [1, 1.0, 2.0, "1", b"1", b"2", torch.int8, np.ones(2), np.zeros(2), *nested]

    found = [saved(scale=scale) for scale in scales()]
    assert len({saved(), *found}) == len(found) + 1
    assert found == [saved(scale=scale) for scale in scales()]
    assert saved(_is_hf_initialized=True) == saved() == (values.value_of(torch.ones(2)),)


def test_ops_inside_a_transform_are_recorded_by_their_values(tmp_path):
    for transform in (torch.func.functionalize, torch.func.vmap):
        traces = []
        for x in (torch.ones(2, 3), torch.ones(2, 3), torch.zeros(2, 3)):
            with record(tmp_path / "trace"):
                transform(lambda x: (x * 2).add_(1).exp())(x)
            traces.append((tmp_path / "trace").read_text())
        assert traces[0] == traces[1] != traces[2]


@pytest.mark.parametrize(
    ("shape", "released"),
    [
        ((4096,), "fdf63278fd4376880d73d30d2cdd5d0e"),
        ((4097,), "190bfac5d66f569766350e614dbf0f3f"),
        ((1 << 22,), "44d2f7125590fcc9c9bcef200ba32189"),
        (((1 << 22) + 1,), "9596e63a85bd45c033e27824cfa5ebe3"),
        ((1400, 3001), "2a3a94d8505ca55544927a9b91ae05f4"),
        ((2, (1 << 22) + 3), "559459a4d4feb73ecda86592fb0ff456"),
    ],
)
def test_each_way_of_hashing_gives_what_released_traces_hold(shape, released):
    x = (torch.arange(math.prod(shape), dtype=torch.int32) % 251).to(torch.uint8)
    assert values.value_of(x.view(shape)).digest == released


@pytest.mark.parametrize("view", [torch.Tensor.conj, torch._neg_view])
def test_a_lazy_sign_counts_as_if_applied(view):
    x = torch.tensor([1 + 2j, 3 - 4j])
    assert values.value_of(view(x)) == values.value_of(view(x).clone()) != values.value_of(x)


def test_quantized_tensors_differ_by_their_scale_alone():
    a, b = (torch.quantize_per_tensor(torch.ones(2) * s, s, 0, torch.qint8) for s in (0.5, 0.25))
    assert torch.equal(a.int_repr(), b.int_repr()) and values.value_of(a) != values.value_of(b)


def test_a_nested_tensor_has_its_count_for_a_shape():
    x = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(2, 5), torch.ones(2, 6)])
    assert values.value_of(x).shape == (3,)


@pytest.mark.parametrize(
    ("wrap", "levels"),
    [
        (lambda x: [x], 5),
        (lambda x: frozenset([x]), 5),
        (lambda x: {"key": x}, 5),
        (lambda x: SimpleNamespace(field=x), 2),
    ],
)
def test_a_nested_attribute_counts(wrap, levels):
    found = set()
    for held in (1, 2):
        for _ in range(levels):
            held = wrap(held)
        (x := torch.ones(2)).scale = held
        found.add(values.saved_values(x, x))
    assert len(found) == 2


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: frozenset([x]), lambda x: {"key": x}])
def test_attributes_are_followed_only_so_deep(wrap):
    held = 1
    for _ in range(900):
        held = wrap(held)
    (x := torch.ones(2)).scale = held
    assert len(values.saved_values(x, x)) == 2
