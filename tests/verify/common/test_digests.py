import collections
import enum
import hashlib
import http
import re
import struct
import tracemalloc
from collections.abc import Mapping

import ml_dtypes
import numpy as np
import pytest
import torch
from values import floats, from_bits

from samebits.reference import Tensor
from samebits.verify import digest
from samebits.verify.common import digests


def test_the_encoding_is_the_documented_one():
    def n(value):
        return struct.pack("<Q", value)

    array = b"A" + n(7) + b"float32" + n(1) + n(2) + struct.pack("<2f", 1, -0.0)
    items = b"L" + n(4) + b"N" + b"B\1" + b"I" + n(3) + b"-ff" + b"F" + struct.pack("<d", 0.5)
    whole = b"D" + n(2) + b"S" + n(1) + b"a" + items + b"S" + n(1) + b"b" + array
    value = {"b": floats(1, -0.0), "a": [None, True, -255, 0.5]}
    assert digest(value) == hashlib.sha256(b"samebits.digest.1\0" + whole).hexdigest()


def test_different_values_differ():
    x = floats(1, 2, 3, 4)
    values = [
        *(x, -x, x[::-1], x.reshape(2, 2), x.view(np.int32), x.astype(np.float64), [x], {"x": x}),
        *(
            floats(0),
            floats(-0.0),
            floats(0).reshape(()),
            0.0,
            -0.0,
            0,
            False,
            "0",
            None,
            "",
            [],
            {},
        ),
        *({1: 0}, {"1": 0}, {True: 0}, {1.0: 0}, ["a", "b"], ["ab"], [["a"], "b"], np.float64(0)),
        *(np.zeros((0, 2), "f"), np.zeros((2, 0), "f"), np.zeros(1, "f2")),
        np.zeros(1, ml_dtypes.bfloat16),
    ]
    assert len(set(map(digest, values))) == len(values)


def test_equal_values_agree():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    same = [np.asfortranarray(x), x.astype(">f4"), Tensor(x), torch.tensor(x, requires_grad=True)]
    assert set(map(digest, same)) == {digest(x)}
    assert digest(from_bits(0xFF800001)) == digest(from_bits(0x7FC00000))
    assert digest(float("nan")) == digest(-float("nan"))
    assert digest({"a": (1, 2), 3: None}) == digest({3: None, "a": [1, 2]})
    assert digest(np.float32(2)) == digest(torch.tensor(2.0))
    assert digest(np.array([2], np.uint8).view(bool)) == digest(np.array([True]))


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float64", "complex64", "int8", "bool"])
def test_torch_and_numpy_agree(name):
    values = [1.0, 0.0, 3.0] + [float("nan")] * (name not in ("int8", "bool"))
    assert digest(torch.tensor(values).to(getattr(torch, name))) == digest(
        np.array(values).astype(name)
    )


