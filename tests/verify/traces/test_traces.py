import contextvars
import json
import multiprocessing
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from made_up_runs import compared, written
from trees import ROOT, python, run
from values import floats

from samebits.reference import Tensor, engine, graph, hooks, ops, optim
from samebits.verify import digest, trace
from samebits.verify.cli import main
from samebits.verify.traces import diff_text, divergence, events, reading, untraced_work
from samebits.verify.traces.events import Event, Value
from samebits.verify.traces.file_kinds import BadFile
from samebits.verify.traces.training import weight_comparison
from samebits.verify.traces.writing import TraceWriter

SAMPLE = ROOT / "tests" / "data" / "trace-v1.jsonl"


def train(path, steps=3, lr=0.5, meddle=lambda step, w, y: y):
    w = Tensor([1, 2], requires_grad=True)
    optimizer = optim.SGD({"w": w}, lr=lr)
    with trace(path):
        for step in range(1, steps + 1):
            optimizer.zero_grad()
            ops.sum(meddle(step, w, w * floats(step, 3)) * w).backward()
            optimizer.step()
    return path


def read(path):
    return [events.parse(line) for line in reading.TraceReader(path).lines()]


@pytest.fixture
def a(tmp_path):
    return train(tmp_path / "a")


@pytest.fixture
def b(tmp_path):
    return tmp_path / "b"


@pytest.fixture
def diff(capsys):
    def call(*arguments):
        status, captured = main(["diff", *map(str, arguments)]), capsys.readouterr()
        assert (status == 0) == (captured.out.startswith("SAME") or '"same"' in captured.out)
        return status, captured.out + captured.err

    return call


def test_ops_the_tape_and_the_optimizer_all_write_events(a):
    found = read(a)
    assert [event.label for event in found if event.step == 2] == [
        *("forward mul", "forward mul", "forward sum"),
        *("backward sum", "backward mul", "backward mul", "backward accumulate"),
        "step SGD 'w'",
    ]
    assert found[0].outputs == (Value("float32", (2,), digest(floats(1, 6))[:32]),)
    assert found[-1].settings.startswith("step=3, lr=0.5")


def test_version_1_files_still_open_and_are_what_we_write(a, diff):
    assert diff(SAMPLE, a) == (0, "SAME: 24 events\n")
    lines = map(events.without_source, a.read_text().splitlines()[1:-1])
    assert SAMPLE.read_text().splitlines()[1:-1] == list(lines)


def test_an_event_has_the_users_line(b, monkeypatch):
    monkeypatch.chdir(ROOT / "tests" / "verify")
    with trace(b):
        line = sys._getframe().f_lineno
        ops.neg(1)
    assert [event.source for event in read(b)] == [f"traces/test_traces.py:{line + 1}"]


def test_graph_nodes_are_named_and_an_outer_listener_goes_on_hearing(b):
    built, heard = graph.Graph(), []
    built.output("y", built.op("neg", built.input("x", (2,)), name="é\n"))
    with hooks.listening(heard.append), trace(b):
        built.run([floats(1, 2)])
    assert [event.name for event in read(b)] == [span.name for span in heard] == ["x", "é\n", "y"]


def test_a_step_ends_when_a_parameter_is_updated_again(b):
    w, v = Tensor(1, requires_grad=True), Tensor(1, requires_grad=True)
    w.grad = v.grad = np.float32(1)
    optimizers = optim.SGD({"w": w}, lr=1), optim.SGD({"v": v}, lr=1)
    with trace(b):
        for optimizer in optimizers * 2:
            optimizer.step()
    assert [event.step for event in read(b)] == [1, 1, 2, 2]


def test_a_changed_input_is_followed_to_where_it_came_from(a, b, diff):
    def meddle(step, w, y):
        y._array.view(np.uint32)[1] ^= step == 2
        return y

    status, text = diff(a, train(b, meddle=meddle))
    assert status == 1 and "first at event 10: step 2, forward mul, at" in text
    assert "from output 0 of event 9 (step 2, forward mul, at" in text
    assert "made or changed outside the traced ops" in text
    first = json.loads(diff(a, b, "--json")[1])["first"]
    assert (first["cause"], first["inputs"], first["outputs"]) == ("inputs", [0], [0])
    assert [origin and origin["number"] for origin in first["origins"][0]["from"]] == [9, None]


