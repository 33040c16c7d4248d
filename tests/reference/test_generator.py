import numpy as np
import pytest

from samebits.reference import ops, random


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


@pytest.mark.parametrize("start", [0, 1])
def test_a_large_normal_draw_does_not_depend_on_its_pieces(monkeypatch, start):
    whole = random.normal(21, seed=3, start=start)
    monkeypatch.setattr(random, "_PAIRS_AT_ONCE", 4)
    assert random.normal(21, seed=3, start=start).tobytes() == whole.tobytes()


def test_a_permutation_breaks_a_tie_by_the_low_word(monkeypatch):
    words = np.array([[2, 7], [1, 7], [9, 6]], np.uint32)
    monkeypatch.setattr(random._Draw, "pairs", lambda *_: words)
    assert random.permutation(3, seed=0).tolist() == [2, 1, 0]


def test_dropout_keeps_an_element_whose_word_equals_the_threshold():
    (word,) = random.bits(1, seed=5).tolist()
    kept = [ops.dropout([1.0], (word + more) / 2**32, 5).item() != 0 for more in (0, 1)]
    assert kept == [True, False]


def test_a_permutation_may_use_any_stream_from_its_start():
    keys = random.bits((9, 2), seed=1, stream=2).view(np.uint64)[:, 0]
    assert random.permutation(9, seed=1, stream=2).tolist() == keys.argsort().tolist()
