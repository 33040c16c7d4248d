import pytest

from samebits.reference import random


def test_streams_come_in_turn_and_again_once_restored():
    generator, other = random.Generator(7), random.Generator(0)
    assert generator.key() == {"seed": 7, "stream": 2**63}
    other.load_state_dict(generator.state_dict())
    assert generator.key() == other.key() == {"seed": 7, "stream": 2**63 + 1}
    assert generator.state_dict() == {"seed": 7, "draws": 2}


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"seed": 1}, "must hold seed and draws"),
        (None, "must hold seed and draws"),
        ({"seed": 1, "draws": -1}, "draws must be from 0"),
        ({"seed": 2**64, "draws": 1}, "seed must be from 0"),
        ({"seed": 1, "draws": 1.0}, "draws must be an integer"),
    ],
)
def test_bad_state_changes_nothing(state, message):
    generator = random.Generator(7)
    with pytest.raises((TypeError, ValueError), match=message):
        generator.load_state_dict(state)
    assert generator.state_dict() == {"seed": 7, "draws": 0}
