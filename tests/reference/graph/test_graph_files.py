"""Saving and loading graphs."""

import json
import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from trees import ROOT
from values import bits, from_bits

from samebits.reference import Tensor, graph
from samebits.reference.graph import storage
from samebits.verify.specs import calling

RELEASED = ROOT / "tests" / "data" / "graph-v1"


def scaling(factor):
    """Its node's name and its constant must always match."""
    g = graph.Graph()
    g.output("y", g.op("mul", g.input("x"), g.const("c", factor), name=f"times {factor}"))
    return g


def factor_of(g):
    factor = int(g.run([1])["y"])
    assert f"times {factor}" in g.nodes
    return factor


def reloaded(g, folder):
    g.save(folder / "g.json")
    return graph.load(folder / "g.json")


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "copy") / "model.json"


def result(path):
    return graph.load(path).run([[[1, 2], [3, 5]]])["größe"].data.tolist()


def test_version_1_reads_and_is_written_byte_for_byte(tmp_path):
    assert result(RELEASED / "model.json") == [[4, 6.5], [10.5, 17]]
    graph.load(RELEASED / "model.json").save(tmp_path / "model.json")
    ours, theirs = ({p.name: p.read_bytes() for p in f.iterdir()} for f in (tmp_path, RELEASED))
    assert ours == theirs


def exactly(value):
    if isinstance(value, list | tuple):
        return type(value), [*map(exactly, value)]
    if isinstance(value, np.generic):
        return type(value), value.tobytes()
    return type(value), struct.pack("d", value) if type(value) is float else repr(value)


@pytest.mark.parametrize("mode", calling.FLOAT_MODES)
def test_options_keep_their_types_and_bits(mode, tmp_path):
    odd_nan = struct.unpack("d", struct.pack("Q", 0xFFF8_0000_0000_0123))[0]
    values = [None, True, 1, 2**64, -(2**63), "1", 1.0, -0.0, 5e-324, 0.3, -np.inf, odd_nan, ...]
    values += [from_bits(0x7F80_0001)[0], np.float64(0.1), np.uint64(2**64 - 1), np.int8(-3)]
    values += [np.True_, ml_dtypes.bfloat16(1.5), np.dtype(ml_dtypes.bfloat16), (), [], "é\n"]
    values += [(slice(None, -1, 2), [..., (None, 0.1)])]
    g = graph.Graph()
    g.op("future", name="n", values=values)
    with calling.float_mode(mode):
        loaded = reloaded(g, tmp_path)
    assert exactly(loaded.nodes["n"].options["values"]) == exactly(values)


def test_names_stay_text_and_constants_keep_their_bits(tmp_path):
    names = ["007", "1e3", "null", "../up", "__metadata__", "a\nb\0", '"', "É", "é", "😀" * 300]
    g, odd = graph.Graph(), from_bits(0xFFC0_0001, 0x8000_0000, 1, 2)
    for name in names:
        g.const(name, odd[::-1])
    others = [np.zeros((0, 3), np.int64), np.True_, np.ones((2, 3), ml_dtypes.bfloat16).T]
    for number, value in enumerate([*others, Tensor(1), Tensor([2], requires_grad=True)]):
        g.const(f"c{number}", value)
    loaded = reloaded(g, tmp_path)
    assert loaded.nodes == g.nodes and list(loaded.nodes) == list(g.nodes)
    assert all(bits(loaded.constants[name]) == bits(odd[::-1]) for name in names)
    assert repr(loaded.constants) == repr(g.constants)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_by_an_editor_reads_the_same(model, encoding):
    text = json.dumps(json.loads(model.read_bytes()), indent=1, sort_keys=True, ensure_ascii=False)
    model.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert result(model) == result(RELEASED / "model.json")


def test_a_plain_decimal_reads_alike_in_any_rounding_mode(model):
    model.write_text(model.read_text().replace('{"float": "0x3fe0000000000000"}', "0.3"))
    with calling.float_mode("round up"):
        loaded = graph.load(model)
    assert loaded.nodes["norm"].options["eps"] == 0.3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2, "loops": []', "version 2, and we know 1; upgrade"),
        ('"version": 1', '"version": true', "not a positive integer"),
        ("samebits.graph", "samebits.golden", "not marked"),
        ('"version": 1', '"version": 1, "version": 1', "repeats the key 'version'"),
        ('"nodes": [', '\n<<<<<<< HEAD\n"nodes": [', "merge-conflict"),
        ('"schedule"', '"shedule"', "unknown key 'shedule'"),
        ('"name": "x"', '"name": "w"', "two nodes are named 'w'"),
        ('"name": "x"', '"name": 7', "must be text"),
        ('"kind": "INPUT"', '"kind": ["INPUT"]', "kind is one of"),
        ('"kind": "INPUT"', '"kind": "INPUT", "value": "array"', "only a CONST"),
        (', "value": "parameter"', "", "only one of it and .* has 'w'"),
        ('["x", 0,', '["x", false,', "edge 1 is not"),
        ('"file": "', '"file": "../', "same folder"),
        ('"file": "', '"file": "gone', "missing"),
        ('"0x3fe0000000000000"', '"0x3fe"', "16 hex digits"),
        ('{"float": "0x3fe0000000000000"}', "NaN", "NaN is not JSON"),
        ('{"float": "0x3fe0000000000000"}', '{"pickle": 1}', "unknown form"),
        ('{"float": "0x3fe0000000000000"}', "9" * 30, "beyond 2"),
        ('{"float": "0x3fe0000000000000"}', "[" * 40 + "]" * 40, "nested more than 32"),
        ('{"float": "0x3fe0000000000000"}', "[" * 10**6, "nested too deeply"),
    ],
    ids=lambda text: text[:24],
)
def test_a_damaged_file_is_refused_with_its_cause(model, old, new, message):
    assert old in model.read_text()
    model.write_text(model.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=f"model.json.*{message}"):
        graph.load(model)


