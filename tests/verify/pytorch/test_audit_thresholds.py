"""How an audit judges one tile and adds up its findings, on both sides of each threshold."""

import inspect
import math

import numpy as np
import pytest
import torch

from samebits.verify import audit
from samebits.verify.kernels.bounded import Bounded
from samebits.verify.pytorch.auditing import judging, tiles
from samebits.verify.pytorch.auditing.calls import AtenCall
from samebits.verify.pytorch.auditing.judging import CallCheck, WorstElement
from samebits.verify.pytorch.auditing.nonfinite import NonFiniteTracker
from samebits.verify.pytorch.auditing.report import AuditFinding, Report
from samebits.verify.pytorch.auditing.rules.table import Rule
from samebits.verify.pytorch.auditing.sites import CallSite
from samebits.verify.pytorch.monitoring.children import Child


def judged(*parts, dtype=torch.float32):
    """Each part is a tile of one element: what was got, what is expected, and its bound."""
    outcome = CallCheck()
    for got, expected, bound in parts:
        output = tiles.Output("result", torch.tensor([got], dtype=dtype), (1,))
        wanted = Bounded(np.float64([expected]), np.float64([bound]))
        judging._compare_tile(output.expect(wanted), False, outcome)
    return outcome


def test_the_worst_element_is_the_first_that_is_farthest_beyond_its_bound():
    found = judged((1, 1, 2**-10), (1.5, 1, 2**-10), (2.5, 2, 2**-10), (1.25, 1, 2**-10))
    assert (found.checked, found.wrong, found.loose) == (4, 3, 0)
    assert (found.worst.got, found.worst.ulps) == (1.5, 2**22)
    assert (
        judged((1, 1, 0)).worst.ulps == 0 and judged((7, 4, 0), dtype=torch.int32).worst.ulps == 3
    )


@pytest.mark.parametrize(
    ("dtype", "floor"), [(torch.float32, 1024 * 2**-126), (torch.float16, 4 * 2**-24)]
)
def test_a_bound_near_zero_is_tight_enough_to_count(dtype, floor):
    assert [judged((0, 0, floor * x), dtype=dtype).checked for x in (0.4, 1.0005)] == [1, 0]


def check(share=None, **counts):
    worst = None if share is None else WorstElement(share, 1, "result", (0,), 1, 1, 1)
    return CallCheck(**{"checked": 10} | counts, worst=worst)


def test_the_positions_of_a_foreach_op_are_added_up():
    total, parts = CallCheck(), [check(0.5), check(3, wrong=2, cause="why"), check(3, wrong=1)]
    parts += [check(), check(fault="no result"), check(9)]
    assert [total.merge(part) for part in parts] == [True, True, False, False, True, False]
    assert (total.checked, total.wrong, total.cause, total.fault) == (60, 3, "why", "no result")


def reported(*calls):
    report = Report(NonFiniteTracker(), False)
    for number, (op, line, outcome) in enumerate(calls):
        finding = AuditFinding(CallSite(number, op, line), "inputs", outcome)
        report.add(op, outcome, lambda finding=finding: finding)
    return report


def test_the_first_failure_of_each_op_and_line_is_kept_up_to_ten():
    places = [("exp", "a"), ("exp", "a"), ("log", "a"), *[("exp", str(n)) for n in range(20)]]
    report = reported(*[(*place, check(2, wrong=1)) for place in places])
    assert [finding.site.number for finding in report.failures] == [0, *range(2, 11)]
    assert report.result.measures[0].value == 23
    assert str(report.failures[0]).splitlines()[1].endswith("; 1 of 10 are wrong")


def test_each_ops_worst_call_is_listed_with_the_worst_first():
    shares = [("exp", 0.1), ("exp", 0.3), ("exp", 0.3), ("exp", 0.2), ("log", 0.5), ("sin", 0.2)]
    report = reported(
        *[(op, "line", check(share, loose=len(op) + (op == "log"))) for op, share in shares]
    )
    assert [finding.site.number for finding in report.worst] == [4, 1, 5] and report.passed
    loose = report.result.facts["Elements whose bounds are too loose to tell"]
    assert [line[-3:] for line in loose.splitlines()] == ["exp", "log", "sin"]


def test_the_largest_error_may_reach_its_bound():
    assert [reported(("exp", "line", check(x))).passed for x in (1, 1.01)] == [True, False]
    assert reported(("exp", "line", check())).result.measures[1].value == 0


