"""Matching a run's ops with those of a golden's outline."""

from types import SimpleNamespace

from samebits.verify.goldens.alignment import Cursor
from samebits.verify.goldens.outlines import OutlineEvent


def test_an_op_is_compared_with_a_later_one_that_had_its_inputs():
    removed = OutlineEvent(1, "forward neg", b"aa", b"bb")
    same_inputs = OutlineEvent(1, "forward exp", b"aa", b"cc")
    cursor = Cursor(SimpleNamespace(events=lambda: [removed, same_inputs]))
    assert cursor.expected(same_inputs._replace(outputs=b"dd"), 0) == same_inputs
    assert cursor.expected(same_inputs._replace(inputs=b"dd"), 0) == removed