def test_another_wire_is_named_on_both_sides(a, b, diff):
    text = diff(a, train(b, meddle=lambda step, w, y: w if step == 2 else y))[1]
    assert "output 0 of event 9" in text and "output 0 of event 8 (step 1, step SGD 'w'" in text


def test_another_learning_rate_is_not_blamed_on_the_op(a, b, diff):
    with engine("soft"):
        text = diff(a, train(b, lr=0.25))[1]
    assert "its settings were not" in text and "B: step=1, lr=0.25" in text
    assert "engine: fast in A, soft in B" in text


def test_extra_ops_are_counted(a, b, diff):
    def meddle(step, w, y):
        for _ in range(2 * (step == 3)):
            ops.neg(1)
        return y

    status, text = diff(a, train(b, meddle=meddle))
    assert status == 1 and "B: step 3, forward neg" in text
    assert "B reaches A's event after 2 more of its own." in text


def test_a_shorter_run_differs(a, b, diff):
    status, text = diff(train(b, steps=2), a)
    assert status == 1 and text.startswith("DIFFERENT: first at event 17")
    assert "A ends there, and B goes on with step 3, forward mul, at" in text


@pytest.mark.parametrize("field", sorted(set(Event._fields) - {"source", "received"}))
def test_every_field_but_the_source_is_compared(a, b, field):
    items = [event._replace(source="model.py:3", received=("c10d.send",)) for event in read(a)]
    assert divergence.compare(a, written(b, items)).verdict == "same"
    value = getattr(items[5], field)
    items[5] = items[5]._replace(**{field: value * 2 or "x"})
    assert divergence.compare(a, written(b, items)).first.number == 6


def test_a_file_cut_anywhere_is_never_the_same_even_as_itself(tmp_path, b):
    whole = train(tmp_path / "whole", steps=1)
    content = whole.read_bytes().rstrip()
    for length in [*range(0, len(content), 7), len(content) - 1]:
        b.write_bytes(content[:length])
        for other in whole, b:
            try:
                assert divergence.compare(b, other).verdict == "incomplete"
            except BadFile as error:
                assert content[:length].count(b"\n") < 2, error


def test_a_killed_run_keeps_its_events(a, b, diff, tmp_path):
    script = (
        "import os; from samebits.reference import ops; from samebits.verify import trace\n"
        "with trace('b'): ops.mul([1, 2], [1, 3]); os.kill(os.getpid(), 9)"
    )
    assert run([sys.executable, "-c", script], tmp_path).returncode == -9
    status, text = diff(a, b)
    assert status == 1 and text.startswith("INCOMPLETE") and "1 events, cut off" in text


def test_a_run_that_raised_is_not_the_same_as_another(b, diff):
    with pytest.raises(ZeroDivisionError):
        train(b, meddle=lambda step, w, y: 1 / (step - 2) and y)
    status, text = diff(b, b)
    assert status == 1 and "raised ZeroDivisionError" in text


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_a_late_task_write_nothing(b):
    with trace(b):
        ops.neg(1)
        late = contextvars.copy_context()
        if (child := os.fork()) == 0:
            ops.neg(2)
            os._exit(0)
        os.waitpid(child, 0)
    late.run(ops.neg, 3)
    assert len(read(b)) == 1


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", " \n\n").encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_files_as_editors_save_them_read_the_same(a, b, diff, resave, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK", 100)
    b.write_bytes(resave(a.read_text()))
    assert diff(a, b)[0] == 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: "\n\n", "is not a trace"),
        (lambda text: "[" * 100_000, "is not a trace"),
        (lambda text: text.partition("\n")[2], "is not a trace"),
        (lambda text: text.replace('"version":1', '"version":2'), "upgrade samebits"),
        (lambda text: text.replace('"version":1', '"version":"1"'), "no version"),
        (lambda text: text.replace("sum", "max", 1), "checksum"),
        (lambda text: text.replace('"step":2', '"step":"2"', 1), "damaged"),
        (lambda text: text + text, "damaged"),
        (lambda text: text + "x" * (17 << 20), "longer than 16 MiB"),
    ],
)
def test_a_bad_file_is_refused_even_beside_itself(a, b, diff, damage, message):
    b.write_text(damage(a.read_text()))
    for other in a, b:
        status, text = diff(other, b)
        assert status == 2 and message in text and str(b) in text