def test_a_childs_counts_are_added_to_its_parents():
    parent, child = (reported(("exp", "line", check(2, wrong=1, loose=3))) for _ in range(2))
    child.note_loader()
    parent.add_child(Child("the child", child.state()))
    totals = parent.state()
    keys = "calls", "elements", "loose", "failed", "has_loader_workers"
    assert [totals[key] for key in keys] == [2, 20, 6, 2, True]


def test_a_tile_holds_65536_elements_and_a_sum_at_most_two_million():
    def sizes(shape, **options):
        return [np.broadcast_to(0, shape)[tile].shape for tile in tiles.tiles(shape, **options)]

    assert sizes((300, 256)) == sizes((300, 256), whole=[1]) == [(256, 256), (44, 256)]
    assert sizes((100, 256), whole=[-1], cost=4) == [(64, 256), (36, 256)]
    assert sizes((2, 2**21), whole=[1]) == [(1, 2**21)] * 2
    with pytest.raises(tiles.Unchecked):
        sizes((2**21 + 1,), whole=[0])


def test_a_partial_sum_adds_its_value_and_its_error():
    total = tiles.add_partial_sum(Bounded(np.r_[5.0], np.r_[3.0]), Bounded(np.r_[2.0], np.r_[1.0]))
    assert (total.value, total.error) == (7, 4)


@pytest.mark.parametrize(("promotes", "storage"), [(True, "float32"), (False, "bfloat16")])
def test_only_an_op_that_promotes_is_held_to_its_wider_operand(promotes, storage):
    named = {"self": torch.ones(2, dtype=torch.bfloat16), "other": torch.ones(2)}
    call = AtenCall(named, named, [torch.ones(2)])
    assert judging._storage(Rule(lambda call: [], promotes=promotes), call) == storage


@pytest.mark.parametrize(("code", "passes"), [(0, True), (1, False)])
def test_only_a_clean_exit_finishes_an_audit(code, passes):
    with pytest.raises(SystemExit), audit() as report:
        torch.ones(2).exp()
        raise SystemExit(code)
    assert report.passed == passes


@pytest.mark.parametrize(
    ("work", "is_unseen"),
    [
        (lambda x, m, v: torch.addmv(x, m, v, beta=0), False),
        (lambda x, m, v: torch.addmv(x, m, v, beta=1), True),
        (lambda x, m, v: torch.addmv(v, m, x, beta=0), True),
        (lambda x, m, v: (x.clone(), v.exp()), False),
        (lambda x, m, v: (torch.empty(0).exp(), torch.empty(2, device="meta").exp()), False),
    ],
)
def test_memory_that_no_op_wrote_is_unseen_only_once_an_op_computes_on_it(work, is_unseen):
    with audit() as report:
        (x := torch.empty(2)).numpy()[:] = 1
        work(x, torch.ones(2, 2), torch.ones(2))
    assert bool(report.unseen) == is_unseen


def origins(work, x):
    with audit() as report:
        work(torch.tensor(x))
    return [str(event).split(",")[0] for event in report.nonfinite]


def test_a_mask_of_the_most_negative_number_may_overflow():
    least = torch.finfo(torch.float32).min
    assert origins(lambda x: x * 2, [least, 1]) == []
    assert origins(lambda x: x * -2, [least, 1]) == ["inf made by aten.mul.Tensor"]
    assert origins(lambda x: x * 2, [least * 0.75, 1]) == ["-inf made by aten.mul.Tensor"]


def test_a_nan_is_blamed_on_a_nan_before_an_infinity():
    def work(x):
        return torch.full((1,), math.inf) + x.log()

    assert origins(work, [-1.0]) == ["NaN made by aten.log.default"]


def test_the_first_mask_is_the_one_that_is_named():
    with audit() as report:
        x = torch.ones(2).masked_fill(torch.tensor([True, False]), -math.inf)
        (x + torch.full((2,), -math.inf)).exp()
    assert "masked_fill" in report.result.facts["Taken as deliberate"]


def test_memory_that_was_overwritten_has_no_earlier_origin():
    with audit() as report:
        x = torch.tensor([-1.0]).masked_fill(torch.tensor([True]), math.nan)
        x.zero_().numpy()[:] = math.nan
        x.exp()
    assert "first read by aten.exp" in str(report.nonfinite[0])


def test_a_backward_op_is_given_its_forward_ops_line():
    with audit() as report:
        x = torch.zeros(1, requires_grad=True)
        for _ in range(2):
            x.sin().sum().backward()
        x.detach().cos()
        y, line = x.sqrt(), inspect.currentframe().f_lineno
        y.sin().sum().backward()
    assert str(report.nonfinite[0].origin.site).endswith(f"test_audit_thresholds.py:{line}")
