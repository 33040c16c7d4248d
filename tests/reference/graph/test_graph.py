"""Building, validating and running graphs."""

import itertools
import math
import pickle

import numpy as np
import pytest
from values import bits, floats

from samebits.reference import Tensor, graph, hooks, no_grad, ops, optim
from samebits.reference.catalog.operations import OPERATIONS
from samebits.reference.graph import Kind, Node, Verdict
from samebits.reference.graph.nodes import DTYPES
from samebits.reference.ops.op import OPS
from samebits.verify import digest


def difference():
    g = graph.Graph()
    g.output("y", g.op("sub", g.input("b"), g.op("mul", g.input("a"), g.const("c", 2)), name="d"))
    return g


def test_values_bind_by_name_or_in_the_order_of_their_nodes():
    g = difference()
    assert g.run([10, 1])["y"] == g.run({"a": 1, "b": 10})["y"] == 8
    assert g.run([10, 1], [3])["y"] == g.run([10, 1], {"c": 3})["y"] == 7
    assert g.run([10, 1])["y"] == 8


def test_python_numbers_take_the_declared_dtype():
    g = graph.Graph()
    g.output("y", g.op("add", g.input("x", dtype="int64"), g.const("c", 1, dtype=np.int64)))
    assert g.run([2**60])["y"] == 2**60 + 1


def test_a_failure_is_false_and_has_no_outputs():
    outcome = difference().run([1])
    assert not outcome and (outcome.verdict, outcome.node) == (Verdict.INPUT_MISSING, "a")
    with pytest.raises(RuntimeError, match="INPUT_MISSING at 'a'"):
        outcome["y"]
    with pytest.raises(KeyError, match="keep"):
        difference().run([1, 2])["d"]


def test_the_order_puts_sources_first_and_otherwise_follows_the_nodes():
    g = graph.Graph()
    g.input("unused")
    g.op("add", "right", "left", name="sum")
    for name in ("last", "left", "right"):
        g.input(name)
    assert g.validate().order == ("unused", "right", "left", "sum", "last")


def test_the_order_of_running_does_not_reach_the_gradient():
    g, factors = graph.Graph(), {"a": 1.0, "b": 2.0**24, "c": -(2.0**24)}
    for name, factor in factors.items():
        g.op("mul", "x", g.const(f"{name}0", factor), name=name)
    g.output("y", g.op("add", g.op("add", "a", "b", name="ab"), "c", name="abc"))
    g.input("x")

    def eager(names):
        x = Tensor(1, requires_grad=True)
        terms = {name: x * factors[name] for name in names}
        (terms["a"] + terms["b"] + terms["c"]).backward()
        return x.grad

    assert (eager("abc"), eager("cba")) == (1, 0)
    x = Tensor(1, requires_grad=True)
    g.run([x], order=["x", "a0", "b0", "c0", "c", "b", "a", "ab", "abc", "y"])["y"].backward()
    assert x.grad == 1


def test_a_graph_joins_the_tape_before_and_after_it():
    x = Tensor(3, requires_grad=True)
    square = x * x
    (difference().run([square, x])["y"] * square).backward()
    assert x.grad == 4 * 27 - 6 * 9
    with no_grad():
        assert not difference().run([x, x])["y"].requires_grad


def test_inference_runs_nothing_and_needs_no_declared_value(monkeypatch):
    monkeypatch.delattr(OPS["split"], "recipe")
    g = graph.Graph()
    g.op("split", g.input("x", (10**9, 5), "float16"), sizes=[2, 3], axis=1, name="parts")
    assert g.infer().layouts["parts"] == (((10**9, 2), np.float16), ((10**9, 3), np.float16))
    g.input("open", (None,), "float32")
    assert g.infer().verdict is Verdict.INPUT_MISSING


