"""The bits stay as recorded at the points where a recipe changes its formula."""

import json

import edge_bits
import pytest

from samebits.reference.ops import functions_derived

RECORDED = json.loads(edge_bits.FILE.read_text())


def test_each_case_is_recorded():
    assert RECORDED.keys() == edge_bits.CASES.keys()


@pytest.mark.parametrize("name", RECORDED)
def test_the_bits_are_as_recorded(name):
    assert edge_bits.digest_of(name) == RECORDED[name]


def test_a_moved_point_shows(monkeypatch):
    monkeypatch.setattr(functions_derived, "_ONE_EXPONENTIAL", 21)
    assert edge_bits.digest_of("sinh, float64") != RECORDED["sinh, float64"]
