import copy
import importlib.util
import pickle
import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from faults.exact import without_repeats
from torch import nn
from torch.nn import functional as F
from torch.special import bessel_j0

from samebits.reference import Tensor, ops
from samebits.reference.engines.fast.engine import FastEngine
from samebits.verify import NotExactError, digest, exact, record
from samebits.verify.common import extras
from samebits.verify.gates.exact import overloads
from samebits.verify.pytorch.bridge import arrays, passing
from samebits.verify.pytorch.bridge.mapping import MAPPINGS, OVERRIDES
from samebits.verify.pytorch.dispatch.schemas import base_name
from samebits.verify.specs import calling

TOOLS = Path(__file__).parents[3] / "tools"


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


def tool(name):
    spec = importlib.util.spec_from_file_location(name, TOOLS / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def attend(q):
    return F.scaled_dot_product_attention(q, q, q, is_causal=True)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (lambda x: x.sum((0, 2)), lambda x: ops.sum(x, (0, 2))),
        (lambda x: x.softmax(1), lambda x: ops.softmax(x, 1)),
        (F.gelu, ops.gelu),
        (F.silu, ops.silu),
        (lambda x: F.max_pool2d(x, 3, 2, 1), lambda x: ops.max_pool2d(x, 3, 2, 1)),
        (lambda x: F.avg_pool2d(x, 3, 2, 1), lambda x: ops.avg_pool2d(x, 3, 2, 1)),
        (
            lambda x: F.conv2d(x, normal(4, 2, 3, 3), groups=2),
            lambda x: ops.conv2d(x, normal(4, 2, 3, 3).numpy(), groups=2),
        ),
        (
            lambda x: F.linear(x, normal(5, 9), normal(5)),
            lambda x: ops.linear(x, normal(5, 9).numpy(), normal(5).numpy()),
        ),
    ],
)
def test_results_and_gradients_have_the_references_bits(theirs, ours):
    x, twin = normal(3, 4, 7, 9).requires_grad_(), Tensor(normal(3, 4, 7, 9).numpy(), True)
    with exact():
        y = theirs(x)
        y.backward(g := normal(*y.shape, seed=1))
    (wanted := ours(twin)).backward(g.numpy())
    assert digest([y, x.grad]) == digest([wanted, twin.grad])


def test_attention_and_the_norms_have_the_references_bits():
    x = normal(3, 4, 7, 9)
    with exact():
        got = attend(x), F.layer_norm(x, (9,)), F.batch_norm(x, None, None, training=True)
    x = x.numpy()
    assert digest(got) == digest(
        [ops.attention(x, x, x, causal=True), ops.layer_norm(x), ops.batch_norm(x)]
    )


def test_layer_norms_gradient_holds_at_a_large_offset():
    x = (normal(4, 64) + 1e5).requires_grad_()
    wide = x.detach().double().requires_grad_()
    with exact():
        F.layer_norm(x, (64,)).backward(normal(4, 64, seed=1))
    F.layer_norm(wide, (64,)).backward(normal(4, 64, seed=1).double())
    assert (x.grad - wide.grad).abs().max() < 2e-6


def test_a_refusal_names_the_op_and_the_users_line():
    with exact(), pytest.raises(NotExactError) as caught:
        bessel_j0(torch.ones(2))
    line = caught.traceback[0].lineno + 1
    assert (
        f"aten.special_bessel_j0.default at {__file__}:{line}: the bridge does not map it"
        in str(caught.value)
    )


def test_another_device_is_refused():
    with exact(), pytest.raises(NotExactError, match="it runs on cuda"):
        torch.ops.aten.rand([2], device=torch.device("cuda"))


def test_what_was_let_through_is_listed_even_after_an_error():
    listing = r"aten.special_bessel_j0.default, 2 calls, first at .*test_exact.py:\d+"
    with (
        pytest.warns(UserWarning, match=listing),
        pytest.raises(KeyError),
        exact(allow_inexact=True),
    ):
        assert bessel_j0(bessel_j0(torch.zeros(1)) - 1) == 1
        raise KeyError


@pytest.mark.parametrize("name", ["renorm", "aten.renorm.default", "aten::renorm_"])
def test_allowing_one_op_leaves_the_others_refused(name):
    x, z = torch.ones(2), torch.ones(2, 1, dtype=torch.complex64)
    with pytest.warns(UserWarning, match="renorm_"), exact(allow_inexact=[name]):
        assert (z.renorm(2, 0, 5).renorm_(2, 0, 0.5).real < 0.6).all()
        with ThreadPoolExecutor(1) as pool:
            assert isinstance(pool.submit(x.mode).exception(), NotExactError)
        advice = r"allow_inexact=\['mode'\] or --allow-op mode"
        with pytest.raises(NotExactError, match=advice):
            x.mode()


