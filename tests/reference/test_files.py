import numpy as np
import pytest
import safetensors.numpy

from samebits.reference import disk, files
from samebits.reference.dtypes import STORED


def samples():
    grid = np.arange(-5, 19).reshape(4, 6)
    for dtype in STORED:
        whole = grid.astype(dtype)
        layouts = whole, whole.T, whole[::-2, 1::2], whole[:0], whole[1, 2, ...], whole[0, :1]
        yield from ((f"{dtype}/é {number}", array) for number, array in enumerate(layouts))
    yield "NaNs", np.uint32([0xFFC0_0001, 0x7F80_0001]).view(np.float32)


def described(arrays):
    return {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}


def test_every_dtype_and_layout_comes_back(tmp_path):
    arrays, path = dict(samples()), tmp_path / "new folder" / ("long" * 60)
    files.write_arrays(path, arrays, {"note": 'a "b"\n'})
    loaded, metadata = files.read_arrays(path)
    assert (described(loaded), metadata) == (described(arrays), {"note": 'a "b"\n'})
    assert all(array.flags.carray for array in loaded.values())
    assert list(path.parent.iterdir()) == [path]


def test_the_same_content_gives_the_same_bytes(tmp_path):
    arrays, metadata = list(samples()), [(letter, "x") for letter in "abcdefgh"]
    files.write_arrays(tmp_path / "a", dict(arrays), dict(metadata))
    files.write_arrays(tmp_path / "b", {n: a.copy() for n, a in arrays[::-1]}, dict(metadata[::-1]))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_file_cut_at_any_length_is_refused(tmp_path):
    path = tmp_path / "cut"
    files.write_arrays(path, {"x": np.ones(3, np.float32)})
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut is truncated or damaged"):
            files.read_arrays(path)


def test_foreign_files_are_refused(tmp_path):
    path = tmp_path / "foreign"
    with pytest.raises(FileNotFoundError, match="foreign"):
        files.read_arrays(path)
    path.write_text("Not what you are looking for.")
    with pytest.raises(ValueError, match="foreign is not a safetensors file"):
        files.read_arrays(path)
    safetensors.numpy.save_file({"x": np.ones(2, np.int8)}, path)
    with pytest.raises(ValueError, match="holds 'x' as I8"):
        files.read_arrays(path)


@pytest.mark.parametrize(
    ("arrays", "metadata", "message"),
    [
        ({"x": np.ones(1, ">f4")}, {}, "'x' must be an array of"),
        ({"x": [1.0]}, {}, "got list"),
        ({"__metadata__": np.ones(1)}, {}, "cannot hold an array named"),
        ({}, {"version": 1}, "strings to strings"),
    ],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, arrays, metadata, message):
    path = tmp_path / "file"
    disk.write_atomically(path, b"old")
    with pytest.raises((TypeError, ValueError), match=message):
        files.write_arrays(path, arrays, metadata)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


def test_a_header_is_utf_8_and_may_be_as_long_as_the_limit(monkeypatch):
    header = next(files.serialized({"é": np.zeros(1)}, {}))
    monkeypatch.setattr(files, "_LARGEST_HEADER", len(header) - 8)
    assert "é".encode() in next(files.serialized({"é": np.zeros(1)}, {}))
