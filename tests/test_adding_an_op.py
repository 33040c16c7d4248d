"""The worked example of CONTRIBUTING.md, and what lets it touch only two files."""

import re
import shlex

from trees import ROOT, python, verdicts

from samebits.reference import ops
from samebits.reference.ops.op import OPS

_PAGE = (ROOT / "CONTRIBUTING.md").read_text()
_SECTION = _PAGE.partition("## Adding an op\n")[2].partition("\n### ")[0]
_KINDS = ["accuracy", "gradient", "twin", "engines", "invariance", "errors", "golden", "properties"]
_KINDS += ["float64"]


def test_the_example_is_public_and_passes_its_gates(tree):
    edits = re.findall(r"```python\n# (\S+)\n(.*?)```", _SECTION, re.DOTALL)
    assert [file for file, _ in edits] == [
        "reference/ops/selection.py",
        "verify/specs/selection.py",
    ]
    for file, code in edits:
        path = tree.package / file
        path.write_text(f"{path.read_text()}\n\n{code}")

    script = "from samebits.reference.ops import *; print(relu6([-1, 2, 7]).tolist())"
    assert python(script, tree.folder, **tree.environment) == "[0.0, 2.0, 6.0]\n"

    update, gates = map(shlex.split, re.findall(r"^samebits (.*)", _SECTION, re.MULTILINE))
    assert tree.samebits(*update).returncode == 0
    done = tree.samebits(*gates, "-n", "1")
    assert verdicts(done) == {f"op.relu6.{kind}": "PASS" for kind in _KINDS}, done.stdout

    script = (
        "from samebits.verify import check_kernel;"
        "print([check_kernel(lambda x: x.clip(0, top), 'relu6').passed for top in (6, 7)])"
    )
    assert python(script, tree.folder, **tree.environment) == "[True, False]\n"
    (call,) = re.findall(r"`(check_kernel\(.*?\))`", _SECTION)
    script = f"import torch; from samebits.verify import check_kernel; print({call}.passed)"
    assert python(script, tree.folder, **tree.environment) == "True\n"


def test_type_checkers_get_every_file_that_has_ops():
    text = (ROOT / "reference" / "ops" / "__init__.py").read_text()
    assert set(re.findall(r"from (\S+) import \*", text)) == {op.__module__ for op in OPS.values()}


def test_each_public_name_is_its_op():
    assert {name: getattr(ops, name) for name in ops.__all__} == OPS