def test_a_composite_op_may_be_allowed_by_its_own_name():
    with pytest.warns(UserWarning, match="a part of"), exact(allow_inexact="_foreach_copy"):
        narrow = torch.empty(2, dtype=torch.complex32)
        torch._foreach_copy_([narrow], [torch.ones(2)])
        with pytest.raises(NotExactError):
            narrow.copy_(torch.ones(2))


def test_an_allowance_names_its_ops_by_strings():
    with pytest.raises(TypeError, match="takes names of ops"), exact(allow_inexact=[bessel_j0]):
        pass
    with exact(allow_inexact=[]), pytest.raises(NotExactError):
        bessel_j0(torch.ones(2))


def test_a_forked_worker_warns_of_what_it_lets_through():
    def warnings_of_an_inexact_op(_):
        with warnings.catch_warnings(record=True, action="always") as heard:
            bessel_j0(torch.ones(1))
        return "".join(str(warning.message) for warning in heard)

    options = {"collate_fn": warnings_of_an_inexact_op, "multiprocessing_context": "fork"}
    with exact(allow_inexact=True):
        (text,) = torch.utils.data.DataLoader([0], num_workers=1, **options)
    assert "let aten.special_bessel_j0.default through in a forked process" in text


def test_nothing_is_copied_on_the_way_in_or_out():
    x = normal(50, 40).T
    assert arrays.values(x).ctypes.data == x.data_ptr()
    with exact():
        y, before = x.exp(), x.data_ptr()
        x.mul_(2)
    assert x.data_ptr() == before and y.stride() == x.stride()
    assert not y.untyped_storage().resizable()  # It is the reference's own array.


def test_results_can_be_resized_saved_and_shared():
    with exact():
        y = torch.ones(3).exp()
        wanted = y.clone()
        assert torch.equal(y.resize_(4, 5).flatten()[:3], wanted)
        assert torch.exp(torch.ones(9), out=wanted.exp().resize_(0)).shape == (9,)
        z = torch.ones(2).exp().share_memory_()
    assert torch.equal(pickle.loads(pickle.dumps(z)), copy.deepcopy(z))


def test_a_result_never_shares_memory_with_an_operand():
    x = normal(4)
    with exact():
        results = x**1, torch.native_dropout(x, 0.5, False)[0], x.to(torch.float32, copy=True)
    assert x.data_ptr() not in [y.data_ptr() for y in results]


def test_operands_that_overlap_the_target_are_read_first():
    x = torch.arange(1.0, 2001)
    with exact():
        x.mul_(x)
        x.div_(x[1])
    assert torch.equal(x, torch.arange(1.0, 2001) ** 2 / 4)


@pytest.mark.parametrize("change", [torch.Tensor.exp_, lambda y: torch._foreach_mul_([y], 2)])
def test_autograd_still_sees_changes_in_place(change):
    with exact(), pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y = torch.ones(2, requires_grad=True).exp()
        with torch.no_grad():
            change(y)
        y.sum().backward()


@pytest.mark.parametrize(
    "call",
    [
        lambda i: F.nll_loss(normal(1, 3), i),
        lambda i: torch.zeros(3).index_add(0, i, torch.ones(1)),
        lambda i: torch.zeros(3).scatter_add(0, i, torch.ones(1)),
        lambda i: torch.zeros(3).index_put((i,), torch.ones(1), True),
        lambda i: F.embedding_bag(i, normal(3, 2), torch.tensor([0])),
        lambda i: F.multi_margin_loss(normal(1, 3), i),
        lambda i: torch.ops.aten.embedding_dense_backward(normal(1, 2), i, 3, -1, False),
    ],
)
def test_an_index_out_of_range_raises_on_a_later_call_too(call):
    with exact():
        call(torch.tensor([1]))
        with pytest.raises((IndexError, RuntimeError), match=r"out of bounds|range"):
            call(torch.tensor([7]))


def test_wrong_shapes_raise_pytorchs_own_error():
    with pytest.raises(RuntimeError) as stock:
        normal(2, 3) @ normal(2, 3)
    with exact(), pytest.raises(RuntimeError, match=re.escape(str(stock.value))):
        normal(2, 3) @ normal(2, 3)


