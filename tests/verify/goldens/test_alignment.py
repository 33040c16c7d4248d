"""Matching a run's ops with those of a golden's outline, and naming the first that differs."""

import pytest

from samebits.verify.goldens import first_difference, traced_ops
from samebits.verify.goldens.alignment import Alignment, Cursor, Label, label_of
from samebits.verify.goldens.outlines import NO_CHECKSUM, NO_SKETCH, Outline, OutlineEvent
from samebits.verify.goldens.traced_ops import DENSE, TracedOp

SKETCH = b"abcd"


def event(word):
    """Such as `sin:a:b`: the op, and a letter for each checksum. `+` stands for a space."""
    label, *letters = word.split(":")
    label = label.replace("+", " ")
    is_whole = label.startswith(("backward", "step", "check"))
    checksums = [x.encode().ljust(2, b"\0") for x in [*letters, "", ""][:2]]
    return OutlineEvent(1, label if is_whole else f"forward {label}", *checksums, SKETCH)


def outline(text):
    return Outline.of("", [list(map(event, text.split()))])


def cursor(text, at=0):
    found = Cursor(outline(text))
    found.next = at
    return found


def ops(text):
    """Each op is on a line of its own, and reads what the last op to give its input letter gave."""
    found, made = [], {}
    for number, word in enumerate(text.split()):
        word, _, line = word.partition("@")
        label, x, y = word.split(":")
        reads, is_random = (made[x],) if x in made else (), "dropout" in label
        found.append(TracedOp(number, event(word), line or f"L{number}", reads, (y,), is_random))
        made[y] = number
    return found


def others(count):
    return " other:o:o" * count + " "


def test_a_label_has_a_phase_an_op_a_module_and_settings():
    found = label_of(event("add+'my+net'+with+alpha=2"))
    assert found == Label("forward", "add", "'my net'", "alpha=2")


def test_an_op_is_compared_with_a_later_one_that_had_its_inputs():
    found = cursor("neg:a:b exp:a:c")
    assert found.expected(event("exp:a:d"), 0) == event("exp:a:c")
    assert found.expected(event("exp:d:c"), 0) == event("neg:a:b")


