"""Whether the weights part, where a run was resumed, and what differs at the end."""

import pytest
from made_up_runs import compared, run

from samebits.verify.traces import diff_json, diff_text
from samebits.verify.traces.events import SUMMED
from samebits.verify.traces.training import resuming, weight_comparison, windows
from samebits.verify.traces.training.updates import Updates
from samebits.verify.traces.training.weight_comparison import MOST_STEPS

both_ways = pytest.mark.parametrize("sides", ["AB", "BA"])


def weights_of(folder, text, sides="AB", gaps=()):
    return weight_comparison.compare(compared(folder, text, sides, gaps))


def updates(side, steps):
    """`steps` is such as "a,b/m,n/g c,d": for each step, its weights, state and gradient.

    The last word is the weights at the end.
    """
    parts = [[part.split(",") for part in f"{word}//".split("/")] for word in steps.split()]
    return "".join(
        f"{side} {step} step SGD@p: {old} {(state * 3)[place]} {g[0] or 'g'} -> {new};step=1\n"
        for step, (weights, state, g, *_) in enumerate(parts[:-1], start=1)
        for place, (old, new) in enumerate(zip(weights, parts[step][0], strict=True))
    )


@both_ways
@pytest.mark.parametrize(
    ("a", "b", "skipped"),
    [
        pytest.param("a b c d", "c d", 2, id="by its weights"),
        pytest.param("a b c", "c d", 2, id="at the end"),
        pytest.param("a b c", "x y z", 0, id="unrelated"),
        pytest.param("a//g a//h b", "a//g c", 0, id="from the start"),
        pytest.param("a/k b/m b/n c", "b/n x", 2, id="equal weights, told apart by the state"),
        pytest.param("a b//g b//h c", "b//h x", 2, id="equal weights, told apart by the gradient"),
        pytest.param("a b//g b//h c", "b//k x", 1, id="equal weights, and no other sign"),
        pytest.param("a/k b/m c/n d", "x/n y", 2, id="by its state alone"),
        pytest.param("a/k b/m c/n d", "a/n y", 2, id="by its state, with the first weights"),
        pytest.param("a/k b/k c/k d", "a/k y", 0, id="a state that never changes"),
        pytest.param("a,b c,d e,f g,h", "c,x y,z", 1, id="by some of its weights"),
        pytest.param("a,b c,d c,f g,h", "c,f y,z", 2, id="by the most weights"),
        pytest.param("a,b c,d//g c,f//h i,j", "c,x//h y,z", 1, id="gradients need equal weights"),
        pytest.param("a,b c,d e,f c,x y,z", "c,x u,v", 3, id="past a partial match"),
        pytest.param("a b//g c b//h d", "b//h x", 1, id="at the first return"),
        pytest.param("a/k b/m/g c/n b/m/h d", "b/m/h x", 1, id="at the first return with a state"),
        pytest.param("a/k b/m c/n b/o d", "b/o x", 3, id="past a return with another state"),
        pytest.param("a b c", "b a d", 1, id="each begins where the other has been"),
        pytest.param("a,b c,d e,f", "c,d a,x y,z", 1, id="the better of two matches"),
        pytest.param("a,b,c d,e,f g,h,i", "d,e,x a,y,z u,v,w", 1, id="the better of two in part"),
        pytest.param("a b c b", "b x", 1, id="in the middle, before the end"),
    ],
)
def test_where_a_resumed_run_joins_the_other(tmp_path, a, b, skipped, sides, request):
    readers = compared(tmp_path, updates("A", a) + updates("B", b), sides).readers
    found = resuming.updates_skipped(*map(Updates, readers))
    is_a_tie = "each begins" in request.node.name  # Then the first file is taken as the original.
    assert found == ((skipped, 0) if sides == "AB" or is_a_tie else (0, skipped))


@both_ways
def test_the_longer_run_and_the_equal_steps_are_named(tmp_path, sides):
    comparison = compared(tmp_path, updates("A", "a b c d e f") + updates("B", "b c d e"), sides)
    found, order = weight_comparison.compare(comparison), 1 if sides == "AB" else -1
    assert found.equal == [(2, 1)[::order], (4, 3)[::order]] and found.equal_count == 3
    assert (found.goes_on, found.resumed) == (sides.index("A"), sides.index("B"))
    longer, resumed = ("A", "B")[::order]
    assert diff_text.weights_finding(found) == (
        "the weights are equal after each of the 3 steps that both runs make. "
        f"{resumed} was resumed, and joins {longer} after its step 1. "
        f"{longer} makes more steps, after its step 4."
    )


@both_ways
def test_a_run_with_no_update_is_not_called_equal(tmp_path, sides):
    found = weights_of(tmp_path, "forward mm: x w -> y\n" + updates("A", "a b"), sides)
    assert found.finding == "unknown" and found.has_updates == (sides == "AB", sides == "BA")