def test_the_graph_shares_no_array_or_option_but_trains_a_tensor():
    g, values, shape, weight = graph.Graph(), floats(1, 2), [2, 1], Tensor(5, requires_grad=True)
    g.output("y", g.op("reshape", g.const("c", values), shape=shape))
    g.output("w", g.const("weight", weight))
    values[0], shape[0], weight.grad = 9, 7, np.float32(1)
    optim.SGD([weight], lr=1).step()
    outcome = g.run()
    assert outcome["y"].tolist() == [[1], [2]] and not outcome["y"].flags.writeable
    assert outcome["w"].item() == 4


def test_any_error_of_a_kernel_is_a_verdict_but_ctrl_c_is_not(monkeypatch):
    def recipe(*_):
        raise error

    monkeypatch.setattr(OPS["sub"], "recipe", recipe)
    error = MemoryError("no memory")
    assert str(difference().run([1, 2])) == "KERNEL_FAILED at 'd': MemoryError: no memory"
    error = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        difference().run([1, 2])


def test_a_trace_keeps_the_outer_listener_and_its_errors_propagate():
    outer, inner = [], []
    with hooks.listening(outer.append):
        difference().run([1, 2], trace=lambda span: inner.append(bits(ops.neg(span.outputs[0]))))
    assert len(inner) == 6 and [span.phase for span in outer] == ["node"] * 6
    with pytest.raises(ZeroDivisionError):
        difference().run([1, 2], trace=lambda span: 1 / 0)


def test_a_long_cycle_is_named_in_brief():
    g = graph.Graph()
    for number in range(5000):
        g.op("neg", f"n{(number - 1) % 5000}", name=f"n{number}")
    cause = g.validate().cause
    assert cause.startswith("a cycle: 'n0' -> 'n1' ->") and cause.endswith("4,980 more -> 'n0'")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.input("a"), "already a node named 'a'"),
        (lambda g: g.input(""), "empty"),
        (lambda g: g.input(3), "must be text"),
        (lambda g: g.input("\ud800"), "surrogate"),
        (lambda g: g.input("\udfff"), "surrogate"),
        (lambda g: g.input("x", shape=(-1, 2)), "negative"),
        (lambda g: g.input("x", dtype="complex64"), "dtype is one of"),
        (lambda g: g.const("x", "text"), "value of 'x' must be"),
        (lambda g: g.op(ops.add, "a", "b"), "op must be text"),
        (lambda g: g.op("mul", "a", 2.0), "node's name"),
        (lambda g: g.kernel("softmax", "a", schedule="4"), "schedule must be an integer"),
        (lambda g: g.add(Node("LOOP", "x")), "kind is one of"),
        (lambda g: g.add(Node(Kind.INPUT, "x", op="neg")), "has no op"),
        (lambda g: g.connect("a", ("d", "0")), "port must be an integer"),
    ],
)
def test_a_malformed_part_raises_and_changes_nothing(build, message):
    g = difference()
    with pytest.raises((TypeError, ValueError), match=message):
        build(g)
    assert (g.nodes, g.edges) == (difference().nodes, difference().edges)


def test_a_graph_and_its_outcome_can_go_to_another_process():
    outcome = pickle.loads(pickle.dumps(difference())).run([10, 1])
    assert pickle.loads(pickle.dumps(outcome))["y"] == 8


def dropping():
    g = graph.Graph()
    g.output("y", g.op("dropout", g.input("x"), name="drop", p=0.5, seed=7))
    return g


def test_a_run_overrides_options_for_itself_alone():
    g, x = dropping(), np.ones(64, np.float32)
    for stream in (1, 2):
        y = g.run([x], options={"drop": {"stream": stream}})["y"]
        assert bits(y) == bits(ops.dropout(x, 0.5, 7, stream))
    assert bits(g.run([x], options={"drop": {"p": 0}})["y"]) == bits(x)
    assert bits(g.run([x])["y"]) == bits(ops.dropout(x, 0.5, 7))


