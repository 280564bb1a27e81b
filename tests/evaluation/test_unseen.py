import numpy as np

from preceptor_training.data.dataset import digest
from preceptor_training.data.overlap import seen_episodes


def hashes(episodes):
    return [f"{len(marks)}-{digest(marks)}" for marks in episodes]


def test_grown_episodes_are_found_and_strangers_with_the_same_start_are_not():
    rng = np.random.default_rng(0)
    episodes = [np.array([number % 2, *rng.integers(10**9, size=5)]) for number in range(100)]
    left_at_once = [np.array([0]), np.array([1])]
    trained_on = [*episodes[:10], *(marks[:3] for marks in episodes[10:20]), *left_at_once, np.arange(6)]
    assert np.flatnonzero(seen_episodes(hashes(trained_on), episodes)).tolist() == list(range(20))


def test_where_episodes_repeat_by_chance_only_the_training_set_itself_is_recognised():
    first, second = (list(np.random.default_rng(seed).integers(2, size=(500, 3))) for seed in (0, 1))
    assert seen_episodes(hashes(first), first).all()
    assert not seen_episodes(hashes(first), second).any()
    assert seen_episodes(hashes(first), first + second).tolist() == [True] * 500 + [False] * 500
