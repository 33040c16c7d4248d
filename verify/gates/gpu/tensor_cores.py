"""Gates of the model of tensor cores: against real GPUs' recordings, and against its definition."""

import os
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np

from samebits.reference import engine, tensor_cores, text_files
from samebits.reference.native.memory import Array
from samebits.verify.common.result import CheckFailed, Result
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.goldens.runs import BOTH_ENGINES
from samebits.verify.gates.gpu import workloads
from samebits.verify.gates.registry import Run, gate
from samebits.verify.oracles import tensor_cores as oracle

FOLDER = "SAMEBITS_TENSOR_CORES"  # The variable that names the folder of recordings.
_DTYPES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "tf32": "float32",
    "fp32": "float32",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}
_SHAPES = [
    ((5,), (5,)),
    ((5,), (4, 5, 2)),
    ((4, 1, 3, 5), (2, 5, 1)),
    ((3, 5), (5,)),
    ((2, 0), (0, 3)),
]


def _rows(folder: Path, letter: str, suffix: str = "") -> Array:
    """A file of binary32 patterns: a and b in hex, and c and d in binary."""
    if len(paths := sorted(folder.glob(f"{letter}_*{suffix}.txt"))) != 1:
        raise CheckFailed(f"{folder} has {len(paths)} files {letter}_*{suffix}.txt, not one")
    try:
        text = text_files.decode(paths[0].read_bytes(), "replace").replace(",", " ")
        lines = filter(None, map(str.split, text.splitlines()))
        rows = [[int(word, 16 if letter in "ab" else 2) for word in line] for line in lines]
        return np.array(rows, np.uint32).view(np.float32)
    except (ValueError, OverflowError) as error:
        raise CheckFailed(f"{paths[0]} is not a table of binary32 patterns: {error}") from None


def _sets(folder: Path) -> Iterator[tuple[str, Array, Array]]:
    """For each file of results: its name, what the model gives, and what the GPU gave."""
    gpu, name = folder.parent.name.lower(), _DTYPES.get(folder.name.lower())
    if gpu not in tensor_cores.GPUS or name is None:
        raise CheckFailed(f"{folder} is not GPU/FORMAT, for a GPU and a format that are modelled")
    a, b, c = (_rows(folder, letter) for letter in "abc")
    for path in sorted(folder.glob("d_*.txt")):
        result = "float16" if path.stem.endswith("fp16") else "float32"
        d = _rows(folder, "d", path.stem[-4:])
        if a.ndim != 2 or a.shape != b.shape or not c.shape == d.shape == (len(a), 1):
            raise CheckFailed(f"the files of {folder} are empty, or do not have the same rows")
        # These sets were recorded with c = 0, whatever their file of c says.
        ignores_c = gpu in ("h100", "h200") and (np.dtype(name).itemsize, result) == (1, "float32")
        start = None if ignores_c else c[..., None].astype(result)
        got = tensor_cores.matmul(
            a[:, None].astype(name), b[..., None].astype(name), start, gpu, result
        )
        yield (
            f"{folder.parent.name}/{folder.name}/{path.name}",
            got.ravel(),
            d.ravel().astype(result),
        )


@gate(
    "tensor_cores.recorded",
    "The model gives the bits that real GPUs gave, in every row of the recordings.",
    unavailable=lambda: (
        None if os.environ.get(FOLDER) else f"set {FOLDER} to a folder of recordings"
    ),
)
def recorded(run: Run) -> Result:
    root, findings = Path(os.environ[FOLDER]), Findings()
    if not (folders := sorted({path.parent for path in root.glob("*/*/d_*.txt")})):
        raise CheckFailed(f"{root} has no recordings, as in GPU/FORMAT/d_*.txt")
    for name in ("soft", "fast"):
        with engine(name):
            for label, got, wanted in (each for folder in folders for each in _sets(folder)):
                findings.same_bits(f"{label}, on the {name} engine", got, wanted)
    findings.cases //= 2
    return findings.result(f"dot products in {len(folders)} sets, on both engines")


def _products(
    random: Random, name: str, result: str, count: int
) -> Iterator[tuple[str, Array, Array, Array]]:
    for kind in workloads.KINDS:
        depth, seed = random.randint(1, 4 if kind == "any" else 70), random.getrandbits(30)
        other = random.choice([name, "float8_e5m2"]) if "float8" in name else name
        a = workloads.drawn(kind, (2, depth), name, seed)
        b = workloads.drawn(kind, (depth, count), other, seed + 1)
        yield kind, a, b, workloads.drawn(kind, (2, count), result, seed + 2, is_factor=False)
    if result == "float16":  # One block reaches exactly 2**16, and a later one would undo that.
        a, b = np.zeros((1, 64)), np.full((64, 1), 256)
        a[0, 0], a[0, -1] = 256, -256
        yield "just overflowing", a.astype(name), b.astype(name), np.zeros((1, 1), result)


@gate(
    "tensor_cores.definition",
    "On both engines, each GPU and format follows the model's definition in exact rationals, also "
    "on subnormals, overflow, infinities and NaN.",
)
def definition(run: Run) -> Result:
    findings, random, count = Findings(), run.random(), run.size(4, 150)
    for gpu, name, result in workloads.instructions():
        for kind, a, b, c in _products(random, name, result, count):
            dots = [oracle.dot(a[i], b[:, j], c[i, j], gpu) for i, j in np.ndindex(c.shape)]
            for which in ("soft", "fast"):
                with engine(which):
                    got = tensor_cores.matmul(a, b, c, gpu, result)
                label = f"{gpu}, {name} to {result}, {kind}, on the {which} engine"
                findings.same_bits(label, got, np.reshape(dots, c.shape))
    _check_shapes(findings, run.generator())
    return findings.result("dot products")


def _check_shapes(findings: Findings, rng: np.random.Generator) -> None:
    """Small integers multiply exactly, so each shape must give NumPy's product."""
    for shapes in _SHAPES:
        a, b = (rng.integers(-4, 5, shape) for shape in shapes)
        got = tensor_cores.matmul(a.astype(np.float16), b.astype(np.float16), None, "a100")
        findings.same_bits(f"shapes {shapes}", got, np.array(a @ b, np.float32))


@gate("tensor_cores.golden", "The model gives its recorded bits, on both engines.")
def golden(run: Run) -> Result:
    return BOTH_ENGINES.check("tensor_cores")


@gate("narrow.golden", "Narrow casts and block scaling give their recorded bits, on both engines.")
def narrow_golden(run: Run) -> Result:
    return BOTH_ENGINES.check("narrow")
