import copy
import ctypes
import gc
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from samebits.verify import cli, digest, exact, record
from samebits.verify.gates.pytorch import short_workloads
from samebits.verify.gates.pytorch.recording import malloc_filling
from samebits.verify.pytorch.recording import positions, values
from samebits.verify.pytorch.recording.gaps import RecordWarning
from samebits.verify.traces import divergence, fingerprints
from samebits.verify.traces.reading import TraceReader

pytestmark = pytest.mark.filterwarnings("error:record")


@pytest.fixture
def events(tmp_path):
    def of(work):
        with record(tmp_path / "trace"):
            work()
        reader = TraceReader(tmp_path / "trace")
        return [reader.event(line, 0) for line in reader.lines()]

    return of


@pytest.fixture
def compared(tmp_path):
    """`work(0)` against `work(1)`, with other litter in memory."""

    def of(work, before=lambda side: side):
        for side in (0, 1):
            torch.manual_seed(0)
            with malloc_filling(side + 1):
                argument = before(side)
                with record(tmp_path / str(side)):
                    work(argument)
        return divergence.compare(tmp_path / "0", tmp_path / "1")

    return of


def line_of(event):
    return int(event.source.rpartition(":")[2])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 3), nn.Tanh())

    def forward(self, x):
        y = self.body(x)
        return y.sin()


def train(steps=2, lr=0.1):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(2, 3)).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()


def test_steps_phases_modules_and_lines(events):
    found = events(train)
    phases = ("forward", "backward", "other", "step")
    wanted = [(0, "setup"), *((step, phase) for step in (1, 2) for phase in phases)]
    assert list(dict.fromkeys(event[:2] for event in found)) == wanted
    last = {event.op: event for event in found}
    start = Net.forward.__code__.co_firstlineno
    for op, name, line in [
        ("tanh", "Net.body.1", 1),
        ("tanh_backward", "Net.body.1", 1),
        ("sin", "Net", 2),
        ("cos", "Net", 2),
    ]:
        assert (last[op].name, line_of(last[op])) == (name, start + line)
    assert (found[-1].name, found[-1].settings) == ("Net.body.0.bias", "alpha=-0.1")


def test_a_rate_one_ulp_apart(compared):
    first = compared(lambda side: train(lr=0.1 + side * 2**-56)).first
    assert (first.cause, first.events[0].phase) == ("settings", "step")


def test_closures_checkpoints_and_a_step_that_raises(events):
    def work():
        model = Net()
        optimizer = torch.optim.SGD(model.parameters())
        x = torch.ones(3, requires_grad=True)
        optimizer.step(lambda: checkpoint(model, x, use_reentrant=False).exp().sum().backward())
        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        with torch.no_grad():
            x.neg()

    found = [(event.op, event.phase, event.name) for event in events(work)]
    assert {("exp", "forward", ""), ("tanh", "backward", "Net.body.1")} <= set(found)
    assert found[-2:] == [("add_.Tensor", "step", "Net.body.0.bias"), ("neg", "other", "")]


def test_a_forgotten_node_gets_no_other_line(events, monkeypatch):
    monkeypatch.setattr(positions, "NODES_KEPT", 4)

    def work():
        y = torch.ones(1, requires_grad=True).sin()
        for _ in range(9):
            y = y.neg()
        y.backward()

    (cos,) = [event for event in events(work) if event.op == "cos"]
    assert line_of(cos) == work.__code__.co_firstlineno + 4


@pytest.mark.parametrize("size", [5, 3 * values.LARGE + 5])
@pytest.mark.parametrize("way", ["data", "numpy", "pointer"])
def test_changes_behind_autograd(compared, way, size):
    def work(side):
        x = torch.ones(size)
        x.neg()
        if way == "data":
            x.data[2] += side
        elif way == "numpy":
            x.numpy()[2] += side
        else:
            ctypes.c_float.from_address(x.data_ptr() + 8).value += side
        x.neg()

    assert compared(work).first.cause == ("settings" if way == "data" else "inputs")


