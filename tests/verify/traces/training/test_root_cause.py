"""Each rule by which `diff` names a cause, on runs that differ in just that way."""

import pytest
from made_up_runs import flows, run, value

from samebits.verify.traces.training.pairing import EventPairing
from samebits.verify.traces.training.root_cause import CauseSearch

# The events of one run come later than those of the other, so that the two cannot be confused.
OFFSET = "B setup zeros: -> unused[9]\n" * 7
MODEL = "forward mm@Net: x' w -> y'"

CAUSES = {
    "op: equal inputs": """
        * forward mm@Net: x w -> y'
        backward mm@Net: y' x -> g'
        step add_: w g' -> v'""",
    "op: one run's result is a value that both have": """
        * forward mm: x w -> {y|zero}
        forward zeros: -> zero
        forward relu: {y|zero} -> z'""",
    "op: the running statistics that differ are not read in training": """
        * forward native_batch_norm: x m' v' -> y' a b n' u' ; training=True""",
    "setting: of an op": "* forward mul: x -> y' ; other={1|2}",
    "setting: behind an input that was computed, and not one from outside": """
        * forward mul: x -> y' ; other={1|2}
        forward add.Tensor: u' y' -> z'""",
    "setting: behind results that both runs have": """
        setup load: -> p q
        * forward mul: x -> {p|q} ; other={1|2}
        A forward clone: p -> p
        forward relu: {p|q} -> z'""",
    "setting: a constant of the reference": "* forward mul: x c'[] -> y'",
    "setting: a number in an update": """
        * step lift_fresh: -> rate'[]
        step mul_: w rate'[] -> v'""",
    "setting: a number after the forward pass": """
        forward mm@Net: x w -> y
        * other lift_fresh: -> scale'[]
        other mul_: g scale'[] -> h'""",
    "setting: of the forward op whose value the reference saved": """
        * forward mul: x c'[] -> y'
        backward mul: g -> h'""",
    "data: from outside": f"* {MODEL}",
    "data: of a layer with no name": "* forward linear: x w' -> y'",
    "data: from Python's numbers": f"* other lift_fresh: -> x'\n{MODEL}",
    "data: labels that only the loss and its gradient read": """
        * other lift_fresh: -> t'
        forward nll_loss: y t' -> loss'[] ; reduction=1
        backward nll_loss_backward: y t' -> g'""",
    "data: prepared in several steps": f"""
        * other lift_fresh: -> raw'
        other div.Tensor: raw' -> x'
        {MODEL}""",
    "data: copied into a buffer": f"* other copy_: _ s' -> x'\n{MODEL}",
    "data: prepared before the training": f"* setup mul.Tensor: s' -> x'\n{MODEL}",
    "data: a label that equals a result by chance": f"""
        backward sum: z -> one[]
        backward mean: z -> two[]
        * other stack: {{one|two}}[] -> x'
        {MODEL}""",
    "data: batched by one run itself": f"A forward stack: sample -> x'\n* {MODEL}",
    "data: behind equal views": f"forward view@Net: _ -> _ ; size=2\n* {MODEL}",
    "data: behind views outside the model": f"forward view: _ -> _ ; size={{1|2}}\n* {MODEL}",
    "data: of another shape, behind other views": """
        forward view@Net: _ -> _ ; size={2|3}
        * forward sin@Net: x'[{2|3}] -> y'""",
    "data: with other settings too": "* forward sin@Net: x' -> y' ; scale={1|2}",
    "weights: of a layer": "* forward linear@Net: x w' -> y'",
    "weights: loaded": "* setup copy_: _ s' -> w'\nforward mm@Net: x w' -> y'",
    "generator: before any other input": "* forward dropout@Net: x' rng' -> y'",
    "generator: behind an index, and not the elements that it selects": f"""
        * other randint: rng' -> i'
        other index: x' i' -> x'
        {MODEL}""",
    "code: another number of inputs": "* forward cat: x {y|} -> z'",
    "code: the first of several other ops": """
        A* forward div: x -> p
        A forward neg: p -> y'
        B* forward mul: x -> q
        B forward abs: q -> y'
        forward relu: y' -> z'""",
    "code: no op in common": "A* forward sin: x -> y'\nB* forward cos: x -> y'",
    "code: an op of one run": """
        forward mm@Net: x w -> y
        A* forward neg@Net: y -> n
        B* forward relu@Net: y -> z'
        A forward relu@Net: n -> z'""",
    "code: an op of one run on a batch that both have": """
        other sum: sample -> total
        A* forward stack: sample -> x'
        A forward mm@Net: x' w -> y'
        B* forward mm@Net: x' w -> y'""",
    "code: an op of one run's model on an input from outside": """
        A* forward stack@Net: sample -> x'
        A forward mm@Net: x' w -> y'
        B* forward mm@Net: x' w -> y'""",
    "code: equal inputs, but in another place": """
        A* forward mm: x w -> y
        forward mm: p q -> r
        B forward mm: x w -> zero
        forward zeros: -> zero
        A forward relu: y -> z'
        B* forward relu: zero -> z'""",
    "code: other operands": """
        forward max: x -> m' i
        forward sin: i -> p
        forward cos: i -> q
        * forward mul.Tensor: {p|q}[2] w -> y'""",
    "code: other scalar operands in the model": """
        forward sum: x -> p[]
        forward mean: x -> q[]
        * forward stack: {p|q}[] -> y'""",
    "code: other operands before the model": f"""
        backward sin: z -> p
        backward cos: z -> q
        * other stack: {{p|q}} -> x'
        {MODEL}""",
    "code: other operands of an earlier op": """
        setup load: -> a b
        * forward max: {a|b} -> m' i
        forward sin: i -> p
        forward cos: i -> q
        forward mul.Tensor: {p|q} w -> y'""",
    "code: the first view that differs": f"""
        forward view@Net: _ -> _ ; size=2
        * forward permute@Net: _ -> _ ; dims={{0|1}}
        forward view@Net: _ -> _ ; size={{1|2}}
        {MODEL}""",
    "code: a view that only one run takes": """
        forward view@Net: _ -> _ ; size=2
        A* forward t@Net: _ -> _
        A forward sin@Net: x' -> y'
        B* forward sin@Net: x' -> y'""",
    "optimizer state: a moment": "* step lerp_: state' g -> n'\nstep addcdiv_: w n' -> v'",
    "optimizer state: a count, from which Python derives a setting": """
        * step add_: state'[] -> t'[]
        step _local_scalar_dense: t'[] -> n'[]
        step addcdiv_: w m -> v' ; value={1|2}""",
    "optimizer state: that one run lacks": """
        A* step mul_: state' -> m'
        B* step clone: g -> m'
        step add_: w m' -> v'""",
    "optimizer state: that is zero in one run": """
        step zeros: -> zero
        * step mul_: {state'|zero} -> {m|zero}
        step add_: w {m|zero} -> v'""",
    "optimizer state: of a manual update": """
        backward mm: y x -> g
        * other add_: m' g -> n'
        other sub_: w n' -> v'""",
    "outside: an operand of a manual update": "* other add_: m g' -> n'",
    "outside: an operand that is not overwritten": "* other add.Tensor: m' g -> n'",
    "outside: a gradient": "* backward add_: g' h -> k'",
    "outside: an operand of an update that is not its state": "* step add_: w g' -> v'",
}