def test_what_is_no_trace_of_anything_is_refused(a, b, diff, tmp_path):
    np.save(tmp_path / "x.npy", floats(1))
    for one, other, message in [
        (a, tmp_path / "absent", "does not exist"),
        (a, tmp_path, "is a folder"),
        (tmp_path / "x.npy", a, "give two of one kind"),
        (written(b, []), b, "nothing was traced"),
    ]:
        status, text = diff(one, other)
        assert status == 2 and message in text


def test_a_shape_that_is_no_shape_is_refused(a, b, diff):
    *items, last = read(a)
    written(b, [*items, last._replace(outputs=(Value("float32", ([2],), "0"),))])
    status, text = diff(a, b)
    assert status == 2 and "event 24 has a bad shape" in text


def test_names_stay_text(a, b, diff):
    written(b, [Event(1, "forward", "\x1b[2J\nSAME", (), (), source="\ud800")])
    assert "forward \\x1b[2J\\nSAME, at \\ud800" in diff(a, b)[1]


def test_memory_does_not_grow_with_the_trace(a, b, tmp_path):
    items = read(a) * 1000
    written(b, items)
    other = written(tmp_path / "c", [*items[:-1], items[-1]._replace(inputs=items[0].inputs)])
    tracemalloc.start()
    try:
        first, peak = divergence.compare(b, other).first, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert first.number == len(items) and peak < 4 << 20 < b.stat().st_size


def test_diff_loads_neither_numba_nor_torch(a, tmp_path):
    np.save(tmp_path / "x.npy", floats(1))
    script = (
        "import sys; from samebits.verify.cli import main;"
        "assert main(['diff', 'a', 'a']) == main(['diff', 'x.npy', 'x.npy']) == 0;"
        "assert not {'numba', 'torch'} & sys.modules.keys()"
    )
    python(script, tmp_path)


def test_an_update_that_was_cut_off_is_not_compared(a, b):
    def both(path, extra):
        w, v = Tensor([1], requires_grad=True), Tensor([2], requires_grad=True)
        optimizer = optim.SGD({"w": w, "v": v}, lr=0.5)
        with trace(path):
            ops.neg(extra)
            for _ in range(3):
                ops.sum(w * v).backward()
                optimizer.step()

    both(a, 1)
    both(b, 2)
    b.write_text("".join(b.read_text().splitlines(keepends=True)[:-2]))
    training = weight_comparison.compare(divergence.compare(a, b))
    assert (training.finding, training.equal_count) == ("equal", 2)


def test_a_gap_that_forbids_sameness_is_in_the_verdict(a, b, diff):
    for gap, verdict in (f"the ops {events.SUMMED}", "SAME"), ("it was \x1b[2Jlost", "INCOMPLETE"):
        with TraceWriter(b, {}) as writer:
            writer.gaps.append(gap)
            for event in read(a):
                writer.write(event)
        assert diff(a, b)[1].startswith(verdict) and diff(b, a)[1].startswith(verdict)
    assert diff(a, b)[1].splitlines()[0].endswith("work of B was not seen: it was \\x1b[2Jlost")
    assert json.loads(diff(a, b, "--json")[1])["files"][1]["unseen"] == [gap]


def test_equal_weights_do_not_hide_the_work_of_child_processes(a, b, diff, tmp_path):
    for path, number in (b, 1), (tmp_path / "c", 2):
        with TraceWriter(path, {}) as writer:
            writer.gaps.append(f"the ops of child processes {events.SUMMED}")
            total = Value("ops", (1,), str(number))
            logged = Event(1, "other", "log", (), (total,))
            for event in logged, *read(a), Event(0, "processes", "sum", (), (total,), source="dir"):
                writer.write(event)
    text = diff(b, tmp_path / "c")[1]
    assert text.splitlines()[0].endswith("but the work of other threads or processes differs")
    assert "Compare their own traces, in dir and dir." in text


def in_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()