def test_a_selection_sees_only_what_it_selects(compared):
    def spoiled(row):
        return lambda side: torch.zeros(4, 2).index_fill_(0, torch.tensor(row), side)

    assert compared(lambda x: x[[1, 2]], spoiled(3)).verdict == "same"
    assert compared(lambda x: x[[1, 2]], spoiled(2)).first.cause == "inputs"


def test_out_and_statistics_are_outputs(events):
    x, out, mean, variance = torch.randn(4, 2), torch.empty(0), torch.zeros(2), torch.ones(2)

    def work():
        torch.add(x, 1, out=out)
        with torch.inference_mode():
            nn.functional.batch_norm(x, mean, variance, training=True)

    add, norm = events(work)
    assert [value.digest for value in add.outputs] == [digest(out)[:32]]
    assert [value.digest for value in norm.outputs[-2:]] == [
        digest(v)[:32] for v in (mean, variance)
    ]


OVERWRITES = {
    "fill": lambda x: x.fill_(1),
    "normal": lambda x: x.normal_(),
    "copy": lambda x: x.copy_(torch.ones(300)),
    "out": lambda x: torch.add(torch.ones(300), 1, out=x),
    "like": lambda x: (torch.ones_like(x), x.new_zeros(3)),
    "foreach": lambda x: torch._foreach_zero_([x]),
    "slice": lambda x: x.view(3, -1)[1, :7].zero_().exp(),
    "index": lambda x: x.index_put_([torch.tensor([2])], torch.ones(1))[[2]],
    "scatter": lambda x: x.scatter_(0, torch.tensor([2]), 1.0).gather(0, torch.tensor([2])),
    "beta": lambda x: torch.addmv(x, torch.ones(300, 2), torch.ones(2), beta=0),
    "resize": lambda x: x.zero_().resize_(900).clone(),
    "numpy": lambda _: torch.from_numpy(np.empty(900)).zero_(),
    "mask": lambda x: torch.empty_like(x).masked_fill_(torch.arange(300) < 9, 1).clone(),
    "deepcopy": lambda x: copy.deepcopy(x.zero_()),
}


@pytest.mark.parametrize("name", OVERWRITES)
def test_uninitialised_memory_is_no_difference(compared, name):
    assert compared(OVERWRITES[name], lambda _: torch.empty(300)).verdict == "same"


@pytest.mark.parametrize(
    "through", [lambda x: x, torch.Tensor.bfloat16, lambda x: copy.deepcopy(nn.Parameter(x))]
)
def test_reading_uninitialised_memory_is_warned_of(events, through):
    with pytest.warns(RecordWarning, match=r"exp, at .*test_recording.py:\d+, reads uninitialised"):
        events(lambda: through(torch.empty(3)).exp())
    events(lambda: nn.init.normal_(through(torch.empty(3))).exp())


def test_reading_a_partly_written_tensor_is_warned_of(events):
    def summed(rows, rest=None):
        x = torch.empty(3, 4)
        for row in range(rows):
            x[row] = 1
            x[: row + 1].exp()
        if rest:
            x.numpy()[rows:] = rest
        x.sum()

    events(lambda: (summed(3), summed(1, rest=0.1)))
    with pytest.warns(RecordWarning, match=r"sum, at .*, reads a partly written tensor"):
        events(lambda: summed(2))


def quantized(x, scale=0.5):
    return torch.quantize_per_tensor(x, scale, 0, torch.qint8)


KINDS = {
    "coo": torch.Tensor.to_sparse,
    "csr": torch.Tensor.to_sparse_csr,
    "bsc": lambda x: x.to_sparse_bsc((2, 2)),
    "complex": lambda x: (x * 1j).conj(),
    "negated": lambda x: (x * 1j).conj().imag,
    "bfloat16": torch.Tensor.bfloat16,
    "float8": lambda x: x.to(torch.float8_e4m3fn),
    "bool": lambda x: x > 1,
    "quantized": quantized,
    "scale": lambda x: quantized(torch.ones_like(x) * x[0, 0], float(x[0, 0])),
    "mkldnn": torch.Tensor.to_mkldnn,
    "nested": lambda x: torch.nested.nested_tensor([x, x[1:]]),
    "jagged": lambda x: torch.nested.nested_tensor([x, x[1:]], layout=torch.jagged),
    "expanded": lambda x: x[:1].expand(9, -1),
}


