import numpy as np

from trainshed.inference.selection import select_diverse


def test_picks_are_uncertain_and_include_no_near_copies():
    rng = np.random.default_rng(0)
    scenes = np.repeat(np.arange(100), 5)
    vectors = rng.normal(size=(100, 16))[scenes] + rng.normal(0, 0.01, (500, 16))
    picks = select_diverse(1 - scenes / 100, vectors, 10)
    assert len(set(scenes[picks])) == 10
    assert scenes[picks[0]] == 0 and scenes[picks].max() < 20


def test_small_or_uniform_pool_is_returned_without_repeats():
    assert sorted(select_diverse(np.zeros(3), np.ones((3, 2)), 5)) == [0, 1, 2]
    assert select_diverse(np.zeros(0), np.ones((0, 2)), 5) == []