@both_ways
def test_a_weight_that_only_one_run_has_differs_once_it_changes(tmp_path, sides):
    text = """
        step SGD@w: w g -> v ; step=1
        B step SGD@frozen: f zero -> f ; step=1
        2 step SGD@w: v g -> u ; step=2
        B 2 step SGD@frozen: f h -> e ; step=2"""
    found = weights_of(tmp_path, text, sides)
    assert found.equal_count == 1 and found.root_cause.source == "code"
    assert vars(found.divergence) == {
        "steps": (2, 2),
        "before": False,
        "count": 1,
        "total": 2,
        "name": "frozen",
        "may_be_averages": False,
    }
    assert found.root_cause.numbers == tuple({"A": None, "B": 4}[side] for side in sides)
    names = [event and event.name for event in found.root_cause.divergence.events]
    assert names == [{"A": None, "B": "frozen"}[side] for side in sides]


@both_ways
@pytest.mark.parametrize(
    ("text", "is_before"),
    [
        ("step SGD@w: w' g -> w' ; step=1", True),
        ("step SGD@w: w g' -> {w|v} ; step=1", False),
        ("step SGD@w: w g -> v ; step=1\nA step SGD@u: u g -> t ; step=1", False),
    ],
)
def test_weights_part_even_if_one_run_leaves_them_as_they_were(tmp_path, text, is_before, sides):
    found = weights_of(tmp_path, text, sides)
    assert found.finding == "part" and found.divergence.before == is_before


@both_ways
def test_state_that_only_one_run_has_is_the_cause(tmp_path, sides):
    found = weights_of(tmp_path, "step SGD@w: w {m|} g -> v' ; step=1", sides)
    assert found.root_cause.source == "optimizer state"


@pytest.mark.parametrize("steps", [1, MOST_STEPS, MOST_STEPS + 1])
def test_the_search_says_when_it_left_out_a_step(tmp_path, steps):
    lines = [f"{n} step SGD@w: w{n} m{n}' g -> w{n + 1} ; step=1" for n in range(1, steps + 1)]
    text = "\n".join(lines).replace(f"w{steps + 1}", "last'")
    assert weights_of(tmp_path, text).is_cut_short == (steps > 8)


@both_ways
@pytest.mark.parametrize(("most", "is_cut_short"), [(4, False), (3, True)])
def test_the_search_says_when_it_left_out_an_event(
    tmp_path, monkeypatch, most, is_cut_short, sides
):
    monkeypatch.setattr(windows, "MOST_EVENTS", most)
    text = """
        step SGD@w: w g -> v ; step=1
        B 2 forward cos: x -> z
        2 backward mm: x -> h'
        2 step SGD@w: v h' -> u' ; step=2"""
    comparison = compared(tmp_path, text, sides)
    found = weight_comparison.compare(comparison)
    assert found.is_cut_short == is_cut_short
    assert diff_json.to_json(comparison, found)["beginning"]["cut_short"] == is_cut_short


@pytest.mark.parametrize(
    ("threads", "processes", "phases"),
    [("t'", "p", ["threads"]), ("t", "p'", ["processes"]), ("t", "p", [])],
)
def test_only_the_sums_that_differ_are_listed(tmp_path, threads, processes, phases):
    text = f"""
        other rand: -> r'
        step SGD@w: w g -> v ; step=1
        0 threads sum: -> {threads}
        0 processes sum: -> {processes}"""
    found = weights_of(tmp_path, text, gaps=[f"some ops {SUMMED}"])
    assert found.finding == "equal" and [a.phase for a, _ in found.sums] == phases


LAST_STEP = """
    other rand: -> r'[9]
    forward mul@Net: w buffer -> y ; inplace=False
    forward sin: y -> outside
    backward mm@Net: outside -> g
    step SGD@w: w g -> v ; step=1
"""
ENDINGS = {
    "a weight is changed": "B* other mul_: v -> u",
    "a weight is changed to a buffer's value": "B* other mul_: v -> buffer",
    "a weight is changed in two ways": "* other mul_: v -> u'",
    "a weight is changed alike": "other mul_: v -> u",
    "a weight is left as it was": "B other mul_: v -> v",
    "a weight is reloaded": "B other copy_: _ v -> v",
    "a buffer is reloaded": "B other copy_: _ buffer -> buffer",
    "an earlier weight is loaded": "B* other copy_: _ w -> w",
    "a value from outside the model is loaded": "B* other copy_: _ outside -> outside",
    "a gradient is loaded": "B* other copy_: _ g -> g",
    "a module overwrites a tensor": "B forward copy_@Net: _ z -> z",
    "a backward op overwrites a tensor": "B backward copy_: _ z -> z",
    "a slice is changed": "B other select: _ -> _[1]\nB* other mul_: p[1] -> q[1]",
    "a module's slice is changed": "B forward select@Net: _ -> _[1]\nB other mul_: p[1] -> q[1]",
    "an op's other result is not written": "B other max_: p[1] v -> p[1] i",
    "another tensor is saved": "* other save: s'[3] ->",
    "another metric is saved": "other save: s'[] ->",
    "another tensor is only read": "other sum: s'[3] -> t'[]",
    "a stored tensor differs": "* other add_: p[3] -> q'[3]",
    "a stored tensor differs twice": "other add_: p[3] -> q'[3]\n* other add_: q'[3] -> s'[3]",
    "a moment differs": "* step mul_@Adam: m[3] -> n'[3]",
    "an activation differs": "forward add_@Net: p[3] -> q'[3]",
    "a gradient differs": "backward add_: p[3] -> q'[3]",
    "one run keeps an average": "B* step lerp_@Adam: e v -> f",
    "both keep the same average": "step lerp_@Adam: e v -> f",
}


