import json
import os
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from samebits.reference import Tensor, checkpoint
from samebits.verify.cli import main
from samebits.verify.traces import file_kinds
from samebits.verify.traces.checkpoints import torch_files


def as_arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


DTYPES = """
    float16 bfloat16 float64 complex64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
"""
SAVERS = {
    "safetensors": save_file,
    "npz": lambda tensors, path: np.savez(path, **as_arrays(tensors)),
    "zipped.npz": lambda tensors, path: np.savez_compressed(path, **as_arrays(tensors)),
    "npy": lambda tensors, path: np.save(path, tensors["array"].numpy()),
    "pt": torch.save,
    "old.pt": lambda tensors, path: torch.save(tensors, path, _use_new_zipfile_serialization=False),
}


@pytest.fixture
def saved(tmp_path):
    def save(kind, content):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.{kind}"
        SAVERS[kind](content, path)
        return path

    return save


@pytest.fixture
def diff(capsys):
    def call(a, b):
        status = main(["diff", str(a), str(b)])
        captured = capsys.readouterr()
        assert main(["diff", str(a), str(b), "--json"]) == status
        data = json.loads(capsys.readouterr().out or "{}")
        return status, captured.out + captured.err, data.get("differences")

    return call


def weights(ulps=0):
    tensor = torch.tensor([[1, 2], [float("nan"), 4]])
    tensor.view(torch.int32)[1, 1] += ulps
    return {"array": tensor}


@pytest.mark.parametrize("kind", SAVERS)
def test_one_ulp_is_found_in_every_format_and_across_them(kind, saved, diff):
    assert diff(saved(kind, weights()), saved("npz", weights()))[:2] == (0, "SAME: 1 entries\n")
    status, text, (found,) = diff(saved(kind, weights()), saved(kind, weights(1)))
    assert status == 1 and "[1, 1]: 4.0 (0x40800000) against 4.0000005 (0x40800001)" in text
    assert (found["name"], found["bits"]["count"], found["bits"]["distance"]) == ("array", 1, 1)