def test_every_truncation_and_every_flipped_constant_is_refused(model):
    (constants,) = model.parent.glob("*.safetensors")
    for path in (model, constants):
        whole = path.read_bytes()
        damaged = [whole[:length] for length in range(len(whole) - 1)]
        if path == constants:
            damaged += [whole[:i] + bytes([b ^ 1]) + whole[i + 1 :] for i, b in enumerate(whole)]
        for content in damaged:
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"not whole JSON|is damaged"):
                graph.load(model)
        path.write_bytes(whole)


def test_a_huge_file_is_refused_and_never_written(model, monkeypatch):
    os.truncate(model, storage.LARGEST_FILE + 1)
    with pytest.raises(ValueError, match="larger than 256 MiB"):
        graph.load(model)
    monkeypatch.setattr(storage, "LARGEST_FILE", 100)
    with pytest.raises(ValueError, match="would be larger"):
        scaling(2).save(model)


def test_what_cannot_be_saved_leaves_the_old_files(tmp_path):
    scaling(2).save(tmp_path / "g.json")
    before, g = sorted(tmp_path.iterdir()), scaling(3)
    g.op("neg", "x", name="odd", how={1})
    with pytest.raises(ValueError, match=r"'odd'.*type set"):
        g.save(tmp_path / "g.json")
    assert sorted(tmp_path.iterdir()) == before and factor_of(graph.load(before[0])) == 2


def killed_saving(g, path, calls_allowed):
    """Save in a child that dies, with no clean-up, before its nth step on the disk."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    left = iter(range(calls_allowed))

    def mortal(step):
        return lambda *a, **k: os._exit(9) if next(left, None) is None else step(*a, **k)

    try:
        os.fsync, Path.replace, Path.unlink = map(mortal, (os.fsync, Path.replace, Path.unlink))
        g.save(path)
        os._exit(0)
    finally:
        os._exit(1)


def test_a_save_killed_at_any_step_leaves_a_matched_graph(tmp_path):
    path, found = tmp_path / "g.json", []
    for step in range(100):
        scaling(2).save(path)
        assert len(list(tmp_path.glob("*.safetensors"))) == 1
        status = killed_saving(scaling(3), path, step)
        found.append(factor_of(graph.load(path)))
        if status != 9:
            break
    assert status == 0 and found == sorted(found) and found.count(2) > 3 and found.count(3) > 1


def test_saves_and_loads_at_once_stay_matched_and_spare_other_graphs(tmp_path):
    scaling(9).save(tmp_path / "g.json.old")

    def work(number):
        scaling(number % 3).save(tmp_path / "g.json")
        return factor_of(graph.load(tmp_path / "g.json"))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(60))) <= {0, 1, 2}
    assert factor_of(graph.load(tmp_path / "g.json.old")) == 9
    assert len(list(tmp_path.iterdir())) == 4


def tied(requires_grad=True):
    g, w = graph.Graph(), Tensor([3], requires_grad)
    g.output("y", g.op("mul", g.const("a", w), g.const("b", w)))
    g.const("equal", Tensor([3], requires_grad))
    return g


@pytest.mark.parametrize("requires_grad", [True, False])
def test_a_tensor_under_two_names_stays_one(requires_grad, tmp_path):
    g = reloaded(reloaded(tied(requires_grad), tmp_path), tmp_path)
    assert list(g.constants) == ["a", "b", "equal"]
    assert g.constants["a"] is g.constants["b"] is not g.constants["equal"]
    assert g.constants["b"].requires_grad is requires_grad
    if requires_grad:
        g.run()["y"].backward()
        assert g.constants["a"].grad.tolist() == [6]


@pytest.mark.parametrize(
    ("node", "change"),
    [
        *((1, {"tied_to": first}) for first in ("b", "equal", "y", "nobody", None, ["a"])),
        (1, {"value": "parameter"}),
        (1, {"kind": "INPUT"}),
        (0, {"value": "array"}),
    ],
)
def test_a_bad_tie_is_refused(node, change, tmp_path):
    tied().save(path := tmp_path / "g.json")
    data = json.loads(path.read_text())
    data["nodes"][node] |= change
    path.write_text(json.dumps(data))
    with pytest.raises(ValueError, match="tied_to"):
        graph.load(path)


def test_a_save_makes_its_folders_and_loaded_constants_are_read_only(tmp_path):
    loaded = reloaded(scaling(3), tmp_path / "runs" / "first")
    assert not loaded.constants["c"].flags.writeable


def test_a_file_may_be_as_large_as_the_limit(tmp_path, monkeypatch):
    scaling(3).save(path := tmp_path / "g.json")
    monkeypatch.setattr(storage, "LARGEST_FILE", path.stat().st_size)
    assert factor_of(reloaded(scaling(4), tmp_path)) == 4
    with pytest.raises(ValueError, match="would be larger"):
        scaling(10).save(path)
