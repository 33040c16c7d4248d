import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy
from trees import ROOT
from values import bits, floats

from samebits.reference import Tensor, checkpoint, files, optim, random
from samebits.reference.dtypes import STORED
from samebits.verify import digest
from samebits.verify.specs import calling

VERSION_1 = ROOT / "tests" / "data" / "checkpoint-v1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def small_run(steps):
    weights = {name: Tensor(random.normal((2, 3), seed=1), True) for name in ("w", "layer/idle")}
    groups = [{"params": weights, "lr_scale": 0.3}]
    run = weights | {"count": Tensor(np.int64(5))}, optim.PackedAdamW(groups), random.Generator(3)
    for _ in range(steps):
        advance(*run)
    return run


def advance(weights, optimizer, generator):
    weights["w"].grad = random.normal((2, 3), **generator.key())
    optimizer.step()
    optimizer.lr /= 2


def fingerprint(weights, optimizer, generator):
    values = {name: tensor.data for name, tensor in weights.items()}
    return digest([values, optimizer.state_dict(), optimizer.lr, generator.state_dict()])


def test_a_version_1_file_still_resumes():
    run = small_run(0)
    assert checkpoint.load(VERSION_1, *run) == 3
    advance(*run)
    assert fingerprint(*run) == fingerprint(*small_run(4))


@pytest.mark.parametrize("mode", calling.FLOAT_MODES)
def test_the_same_run_gives_the_same_file_in_any_mode(path, mode):
    run, resumed = small_run(3), small_run(0)
    with calling.float_mode(mode):
        checkpoint.save(path, *run, step=3)
        checkpoint.load(path, *resumed)
    assert path.read_bytes() == VERSION_1.read_bytes()
    assert fingerprint(*resumed) == fingerprint(*run)


def test_the_file_is_what_the_docs_say():
    names = safetensors.numpy.load_file(VERSION_1).keys()
    assert names == {"weights/w", "weights/layer/idle", "weights/count", "optimizer/w/moments"}
    content = VERSION_1.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    checksum = header["__metadata__"].pop("sha256")
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    unsigned = len(text).to_bytes(8, "little") + text + content[end:]
    assert hashlib.sha256(unsigned).hexdigest() == checksum


def test_weights_load_alone_and_drop_their_gradients():
    weights, _, _ = small_run(1)
    checkpoint.load(VERSION_1, weights)
    assert bits(weights["w"]) == bits(small_run(3)[0]["w"])
    assert weights["w"].grad is None


def test_weights_of_every_dtype_keep_their_bits(path):
    saved = {str(dtype): Tensor(np.arange(-2, 4).astype(dtype)) for dtype in STORED}
    saved["NaN"] = Tensor(np.uint32([0xFFC0_0001]).view(np.float32))
    loaded = {name: Tensor(np.zeros_like(tensor.data)) for name, tensor in saved.items()}
    checkpoint.save(path, saved)
    assert checkpoint.load(str(path), loaded) == 0
    assert all(loaded[name].data.tobytes() == saved[name].data.tobytes() for name in saved)


def test_tied_weights(path):
    w, other = Tensor(floats(1), True), Tensor(floats(2), True)
    optimizer, w.grad = optim.Adam([w]), floats(1)
    optimizer.step()
    checkpoint.save(path, {"in": w, "out": w}, optimizer)
    resumed = optim.Adam([other])
    checkpoint.load(path, {"out": other, "in": other}, resumed)
    assert (bits(other), digest(resumed.state_dict())) == (bits(w), digest(optimizer.state_dict()))
    checkpoint.save(path, {"in": w, "out": Tensor(floats(9))})
    with pytest.raises(ValueError, match="'out' is tied to another weight here"):
        checkpoint.load(path, {"in": w, "out": w})


def test_loading_leaves_a_recorded_pass_its_values(path):
    w = Tensor(floats(1), requires_grad=True)
    checkpoint.save(path, {"w": Tensor(floats(5))})
    square = w * w
    checkpoint.load(path, {"w": w})
    square.backward()
    assert (w.item(), w.grad.tolist()) == (5, [2])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda run, arrays: run.pop("step"),
        lambda run, arrays: run["generator"].update(draws=-1),
        lambda run, arrays: run["optimizer"].update(lr="fast"),
        lambda run, arrays: run["optimizer"].update(settings=[]),
        lambda run, arrays: run["optimizer"]["steps"].update(w=-1),
        lambda run, arrays: arrays.pop("optimizer/w/moments"),
        lambda run, arrays: arrays.update({"optimizer/w/moments": np.zeros(1, np.uint32)}),
    ],
)
def test_nonsense_under_a_right_checksum_changes_nothing(path, spoil):
    arrays, metadata = files.read_arrays(VERSION_1)
    described = json.loads(metadata["run"])
    spoil(described, arrays)
    del metadata["sha256"]
    metadata["run"] = json.dumps(described)
    files.write_arrays(path, arrays, metadata | {"sha256": files.checksum(arrays, metadata)})
    run = small_run(1)
    with pytest.raises(ValueError, match="is malformed"):
        checkpoint.load(path, *run)
    assert fingerprint(*run) == fingerprint(*small_run(1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda w: ([w],), "a dict of Tensors"),
        (lambda w: ({"w": w.data},), "weight 'w' must be a leaf Tensor"),
        (lambda w: ({"w": w * 2},), "weight 'w' must be a leaf Tensor"),
        (lambda w: ({0: w},), "named by a string"),
        (lambda w: ({"w": w}, random.Generator(0)), "optimizer must be"),
        (lambda w: ({"w": w}, None, np.random.default_rng()), "generator must be"),
        (lambda w: ({}, optim.Adam([w])), "parameter 0 is not among the weights"),
    ],
)
def test_bad_arguments(path, arguments, message):
    for function in (checkpoint.save, checkpoint.load):
        with pytest.raises((TypeError, ValueError), match=message):
            function(path, *arguments(Tensor(1, requires_grad=True)))
    assert not path.exists()


def test_a_tied_weights_state_goes_by_its_first_name(tmp_path):
    weights = dict.fromkeys("bac", Tensor([1.0], requires_grad=True))
    optimizer = optim.Adam([weights["a"]])
    weights["a"].grad = np.ones(1, np.float32)
    optimizer.step()
    checkpoint.save(path := tmp_path / "run", weights, optimizer)
    assert b"optimizer/a/" in path.read_bytes() and b"optimizer/c/" not in path.read_bytes()