def searched(text, sides="AB", weights=""):
    runs = [run(OFFSET + text, side) for side in sides]
    known = [
        {value(word, side) for word in words.split() for side in sides}
        for words in (weights, "state' state'[]")
    ]
    search = CauseSearch(EventPairing(flows(*runs)), *known)
    last = [[len(each.events)] for each in runs]
    found = search.back_from_weights(last) if weights else search.back_from(last)
    return found, tuple(each.marked for each in runs)


both_ways = pytest.mark.parametrize("sides", ["AB", "BA"])


@both_ways
@pytest.mark.parametrize("case", CAUSES)
def test_the_cause_and_its_events_are_named(case, sides):
    found, marked = searched(CAUSES[case], sides)
    assert (found.source, found.numbers) == (case.partition(":")[0], marked)
    assert found.source not in found.also


@both_ways
@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("weights", "backward mul: a -> g' ; other={1|2}\n* step addcmul_: g' w' -> v'"),
        ("weights", "* other copy_: _ s' -> w'\nstep add_: w' g -> v'"),
        ("weights", "A other copy_: _ s -> w'\nB other neg_: s -> w'\n* step add_: w' g -> v'"),
        ("code", "A* other abs_: s -> w'\nB* other neg_: s -> w'\nstep add_: w' g -> v'"),
        ("weights", "A* step add_: w' g -> v'\nB* step sub_: w' g -> v'"),
    ],
)
def test_weights_that_already_differ_are_followed_back(source, text, sides):
    found, marked = searched(text, sides, weights="w'")
    assert (found.source, found.numbers) == (source, marked)


@pytest.mark.parametrize(
    ("text", "also"),
    [
        ("forward dropout@Net: y' rng' -> z'", ["generator"]),
        ("forward dropout@Net: y' rng -> z'", []),
        ("forward dropout@Net: y' {rng'|} -> z'", []),
        ("step lerp_: state' y' -> z'", ["optimizer state"]),
        ("step lerp_: m' y' -> z'", []),
        (
            "other sum: state' -> total'\nB other sum: stateA -> t\nstep add_: {stateA|} y' -> z'",
            [],
        ),
    ],
)
def test_other_differences_that_reach_the_weights_are_listed(text, also):
    found, _ = searched(f"{MODEL}\n{text}")
    assert (found.source, found.also) == ("data", also)


