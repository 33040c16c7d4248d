"""The layers of the source: imports point down, form no cycle, and leave private names alone.

Each rule is a function from the modules' texts to what is wrong with them. It is run on the real
source, and on the source with a fault added. Imports inside functions count like any other.
"""

import ast
import functools
import graphlib

import pytest
from trees import ROOT

# From the top down. Parts on one line may import each other, if that makes no cycle.
LAYERS = [
    "verify.cli verify.pytest_plugin",
    "verify.report verify.bench",
    "verify.gates",
    "verify",
    "verify.checking",
    "verify.pytorch",
    "verify.goldens verify.traces verify.kernels verify.gradients verify.timings",
    "verify.specs verify.oracles",
    "verify.common",
    "reference",
    "reference.llama reference.models reference.graph reference.catalog reference.optim"
    " reference.checkpoint reference.tensor_cores reference.narrow",
    "reference.ops reference.tensor reference.tape reference.random reference.hooks"
    " reference.files",
    "reference.engines",
    "reference.f32 reference.f64 reference.native reference.dtypes reference.operands"
    " reference.validation",
    "reference.disk reference.quoting reference.text_files",
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}

# The zoo belongs to the gates. This module only keeps its released import path working.
FORWARDER = "verify.kernels.zoo"
# Objects of Numba, the standard library and aten, whose private names happen to match ours.
OTHER_PROJECTS = {"compiled", "os", "sys.modules['multiprocessing.process']", "aten"}
ADAPTERS_MAY_CALL = {"prepared", "run", "update", "constant", "equal", "cast", "at"}
NAMED_TUPLE_METHODS = {"_replace", "_asdict", "_fields", "_make", "_field_defaults"}


@functools.cache
def real_source():
    paths = [path for top in ("reference", "verify") for path in (ROOT / top).rglob("*.py")]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]
    return {n.removesuffix(".__init__"): p.read_text() for n, p in zip(names, paths, strict=True)}


@functools.cache
def nodes(text):
    return list(ast.walk(ast.parse(text)))


def is_type_guard(test):
    return isinstance(test, ast.Name) and test.id == "TYPE_CHECKING"


def imported_names(text, with_types=True):
    guards = [n for n in nodes(text) if isinstance(n, ast.If) and is_type_guard(n.test)]
    left_out = [] if with_types else [node for guard in guards for node in guard.body]
    for node in nodes(text):
        if node in left_out:
            continue
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape these rules"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports(source, with_types=True):
    """Each pair of one of our modules and another that it imports."""
    for module, text in source.items():
        for name in imported_names(text, with_types):
            if name.startswith("samebits.") and module != FORWARDER:
                name = name.removeprefix("samebits.")
                target = name if name in source else name.rpartition(".")[0]
                if target in source and target != module:
                    yield module, target


def part_of(module, levels=2):
    return ".".join(module.split(".")[:levels])


def parts_without_a_layer(source):
    return sorted({part_of(module) for module in source} ^ DEPTH.keys())


def upward_imports(source):
    return [(a, b) for a, b in imports(source) if DEPTH[part_of(b)] < DEPTH[part_of(a)]]


def cycle_in(edges):
    order = graphlib.TopologicalSorter()
    for a, b in edges:
        if a != b:
            order.add(a, b)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def cycle_of_modules(source):
    """Two modules of one part may name each other's types, as no program runs those imports."""
    return cycle_in(imports(source, with_types=False))


def cycle_of_parts(source):
    return cycle_in((part_of(a), part_of(b)) for a, b in imports(source))


def recipes_that_know_an_engine(source):
    recipes = ("reference.ops", "reference.optim")
    engines = {"reference.engines.fast", "reference.engines.soft"}
    return [
        (a, b) for a, b in imports(source) if a.startswith(recipes) and part_of(b, 3) in engines
    ]


def oracles_in_the_reference(source):
    return [
        (module, name)
        for module, text in source.items()
        for name in imported_names(text)
        if module.startswith("reference") and name.split(".")[0] in ("torch", "mpmath")
    ]


def arithmetic_shared_with_oracles(source):
    return [
        (module, name)
        for module, text in source.items()
        for name in imported_names(text)
        if module.startswith("verify.oracles")
        and name.startswith("samebits.reference")
        and name != "samebits.reference.native.memory.Array"
    ]


def calls_an_op(node):
    return isinstance(node, ast.Call) and ast.unparse(node.func).startswith("ops.")


def computes(node):
    """Whether this declares a formula, calls an engine's primitive, or feeds one op to another."""
    if not isinstance(node, ast.Call):
        return False
    owner, _, name = ast.unparse(node.func).rpartition(".")
    is_primitive = owner in ("e", "engines.current()") and name not in ADAPTERS_MAY_CALL
    return (
        name == "formula"
        or is_primitive
        or (calls_an_op(node) and any(map(calls_an_op, node.args)))
    )


def arithmetic_in_the_bridge(source):
    """It would have no oracle there, and be hidden from the purity gate and the mutation tool."""
    return [
        (module, ast.unparse(node))
        for module, text in source.items()
        for node in nodes(text)
        if module.startswith("verify.pytorch.bridge") and computes(node)
    ]


def is_private(name):
    return (
        name.startswith("_")
        and not name.endswith(("__", "_mpf_"))
        and name not in NAMED_TUPLE_METHODS
    )


def defined_names(text):
    for node in nodes(text):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls"):
            yield node.attr


def attributes_read(text):
    for node in nodes(text):
        is_private_read = isinstance(node, ast.Attribute) and is_private(node.attr)
        if is_private_read and ast.unparse(node.value) not in OTHER_PROJECTS:
            yield node.attr


def foreign_private_names(source):
    """Our own private names that a module imports or reads, though another module defines them."""
    ours = {name for text in source.values() for name in defined_names(text)}
    found = []
    for module, text in source.items():
        taken = {n.split(".")[-1] for n in imported_names(text) if n.startswith("samebits.")}
        read = set(attributes_read(text))
        foreign = taken | (read & ours - set(defined_names(text)))
        found += [(module, name) for name in sorted(foreign) if is_private(name)]
    return found


# For each rule, a module and a line that breaks the rule there.
FAULTS = {
    parts_without_a_layer: ("verify.loose", ""),
    upward_imports: ("verify.common.digests", "def f():\n from samebits.verify import cli"),
    cycle_of_modules: ("reference.ops.op", "from samebits.reference.ops.shapes import reshape"),
    cycle_of_parts: ("verify.oracles.orders", "import samebits.verify.specs.cases"),
    recipes_that_know_an_engine: ("reference.ops.norms", "import samebits.reference.engines.fast"),
    oracles_in_the_reference: ("reference.tape", "import torch"),
    arithmetic_shared_with_oracles: ("verify.oracles.orders", "from samebits.reference import f32"),
    arithmetic_in_the_bridge: ("verify.pytorch.bridge.aten.norms", "ops.mul(ops.exp(x), y)"),
    foreign_private_names: ("reference.tape", "op._completions"),
}


@pytest.mark.parametrize("rule", FAULTS)
def test_the_source_keeps_the_rule(rule):
    assert not rule(real_source())


@pytest.mark.parametrize("rule", FAULTS)
def test_the_rule_finds_a_fault(rule):
    module, line = FAULTS[rule]
    assert rule(real_source() | {module: f"{real_source().get(module, '')}\n{line}"})