@pytest.mark.filterwarnings("ignore:.*(beta state|prototype|deprecated)")
@pytest.mark.parametrize("size", [4, 100])
@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_tensor(compared, kind, size):
    def make(side):
        x = torch.ones(size, size)
        x[0, 0] += side
        return KINDS[kind](x)

    assert compared(torch.clone, lambda _: make(0)).verdict == "same"
    first = compared(torch.clone, make).first
    assert (first.number, first.cause) == (1, "inputs")


def test_meta_tensors_scalars_and_errors(events):
    def work():
        torch.empty(2, device="meta").exp()
        torch.equal(x, x), x.item()
        with pytest.raises(RuntimeError):
            x.mm(x)

    x = torch.tensor(1j)
    meta, equal, item, failed = events(work)
    assert meta.outputs == (("float32", (2,), "unread"),)
    assert (equal.outputs[0].dtype, item.outputs[0].dtype) == ("bool", "complex")
    assert failed.verdict == "raised RuntimeError"


def test_an_unseeded_generator_is_named(compared, tmp_path, capsys):
    compared(lambda side: torch.rand(2, generator=torch.Generator().manual_seed(side)))
    assert cli.main(["diff", str(tmp_path / "0"), str(tmp_path / "1")]) == 1
    assert "generator's state differed" in capsys.readouterr().out


def test_the_fingerprint_is_nh():
    words = np.random.default_rng(0).integers(0, 2**32, 2048, np.uint32)
    sums = next(fingerprints.shrunk(words)).tolist()
    keys = fingerprints.KEYS.reshape(2, -1)
    assert (keys[0] != keys[1]).all()
    keyed = [(block + key).tolist() for block in words.reshape(2, -1) for key in keys]
    assert sums == [sum(w[i] * w[i + 512] for i in range(512)) % 2**64 for w in keyed]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_fingerprints_go_by_value(dtype, monkeypatch):
    monkeypatch.setattr(values, "_PIECE", 5000)
    x = torch.zeros(2, 90, 70, dtype=dtype)
    flat, seen = x.view(-1), {values.value_of(x).digest}
    for place in (0, 511, 512, 1024, 4969, 4970, 6299, len(flat) - 1):
        for number in (-0.0, torch.inf, torch.nan):
            flat[place] = number
            seen.add(values.value_of(x).digest)
        value = values.value_of(x)
        flat[place] = -flat[place]
        assert values.value_of(x.mT.contiguous().mT) == value
        flat[place] = 0
    assert len(seen) == 1 + 8 * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.float16])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1].T,
        lambda x: x.permute(2, 0, 1),
        lambda x: x[:, 3:, 1:].mT,
        lambda x: x[:, ::2],
        lambda x: x[0, :, :1].expand(-1, 99),
        lambda x: x[0, :1].expand(99, -1).T,
    ],
)
def test_strides_change_no_fingerprint(view, dtype):
    x = view((torch.randn(3, 91, 70) * 1000).to(dtype))
    assert x.numel() > values.LARGE and not x.is_contiguous()
    assert values.value_of(x) == values.value_of(x.contiguous())


def test_a_freed_storage_is_not_read():
    x = torch.ones(100, 100)
    views = x, x.T, x[:9, :9]
    x.untyped_storage().resize_(0)
    for view in views:
        assert values.value_of(view) != values.value_of(torch.zeros(view.shape))


def test_memory_does_not_grow(tmp_path):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())

    def held_after(steps):
        for _ in range(steps):
            Net()(torch.ones(3))  # Modules that die, and nodes that never run backward.
            model(torch.ones(3)).sum().backward()
            optimizer.step()
        gc.collect()
        sys._clear_type_cache()  # It keeps up to 4,096 names alive.
        return tracemalloc.get_traced_memory()[0]

    with record(tmp_path / "trace"):
        held_after(1)
        tracemalloc.start()
        try:
            early, middle, late = held_after(5), held_after(25), held_after(25)
        finally:
            tracemalloc.stop()
    # Each stretch has over 1,000 events. A leak shows in both. A table from before the tracing
    # counts as new once, when Python happens to resize it.
    assert min(middle - early, late - middle) < 8_000