def test_draws_hang_on_the_state_alone():
    def draws():
        return torch.randn(3, 17, 1), torch.empty(17, 3).T.normal_(), torch.randperm(23)

    with exact():
        torch.manual_seed(5)
        state, first = torch.get_rng_state(), draws()  # Only these first calls get a dry run.
        torch.set_rng_state(state)
        assert digest(draws()) == digest(first)
        own = torch.Generator().manual_seed(5)
        assert torch.equal(torch.randn(3, 17, generator=own), first[0][..., 0])


def layers():
    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(block, 2), nn.RMSNorm(8), nn.GRU(8, 4)).eval()


def test_no_grad_inference_mode_and_recording_change_no_bit(tmp_path):
    with exact():
        model, x = layers(), normal(2, 5, 8)
        wanted = digest(model(x))
        for context in (torch.no_grad(), torch.inference_mode(), record(tmp_path / "a")):
            with context:
                assert digest(model(x)) == wanted
    with record(tmp_path / "b"), exact():
        assert digest(model(x)) == wanted


def test_checkpointed_activations_give_the_same_gradients():
    def gradient(call):
        torch.manual_seed(0)
        model, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.LayerNorm(8)), normal(4, 8)
        call(model, x).backward(normal(4, 8, seed=1))
        return digest(model[0].weight.grad)

    from torch.utils.checkpoint import checkpoint

    with exact():
        again = gradient(lambda model, x: checkpoint(model, x, use_reentrant=False))
        assert again == gradient(lambda model, x: model(x))


@pytest.mark.parametrize("mode", list(calling.FLOAT_MODES))
def test_the_threads_float_mode_changes_no_bit(mode):
    x, tiny = normal(64), torch.tensor([1e-42])

    def results():
        return x / 3, torch.full((1,), 0.1), tiny * 1, tiny > 0, torch.linspace(0, 1, 9), x.half()

    with exact():
        wanted = digest(results())
        with calling.float_mode(mode):
            got = results()
    assert digest(got) == wanted


def test_autocast_and_fused_steps_in_bfloat16():
    with exact(), torch.autocast("cpu"):
        y = normal(5, 300) @ normal(300, 4)
    wide = ops.matmul(*(x.bfloat16().float().numpy() for x in (normal(5, 300), normal(300, 4))))
    assert digest(y) == digest(ops.cast(wide, "bfloat16"))
    weights = [normal(40).bfloat16().to(dtype) for dtype in (torch.bfloat16, torch.float32)]
    with exact():
        for weight in weights:
            weight.grad = normal(40, seed=1).bfloat16().to(weight.dtype)
            torch.optim.SGD([weight], 0.3, weight_decay=0.1, fused=True).step()
    assert torch.equal(weights[0], weights[1].bfloat16())


def test_the_listed_differences_from_pytorch():
    odd, zeros = torch.tensor([torch.nan, 1e30, -1e30]), torch.tensor([-0.0, 0.0])
    with exact():
        assert odd.to(torch.int8).tolist() == [127, 127, -128]
        assert (odd * 0).view(torch.int32)[0] == 0x7FC0_0000
        assert zeros.argmax() == 1 and not zeros.relu().signbit().any()
        assert zeros.double().min().signbit() and not zeros.double().max().signbit()
        assert torch.tensor(-torch.inf) ** 0.5 == torch.inf
        assert torch.zeros(5000).topk(3).indices.tolist() == [0, 1, 2]
        assert torch.zeros(5000).sort().indices.tolist() == list(range(5000))
        assert F.max_pool1d(odd[[1, 0, 0]][None], 3, return_indices=True)[1] == 1
        places, values = torch.zeros(100_000, dtype=torch.int64), torch.arange(100_000.0)
        assert torch.zeros(1).index_put((places,), values) == 99_999
        assert odd[1:].norm().isfinite()


def test_the_switches_are_restored_by_the_last_block():
    def switches():
        backends = torch.backends
        return backends.mkldnn.enabled, backends.mha.get_fastpath_enabled()

    usual = switches()
    with pytest.raises(KeyError), exact():
        with exact():
            assert switches() == (False, False)
        assert switches() == (False, False)
        raise KeyError
    assert switches() == usual == (True, True)


def test_an_older_thread_is_named_once_it_runs_an_op():
    go = threading.Event()
    thread = threading.Thread(target=lambda: (go.wait(), torch.ones(1)), name="loader")
    thread.start()
    try:
        with warnings.catch_warnings(action="error"), exact():
            pass
        with pytest.warns(UserWarning, match="the thread 'loader' was started before"), exact():
            go.set(), thread.join()
    finally:
        go.set()