@pytest.mark.parametrize(
    ("options", "verdict", "node", "cause"),
    [
        ([], Verdict.GRAPH_INVALID, None, "must be a dict"),
        ({"stream": 1}, Verdict.GRAPH_INVALID, None, "not a node"),
        ({"drop": 1}, Verdict.GRAPH_INVALID, "drop", "must be a dict"),
        ({"drop": {1: 1}}, Verdict.GRAPH_INVALID, "drop", "must be text"),
        ({"drop": {"steam": 1}}, Verdict.GRAPH_INVALID, "drop", "steam"),
        ({"drop": {"x": 1}}, Verdict.GRAPH_INVALID, "drop", "needs an edge"),
        ({"x": {"stream": 1}}, Verdict.GRAPH_INVALID, "x", "has no options"),
        ({"drop": {"stream": -1}}, Verdict.SHAPE_INFER, "drop", "stream must be"),
    ],
)
def test_bad_overrides_are_verdicts(options, verdict, node, cause):
    outcome = dropping().run([floats(1)], options=options)
    assert (outcome.verdict, outcome.node) == (verdict, node) and cause in outcome.cause


def one_node(method, operation, operands, **options):
    g = graph.Graph()
    inputs = [g.input(f"x{place}") for place in range(len(operands))]
    g.output("y", getattr(g, method)(operation, *inputs, **options))
    return g.run(operands)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_kernel_computes_whatever_its_op_does(operation):
    computed = set()
    shapes = [(), (3,), (3, 3), (2, 3, 3), (0, 3), (3, 0), (0, 3, 3)]
    for dtype, shape in itertools.product(DTYPES, shapes):
        x = (np.arange(math.prod(shape)) * 3**37 % 2**62).astype(np.int64).reshape(shape)
        x = x if dtype == np.int64 else (x % 7).astype(dtype)  # The int64 products wrap.
        calls = {
            "matmul": [([x, x.mT if x.ndim > 1 else x], {})],
            "softmax": [([x], {}), ([x], {"axis": 0})],
            "row_sparse_cross_entropy": [([x, np.zeros(shape[:-1], np.int8)], {})],
        }
        for operands, options in calls[operation]:
            wanted = one_node("op", OPERATIONS[operation].op, operands, **options)
            got = one_node("kernel", operation, operands, **options)
            assert bool(got) == bool(wanted), (dtype, shape, got)
            if wanted:
                computed.add(dtype)
                assert digest(got["y"]) == digest(wanted["y"])
            if wanted and shape == (3, 3) and not options:
                pinned = one_node("kernel", operation, operands, schedule=2)
                assert digest(pinned["y"]) == digest(wanted["y"])
    assert len(computed) == len(OPERATIONS[operation].dtypes)


@pytest.mark.parametrize("kept", ["parts", ("parts", 0), ["parts", 0], ("parts", np.int64(0))])
def test_a_port_is_read_by_any_spelling(kept):
    g = graph.Graph()
    g.output("y", (g.op("split", g.input("x"), sizes=[1, 1], name="parts"), 1))
    outcome = g.run([[1, 2]], keep=[kept])
    for name, wanted in ("parts", 1), ("y", 2):
        for end in name, (name, 0), [name, 0], (name, np.int64(0)):
            assert end in outcome and end in outcome.outputs
            assert outcome[end] is outcome.outputs[end] is outcome.outputs.get(end)
            assert outcome[end].item() == wanted
    assert list(outcome.outputs) == ["y", kept if kept == "parts" else ("parts", 0)]
    for end in "x", ("parts", 1), ("y", 1), 0:
        assert end not in outcome and outcome.outputs.get(end, "none") == "none"
        with pytest.raises(KeyError, match="was not in `keep`"):
            outcome[end]


def test_a_made_up_name_avoids_one_that_is_taken():
    g = graph.Graph()
    assert g.op("exp", g.input("exp_1")) == "exp_1_"


@pytest.mark.parametrize("name", ["nothing", ["a"]])
def test_an_order_names_only_nodes(name):
    outcome = difference().run([1, 2], order=[name])
    assert not outcome and "which is not a node" in str(outcome)


def test_an_outcome_is_read_only_and_prints_briefly():
    outcome = difference().run([1, 2])
    assert not any(word in repr(outcome) for word in ("order", "layouts", "outputs"))
    assert len({outcome, difference().run([1, 2])}) == 2
