"""Gates of running a graph: verdicts, bits, gradients, spans and memory."""

import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from samebits.reference import Tensor, graph, hooks, ops, random
from samebits.reference.dtypes import FLOAT32
from samebits.reference.graph import Kind, Node, Verdict
from samebits.reference.native.memory import Array
from samebits.reference.ops.op import OPS
from samebits.verify.common.digests import digest
from samebits.verify.common.result import CheckFailed, Measure, Result, judged
from samebits.verify.gates.contexts import scratch_file
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.goldens.builtin import filled
from samebits.verify.gates.graph import programs
from samebits.verify.gates.graph.programs import RandomProgram, any_valid_order
from samebits.verify.gates.graph.verdicts import verdict_cases
from samebits.verify.gates.properties import for_all
from samebits.verify.gates.registry import Run, gate
from samebits.verify.specs import SPECS
from samebits.verify.specs.bounds import Expected, reals
from samebits.verify.specs.cases import Case


def _succeeded(outcome: graph.Outcome) -> graph.Outcome:
    if outcome.verdict is not Verdict.OK:
        raise CheckFailed(f"a valid graph ended in {outcome}")
    return outcome


@gate(
    "graph.verdicts",
    "Each of a graph's seven verdicts occurs when it should, and names the right node and cause. "
    "Every failure but KERNEL_FAILED is found before any node runs.",
)
def verdicts(run: Run) -> Result:
    cases, seen, problems = list(verdict_cases()), set(), []
    for case in cases:
        spans: list[graph.Span] = []
        outcome = case.graph().run(**case.run_arguments(), trace=spans.append)
        seen.add(outcome.verdict)
        is_ok, reported = case.verdict is Verdict.OK, [(s.name, s.verdict) for s in spans]
        should_run = is_ok or case.verdict is Verdict.KERNEL_FAILED
        ran = [pair for pair in reported if pair[1] == Verdict.OK]
        blamed = [(case.node, case.verdict)] if case.node in case.graph().nodes else []
        if (outcome.verdict, outcome.node) != (case.verdict, case.node):
            problems.append(f"{outcome}, not {case.verdict} at {case.node!r}")
        elif case.cause not in outcome.cause:
            problems.append(f"{outcome} does not say {case.cause!r}")
        elif bool(outcome) != is_ok or bool(outcome.outputs) != is_ok:
            problems.append(f"{outcome} is {bool(outcome)}, with outputs {list(outcome.outputs)}")
        elif reported != ran + blamed or bool(ran) != should_run:
            problems.append(f"{outcome} has the spans {reported}")
    return judged(len(cases), "graphs", [Measure("verdicts seen", len(seen), "==", 7)], problems)


def _as_tensors(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: Tensor(x, True) if x.dtype == FLOAT32 else x for name, x in arrays.items()}


def _gradients(
    leaves: Mapping[str, Any], outputs: Mapping[Any, Any], cotangents: Mapping[str, Array]
) -> dict[str, Array]:
    """Backpropagate from all the outputs at once. A leaf that none depends on is left out."""
    terms = [ops.sum(ops.mul(outputs[name], g)) for name, g in cotangents.items()]
    if terms:
        sum(terms[1:], terms[0]).backward()
    return {name: x.grad for name, x in leaves.items() if getattr(x, "grad", None) is not None}


def _same_layouts(
    findings: Findings, label: str, outcome: graph.Outcome, values: Mapping[Any, Array]
) -> None:
    for (name, place), x in values.items():
        if (inferred := outcome.layouts[name][place]) != (x.shape, x.dtype):
            findings.problems.append(f"{label}: {name} is {x.dtype}{x.shape}, not {inferred}")


def _for_random_programs(
    run: Run, check: Callable[[Random, int, Findings], None], count: int
) -> Result:
    """Hypothesis chooses only a seed and a length: shrinking every choice would take minutes."""
    from hypothesis import strategies

    examples = strategies.tuples(strategies.integers(0, 2**32), strategies.integers(4, 40))
    return for_all(examples, lambda x, found: check(Random(x[0]), x[1], found), count, run.seed)