@pytest.mark.parametrize(
    ("text", "at", "then"),
    [
        (others(9) + "sin:a:b", 0, 10),
        ("sin:a:b" + others(9), 5, 1),
        # An op that recurs moves the cursor only a little way, and only forwards.
        (others(4) + "sin:a:b sin:a:b", 2, 5),
        (others(5) + "sin:a:b sin:a:b", 2, 2),
        ("sin:a:b other:o:o sin:a:b", 2, 3),
        ("sin:a:b sin:a:b other:o:o", 2, 2),
        ("sin:a:b sin:a:b", 2, 2),
        ("sin:a:b sin:a:b sin:c:d", 2, 3),
        (others(DENSE - 1) + "sin:a:b", 0, DENSE),
        (others(DENSE) + "sin:a:b", 0, 0),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_an_equal_op_moves_the_cursor(text, at, then):
    found = cursor(text, at)
    assert found.find_equal(event("sin:a:b"), only_next=False) and found.next == then


@pytest.mark.parametrize(
    ("before", "at", "is_found"),
    [
        (others(65), 2, True),
        (others(66), 2, False),
        (others(2), 5, True),
        (others(2), 6, False),
        ("dropout:c:d ", 0, False),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_random_op_matches_only_the_next_such_call(before, at, is_found):
    found = cursor(before + "dropout:a:b" + others(9), at)
    assert found.find_equal(event("dropout:a:b"), only_next=True) == is_found


@pytest.mark.parametrize(("count", "then"), [(1, 2), (3, 4), (4, 1)])
def test_another_ops_equal_result_is_looked_for_three_ops_ahead(count, then):
    found = cursor(others(count) + "cos:c:b", at=1)
    assert (found.find_result(event("sin:a:b")), found.next) == (then > 1, then)


@pytest.mark.parametrize(
    ("text", "then"),
    [
        ("sin other other", 1),
        ("other sin cos other sin cos exp tan", 5),
        (others(63) + "sin cos exp", 64),
        (others(64) + "sin cos exp", 0),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_an_op_that_differs_is_found_by_its_name_and_those_after_it(text, then):
    found = cursor(text)
    assert bool(found.find_by_name(ops("sin:a:b cos:b:c exp:c:d"))) == bool(then)
    assert found.next == then


def test_the_longest_recent_gap_is_remembered_for_32_ops():
    found = cursor("a:a:a b c d:d:d e f g:g:g" + others(40))
    for word in ("a:a:a", "d:d:d", "g:g:g"):
        found.find_equal(event(word), only_next=False)
    for found.next, gap in (2, []), (3, [1, 2]), (34, [1, 2]), (35, []):
        assert list(found.recent_gap()) == gap


@pytest.mark.parametrize(("count", "is_harmless"), [(31, True), (32, False)])
def test_a_rewrite_has_32_ops_to_give_the_goldens_value(count, is_harmless):
    rewrite = "sin:a:b mul:b:c " + "div:c:c " * (count - 1) + "abs:c:z"
    found = Alignment(ops(rewrite), outline("sin:a:b exp:b:z"))
    assert (found.lineages[count + 1] is None) == is_harmless


def test_a_value_is_blamed_on_the_earliest_start_that_leads_to_it():
    found = Alignment(ops("sin:a:B cos:c:D"), outline("sin:a:b cos:c:d"))
    assert [found.lineage_of(keys).origin for keys in ([1], [1, 0], [1, 1])] == [1, 0, 1]


def test_an_op_whose_checksums_were_not_kept_is_not_blamed():
    assert not Alignment(ops("sin:a:b"), outline("sin")).starts
    assert not Alignment(ops("sin:a:b clone:b:b"), outline("sin:a:b")).starts


def test_a_mask_of_another_step_is_not_equal():
    golden = f"dropout:a:b mul:b:c {others(5)} dropout:d:e mul:e:f"
    found = Alignment(ops("dropout:d:e mul:e:f"), outline(golden))
    assert found.lineages[0] and found.lineages[1]


def difference(ours, golden, failed=None):
    run = ops(ours)
    events = [*map(event, golden.split()), traced_ops.data_event("x", run), event("check+x")]
    return first_difference.find(run, Outline.of("", [events]), "x", failed or [len(run) - 1])


@pytest.mark.parametrize(
    ("ours", "golden", "kind"),
    [
        ("sin:a:B", "sin:a:b", "rounding"),
        ("sin:A:B", "sin:a:b", ""),
        ("step+add_:a:B", "step+add_:a:b", "rounding"),
        ("step+add_:A:B", "step+add_:a:b", "update"),
        ("step+sub_:a:B", "step+add_:a:b", "update"),
        ("mul+with+by=1.0000002:A:B", "mul+with+by=1.0:a:b", "rounding"),
        ("mul+with+by=1.0000003:A:B", "mul+with+by=1.0:a:b", "setting"),
        ("mul+with+to=1.0:A:B", "mul+with+by=1.0:a:b", "setting"),
        ("mul+with+by=1,+to=2:A:B", "mul+with+by=1:a:b", "setting"),
        ("gelu+with+by=tanh:A:B", "gelu+with+by=none:a:b", "setting"),
        # The next op that both runs have shows how far a new op moved the values.
        ("neg:a:n abs:n:B exp:B:C", "mul:a:b exp:b:c", ""),
        ("neg:a:n@L abs:n:B@L exp:B:C", "mul:a:b exp:b:c", "rounding"),
        ("neg:a:B step+add_:B:C", "mul:a:b step+add_:b:c", ""),
        # Ops that run more or less often are a change, unless they may be only for a log.
        ("sin:a:B exp+'m':B:C", "sin:a:b exp+'m':b:c cos+'m':c:d", ""),
        ("sin:a:B exp+'m':B:C exp+'m':C:D", "sin:a:b exp+'m':b:c", "rounding"),
        ("sin:a:B backward+exp+'m':B:C", "sin:a:b", ""),
        ("sin:a:B step+add_:B:C step+add_:C:D", "sin:a:b step+add_:b:c", ""),
    ],
)
def test_the_kind_of_change(ours, golden, kind):
    assert difference(ours, golden).kind == kind


@pytest.mark.parametrize(
    ("ours", "golden", "place", "last_line"),
    [
        ("sin:a:B@L sin:c:D@L", "sin:a:b sin:c:d", "sin, at L", "moved only in their last places."),
        (
            "sin:a:B sin:c:D",
            "sin:a:b sin:c:d",
            "sin, at L1",
            "this one: step 1, forward sin, at L0",
        ),
        ("sin:a:B@L cos:c:D@L", "sin:a:b cos:c:d", "cos, at L", "step 1, forward sin, at L"),
        ("sin:A:B", "sin:a:b", "sin, at L0", "or was made or changed outside the ops."),
        ("abs:z:z sin:A:B", "neg:a:a abs:z:z sin:a:b", "sin, at L1", "also had: forward neg"),
        ("abs:z:z sin:A:B", "neg neg abs:z:z sin:a:b", "sin, at L1", "forward neg, and 1 more"),
        ("sin:a:b", "sin:a:b cos:b:c", "", "the golden's run went on with forward cos"),
        ("sin:a:b", "sin:a:b", "", "and other threads and processes."),
    ],
)
def test_what_is_said_of_the_first_difference(ours, golden, place, last_line):
    found = difference(ours, golden)
    assert found.place.endswith(place) and bool(found.place) == bool(place)
    assert found.lines[-1].endswith(last_line)


def test_only_a_value_that_no_op_made_is_blamed_on_an_op_that_does_not_lead_to_it():
    assert not difference("neg:x:y sin:a:b", "sin:a:b", ["b"]).place
    found = difference("neg:x:y abs:u:v sin:a:b", "sin:a:b", ["from NumPy"])
    assert found.place.endswith("abs, at L1") and "may not be its cause" in " ".join(found.lines)


def test_a_long_runs_outline_thins_out():
    spacings = [traced_ops.checksum_spacing(n) for n in (32767, 32768, 65535, 65536, 131072)]
    assert spacings == [1, 4, 4, 8, 16]
    sketches = [traced_ops._as_stored(n, event("sin:a:b")).sketch for n in (4095, 4096)]
    assert sketches == [SKETCH, NO_SKETCH]
    assert traced_ops._as_stored(DENSE + 1, event("sin:a:b")).inputs == NO_CHECKSUM


def test_an_outline_ends_at_the_last_check():
    found = traced_ops.outline_of(ops("sin:a:b check+x:c:d cos:b:e"), "")
    assert found.steps == [["forward sin", "check x"]]


def test_a_check_is_among_events_only_with_its_label_and_checksums():
    marker = traced_ops._marker("loss", bytes(range(32)))
    assert len(marker.inputs) == len(marker.outputs)
    others = [marker._replace(label="other"), marker._replace(outputs=marker.inputs)]
    assert not traced_ops.is_among(marker, others)
    assert traced_ops.is_among(marker, [*others, marker._replace(step=3)])


def test_late_in_a_run_a_check_and_one_op_in_four_keep_their_checksums():
    check = traced_ops._marker("loss", bytes(range(1, 33)))
    op, places = check._replace(label="add"), range(traced_ops.DENSE, traced_ops.DENSE + 8)
    for event, kept in ((check, [True] * 8), (op, [True, False, False, False] * 2)):
        assert [traced_ops._as_stored(n, event).outputs == event.outputs for n in places] == kept