def test_a_strided_array_is_not_copied_whole():
    x = np.random.default_rng(0).random((3, 2000, 1500), np.float32).transpose(0, 2, 1)
    tracemalloc.start()
    found = digest(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert found == digest(x.copy())


@pytest.mark.parametrize(
    "value",
    [
        b"x",
        {1},
        1j,
        object(),
        np.array(["a"]),
        np.array([None]),
        np.ma.array([1]),
        torch.eye(2).to_sparse(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_else_is_refused_by_place(value):
    with pytest.raises(TypeError, match=r"at value\['k'\]\[0\]"):
        digest({"k": [value]})


def test_a_cycle_is_refused():
    value = []
    value.append(value)
    with pytest.raises(ValueError, match="holds itself"):
        digest(value)


def with_attributes(value, **attributes):
    for name, held in attributes.items():
        setattr(value, name, held)
    return value


def subclass(base, **body):
    return type("Custom", (base,), body)


class Pairs(Mapping):
    def __init__(self, **items):
        self._keys, self._values = list(items), list(items.values())

    def __getitem__(self, key):
        return self._values[self._keys.index(key)]

    def __iter__(self):
        return iter(self._keys)

    def __len__(self):
        return len(self._keys)


HOLDERS = {
    "tensor": lambda: torch.ones(2),
    "parameter": lambda: torch.nn.Parameter(torch.ones(2)),
    "tensor subclass": lambda: torch.ones(2).as_subclass(subclass(torch.Tensor)),
    "slots": lambda: subclass(list, __slots__=("scale", "_scale"))([1, 2]),
    "array subclass": lambda: np.ones(2).view(subclass(np.ndarray)),
    "NumPy scalar": lambda: subclass(np.float32)(1),
    "our tensor": lambda: subclass(Tensor)([1.0]),
    "OrderedDict": lambda: collections.OrderedDict(a=1, scale=2),
    "UserDict": lambda: collections.UserDict(a=1),
    "Mapping": lambda: Pairs(a=1),
    "namedtuple": lambda: subclass(collections.namedtuple("Point", "x y"))(1, 2),
    "own __getstate__": lambda: subclass(dict, __getstate__=lambda _: None)(a=1),
    **{kind.__name__: subclass(kind) for kind in (dict, tuple, str, float, int)},
}


@pytest.mark.parametrize("name", ["scale", "_scale"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_data_in_an_attribute_is_refused_with_advice_that_keeps_the_digest(holder, name):
    plain = digest(HOLDERS[holder]())
    for held in (1, 0.0, "int8", torch.ones(1), [3], {"a": 3}, object()):
        value = with_attributes(HOLDERS[holder](), **{name: held})
        with pytest.raises(TypeError, match=rf"attributes \['{name}'\], at value\[0\]") as refusal:
            digest([value])
        advice = re.search("pass (.*) instead", str(refusal.value))[1]
        assert digest(eval(advice, {"x": value, "np": np})) == plain


def test_a_key_with_data_in_an_attribute_is_refused():
    with pytest.raises(TypeError, match="has data in the attributes"):
        digest({with_attributes(subclass(str)("a"), unit="cm"): 1})


def test_a_flag_is_bookkeeping_only_on_a_plain_tensor():
    assert digest(with_attributes(torch.ones(2), _no_weight_decay=True)) == digest(torch.ones(2))
    for holder, name in ("tensor", "negated"), ("tensor subclass", "_negated"):
        with pytest.raises(TypeError, match=name):
            digest(with_attributes(HOLDERS[holder](), **{name: True}))


def test_bookkeeping_changes_no_digest(tmp_path):
    x, own = np.ones((1, 2), np.float32), subclass(dict)(a=1)
    own.__dict__ = own
    np.save(tmp_path / "x.npy", x), np.savez(tmp_path / "x.npz", a=x)
    marked = torch.tensor(x)
    torch._dynamo.mark_dynamic(marked, 1)
    for value, plain in [
        *((np.load(tmp_path / "x.npy", "r"), x), (np.load(tmp_path / "x.npz"), {"a": x})),
        *((x.view(np.matrix)[0], x), (torch.nn.Buffer(torch.tensor(x)), x), (marked, x)),
        (torch.tensor(x).max(1), [x[:, 0], np.zeros(1, np.int64)]),
        *((http.HTTPStatus.OK, 200), (enum.StrEnum("Mode", "FAST").FAST, "fast")),
        *((own, {"a": 1}), (collections.ChainMap({"a": 1}, {"a": 2}), {"a": 1})),
        (collections.UserDict[str, int](a=1), {"a": 1}),
    ]:
        assert digest(value) == digest(plain)


def test_a_state_dicts_metadata_may_hold_only_versions():
    model = torch.nn.Sequential(torch.nn.utils.spectral_norm(torch.nn.Linear(2, 2)))
    model.load_state_dict(state := model.state_dict(), assign=True)
    assert digest(state) == digest(dict(state))
    state._metadata["0"]["scale"] = 2
    with pytest.raises(TypeError, match="_metadata"):
        digest(state)


def test_transformers_values_digest_as_their_items():
    transformers = pytest.importorskip("transformers")
    from transformers.modeling_outputs import CausalLMOutput

    x = with_attributes(torch.nn.Parameter(torch.ones(2)), _is_hf_initialized=True)
    for value in (
        CausalLMOutput(logits=x),
        transformers.BatchEncoding({"logits": x}, encoding=[object()], n_sequences=1),
        transformers.BatchFeature({"logits": x}),
    ):
        assert digest(value) == digest({"logits": torch.ones(2)})
    with pytest.raises(TypeError, match="aux_loss"):
        digest(with_attributes(CausalLMOutput(logits=x), aux_loss=x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("transform", ["functionalize", "vmap", "grad"])
def test_a_tensor_inside_a_transform_is_refused(transform, dtype):
    def work(x):
        with pytest.raises(TypeError, match=r"functional tensor|transform of torch\.func"):
            digest(x * 2)
        return x.sum()

    getattr(torch.func, transform)(work)(torch.ones(2, 3, dtype=dtype))


def test_a_fake_tensor_is_refused():
    real = torch.ones(2)
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        for value in (torch.ones(2), real):
            with pytest.raises(TypeError, match="has no values"):
                digest(value)


@pytest.mark.parametrize("left", [0, 8, 95])
def test_a_tensor_past_the_end_of_its_storage_is_refused(left):
    x = torch.ones(3, 4, dtype=torch.complex64)
    views, first, nothing = [x, x.T, x[2, 3], x[:, 3], x.conj(), x.imag], x[0, 0], x[3:]
    x.untyped_storage().resize_(left)
    for view in views:
        with pytest.raises(TypeError, match="freed or shrunk"):
            digest(view)
    assert digest(nothing) == digest(np.zeros((0, 4), np.complex64))
    assert not left or digest(first) == digest(np.complex64(1))


def test_a_refusal_holds_no_control_character():
    with pytest.raises(TypeError) as refusal:
        digest(type("a\x1b[2J", (), {})())
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    ("dtype", "pattern"),
    [
        ("float16", "007e"),
        (ml_dtypes.bfloat16, "c07f"),
        ("float32", "0000c07f"),
        ("float64", "000000000000f87f"),
    ],
)
def test_the_nan_that_stored_digests_cover(dtype, pattern):
    (bits,) = digests.canonical_bits(-np.array([np.nan], dtype))
    assert bits.tobytes().hex() == pattern


@pytest.mark.parametrize("shape", [(23,), (7, 3), (2, 11), (2, 3, 4)])
def test_pieces_are_small_and_cover_the_array_in_order(shape, monkeypatch):
    monkeypatch.setattr(digests, "_CHUNK", 10)
    array = np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)
    pieces = [*digests.canonical_bits(array)]
    assert b"".join(pieces) == array.tobytes() and max(map(len, pieces)) <= 10
