import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnd.training.algorithms.replay.sum_tree import SumTree


@given(size=st.sampled_from([1, 5, 32, 33, 1025, 40_000]), seed=st.integers(0, 1000))
def test_a_draw_finds_what_a_plain_cumulative_sum_does(size, seed):
    random, tree, plain = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(3):
        indices = np.unique(random.integers(size, size=50))
        plain[indices] = random.random(len(indices)) * 10.0 ** random.integers(-6, 3)
        plain[indices[1::3]] = 0
        tree.set(indices, plain[indices])
    draws = random.random(200)
    assert tree.total == pytest.approx(plain.sum())
    assert tree.find(draws).tolist() == np.searchsorted(plain.cumsum(), draws * plain.sum(), "right").tolist()
    assert plain[tree.find(np.array([0, np.nextafter(1, 0), 1]))].all()