def in_a_fork(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("elsewhere", [in_a_thread, in_a_fork])
def test_ops_elsewhere_forbid_sameness_and_other_work_does_not(b, diff, elsewhere):
    for work, verdict in (lambda: ops.neg(2), "INCOMPLETE"), (os.getpid, "SAME"):
        with trace(b):
            ops.neg(1)
            elsewhere(work)
        assert diff(b, b)[1].startswith(verdict)
    assert hooks.listener() is None


def test_so_do_those_of_another_program_with_its_own_environment(b, diff):
    start = "from samebits.reference import ops"
    own = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for arguments, finding in [
        (["-c", f"{start}; ops.neg(2)"], "ran ops that are not traced"),
        (["-I", "-c", "import llvmlite.binding, time; time.sleep(0.3)"], "could not be followed"),
        (["-c", start], "SAME: 1 events"),
    ]:
        with trace(b):
            ops.neg(1)
            subprocess.run([sys.executable, *arguments], env=own, check=True)
        assert diff(b, b)[1].splitlines()[0].endswith(finding)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_so_does_a_pool_that_was_started_before(b, diff):
    ops.neg(1)
    with multiprocessing.get_context("fork").Pool(1) as pool, trace(b):
        ops.neg(1)
        pool.apply(negate)
    assert "was started before the block" in diff(b, b)[1].splitlines()[0]


def negate():
    ops.neg(2)


def test_a_thread_with_a_trace_of_its_own_spoils_neither(a, b, diff):
    with trace(b):
        ops.neg(1)
        in_a_thread(lambda: train(a))
    assert diff(b, b)[0] == diff(a, a)[0] == 0


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_extra_events_of_either_run_are_counted(tmp_path, count):
    text = "B other sum: x -> s\n" * count + "forward sin: {x|%s} -> y" % ("x" if count else "z")
    assert compared(tmp_path, text).first.extra == (0, count)
    assert compared(tmp_path, text, "BA").first.extra == (count, 0)


def test_an_input_that_no_op_made_is_followed_to_its_last_reader(tmp_path):
    first = compared(tmp_path, "other sum: p q -> s\nforward sin: {p|q} -> y'").first
    assert [(x.number, x.role, x.position) for x in first.origins[0]] == [
        *[(1, "input", 0), (1, "input", 1)]
    ]


def test_a_run_that_stopped_early_is_equal_as_far_as_it_got(tmp_path):
    comparison = compared(tmp_path, "other sum: x -> s\nother sin: s -> t\nB other cos: t -> u")
    comparison.readers[0].ending = reading.CUT_OFF
    assert next(diff_text.lines(comparison, None)).endswith("in the first 2 events")


@pytest.mark.parametrize(("code", "ending"), [(0, "finished"), (1, "raised SystemExit")])
def test_only_a_clean_exit_finishes_a_trace(tmp_path, code, ending):
    with pytest.raises(SystemExit), TraceWriter(path := tmp_path / "new" / "folder" / "a", {}):
        sys.exit(code)
    list((reader := reading.TraceReader(path)).lines())
    assert reader.ending == ending


@pytest.mark.parametrize("version", [0, "1", True])
def test_a_version_that_is_no_version_is_refused(b, version):
    b.write_text(json.dumps({"format": events.FORMAT, "version": version}) + "\n")
    with pytest.raises(BadFile, match="no version"):
        read(b)


@pytest.mark.parametrize("field", [{"step": "1"}, {"op": 1}])
def test_a_field_of_another_type_is_refused(field):
    with pytest.raises(ValueError, match="wrong type"):
        events.parse(Event(1, "forward", "sin", (), ())._replace(**field).line())


@pytest.mark.parametrize(
    ("state", "has_work_left", "may_compute"),
    [
        ("is_runnable has_numba", True, True),
        ("is_asleep has_numba", True, True),
        ("has_numba", False, True),
        ("has_numba is_helper", False, False),
        ("is_runnable", False, False),
    ],
)
def test_which_processes_may_run_ops_unseen(state, has_work_left, may_compute):
    facts = {key: key in state for key in ("is_runnable", "is_asleep", "has_numba", "is_helper")}
    process = SimpleNamespace(command=("python",), will_import=lambda _: False, **facts)
    assert untraced_work._has_work_left(process) == has_work_left
    assert untraced_work._may_compute(process) == may_compute