@pytest.mark.parametrize("kind", SAVERS)
def test_a_cut_off_file_is_refused_even_beside_itself(kind, saved, diff):
    path = saved(kind, weights())
    content = path.read_bytes()
    for length in (0, 1, 9, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        status, text, _ = diff(path, path)
        assert status == 2 and str(path) in text


@pytest.mark.parametrize("kind", ["npy", "npz", "pt", "old.pt"])
def test_a_file_that_was_saved_to_twice_is_refused(kind, saved, diff, tmp_path):
    """A loader reads only one of the two, and a difference may be in the other."""
    with (tmp_path / "twice").open("wb") as file:
        for ulps in (0, 1):
            SAVERS[kind](weights(ulps), file)
    for ulps in (0, 1):
        status, text, _ = diff(tmp_path / "twice", saved(kind, weights(ulps)))
        assert status == 2 and "a file of its own" in text


def test_a_torch_file_that_was_zipped_again_reads_the_same(saved, diff, tmp_path):
    plain, packed = saved("pt", weights()), tmp_path / "packed"
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert diff(packed, plain)[0] == 0


@pytest.mark.parametrize("kind", ["safetensors", "pt"])
@pytest.mark.parametrize("name", DTYPES.split())
def test_other_dtypes(kind, name, saved, diff):
    dtype = getattr(torch, name)
    one, other = (saved(kind, {"w": torch.tensor([0.0, x]).to(dtype)}) for x in (0, 1))
    assert diff(one, saved("pt", {"w": torch.zeros(2).to(dtype)}))[0] == 0
    assert diff(one, other)[2][0]["cause"] == "bits"


def test_every_kind_of_mismatch_is_named(saved, diff):
    x = torch.zeros(2)
    a = {"m": {"a": x, "b": x, "c": x, "gone\n": x}, "groups": [{"lr": 0.1}], "step": 1, "e": []}
    b = {"m": {"a": -x, "b": x.half(), "c": x[None]}, "groups": [{"lr": 0.2}], "step": True}
    _, text, found = diff(saved("pt", a), saved("pt", b))
    assert [(entry["name"], entry["cause"]) for entry in found] == [
        *(("m/a", "bits"), ("m/b", "dtype"), ("m/c", "shape"), ("m/gone\n", "missing")),
        *(("groups/0/lr", "value"), ("step", "value"), ("e", "missing")),
    ]
    assert "zeros of opposite sign: 2" in text and "m/gone\\n: only in A" in text


def test_the_step_of_our_own_checkpoints_counts(tmp_path, diff):
    for step in (1, 2):
        checkpoint.save(tmp_path / str(step), {"w": Tensor(1)}, step=step)
    status, text, _ = diff(tmp_path / "1", tmp_path / "2")
    assert status == 1 and "__metadata__/run" in text


def test_pickled_code_is_not_run(saved, diff, tmp_path):
    class Mkdir:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(tmp_path / "objects.npz", x=np.array([Mkdir()]))
    for path in saved("pt", {"x": Mkdir()}), tmp_path / "objects.npz":
        assert diff(path, path)[0] == 2
    assert not (tmp_path / "ran").exists()


def test_nothing_is_left_uncompared(saved, diff):
    for path, message in [
        (saved("npz", {}), "holds no tensors"),
        (saved("safetensors", {}), "holds no tensors"),
        (saved("pt", {}), "holds no tensors"),
        (saved("pt", {"a/b": 1, "a": {"b": 2}}), "two values named 'a/b'"),
        (saved("pt", {"x": torch.eye(2).to_sparse()}), "cannot read"),
    ]:
        status, text, _ = diff(path, path)
        assert status == 2 and message in text


def with_attributes(value, **attributes):
    vars(value).update(attributes)
    return value


HOLDERS = {
    "tensor": lambda: torch.ones(2),
    "parameter": lambda: torch.nn.Parameter(torch.ones(2)),
    "state dict": lambda: OrderedDict(w=torch.ones(2)),
    "empty state dict": OrderedDict,
}


@pytest.mark.parametrize("kind", ["pt", "old.pt"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_attributes_are_compared(kind, holder, saved, diff):
    def file(**attributes):
        return saved(kind, {"x": with_attributes(HOLDERS[holder](), **attributes)})

    for name, one, other in [
        ("scale", torch.tensor(1.0), torch.tensor(2.0)),
        ("_scale", 0.5, 0.25),
        ("scale", with_attributes(torch.ones(1), bits=4), with_attributes(torch.ones(1), bits=8)),
        ("_frozen", True, False),
        ("names", None, []),
    ]:
        assert diff(file(**{name: one}), file(**{name: one}))[0] == 0
        status, _, (found,) = diff(file(**{name: one}), file(**{name: other}))
        assert status == 1 and found["name"].startswith(f"x/__dict__/{name}")
    assert "x/__dict__/scale: only in A" in diff(file(scale=2), file())[1]


def test_an_attribute_that_a_flat_format_dropped_is_a_difference(saved, diff):
    content = {"array": with_attributes(torch.ones(2), scale=2.0)}
    assert diff(saved("pt", content), saved("safetensors", content))[0] == 1
    assert diff(saved("pt", content["array"]), saved("npy", content))[0] == 1


def test_bookkeeping_counts_only_where_both_files_have_it(saved, diff):
    norm = torch.nn.utils.spectral_norm(torch.nn.Linear(2, 2))
    state = torch.nn.Sequential(norm, torch.nn.BatchNorm1d(2)).state_dict(keep_vars=True)
    state["0.bias"]._is_hf_initialized = True
    whole, bare = saved("pt", state), {key: value.detach() for key, value in state.items()}
    for other in whole, saved("pt", bare), saved("safetensors", bare), saved("npz", bare):
        assert diff(whole, other)[:2] == (0, "SAME: 9 entries\n")
    state._metadata["1"]["version"] = 1
    assert "_metadata/1/version: 2 in A, 1 in B" in diff(whole, saved("pt", state))[1]
    state._metadata["1"] = {"version": 2, "scale": 3}
    assert "_metadata/1/scale: only in B" in diff(whole, saved("pt", state))[1]


def test_keys_that_differ_in_type_or_nesting(saved, diff):
    x = torch.ones(1)
    for a, b in [
        ({1: x}, {"1": x}),
        ({None: x}, {"None": x}),
        ({(1, 2): x}, {"(1, 2)": x}),
        ({torch.int8: x}, {"torch.int8": x}),
        ({"a/b": x}, {"a": {"b": x}}),
        ({"a/b": {"c": x}}, {"a": {"b/c": x}}),
        ({"a": [x]}, {"a": {0: x}}),
        ([x], {"0": x}),
        (x, {"array": x}),
        ({"a": {1: []}}, {"a": {"1": []}}),
        ({"a": with_attributes(OrderedDict(b=x), c=1)}, {"a": {"b": x, "__dict__": {"c": 1}}}),
    ]:
        status, _, (found,) = diff(saved("pt", a), saved("old.pt", b))
        assert (status, found["cause"]) == (1, "key")
    assert "1: file{1} in A, file['1'] in B" in diff(saved("pt", {1: x}), saved("pt", {"1": x}))[1]
    assert diff(saved("pt", {"a": []}), saved("pt", {"a": {}}))[0] == 1
    assert diff(saved("pt", {"a": [x], 2: 3}), saved("pt", OrderedDict({2: 3, "a": (x,)})))[0] == 0
    assert diff(saved("pt", {"a": [x]}), saved("npz", {"a/0": x}))[0] == 0
    assert "a Tensor as a key" in diff(path := saved("pt", {x: 1}), path)[1]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("kind", "member", "message"),
    [
        ("npz", "array.npy", "two members named"),
        ("npz", "array", "two values named"),
        ("npz", "notes.txt", "not an array"),
        ("pt", "0/data/0", "two members named"),
        ("pt", "0/DATA/0", "two members named"),
        ("pt", "0/notes.txt", "torch.load ignores"),
        ("pt", "other/data.pkl", "torch.load ignores"),
    ],
)
def test_a_member_that_a_loader_would_pass_over_is_refused(kind, member, message, saved, diff):
    with zipfile.ZipFile(path := saved(kind, weights()), "a") as archive:
        archive.writestr(member, bytes(16))
    status, text, _ = diff(path, path)
    assert status == 2 and message in text


def test_two_arrays_under_one_name_are_refused(diff, tmp_path):
    with zipfile.ZipFile(tmp_path / "a", "w") as archive, archive.open("x.npy", "w") as member:
        np.save(member, 1), np.save(member, 2)
    assert "goes on after its array" in diff(tmp_path / "a", tmp_path / "a")[1]
    entry = b'"x":{"dtype":"%s8","shape":[1],"data_offsets":[0,1]}'
    header = b"{%s,%s}" % (entry % b"U", entry % b"I")
    (path := tmp_path / "b").write_bytes(len(header).to_bytes(8, "little") + header + b"\xff")
    assert "two values named 'x'" in diff(path, path)[1]


VAST = {
    "expanded": lambda: torch.ones(1).expand(2**20, 2**20),
    "overlapping": lambda: torch.ones(4000).as_strided((1000,) * 4, (1,) * 4),
    "one storage": lambda: list(torch.ones(1).expand(64, 2**24)),
    "one tensor": lambda: [torch.ones(2**16)] * 50_000,
    "attribute": lambda: with_attributes(torch.ones(1), x=torch.ones(1).expand(2**40)),
    "one list": lambda: [[torch.ones(1)] * 2000] * 2000,
    "one text": lambda: ["x" * 2**18] * 50_000,
    "one set": lambda: [{"x" * 2**18}] * 50_000,
    "long key": lambda: {("x" * 2**18,): [0] * 50_000},
    "metadata": lambda: with_attributes(
        OrderedDict(a=1), _metadata=dict.fromkeys(range(9999), dict.fromkeys(range(9999)))
    ),
}


@pytest.mark.parametrize("kind", ["pt", "old.pt"])
@pytest.mark.parametrize("name", VAST)
def test_a_small_file_that_stands_for_a_vast_one_is_refused(kind, name, saved, diff):
    status, text, _ = diff(path := saved(kind, VAST[name]()), path)
    assert status == 2 and "limit of" in text and str(path) in text


def test_an_archive_is_not_unpacked_past_the_limit(saved, diff, monkeypatch):
    monkeypatch.setattr(file_kinds, "_FREE_BYTES", 1 << 20)
    for count, status in (1 << 17, 0), (1 << 20, 2):
        assert diff(path := saved("zipped.npz", {"x": torch.zeros(count)}), path)[0] == status


def test_a_vast_array_of_nothing_takes_no_work(diff, tmp_path):
    for descr, shape in ("|V0", (2**50,)), ("<f4", (2**50, 0)):
        with (path := tmp_path / "a.npy").open("wb") as file:
            header = {"descr": descr, "shape": shape, "fortran_order": False}
            np.lib.format.write_array_header_1_0(file, header)
        assert diff(path, path)[0] == 0


def test_tied_weights_and_modest_expansions_are_compared(saved, diff):
    layers = torch.nn.ModuleList([torch.nn.Linear(64, 64)] * 200)
    state = layers.state_dict() | {"position_ids": torch.arange(512).expand(1024, -1)}
    copies = {key: value.contiguous().clone() for key, value in state.items()}
    assert diff(saved("pt", state), saved("safetensors", copies))[:2] == (0, "SAME: 401 entries\n")


def test_control_characters_do_not_reach_the_terminal(saved, diff, tmp_path):
    name, x = "a\x1b[2J\r\x9b\u202e\nSAME", torch.ones(1)
    for a, b in [
        (saved("safetensors", {name: x}), saved("npz", {name: -x})),
        (saved("pt", {name: [name]}), saved("pt", {name: {0: name}})),
        (saved("pt", with_attributes(x.clone(), **{name: name})), saved("pt", x)),
        (saved("pt", {f"{name}/0": x, name: [x]}),) * 2,
        (saved("pt", {}).rename(tmp_path / name),) * 2,
    ]:
        status, text, _ = diff(a, b)
        assert status and "\\x1b" in text and "\nSAME" not in text
        assert text.replace("\n", "").isprintable()


def test_a_tensor_against_a_number_is_a_difference(saved, diff):
    files = saved("pt", {"rate": torch.tensor(1.0)}), saved("pt", {"rate": 1.0})
    assert diff(*files)[2][0]["cause"] == diff(*files[::-1])[2][0]["cause"] == "value"


def test_sets_and_bookkeeping_are_compared(saved, diff):
    def holding(members, version):
        state = OrderedDict(members=members)
        state._metadata = {"": {"version": version}}
        return saved("pt", state)

    assert diff(holding({1, 2}, 1), holding({2, 1}, 1))[0] == 0
    assert diff(holding({1, 2}, 1), holding({1, 3}, 1))[0] == 1
    assert diff(holding({1, 2}, 1), holding({1, 2}, 2))[0] == 1
    assert diff(*[holding({torch.ones(2)}, 1)] * 2)[0] == 2


@pytest.mark.parametrize(("count", "ending"), [(20, "19: 0 in A, 1 in B"), (21, "1 more, which")])
def test_the_text_lists_twenty_differences(saved, diff, count, ending):
    files = (saved("pt", [number] * count) for number in (0, 1))
    assert ending in diff(*files)[1].splitlines()[-1]


@pytest.mark.parametrize("kind", ["old.pt", "npy"])
def test_one_byte_after_the_end_is_refused(kind, saved, diff):
    with (path := saved(kind, weights())).open("ab") as file:
        file.write(b"x")
    assert "goes on after" in diff(path, path)[1]


def test_the_limit_on_expansion_is_the_documented_one(tmp_path):
    (path := tmp_path / "file").write_bytes(b"123")
    file_kinds.require_in_proportion(path, 2**30 + 300)
    with pytest.raises(file_kinds.BadFile):
        file_kinds.require_in_proportion(path, 2**30 + 301)


def test_values_levels_and_bytes_are_counted_for_each_use():
    shared = [
        torch.ones(3),
        "ab",
        None,
    ]  # Of 12, 2 and 1 bytes, with 1 for each index and the list.
    assert torch_files._extent(shared, 0, {}) == (3, 1, 19)
    assert torch_files._extent({"name": shared, "x": [shared]}, 0, {}) == (6, 3, 58)


def test_the_limits_on_values_are_the_documented_ones(tmp_path):
    for size, most in (10, 100_010), (5_000_000, 4_194_304):
        (path := tmp_path / "file").write_bytes(bytes(size))
        torch_files._require_within_limits(path, torch_files._Extent(most, 1, 1))
        with pytest.raises(file_kinds.BadFile, match="values"):
            torch_files._require_within_limits(path, torch_files._Extent(most + 1, 1, 1))


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(("depth", "status"), [(100, 0), (101, 2)])
def test_the_limit_on_nesting_is_the_documented_one(saved, diff, depth, status, is_shared):
    inner = outer = [[1]]
    for _ in range(depth - 3):
        outer = [outer]
    path = saved("pt", [inner if is_shared else 0, outer])
    assert diff(path, path)[0] == status
