import itertools
import operator
import pickle
import weakref

import numpy as np
import pytest
from values import bits, floats

from samebits.reference import Tensor, hooks, no_grad, ops, optim


def leaf(*values):
    return Tensor(floats(*values), requires_grad=True)


def test_arrays_give_arrays_and_tensors_give_tensors():
    assert type(ops.add(floats(1), 1)) is np.ndarray
    assert type(ops.sum(floats(1))) is np.ndarray
    for result in (floats(2) * leaf(3), 2 * leaf(3), np.float32(2) * leaf(3), floats(2) @ leaf(3)):
        assert type(result) is Tensor
        assert result.item() == 6


def test_python_numbers_are_rounded_once():
    assert bits(Tensor([0.1, 2**24 + 1])) == [0x3DCCCCCD, 0x4B800000]
    assert bits(ops.add(0, 2**60 + 2**36 + 1)) == 0x5D800001  # Through binary64, it would tie.
    assert bits(ops.add(0, 10**400)) == 0x7F800000


@pytest.mark.parametrize(
    "wide",
    [np.ones(2), np.float64(1), [np.float64(1)], [np.ones(2)]],
    ids=lambda x: type(x).__name__,
)
def test_binary64_is_never_narrowed(wide):
    for call in (Tensor, ops.exp, lambda x: leaf(1, 2) + x):
        with pytest.raises(TypeError, match=r"float64|ndarray"):
            call(wide)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.add([[1], [2, 3]], 1), "add: a has rows of unequal shapes"),
        (lambda: ops.exp(np.ma.array(floats(1))), "exp: x is a masked array"),
        (lambda: ops.exp(True), "exp: x .* bool"),
        (lambda: ops.sum(floats(1), dim=0), "sum: .*'dim'"),
        (lambda: ops.matmul(np.ones((2, 3), "f"), floats(1, 2)), r"matmul: .*\(2, 3\) and \(2,\)"),
        (lambda: Tensor(np.arange(2), requires_grad=True), "must be float32, got int64"),
        (lambda: leaf(1, 2).backward(), r"shape \(2,\) needs a gradient"),
        (lambda: leaf(1, 2).backward(floats(1)), r"has shape \(1,\), not \(2,\)"),
        (lambda: np.stack([leaf(1)]), "would drop this tensor from the tape"),
        (lambda: leaf(1) == 1, "would not compare values"),
        (lambda: ops.cast([2**60 + 1, 0.5], "float32"), "cast: x mixes floats with integers"),
        (lambda: Tensor(1).backward(), "requires_grad"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call()


def test_gradients_accumulate_and_are_the_leafs_own():
    a, b = leaf(1, 2), leaf(3, 4)
    (a + b).sum().backward()
    a.grad *= 5
    (a + b).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([6, 6], [2, 2])


def test_a_leaf_unpickled_onto_read_only_memory_can_be_stepped():
    original, buffers = leaf(1, 2), []
    original.grad = floats(1, 1)
    pickled = pickle.dumps(original, 5, buffer_callback=buffers.append)
    copy = pickle.loads(pickled, buffers=[bytes(buffer) for buffer in buffers])
    optim.SGD([copy], lr=1).step()
    assert copy.data.tolist() == [0, 1]


def test_each_gradient_has_memory_of_its_own():
    a, b, c, d = leaves = [
        Tensor(np.ones((2, 2), np.float32), requires_grad=True) for _ in range(4)
    ]
    seed = np.ones((4, 2), np.float32)
    for given in (seed, np.frombuffer(bytearray(seed), np.float32).reshape(4, 2)):
        for leaf in leaves:
            leaf.grad = None
        ops.concat([(a + b.T) * 2, c + d]).backward(given)
        arrays = [given, *(leaf.grad for leaf in leaves)]
        assert all(x.flags.carray for x in arrays)
        assert not any(np.shares_memory(x, y) for x, y in itertools.combinations(arrays, 2))
    (e := Tensor(seed, requires_grad=True)).reshape(8).backward(seed.reshape(8))
    assert not np.shares_memory(e.grad, seed)
    a.grad = b.grad = None
    ((a + b) * 2).backward(seed[:2])
    assert not np.shares_memory(a.grad, b.grad)


def test_a_tape_is_used_once_unless_retained():
    x = leaf(3)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()
    assert x.grad.tolist() == [12]


def test_no_grad_and_detach_cut_the_tape():
    x = leaf(3)
    with no_grad():
        assert not (x * x).requires_grad
    (x.detach() * x).backward()
    assert x.grad.tolist() == [3]


def test_changing_an_array_after_recording_changes_no_gradient():
    source, factor = floats(2), floats(5)
    x = Tensor(source, requires_grad=True)
    y = x * x * factor
    source[0] = factor[0] = 100
    x.data = floats(100)
    y.backward()
    assert x.grad.tolist() == [20]
    with pytest.raises(ValueError, match="read-only"):
        x.data[0] = 1


@pytest.mark.parametrize("seen_as", [lambda w: w, lambda w: w.T, Tensor.detach])
def test_a_step_between_forward_and_backward_is_an_error(seen_as):
    w, x = leaf(2), leaf(3)
    y = x * seen_as(w)
    w.grad = floats(1)
    optim.SGD([w], lr=1).step()
    with pytest.raises(RuntimeError, match="operand of mul was changed"):
        y.backward()
    assert x.grad is None


def test_a_deep_tape_that_is_never_used_is_freed():
    total = leaf(1)
    for _ in range(50_000):
        total = -total
    assert total.item() == 1
    del total


@pytest.mark.parametrize(("name", "wanted"), [("add", 8), ("sub", 4), ("mul", 12), ("truediv", 3)])
def test_augmented_assignment_changes_only_a_parameter_under_no_grad(name, wanted):
    augmented, p, plain = getattr(operator, f"i{name}"), leaf(6), Tensor([6])
    result, square = p * 1, p * p
    rebound = [augmented(x, 2) for x in (p, plain, result)]
    assert rebound[0].requires_grad
    with no_grad():
        rebound += [augmented(x, 2) for x in (plain, result, p.detach())]
    assert [x.item() for x in rebound] == [wanted] * 6
    assert [x.item() for x in (p, plain, result)] == [6] * 3
    with no_grad():
        assert augmented(p, 2) is p
        with pytest.raises(ValueError, match="cannot assign shape"):
            augmented(p, floats(1, 2))
    assert (p.item(), p.requires_grad) == (wanted, True)
    square.backward()
    assert p.grad.tolist() == [12]  # As it was recorded.


def retaining(tensor, split):
    """The same program for both frameworks. It returns every tensor whose grad is of interest."""
    x = tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True)
    hidden = x * x
    used, unused = split(hidden, [2, 2])
    plain = used * 3
    loss = (plain * used).sum() + hidden.sum()
    for each in (x, hidden, hidden, used, unused):
        each.retain_grad()
    loss.backward(retain_graph=True)
    loss.retain_grad()  # It gets only the later pass.
    loss.backward()
    return x, hidden, used, unused, plain, loss


