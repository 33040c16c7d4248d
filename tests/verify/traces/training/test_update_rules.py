"""The rules that find an update's lines and weights, each on the fewest events that need it."""

from itertools import pairwise

import pytest
from made_up_runs import compared, run

from samebits.verify.traces.training import manual_updates, operands, persistent_writes, windows
from samebits.verify.traces.training.update_analysis import UpdateAnalysis
from samebits.verify.traces.training.updates import Updates


def event(line):
    return run(line).events[0]


def digests(values):
    return " ".join(value.digest for value in values)


def passes(update, read="mul", backward_source="model"):
    """Two passes of a model that reads w and then v, with the update between them."""
    one = "forward {0}: x {1} -> y{1} # model\nbackward mul: g x -> gw # {2}\n"
    return one.format(read, "w", backward_source) + update + one.format(read, "v", backward_source)


def sites(folder, text, find=manual_updates.sites):
    return [site.source for site in find(compared(folder, text).readers[0])]


def chain(length):
    names = ["w", *(f"t{n}" for n in range(1, length)), "v"]
    return "".join(f"other mul: {a} -> {b} # line\n" for a, b in pairwise(names))


UPDATE = "other sub: w gw -> v # line\n"


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        (passes(UPDATE), True),
        (passes(chain(8)), True),
        (passes(chain(9)), False),
        (passes("other sub: w gw -> v\n"), False),  # A line that is unknown cannot be followed.
        (passes(UPDATE + "other abs: v -> v # log\n"), True),
        (passes(UPDATE, backward_source="loss.backward()"), True),  # Matched by the op's name.
        (passes(UPDATE, "add", "loss.backward()"), False),  # That op has no gradient.
        (passes(UPDATE, "add"), True),
        (passes(UPDATE, backward_source="a\nbackward neg: g -> h # b"), False),
        (passes(UPDATE, backward_source="b").replace("forward", "other"), False),
    ],
)
def test_a_line_is_an_update_if_it_makes_what_the_model_reads_next(tmp_path, text, is_found):
    assert sites(tmp_path, text) == ["line"] * is_found


@pytest.mark.parametrize(("step", "is_found"), [(3, True), (4, False)])
def test_beside_an_optimizer_three_steps_are_searched(tmp_path, step, is_found):
    text = f"{step} backward mul: g x -> gw # model\n{step} other sub_: w gw -> v # line"
    assert sites(tmp_path, text, manual_updates.sites_beside_an_optimizer) == ["line"] * is_found


def test_a_site_is_one_op_on_one_line_after_a_backward_pass(tmp_path):
    text = """
        other sub: a b -> c # line
        backward mul: g x -> gw # model
        other add: a b -> c # line
        other sub: a b -> c # elsewhere
        other sub: w gw -> v # line
    """
    reader, site = compared(tmp_path, text).readers[0], manual_updates.UpdateSite("sub", "line")
    assert [found[:2] for found in manual_updates.lines(reader, [site])] == [(1, 5)]


@pytest.mark.parametrize(("op", "lists"), [("adam", 5), ("adamw", 5), ("sgd", 3), ("adagrad", 4)])
def test_a_fused_optimizers_weights_come_first(op, lists):
    old, new = (" ".join(f"{x}{n}" for n in range(20 * lists)) for x in "ab")
    weights, state = operands.weights_and_state(event(f"step _fused_{op}_: {old} -> {new}"))
    assert (len(weights), len(state)) == (20, 20 * (lists - 2))


def test_a_foreach_op_may_end_in_one_scalar_for_all():
    found = operands.assignments(event("step _foreach_add_.Tensor: a b c d s[] -> p q"))
    assert [digests(each.others) for each in found] == ["c", "d"]


@pytest.mark.parametrize(
    ("line", "selects"),
    [
        ("index: a -> a", True),
        ("abs: a -> a", False),
        ("index: a ->", False),
        ("take: -> a", False),
    ],
)
def test_which_ops_select(line, selects):
    assert operands.selects(event(f"forward {line}")) == selects


@pytest.mark.parametrize(
    ("line", "places"),
    [
        ("native_batch_norm: x m v -> y a b m2 v2 ; training=True", [1, 2]),
        ("native_batch_norm: x m v -> y a b m2 v2 ; training=False", []),
        ("native_batch_norm_backward: g x m v a b -> y ; train=True", [2, 3]),
        ("native_batch_norm_backward: g x w a b -> y ; train=True", []),
    ],
)
def test_which_inputs_are_running_statistics(line, places):
    assert [*operands.statistics_read(event(f"forward {line}"))] == places


def updated(text):
    """The weights' old and new values, and the averages' new values."""
    analysis = UpdateAnalysis()
    for number, each in enumerate(run(text).events, start=1):
        analysis.take(number, each)
    found = analysis.tensors(False)
    weights = [digests([w.old, w.new]) + "?" * w.may_be_an_average for w in found.weights]
    return weights, [average.new.digest for average in found.averages]


DESCENT = "step sub_: w g -> w2\n"


@pytest.mark.parametrize(
    ("text", "weights", "averages"),
    [
        ("step mul: w -> t\nstep sub: t g -> w2", ["w w2"], []),
        ("step mul: w m -> t\nstep sub: t g -> w2", ["t w2"], []),
        ("step div: w -> t\nstep sub: t g -> w2", ["t w2"], []),
        (DESCENT + "step lerp_: e w2 -> e2", ["w w2"], ["e2"]),
        (DESCENT + "step add_: e w2 -> e2 ; alpha=0.1", ["w w2"], ["e2"]),
        (DESCENT + "step mul_: e w2 -> e2 ; alpha=0.1", ["e e2?"], []),
        (DESCENT + "step sub: w2 e -> d\nstep add_: e d -> e2", ["w w2"], ["e2"]),
        (DESCENT + "step mul: w2 e -> d\nstep add_: e d -> e2", ["e e2?"], []),
        # Only a tensor that outlasts the update, and that was moved, can be averaged.
        ("step sub: w g -> w2\nstep lerp_: e w2 -> e2", ["e e2"], []),
        ("step mul_: w -> w2\nstep lerp_: e w2 -> e2", ["e e2"], []),
        ("step sub: w g -> t\nstep sub_: t g -> w2\nstep lerp_: e w2 -> e2", ["e e2"], []),
        # A view of a result's shape may have read it, unless it was written in place.
        ("step sub: w g -> w2\nstep view: _ -> _", [], []),
        ("step sub: w g -> w2\nstep view: _[3] -> _[3]", ["w w2"], []),
        ("step sub: w g -> w2\nstep empty: -> _", ["w w2"], []),
        ("step view: _ -> _\n" + DESCENT + "step view: _ -> _", ["w w2"], []),
    ],
)
def test_the_weights_and_averages_of_an_update(text, weights, averages):
    assert updated(text) == (weights, averages)


def test_half_a_window_is_searched_for_writes_after_the_last_update(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "MOST_EVENTS", 12)
    text = "step SGD@p: w g -> v ; step=1\n" + "other abs: a -> b\n" * 9
    found = Updates(compared(tmp_path, text).readers[0])
    (update,) = found
    assert len(persistent_writes._window_from(found, update).events) == 1 + 6