@both_ways
@pytest.mark.parametrize("ending", ENDINGS)
def test_equal_updates_do_not_hide_what_differs_at_the_end(tmp_path, ending, sides):
    text = LAST_STEP + ENDINGS[ending]
    found = weights_of(tmp_path, text, sides)
    marked = [events[at - 1] for events, at in (run(text, side) for side in sides) if at]
    assert found.finding == "equal" and found.kept == next(iter(marked), None)


def test_the_whole_text_for_weights_that_part(tmp_path):
    text = """
        other rand: -> r'[9]
        forward mm@Net: x w -> y # net.py:1
        forward cat@Net: p' q' s' -> z' t' # net.py:2
        step SGD@w: w z' -> v' ; step=1 # train.py:9"""
    comparison = compared(tmp_path, text)
    assert list(diff_text.lines(comparison, weight_comparison.compare(comparison))) == [
        "DIFFERENT: the weights part at step 1",
        "The cause is the data: another batch, or another value from outside the traced ops.",
        "It began at",
        *(f"  {side}: step 1, forward cat 'Net', at net.py:2 (event 3)" for side in "AB"),
        *("  input 0", "    A: float32[2] pA", "    B: float32[2] pB"),
        *("  output 0", "    A: float32[2] zA", "    B: float32[2] zB"),
        "  and 3 more arrays",
        "Weights that differ there: 1 of 1, the first being w.",
        "The events differ first at event 1.",
        *(f"{side} is {tmp_path / side}: 4 events, finished" for side in "AB"),
    ]


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("step SGD@w: w g -> v' ; step=1, lr={1|2}", "The cause is a setting of the update"),
        ("backward mul: y -> g' ; other={1|2}\nstep SGD@w: w g' -> v' ; step=1", "is a setting: "),
        ("step SGD@w: w g -> v' ; step=1", "The cause is the op itself"),
        ("step SGD@w: w g -> v ; step=1\nA other sum: v -> s", "equal after the one step that"),
        ("other sum: v -> s\nA other sin: v -> t", "B ends there, and A goes on with"),
        ("other sum: v -> s\nB other sin: v -> t", "A ends there, and B goes on with"),
    ],
)
def test_the_text_says(tmp_path, text, sentence):
    comparison = compared(tmp_path, text)
    assert sentence in "\n".join(diff_text.lines(comparison, weight_comparison.compare(comparison)))


@both_ways
def test_the_json_names_the_run_that_drew_more(tmp_path, sides):
    text = """
        B other rand: rngA -> r
        forward dropout@Net: x rng' -> g'
        step SGD@w: w g' -> v' ; step=1"""
    comparison = compared(tmp_path, text, sides)
    found = diff_json.to_json(comparison, weight_comparison.compare(comparison))
    draw = found["beginning"]["extra_draw"]
    assert (draw["run"], draw["event"]["op"]) == ("AB"[sides.index("B")], "rand")
    assert "received" not in draw["event"] and draw["event"]["source"] == ""
    assert found["weights"]["resumed"] is None


@both_ways
def test_without_updates_the_model_and_its_data_are_still_compared(tmp_path, sides):
    text = "B other rand: -> r\n* forward mm@Net: x' w -> y'\nforward sin@Net: y' -> z'"
    cause = weights_of(tmp_path, text, sides).root_cause
    assert (cause.source, cause.numbers) == ("data", tuple(run(text, s).marked for s in sides))
    assert weights_of(tmp_path, text.replace("@Net", ""), sides).root_cause.source == "outside"
    assert weights_of(tmp_path, "forward mm: x w -> y'", sides).root_cause.source == "op"


def test_an_optimizers_state_is_not_taken_for_a_view_of_the_same_shape(tmp_path):
    text = """
        forward mul: logged' -> n'
        forward view: n' -> _
        step SGD@p: w m' g -> v' ; step=1"""
    assert weights_of(tmp_path, text).root_cause.numbers == (3, 3)