@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_retain_grad_is_as_in_pytorch():
    torch = pytest.importorskip("torch")
    ours, theirs = (
        [(t.retains_grad, None if t.grad is None else t.grad.tolist()) for t in retaining(*each)]
        for each in ((Tensor, ops.split), (torch.tensor, torch.split))
    )
    assert ours == theirs and ours[1] == (True, [14, 50, 2, 2])
    with pytest.raises(RuntimeError, match=r"retain_grad: .* requires_grad"):
        Tensor(1).retain_grad()


def test_a_retained_gradient_has_its_own_memory():
    x, seed = Tensor([1, 2], requires_grad=True), np.ones(2, np.float32)
    middle = x.reshape(2)
    top = middle + 0
    middle.retain_grad()
    top.retain_grad()
    top.backward(seed)
    pairs = itertools.combinations([seed, x.grad, middle.grad, top.grad], 2)
    assert not any(np.shares_memory(a, b) for a, b in pairs)


def test_retain_grad_keeps_no_tensor_alive_and_changes_no_span():
    def spans(retain):
        seen, x = [], Tensor(2, requires_grad=True)
        with hooks.listening(lambda span: seen.append((span.phase, span.op))):
            kept, dropped = x * x, x + x
            for tensor in (kept, dropped) if retain else ():
                tensor.retain_grad()
            loss, alive = kept * dropped, weakref.ref(dropped)
            dropped = tensor = None
            assert alive() is None
            loss.backward(retain_graph=True)
            loss.backward()
        return seen, x.grad.item()

    assert spans(retain=True) == spans(retain=False)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "matmul"])
def test_an_operator_keeps_the_order_of_its_operands(name):
    a, b = np.array([[[1, 2], [4, 8]], [[2, 1], [1, 4]]], np.float32)
    function, spans = getattr(operator, name), []
    with hooks.listening(spans.append):
        assert bits(function(a.tolist(), Tensor(b))) == bits(function(a, b))
        assert bits(function(Tensor(a), b.tolist())) == bits(function(a, b))
    assert [[*map(bits, span.inputs)] for span in spans] == [[bits(a), bits(b)]] * 2


def test_a_gradient_that_is_part_of_an_array_gets_memory_of_its_own():
    a, b = (Tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    ops.sum(ops.exp(ops.concat([a, b]))).backward()
    assert all(x.grad.flags.owndata and x.grad.flags.writeable for x in (a, b))


def test_a_listener_gets_each_array_of_a_list():
    spans = []
    with hooks.listening(spans.append):
        ops.concat([floats(1), floats(2, 3)])
    assert [x.tolist() for x in spans[0].inputs] == [[1], [2, 3]]