def _matches_eager(draw: Random, length: int, findings: Findings) -> None:
    program, shuffled = RandomProgram(draw, length), not draw.randrange(3)
    built = program.as_graph(draw, shuffled)
    own_order = _succeeded(built.validate()).order if shuffled else program.calls
    values, leaves = program.evaluate(program.leaves, own_order), _as_tensors(program.leaves)
    recorded = program.evaluate(leaves, own_order)
    outputs = {name: recorded[port] for name, port in program.outputs.items()}
    gradients = _gradients(leaves, outputs, program.cotangents)
    wanted = {name: values[port] for name, port in program.outputs.items()} | values
    for order in (None, any_valid_order(built, draw), any_valid_order(built, draw)):
        label, leaves = f"{program} in the order {order}", _as_tensors(program.leaves)
        outcome = _succeeded(built.run(program.leaves, keep=list(values), order=order))
        findings.same_arrays(label, outcome.outputs, wanted)
        _same_layouts(findings, label, outcome, values)
        taped = _succeeded(built.run(leaves, order=order)).outputs
        got = _gradients(leaves, taped, program.cotangents)
        findings.same_arrays(f"{label}, gradient", got, gradients)


@gate(
    "graph.eager",
    "Random graphs, run in any valid order, match direct op calls bit for bit, gradients included.",
    needs=("hypothesis",),
)
def eager(run: Run) -> Result:
    return _for_random_programs(run, _matches_eager, run.size(40, 2000))


def _matches_torch(draw: Random, length: int, findings: Findings) -> None:
    import torch

    program = RandomProgram(draw, length, smooth=True)
    leaves, built = _as_tensors(program.leaves), program.as_graph(draw)
    outputs = _succeeded(built.run(leaves)).outputs
    gradients = _gradients(leaves, outputs, program.cotangents)
    torch_leaves = {
        name: torch.tensor(x, dtype=torch.float64, requires_grad=True)
        if x.dtype == FLOAT32
        else torch.tensor(x)
        for name, x in program.leaves.items()
    }
    values = program.evaluate(torch_leaves, program.calls, programs.in_torch)
    ends = [values[port] for port in program.outputs.values()]
    torch.autograd.backward(ends, [torch.tensor(g).double() for g in program.cotangents.values()])
    pairs = [(name, outputs[name].data, values[port]) for name, port in program.outputs.items()]
    for name, torch_leaf in torch_leaves.items():
        if (name in gradients) != (torch_leaf.grad is not None):
            findings.problems.append(f"{program}: only one side has a gradient of {name}")
        elif name in gradients:
            pairs.append((f"gradient of {name}", gradients[name], torch_leaf.grad))
    # This checks how the ops are connected; each op's own gates have the tight bounds. Allow each
    # call eight roundings of the largest value or gradient.
    scale = max(1.0, *(theirs.abs().max().item() for _, _, theirs in pairs))
    for name, ours, theirs in pairs:
        exact = reals(theirs.detach().numpy())
        bound = reals(np.full(exact.shape, 8 * len(program.calls) * scale / 2**24))
        findings.within_bound(f"{program}, {name}", ours, Expected(exact, bound))


@gate(
    "graph.torch",
    "Random graphs agree with PyTorch in float64, forward and backward.",
    needs=("hypothesis", "torch"),
)
def against_torch(run: Run) -> Result:
    return _for_random_programs(run, _matches_torch, run.size(30, 2000))


def _saved_as_a_node(name: str, case: Case, path: Path) -> graph.Graph:
    built = graph.Graph()
    sources = [None if x is None else built.input(f"x{i}") for i, x in enumerate(case.operands)]
    built.add(Node(Kind.TENSOR_OP, "node", name, case.options), *sources)
    built.save(path)
    return graph.load(path)


