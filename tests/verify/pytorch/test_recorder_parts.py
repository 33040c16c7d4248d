"""The recorder's parts, each on both sides of what it decides."""

import hashlib
import threading
import warnings

import numpy as np
import pytest
import torch
from made_up_runs import run, written
from torch import nn

from samebits.verify import record
from samebits.verify.pytorch.monitoring.children import Child
from samebits.verify.pytorch.recording import dataflow
from samebits.verify.pytorch.recording.allocations import Allocations
from samebits.verify.pytorch.recording.batches import Batches
from samebits.verify.pytorch.recording.gaps import Gaps
from samebits.verify.pytorch.recording.receiving import Received
from samebits.verify.pytorch.recording.sums import ChildTraces, EventSum
from samebits.verify.traces.events import SUMMED, Event, Value
from samebits.verify.traces.reading import TraceReader


def allocated(size):
    allocations, x = Allocations(), torch.full((size,), 7, dtype=torch.uint8)
    allocations.clear(x)
    return allocations, x


def test_new_memory_is_zeroed_from_its_first_byte():
    allocations, x = allocated(3)
    assert x.tolist() == [0, 0, 0] and not allocations.any_unwritten([x[:0]])
    assert allocations.any_unwritten([x])


def test_a_copy_is_unwritten_only_if_its_source_is():
    (allocations, x), copy = allocated(3), torch.zeros(3)
    allocations.note_copied(torch.zeros(3), copy)
    assert not allocations.any_unwritten([copy])
    allocations.note_copied(x, copy)
    assert allocations.any_unwritten([copy])


@pytest.mark.parametrize(
    ("by_ops", "filled", "is_partial"), [(2, 2, True), (2, 3, False), (3, 3, True), (4, 4, False)]
)
def test_a_tensor_is_partly_written_until_ops_or_numpy_have_filled_it(by_ops, filled, is_partial):
    allocations, x = allocated(4)
    x[:filled] = 1
    allocations.note_written([x[:by_ops]])
    assert not allocations.any_written_in_part([torch.ones(2)])
    assert allocations.any_written_in_part([x]) == is_partial


def test_what_a_collective_wrote_is_received_until_it_is_all_overwritten():
    received, x = Received(), torch.ones(4)
    received.note_collective("c10d.allreduce_", [x])
    received.note_written([x[:3]])
    assert received.of([torch.ones(1), x]) == ("", "c10d.allreduce_")
    received.note_written([x])
    assert received.of([x]) == ()


def test_batches_that_no_op_reads_count_by_their_numbers():
    def event(*batches):
        found = Batches()
        for batch in batches:
            found.add(batch)
        return found.event()

    a, b = event([np.ones(2), np.array(["a"])], 3), event([np.ones(2), np.array([None])], 3)
    assert a == b != event([np.zeros(2)], 3)
    assert (a.step, a.inputs[0].shape) == (0, (2,)) and event("a path") is None


def test_gaps_are_listed_once_and_notes_leave_room_for_the_others():
    gaps = Gaps(found := [])
    with warnings.catch_warnings(action="ignore"):
        for number in range(200):
            gaps.add(f"the ops of thread {number // 2} {SUMMED}")
        assert len(set(found)) == len(found) == 50
        for number in range(200):
            gaps.add(f"unseen work {number}")
    assert len(found) == 100


def test_a_sum_of_events_is_that_of_their_hashes(tmp_path):
    events = run("3 forward sin: x -> y\n4 backward cos: y -> z # a.py:1").events
    found = EventSum("processes")
    found.add_child(Child("", {}, str(written(tmp_path / "child", events)), "1", shares_tasks=True))
    lines = [e._replace(step=0, phase="processes", name="1", source="").line() for e in events]
    total = sum(int(hashlib.sha256(line.encode()).hexdigest(), 16) for line in lines)
    wanted = Value("ops", (2,), f"{total:064x}"[-32:])
    assert found.event() == Event(0, "processes", "sum", (), (wanted,))


def test_no_childs_trace_replaces_another(tmp_path):
    traces, trace = ChildTraces(tmp_path / "kept"), written(tmp_path / "child", [])
    for rank in ("", "0", "0", "1"):
        traces.keep(Child("", {}, str(trace), rank))
    names = sorted(path.stem for path in (tmp_path / "kept").iterdir())
    assert names == ["child-1", "child-2", "rank-0", "rank-1"]


def test_a_tensors_writers_are_the_last_whole_write_and_those_since():
    writers, x, numbers = dataflow.Writers(), torch.ones(40), iter(range(1000))
    parts = list(x)
    with writers.following(lambda *_: next(numbers)):
        x.mul_(2).mul_(2)
        assert writers.of(x) == (1,)
        for part in parts:
            part.mul_(2)
    first, *between, last = writers.of(x)
    assert (first, len(between), last) == (1, 30, 41)


def test_an_ops_data_are_its_untrained_inputs_beside_trained_ones():
    weight, x, seen = torch.ones(2, requires_grad=True), torch.ones(2), []

    def listener(writers, data, written):
        seen.append((len(writers), list(map(id, data))))

    with dataflow.Writers().following(listener):
        weight * x, x * x
        with torch.no_grad():
            weight * x
            x.copy_(weight)
        x.add_(weight)
    assert seen == [(2, [id(x)]), (2, []), (2, []), (1, []), (2, [])]


def test_the_first_floats_are_not_those_of_an_integer_tensor():
    found = dataflow.first_floats([torch.arange(9), torch.arange(4.0)], lambda count: count // 2)
    assert found.tolist() == [0, 2]


def events_of(path, work):
    with record(path), warnings.catch_warnings(action="ignore"):
        work()
    return list(TraceReader(path).events(1, 1000))


def test_a_selection_keeps_the_shape_of_what_it_selects_from(tmp_path):
    x, index = torch.ones(5), torch.tensor([1, 2])
    (event,) = events_of(tmp_path / "trace", lambda: x[index])
    assert event.inputs[0] == event.outputs[0]._replace(shape=(5,))


def test_under_inference_mode_a_reshape_that_copies_is_read(tmp_path):
    x = torch.ones(2, 3).T
    with torch.inference_mode():
        copy, view = events_of(tmp_path / "trace", lambda: (x.reshape(6), x.reshape(3, 2, 1)))
    assert copy.outputs[0].digest != view.outputs[0].digest == "unread"


def test_another_threads_modules_and_optimizers_are_not_the_runs_own(tmp_path):
    layer = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    inside, done = threading.Event(), threading.Event()

    class Waiting(nn.Module):
        def forward(self):
            optimizer.step()
            optimizer.step()
            inside.set()
            done.wait(60)

    def work():
        (thread := threading.Thread(target=Waiting())).start()
        inside.wait(60)
        torch.ones(2)
        done.set()
        thread.join()

    event, *_ = events_of(tmp_path / "trace", work)
    assert (event.step, event.phase, event.name) == (0, "setup", "")


def test_a_module_is_named_by_the_outermost_one_that_holds_it(tmp_path):
    inner, x = nn.Tanh(), torch.ones(2)
    outer = nn.Sequential(inner)
    events = events_of(tmp_path / "trace", lambda: (inner(x), outer(x)))
    assert [event.name for event in events] == ["Tanh", "Sequential.0"]