@pytest.mark.parametrize(
    ("text", "is_named"),
    [
        (f"other randperm: rng' -> p'\n{MODEL}", True),
        (f"other randperm: rng' -> p'\nother randperm: rng -> q\n{MODEL}", False),
        (f"{MODEL}\nother randperm: rng' -> p'\nforward relu: y' -> z'", False),
    ],
)
def test_only_the_last_shuffle_before_the_data_is_named(text, is_named):
    assert bool(searched(text)[0].shuffle) == is_named


@both_ways
def test_the_input_that_is_shown_is_the_one_that_was_followed(sides):
    found, _ = searched(f"other index: x' i' -> x'\n{MODEL}", sides)
    assert (found.source, found.divergence.origins) == ("data", {1: [None, None]})
    found, _ = searched(CAUSES["code: other operands"], sides)
    made_by = {"A": (2, "sin"), "B": (10, "cos")}
    assert [(x.number, x.event.op) for x in found.divergence.origins[0]] == [
        made_by[side] for side in sides
    ]


def test_a_pair_is_compared_whatever_its_steps_and_phases():
    found, _ = searched("{1 forward|3 other} mul: x -> y' ; other={1|2}")
    assert found.divergence.cause == "settings"
    assert searched(CAUSES["code: no op in common"])[0].divergence.cause == "structure"


@both_ways
@pytest.mark.parametrize(
    "text",
    [
        # The step counts first, from the end of the window.
        "A* 1 forward mm: x -> y\nB* 4 forward mm: u -> v[3]\n{2|5} forward mm: x -> y",
        "B 4 forward mm: x -> y\nA* 2 forward mm: x -> y\nB* 5 forward mm: u -> v",
        "B 3 forward mm: x -> y\n* {1|4} forward mm: x' -> y\n{2|5} step add_: w -> v",
        # Then the shapes, then the equal inputs, and then the order, from the end of the step.
        "* forward mm: x' -> y'\nB forward mm: xA -> z[3]",
        "* forward mm: x w' -> y'\nB forward mm: u -> z",
        "B forward mm: u -> z\n* forward mm: x' -> y'",
        "B forward mm: u -> z\n* forward mm: x' -> y'\nforward mm: p -> q",
    ],
)
def test_the_counterpart_of_an_event_is_the_nearest(text, sides):
    runs = {side: run(text, side) for side in sides}
    pairing = EventPairing(flows(*runs.values()))
    candidates = [n for n, event in enumerate(runs["B"].events, start=1) if event.op == "mm"]
    assert pairing.counterpart(sides.index("A"), runs["A"].marked, candidates) == runs["B"].marked


@both_ways
def test_the_earliest_pair_is_early_in_both_runs(sides):
    text = """
        A forward sin: x -> p
        * forward mm: x -> y
        forward add: x -> q
        forward mul: x -> r
        B forward sin: x -> p"""
    runs = [run(text, side) for side in sides]
    pairing = EventPairing(flows(*runs))
    assert pairing.earliest_pair([range(1, 5)] * 2) == tuple(each.marked for each in runs)


FLOWS = {
    "through a view": "* forward sin: x -> y'\nforward t: _ -> _[1]\nforward cos: v'[1] -> z'",
    "into the base of a slice that was written": """
        forward select: _[3] -> _
        * forward mul_: p -> q'
        forward cos: v'[3] -> z'""",
    "into the elements that equal indices select": """
        * forward sin: x -> y'
        forward index: v' i -> v'""",
    "through the indices alone, if they differ": """
        forward sin: x -> y'
        * forward argmax: x -> i'[1]
        forward index: v' i'[1] -> v'""",
    "from a forward op of the reference to its backward op": """
        forward sin: x -> y'
        * forward sin: y -> z'
        backward sin: g -> h'""",
    "to the reference's backward ops in reverse order": """
        * forward sin: x -> y'
        forward cos: y -> z
        forward sin: z -> dropped'
        backward cos: g -> h
        backward sin: h -> k'""",
    "from the count of an update to its settings": """
        * step _local_scalar_dense: t'[] -> n'[]
        step add_: w m -> v' ; alpha=1""",
}
NO_FLOWS = {
    "to a shared value": "forward sin: x -> y'\nforward t: _ -> _\nforward cos: v -> z'",
    "from another op of an update": "step sqrt: t' -> n'\nstep add_: w m -> v' ; alpha=1",
    "from a count to an op with no settings": """
        step _local_scalar_dense: t'[] -> n'[]
        step add_: w m -> v'""",
    "from a count to a later update": """
        step _local_scalar_dense: t'[] -> n'[]
        forward sin: x -> y
        step add_: w m -> v' ; alpha=1""",
    "to an op that is not a backward op": "forward sin: x -> y'\nother sin: g -> h'",
}


@pytest.mark.parametrize("text", [*FLOWS.values(), *NO_FLOWS.values()], ids=[*FLOWS, *NO_FLOWS])
def test_a_difference_flows(text):
    a, b = run(text, "A"), run(text, "B")
    *earlier, _ = flows(a, b)[0].ancestors([len(a.events)])
    assert earlier == ([a.marked] if a.marked else [])
