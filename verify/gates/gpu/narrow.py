"""Gates of the narrow formats: their casts, and block scaling."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from samebits.reference import narrow
from samebits.reference.f32.narrow import NARROW_FORMATS, NONE
from samebits.reference.native.memory import Array
from samebits.verify.common.result import Result
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.gpu.workloads import SCHEMES, blocks
from samebits.verify.gates.registry import Run, gate
from samebits.verify.oracles import narrow as oracle

_SCALE = "float8_e8m0fnu"
_GFLOAT = {
    "float8_e4m3fn": "ocp_e4m3",
    "float8_e5m2": "ocp_e5m2",
    _SCALE: "ocp_e8m0",
    "float6_e2m3fn": "ocp_e2m3",
    "float6_e3m2fn": "ocp_e3m2",
    "float4_e2m1fn": "ocp_e2m1",
}


@np.errstate(all="ignore")
def hard_inputs(name: str, dtype: type[np.floating[Any]]) -> Array:
    """Every value and every tie, the first ones out of range, and the neighbours of each."""
    values = np.array(oracle.finite_values(name))
    values = np.array([*values, 2 * values[-1] - values[-2], 2 * values[-1], values[0] / 2, 0])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [np.inf]]).astype(dtype)
    sizes = np.concatenate([points, *(np.nextafter(points, dtype(end)) for end in (0, np.inf))])
    return np.concatenate(
        [sizes, -sizes, [dtype(np.nan)] * (NARROW_FORMATS[name].nan != NONE)], dtype=dtype
    )


def _rules() -> Iterator[tuple[str, bool]]:
    for name, saturate in itertools.product(NARROW_FORMATS, (False, True)):
        if saturate or NARROW_FORMATS[name].nan != NONE:
            yield name, saturate


@gate(
    "narrow.ml_dtypes",
    "Casts to and from FP8, e8m0, FP6 and FP4 agree with ml_dtypes on every value, tie and "
    "boundary, under both overflow rules.",
)
@np.errstate(all="ignore")
def against_ml_dtypes(run: Run) -> Result:
    findings = Findings()
    for name, saturate in _rules():
        spread = run.generator().integers(0x7F80_0000, size=run.size(10_000, 5_000_000), dtype="u4")
        x = np.concatenate([hard_inputs(name, np.float32), spread.view(np.float32)])
        if name == _SCALE:  # ml_dtypes rounds float32's subnormals up. The next gate has those.
            x = x[~(np.abs(x) < 2.0**-126) | ((x == 0) & (not saturate))]
        got = narrow.cast(x, name, saturate=saturate)
        label = f"{name}, saturate={saturate}"
        findings.same_bits(label, got.view(np.uint8), oracle.by_ml_dtypes(x, name, saturate))
        values = got.astype(np.float32)
        findings.same_bits(
            f"from {label}",
            narrow.widen(got),
            np.where(np.isnan(values), np.float32(np.nan), values),
        )
    return findings.result()


@gate("narrow.gfloat", "They agree with gfloat too, from float64.", ("gfloat",))
@np.errstate(all="ignore")
def against_gfloat(run: Run) -> Result:
    import gfloat.formats

    findings = Findings()
    for name, saturate in (rule for rule in _rules() if rule[0] in _GFLOAT):
        form, x = (
            getattr(gfloat.formats, f"format_info_{_GFLOAT[name]}"),
            hard_inputs(name, np.float64),
        )
        if (
            name == _SCALE
        ):  # It has no fraction bit to be even. gfloat alone makes its exponent even.
            x = x[(x >= 2.0**-127) & (np.frexp(x)[0] != 0.75)]
        got = narrow.widen(narrow.cast(x, name, saturate=saturate))
        for value, ours in zip(x.tolist(), got.tolist(), strict=True):
            wanted = float(gfloat.round_float(form, value, sat=saturate))
            findings.equal(f"{value!r} to {name}, saturate={saturate}", repr(ours), repr(wanted))
    return findings.result()


@np.errstate(all="ignore")
def _nvfp4(x: Array) -> Array:
    """NVIDIA's published steps, in NumPy's own float32."""
    most, rows = np.finfo(np.float32).max, x.reshape(-1, 16)
    encode = min(np.float32(6 * 448) / np.abs(x).max(), most) if x.any() else np.float32(1)
    scales = np.minimum(np.abs(rows).max(1, keepdims=True) / 6 * encode, 448)
    scales = scales.astype("float8_e4m3fn").astype(np.float32)
    factors = np.minimum(1 / (scales * (1 / encode)), most)
    elements = np.clip(rows * factors, -6, 6).astype("float4_e2m1fn").astype(np.float32)
    return np.asarray(elements * scales * (1 / encode)).reshape(x.shape)


@gate(
    "narrow.blocks",
    "Quantising to the MX formats and back agrees with gfloat at every scale, and NVFP4 with its "
    "published steps in NumPy.",
    ("gfloat",),
)
@np.errstate(all="ignore")
def block_scaling(run: Run) -> Result:
    import gfloat.formats

    findings, x = Findings(), blocks(run.seed, run.size(60, 2000))
    for scheme in SCHEMES[:-1]:
        form = getattr(gfloat.formats, f"format_info_{scheme.replace('fp4', 'fp4_e2m1')}")
        rows = [
            gfloat.quantize_block(form, row, gfloat.compute_scale_amax) for row in x.astype(float)
        ]
        got = narrow.dequantize(narrow.quantize(x, scheme))
        findings.same_bits(scheme, got + 0, np.array(rows, np.float32) + 0)  # An integer has no -0.
    for some in (x[start : start + 3] for start in range(0, len(x), 3)):
        findings.same_bits("nvfp4", narrow.dequantize(narrow.quantize(some, "nvfp4")), _nvfp4(some))
    for scheme in SCHEMES:
        _check_short_blocks(findings, x[:6, :21], scheme)
    return findings.result()


def _check_short_blocks(findings: Findings, rows: Array, scheme: str) -> None:
    """In an array of any rank, a row's last block counts as filled with zeros."""
    padded = np.pad(rows, [(0, 0), (0, 32 - rows.shape[1])])
    wanted = narrow.dequantize(narrow.quantize(padded, scheme))[:, : rows.shape[1]]
    got = narrow.dequantize(narrow.quantize(rows.reshape(2, 3, -1), scheme))
    findings.same_bits(f"{scheme}, in short blocks", got, wanted.reshape(2, 3, -1))
