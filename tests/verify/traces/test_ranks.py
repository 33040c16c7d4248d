"""Which child process `diff` says a difference began in."""

from itertools import islice

import pytest
from made_up_runs import compared, run, written

from samebits.verify.traces import diff_json, diff_text, ranks, trace_files
from samebits.verify.traces.writing import TraceWriter

REDUCE = "backward c10d.allreduce_: _ -> _\n"


def differences(folder, children):
    """An input named `sum` or `copy` is one that a collective wrote."""
    writers = {"sum": "c10d.allreduce_", "cop": "c10d.broadcast_"}
    for side in "AB":
        (kept := trace_files.children_of(written(folder / side, []))).mkdir()
        for name, text in children.items():
            events = [
                e._replace(received=tuple(writers.get(v.digest[:3], "") for v in e.inputs))
                for e in run(text, side).events
            ]
            written(kept / f"{name}.jsonl", events)
    return ranks.differences(folder / "A", folder / "B")


def test_ranks_are_ordered_by_how_many_collectives_came_before(tmp_path):
    children = {
        "rank-0": f"{REDUCE} step add_: w sum' -> v'",
        "rank-1": f"{REDUCE} forward mm: x' w -> y'",
        "rank-2": "backward c10d.allreduce_: g' -> _",
        "rank-3": "forward mm: x w -> y",
        "rank-10": f"forward mm: x' w -> y'\n{REDUCE}",
    }
    found = differences(tmp_path, children)
    assert [(x.name, x.collectives) for x in found] == [
        *[("rank-2", 0), ("rank-10", 0), ("rank-1", 1), ("rank-0", 1)]
    ]
    assert list(islice(diff_text.lines_of_children(found, None), 4)) == [
        "DIFFERENT: it began on rank 2, at step 1, backward c10d.allreduce_",
        "Also differing by themselves: rank 10.",
        "Differing later: rank 1.",
        "Only receiving it: rank 0.",
    ]
    received = [x["received_from"] for x in diff_json.children_json(found)]
    assert received == [None, None, None, "c10d.allreduce_"]


@pytest.mark.parametrize(
    ("text", "writer"),
    [
        ("step add_: w sum' -> v'", "c10d.allreduce_"),
        ("step add_: copy' sum' -> v'", "c10d.broadcast_"),
        ("step add_: w' sum' -> v'", ""),
        ("step add_: w sum -> v'", ""),
    ],
)
def test_a_rank_only_receives_if_a_collective_wrote_all_that_differs(tmp_path, text, writer):
    assert differences(tmp_path, {"rank-0": text})[0].received_from == writer


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("0 processes sum: -> total'", True),
        ("forward sin: x -> y\nA 0 processes sum: -> total", True),
        ("other copy_: loaded' -> w'", True),
        ("0 threads sum: -> total'", False),
        ("forward sin: x -> y", False),
    ],
)
def test_whether_the_children_are_looked_at(tmp_path, text, wanted):
    assert ranks.begins_in_a_child(compared(tmp_path, text)) == wanted


def test_a_rank_is_known_by_its_file_or_else_by_its_last_line(tmp_path):
    (kept := trace_files.children_of(parent := written(tmp_path / "A", []))).mkdir()
    for name, rank in {"child-1": "3", "child-2": "2", "child-3": None, "rank-2": None}.items():
        with TraceWriter(kept / f"{name}.jsonl", {}, lambda rank=rank: {"rank": rank}):
            pass
    assert (ranks.rank_count(parent), ranks.first_rank(parent).stem) == (2, "rank-2")
