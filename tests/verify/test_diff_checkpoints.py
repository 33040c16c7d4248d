import json
import os
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from samebits.reference import Tensor, checkpoint
from samebits.verify.cli import main


def as_arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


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
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.int8, torch.bool])
def test_other_dtypes(kind, dtype, saved, diff):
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