def test_ordinary_use_warns_of_nothing():
    with warnings.catch_warnings(record=True, action="always") as heard:
        with exact():
            torch.ones(1, requires_grad=True).exp().backward()
        torch.ones(1, requires_grad=True).exp().backward()
    assert not [str(w.message) for w in heard if "started before" not in str(w.message)]


def test_a_subclass_is_covered_through_its_parts():
    from torch.testing._internal.two_tensor import TwoTensor

    x = normal(100)
    with exact():
        assert torch.equal(TwoTensor(x, x.clone()).clone().sum().a, x.sum())
        with pytest.raises(NotExactError):
            bessel_j0(TwoTensor(x, x.clone()))


def test_the_meta_device_is_left_alone():
    with exact(), torch.device("meta"):
        assert bessel_j0(nn.Linear(3, 2)(torch.randn(5, 3))).shape == (5, 2)


def test_every_listed_name_is_an_op():
    known = set()
    for op in overloads.every_overload():
        base = base_name(op)
        known |= {op.__name__, f"{base}.{op._overloadname}", base}
    listed = {*MAPPINGS, *OVERRIDES, *passing.ON_REALS, *passing.ON_INTEGERS, *passing.ALWAYS}
    assert not {name for name in listed - known if not name.endswith("_copy")}


def test_the_list_of_ops_is_current():
    listing = tool("list_exact_ops")
    assert listing.PAGE.read_text() == listing.page(), "run tools/list_exact_ops.py"


def test_the_opinfo_check_tells_right_from_wrong(monkeypatch):
    judge, x = tool("check_opinfo")._judge, normal(9)

    def verdict(function):
        return judge("", lambda dtype: function(x.to(dtype)), torch.float32)[0]

    assert (verdict(torch.tanh), verdict(bessel_j0)) == ("agree", "refused")
    without_repeats(monkeypatch)
    monkeypatch.setattr(FastEngine, "tanh", FastEngine.erf)
    assert verdict(torch.tanh) == "wrong"


def test_a_golden_of_another_series_is_not_run():
    assert extras.missing(["torch==2.13"]) is None
    assert "needs torch 2.1, with which its golden was recorded" in extras.missing(["torch==2.1"])


@pytest.mark.parametrize("other", [(0, 5, 2), (3, 0, 2), (0, 2)])
def test_the_gradient_of_no_distances_is_zero(other):
    x = normal(4, 2).requires_grad_()
    with exact():
        torch.cdist(x, torch.ones(other), p=3).sum().backward()
    assert torch.equal(x.grad, torch.zeros(4, 2))


def test_ctc_loss_takes_other_lengths_at_the_same_shapes():
    x, words = normal(10, 2, 5).log_softmax(2), torch.tensor([[1, 2, 3, 4]] * 2)
    for lengths in ([4, 1], [2, 2]):
        arguments = x, words, torch.tensor([10, 10]), torch.tensor(lengths)
        with exact():
            loss = F.ctc_loss(*arguments)
        torch.testing.assert_close(loss, F.ctc_loss(*arguments))


def test_an_overlapping_source_is_read_before_it_is_overwritten():
    x = torch.arange(80.0).view(2, -1)
    wanted = x[:, :-1].clone()
    with exact():
        x[:, 1:] = x[:, :-1]
    assert torch.equal(x[:, 1:], wanted)


def test_moves_between_dtypes_round_by_the_contract():
    with exact():
        pixels = torch.zeros(1, 2, dtype=torch.uint8).select_scatter(
            torch.tensor([-1.0, 300]), 0, 0
        )
        assert pixels.tolist() == [[0, 255]]
        assert torch.cat([torch.ones(3)] * 2, out=(torch.ones(2) * 2).resize_(0)).shape == (6,)
        with pytest.raises(NotExactError, match="another dtype"):
            torch.copysign(normal(2), normal(2), out=torch.empty(2, dtype=torch.bfloat16))


def test_multinomial_takes_any_scale_and_never_a_zero():
    with exact():
        assert sorted(torch.tensor([0, 1e-42, 1]).multinomial(2).tolist()) == [1, 2]
        for size in (1e-60, 1e60):
            assert torch.tensor([0, size], dtype=torch.float64).multinomial(1) == 1


def test_a_worker_that_was_already_running_is_named():
    loader = torch.utils.data.DataLoader([0], num_workers=1, persistent_workers=True)
    list(loader)
    with pytest.warns(UserWarning, match=r"the process .* was started before"), exact():
        pass
    loader._iterator._shutdown_workers()
