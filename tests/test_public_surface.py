"""Every released public name still imports, and still takes the calls that it took."""

import pkgutil

import pytest
from surface import defaults, parameters
from trees import ROOT

RELEASED = [line.split() for line in (ROOT / "tests/data/surface.txt").read_text().splitlines()]
DEFAULTS = [line.split() for line in (ROOT / "tests/data/defaults.txt").read_text().splitlines()]


def breaks(released, now):
    """The parameters by which a call that fitted `released` may fail to fit `now`."""
    positions = [p.rstrip("=") for p in now if p[0] != "*"]
    defaults = {p.strip("*="): p.endswith("=") for p in now}
    moved = [
        p
        for place, p in enumerate(released)
        if p[0] != "*" and positions[place : place + 1] != [p.rstrip("=")]
    ]
    lost = [p for p in released if p[0] == "*" and p.strip("*=") not in defaults]
    required = {p.lstrip("*") for p in released if not p.endswith("=")}
    return moved + lost + [p for p, has in defaults.items() if not has and p not in required]


def test_released_names_take_their_released_arguments():
    assert len(RELEASED) > 200
    found = {n: breaks(old, parameters(pkgutil.resolve_name(n))) for n, *old in RELEASED}
    assert not {name: wrong for name, wrong in found.items() if wrong}


def test_no_default_has_changed():
    """A program that leaves an argument out must keep its bits and its verdicts."""
    assert len(DEFAULTS) > 50
    lost = {n: set(old) - set(defaults(pkgutil.resolve_name(n))) for n, *old in DEFAULTS}
    assert not {name: old for name, old in lost.items() if old}


@pytest.mark.parametrize(
    ("now", "wanted"),
    [
        ("a b= *c=", []),
        ("a b= c= d=", []),
        ("a *b= *c=", ["b="]),
        ("a b *c=", ["b"]),
        ("a b=", ["*c="]),
        ("x b= *c=", ["a", "x"]),
        ("a b= *c= *d", ["d"]),
    ],
)
def test_what_counts_as_a_break(now, wanted):
    assert breaks(["a", "b=", "*c="], now.split()) == wanted
