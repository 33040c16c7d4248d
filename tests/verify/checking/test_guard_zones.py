"""Which of a kernel's tensors get guard zones, and what the new ones hold."""

import ctypes

import pytest
import torch

from samebits.verify.checking import allocations, checker
from samebits.verify.kernels.faults import Fault


def write_past(tensor, offset):
    ctypes.memset(tensor.data_ptr() + offset, 0, 1)


@pytest.mark.parametrize(
    ("offset", "side"), [(-16384, "before"), (-1, "before"), (4, "past"), (4 + 16383, "past")]
)
def test_each_zone_is_16_kib(offset, side):
    with pytest.raises(Fault, match=f"wrote 1 bytes {side}"), allocations.guarded():
        write_past(torch.empty(1), offset)


def test_the_first_64_tensors_are_guarded():
    with allocations._Guarding() as mode:
        for _ in range(70):
            torch.zeros(1)
    assert len(mode.buffers) == 64


def test_new_memory_is_nan_or_true_and_filled_memory_keeps_its_values():
    with allocations.guarded():
        floats, bools, ones = torch.empty(3), torch.empty(3, dtype=torch.bool), torch.ones(3)
    assert floats.isnan().all() and bools.view(torch.uint8).tolist() == ones.tolist() == [1, 1, 1]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_only_new_dense_tensors_with_memory_are_moved():
    given, sparse = torch.ones(3), torch.ones(3).to_sparse()
    quantized = torch.quantize_per_tensor(given, 1, 0, torch.qint8)
    nested = torch.nested.nested_tensor([given, given[1:]])
    with allocations._Guarding() as mode:
        torch.zeros(3, out=given), torch.empty(0), torch.empty(3, device="meta")
        sparse.clone(), quantized.clone(), nested.clone()
    assert not mode.buffers


@pytest.mark.parametrize("name", ["timeout", "time_budget"])
def test_seconds_are_positive_and_under_a_million(name):
    for seconds in (1e-9, 999_999):
        checker.check_seconds({name: seconds})
    for seconds in (0, 1e6):
        with pytest.raises(ValueError, match=name):
            checker.check_seconds({name: seconds})


def test_by_default_no_trial_is_left_out():
    wanted = dict.fromkeys(("contiguous", "finite", "broadcast", "thorough", "strict"), False)
    assert checker.DEFAULTS.items() >= (wanted | {"seed": 0, "timeout": 120}).items()