def test_a_run_that_raises_is_not_the_same(tmp_path):
    with record(tmp_path / "whole"):
        torch.ones(1)
    with pytest.raises(KeyError), record(tmp_path / "raised"):
        {}[torch.ones(1)]
    assert divergence.compare(tmp_path / "whole", tmp_path / "raised").verdict == "incomplete"
    assert not nn.modules.module._global_forward_hooks


def test_threads_are_summed_in_any_order(compared):
    def in_threads(numbers, daemon=False):
        for number in numbers:
            thread = threading.Thread(target=torch.ones, args=[number], name="T", daemon=daemon)
            thread.start()
            thread.join()
        torch.ones(1)

    with pytest.warns(RecordWarning, match="thread 'T' are recorded only as one sum"):
        assert compared(lambda side: in_threads([1 + side, 2 - side])).verdict == "same"
        assert compared(lambda side: in_threads([1, 2 + side])).first.events[0].phase == "threads"
        daemons = compared(lambda side: in_threads([1 + side], daemon=True))
        assert daemons.first.events[0].phase == "threads"


def test_dataloader_workers(compared, tmp_path, capsys):
    def work(_):
        for (batch,) in DataLoader(TensorDataset(torch.arange(12.0)), 2, True, num_workers=2):
            batch.sum()

    with pytest.warns(RecordWarning, match="DataLoader workers"):
        assert compared(work).verdict == "same"
    assert cli.main(["diff", str(tmp_path / "0"), str(tmp_path / "1")]) == 0
    assert "Note: the ops of DataLoader workers" in capsys.readouterr().out


def test_torch_compile_is_warned_of(events):
    compiled = torch.compile(lambda x: x.sin(), backend="eager", fullgraph=True)
    with pytest.warns(RecordWarning, match="torch.compile"):
        assert events(lambda: compiled(torch.ones(1)))[-1].op == "sin"


@pytest.mark.parametrize(
    ("name", "work"),
    [
        ("prod", lambda: torch.ones(3, requires_grad=True).prod().backward()),
        ("svdvals", lambda: torch.linalg.svdvals(torch.eye(2))),
        ("eigvalsh", lambda: torch.linalg.eigvalsh(torch.eye(2))),
    ],
)
def test_formulas_that_round_otherwise_are_warned_of(events, name, work):
    with pytest.warns(RecordWarning, match=name):
        events(work)


def test_kernels_still_heed_lazy_conjugation(tmp_path):
    x = torch.randn(3, 4, dtype=torch.complex64)
    with record(tmp_path / "trace"):
        recorded = torch.linalg.pinv(x)
    assert digest(recorded) == digest(torch.linalg.pinv(x))


def test_under_exact_in_either_order(tmp_path):
    with exact():
        wanted = digest(short_workloads.train("mlp", "foreach AdamW"))
    with exact(), record(tmp_path / "a"):
        assert digest(short_workloads.train("mlp", "foreach AdamW")) == wanted
    with malloc_filling(1), record(tmp_path / "b"), exact():
        assert digest(short_workloads.train("mlp", "foreach AdamW")) == wanted
    assert divergence.compare(tmp_path / "a", tmp_path / "b").verdict == "same"


@pytest.mark.parametrize("whole", [False, True])
def test_saved_weights_that_no_op_reads_are_compared(whole, tmp_path):
    for name, value in (("a", 1), ("again", 1), ("b", 2)):
        with record(tmp_path / name):
            model = nn.Linear(2, 2, bias=False, device="meta").to_empty(device="cpu")
            model.weight.data = torch.from_numpy(np.full((2, 2), value, np.float32))
            torch.save(model if whole else model.state_dict(), tmp_path / "weights")
    statuses = [cli.main(["diff", str(tmp_path / "a"), str(tmp_path / n)]) for n in ("again", "b")]
    assert statuses == [0, 1]
    assert torch.load(tmp_path / "weights", weights_only=not whole) is not None