def _check_op(findings: Findings, name: str, case: Case, built: graph.Graph) -> None:
    arrays = {f"x{i}": x for i, x in enumerate(case.operands) if x is not None}

    def called(leaves: Mapping[str, Any]) -> dict[Any, Any]:
        operands = [leaves.get(f"x{i}") for i in range(len(case.operands))]
        results = programs.each_result(programs.eagerly(name, operands, case.options))
        return {("node", place): y for place, y in enumerate(results)}

    def gradients(compute: Callable[[dict[str, Any]], Mapping[Any, Any]]) -> dict[str, Array]:
        outputs = compute(leaves := _as_tensors(arrays))
        taped = {port: y for port, y in outputs.items() if getattr(y, "requires_grad", False)}
        cotangents = {port: random.normal(y.shape, seed=port[1]) for port, y in taped.items()}
        widened = {port: ops.cast(y, FLOAT32) for port, y in taped.items()}
        return _gradients(leaves, widened, cotangents)

    label, wanted = f"{name}{case}", called(arrays)
    _same_layouts(findings, label, _succeeded(built.infer(arrays)), wanted)
    findings.same_arrays(label, _succeeded(built.run(arrays, keep=list(wanted))).outputs, wanted)
    got = gradients(lambda leaves: _succeeded(built.run(leaves, keep=list(wanted))).outputs)
    findings.same_arrays(f"{label}, gradient", got, gradients(called))


@gate(
    "graph.ops",
    "Every op can be saved and loaded as a graph node. It then has the inferred shapes, and the "
    "same result and gradient bits as a direct call.",
)
def every_op(run: Run) -> Result:
    findings = Findings()
    with scratch_file("graph.json") as path:
        for name in OPS:
            if name not in SPECS or not SPECS[name].examples:
                raise CheckFailed(f"{name} has no example to run")
            for case in map(filled, SPECS[name].examples):
                _check_op(findings, name, case, _saved_as_a_node(name, case, path))
    return findings.result(f"values of {len(OPS)} ops")


def _spans(built: graph.Graph, inputs: Mapping[str, Any], order: list[str]) -> list[graph.Span]:
    """The spans of a run, with digests in place of their arrays."""
    spans: list[graph.Span] = []

    def listen(span: Any) -> None:
        taken, made = digest(list(span.inputs)), digest(list(span.outputs))
        spans.append(span._replace(inputs=taken, outputs=made))

    with hooks.listening(listen):
        _succeeded(built.run(inputs, order=order))
    return spans


@gate("graph.trace", "A traced graph reports each node once, with the arrays of a direct call.")
def trace(run: Run) -> Result:
    draw, findings = run.random(), Findings()
    for number in range(run.size(20, 500)):
        program = RandomProgram(draw, 20)
        built, values = program.as_graph(draw), program.evaluate(program.leaves, program.calls)
        values |= {(name, 0): values[port] for name, port in program.outputs.items()}
        order = any_valid_order(built, draw)
        wanted: list[tuple[object, ...]] = []
        for name in order:
            feeds = sorted((end[1], source) for source, end in built.edges if end[0] == name)
            taken = [values[source] for _, source in feeds]
            made = [x for port, x in values.items() if port[0] == name]
            op = built.nodes[name].op or built.nodes[name].kind
            wanted.append(("node", op, name, digest(taken), digest(made), "OK"))
        start = time.perf_counter()
        spans = _spans(built, _as_tensors(program.leaves) if number % 2 else program.leaves, order)
        is_timed = 0 < sum(span.seconds for span in spans) <= time.perf_counter() - start
        findings.cases += len(spans)
        got = [(s.phase, s.op, s.name, s.inputs, s.outputs, s.verdict) for s in spans]
        if got != wanted or not is_timed:
            findings.problems.append(f"{program}: the spans are {spans}, not {wanted}")
    return findings.result("spans", "graphs that differ")


@gate(
    "graph.depth",
    "A chain of nodes far beyond Python's recursion limit, added in reverse order, runs forward "
    "and backward, and frees each value after its last use.",
)
def depth(run: Run) -> Result:
    count, chain = run.size(5000, 100_000), graph.Graph()
    chain.output("y", f"n{count}")
    for number in range(count, 0, -1):
        chain.op("add", f"n{number - 1}", "n0", name=f"n{number}")
    x, most = Tensor([1], requires_grad=True), 0
    alive: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    def listen(span: graph.Span) -> None:
        nonlocal most
        alive.update({id(array): array for array in span.outputs})
        most = max(most, len(alive))

    y = _succeeded(chain.run({chain.input("n0"): x}, trace=listen))["y"]
    y.backward()
    measures = [
        Measure("value", int(y.item()), "==", count + 1),
        Measure("gradient", int(np.asarray(x.grad)[0]), "==", count + 1),
        Measure("most arrays alive", most, "<=", 3),
    ]
    return judged(count, "nodes", measures)
