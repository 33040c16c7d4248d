"""PyTorch's private API: this release has all that we use, and only one module uses it."""

import ast
import importlib
import inspect
import re

import pytest
import torch
from trees import ROOT, python

from samebits.verify.pytorch import internals

# We only recognise these, in stacks and command lines, partly where torch must not be imported.
# For each module: text that its source must hold, and what depends on that.
RECOGNISED = {
    "torch._compile": ("def _disable_dynamo", "the launcher's tracebacks"),
    "torch._dynamo.eval_frame": ("def compile_wrapper", "callers.is_compiled"),
    "torch._inductor.compile_worker.__main__": ("def main", "Process.is_helper"),
    "torch.utils.data._utils.worker": ("pt_data_worker", "finding a DataLoader's workers"),
}


def lacks(module, text):
    try:
        return text not in inspect.getsource(importlib.import_module(module))
    except ImportError:
        return True


def test_this_release_has_every_private_name_that_we_use():
    missing = dict(internals.MISSING)
    for module, (text, users) in RECOGNISED.items():
        if lacks(module, text):
            missing[f"{text!r} in {module}"] = users
    listed = "".join(f"\n  {name}, needed by {users}" for name, users in missing.items())
    assert not missing, f"PyTorch {torch.__version__} lacks:{listed}"


WITHOUT = """
import torch, torch._dynamo
from samebits import verify
{removal}
for tool in (verify.exact, verify.audit, lambda: verify.record("trace")):
    try:
        with tool():
            torch.ones(2).exp()
        print("works")
    except ImportError as error:
        print(repr(str(error)))
"""


def test_a_missing_name_stops_only_the_tools_that_need_it(tmp_path):
    removal = "del torch._C._set_nnpack_enabled, torch._C._dispatch_has_kernel"
    exact, audit, record = python(WITHOUT.format(removal=removal), tmp_path).splitlines()
    assert exact == audit and record == "works"
    assert f"does not support PyTorch {torch.__version__}" in exact
    assert "torch._C._set_nnpack_enabled (needed by exact)" in exact
    assert "torch._C._dispatch_has_kernel (needed by audit)" in exact


def test_a_missing_base_class_gives_the_same_clear_error(tmp_path):
    removal = "del torch.utils._python_dispatch.TorchDispatchMode"
    (error,) = set(python(WITHOUT.format(removal=removal), tmp_path).splitlines())
    assert "TorchDispatchMode (needed by exact, record, audit)" in error


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_attributes():
    """Those of the kinds of PyTorch object that we handle."""
    weight = torch.ones(1, requires_grad=True)
    examples = [
        *(torch, weight, torch.ops.aten.add, torch.ops.aten.add.Tensor, (weight * 2).grad_fn),
        *(weight.untyped_storage(), torch.nn.Module(), torch.optim.SGD([weight])),
        *(loader := torch.utils.data.DataLoader([0]), iter(loader), torch.jit.ScriptFunction),
    ]
    return {name for example in examples for name in dir(example) if is_private(name)}


def private_uses(source, attributes):
    """A name under `aten` is an op's, and one on `self` is our own."""
    for node in ast.walk(ast.parse(source)):
        paths, owner, attribute = [], "", None
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = [prefix + alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute):
            paths, owner, attribute = [ast.unparse(node)], ast.unparse(node.value), node.attr
        elif isinstance(node, ast.Call) and re.search(r"attr$|wrap$", ast.unparse(node.func)):
            owner, attribute = ast.unparse(node.args[0]), getattr(node.args[1], "value", None)
            paths = [f"{owner}.{attribute}"] if isinstance(attribute, str) else []
        for path in paths:
            parts = re.split(r"\baten\b", path)[0].split(".")
            is_rooted = parts[0] in ("torch", "nn", "F") and any(map(is_private, parts))
            is_foreign = not re.search(r"^(self|cls)$|\baten$", owner) and attribute in attributes
            if is_rooted or is_foreign:
                yield f"{node.lineno}: {path}"


@pytest.mark.parametrize(
    ("source", "is_use"),
    [
        ("import torch._dynamo", True),
        ("from torch.utils._pytree import tree_map", True),
        ("from torch.nn.modules.module import _global_forward_hooks", True),
        ("torch._C._anything()", True),
        ("op._schema", True),
        ("self.tensor._version", True),
        ("module._parameters", True),
        ("getattr(tensor, '_base')", True),
        ("wrap(torch.autograd, '_engine_run_backward', f)", True),
        ("torch.ops.aten._weight_norm(x), aten._stack(x)", False),
        ("self._version, row._replace(), x.__torch_dispatch__", False),
    ],
)
def test_the_search_knows_a_private_use(source, is_use):
    assert bool(list(private_uses(source, private_attributes()))) == is_use


def test_no_other_module_uses_the_private_api():
    attributes, found = private_attributes(), []
    for folder in ("verify", "tools", "examples"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            source = path.read_text()
            if "torch" in source and path != ROOT / "verify/pytorch/internals.py":
                found += [f"{path}:{use}" for use in private_uses(source, attributes)]
    assert not found, "Add these to verify/pytorch/internals.py:\n" + "\n".join(found)
