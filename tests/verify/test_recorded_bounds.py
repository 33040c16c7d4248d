"""No bound is widened, and no trial or input is changed, without a change to bounds.json."""

import json
import os
import subprocess
import sys

import pytest
from recorded_bounds import FILE, of_audit, of_eager, of_ops

from samebits.verify.checking.eager import noise
from samebits.verify.kernels import inputs
from samebits.verify.kernels.bounded import Bounded

RECORDED = json.loads(FILE.read_text())
PARTS = {name: part for part in (of_ops, of_audit, of_eager) for name in part.CASES}


def recorded(name):
    return pytest.approx(RECORDED[name], abs=PARTS[name].TOLERANCE)


def test_each_case_is_recorded():
    assert RECORDED.keys() == PARTS.keys()


@pytest.mark.parametrize("name", PARTS)
def test_trials_and_bounds_are_as_recorded(name):
    assert PARTS[name].CASES[name]() == recorded(name)


@pytest.mark.parametrize(
    ("name", "plant"),
    [
        ("rms_norm", lambda patch: patch.setattr(Bounded.rounded, "__defaults__", (3,))),
        ("softmax", lambda patch: patch.setitem(inputs.KINDS, "offset", inputs.Fill.normal)),
        (
            "audit, layer_norm, float32",
            lambda patch: patch.setattr(Bounded.rounded, "__defaults__", (3,)),
        ),
        ("eager, float64", lambda patch: patch.setattr(noise, "_ROUNDINGS", 4)),
    ],
)
def test_a_wider_bound_or_a_milder_input_shows(name, plant, monkeypatch):
    plant(monkeypatch)
    assert PARTS[name].CASES[name]() != recorded(name)


@pytest.mark.parametrize("seed", ["1", "2", "3"])
def test_a_trial_has_the_same_inputs_under_any_hash_seed(seed):
    """clamp has two optional arrays, which must be drawn in a fixed order."""
    code = "from recorded_bounds import of_ops; print(of_ops.CASES['clamp']()['inputs'])"
    settings = os.environ | {"PYTHONHASHSEED": seed}
    command, support = [sys.executable, "-c", code], FILE.parents[1] / "support"
    printed = subprocess.check_output(command, cwd=support, env=settings, text=True)
    assert printed.strip() == RECORDED["clamp"]["inputs"]
