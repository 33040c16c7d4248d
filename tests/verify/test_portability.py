import json

import pytest
from trees import verdicts

from samebits.verify.goldens import settings

# The gradients get another seed with 7 threads, in baseline code and under flush-to-zero.
_SENSITIVE = """
def _swayed():
    import os, numpy
    from samebits.reference import engines
    tiny = numpy.array([1], numpy.uint32).view(numpy.float32)
    return int(
        engines.current().threads == 7
        or os.environ.get("NUMBA_CPU_NAME") == "generic"
        or not (tiny + tiny).view(numpy.uint32)[0]
    )


def _optimizer("""


def test_the_grid_shows_the_settings_in_which_the_bits_change(tree):
    tree.plant("verify/goldens/optimizers.py", "def _optimizer(", _SENSITIVE)
    tree.plant("verify/goldens/optimizers.py", "seed=2,", "seed=2 + _swayed(),")
    tree.plant(
        "verify/gates/portability.py", "_FAMILIES = ", '_QUICK = ("optim.adamw",)\n_FAMILIES = '
    )
    done = tree.samebits("gates", "-k", "portability")
    assert (done.returncode, verdicts(done)) == (1, {"portability.goldens": "FAIL"})
    (gate,) = json.loads((tree.folder / "reports" / "gates.json").read_text())["gates"]
    assert [label for label, row in gate["grid"].items() if row != gate["grid"]["golden"]] == [
        *("7 threads, hash seed 2", "baseline code"),
        *("flush-to-zero", "cold cache, flush-to-zero"),
    ]
    assert not [problem for problem in gate["problems"] if "take hold" in problem]


@pytest.mark.parametrize("setting", settings.available(), ids=lambda setting: setting.label)
def test_a_plain_process_does_not_pass_for_any_setting(setting):
    plain = {"threads": 2, "hash": 5, "mode": 0, "processor": "native", "registers": "zmm"}
    plain |= {"cached": 9, "compiled": 0}
    assert list(settings.evidence(setting, plain, plain).values()).count(False) >= 1
    assert all(settings.evidence(settings.Setting("plain"), plain, plain).values())


def test_goldens_that_lack_an_extra_or_are_opt_in_are_not_run(tree):
    tables = (
        'GOLDENS = {"lacking": _stream}\nNEEDS = {"lacking": ("no_such_module",)}\n'
        'OPT_IN = {"download": _stream}\n\ndef unmet_need('
    )
    tree.plant("verify/goldens/builtin.py", "def unmet_need(", tables)
    done = tree.samebits("golden", "check")
    assert "lacking: NOT RUN (needs no_such_module: install the extra" in done.stdout
    assert "download: NOT RUN (opt-in: name it to download" in done.stdout
    assert done.returncode == 0
    assert verdicts(tree.samebits("golden", "update", "download")) == {"download": "PASS"}
