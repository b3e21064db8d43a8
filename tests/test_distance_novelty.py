"""Novelty from distances, without any fit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from latentia.inference.distance_novelty import DistanceNovelty

RNG = np.random.default_rng(0)
KEPT = {
    "all": lambda distances: distances,
    "gaps": lambda distances: np.where(RNG.random(distances.shape) < 0.5, np.nan, distances),
    "landmarks": lambda distances: sparse.csr_array(distances * (np.arange(300) < 20)),
    "neighbours": lambda distances: sparse.csr_array(distances * (distances <= np.sort(distances)[:, [15]])),
}


@pytest.mark.parametrize("dim", [2, 50])
@pytest.mark.parametrize("kind", KEPT)
def test_like_objects_are_seldom_novel_and_far_ones_and_wrong_units_are(kind, dim):
    old, new = np.random.default_rng(dim).normal(size=(2, 300, dim))
    train, test, far = (KEPT[kind](cdist(x, old) / dim**0.5) for x in (old, new, new + 12))
    percentile = DistanceNovelty.build(train, np.arange(300)).percentile
    assert np.mean(percentile(test) > 90) < 0.1 + 4 * np.sqrt(2 * 0.09 / 300)
    for strange in (far, test * 100, test / 100):
        assert np.median(percentile(strange)) > 99


def test_groups_are_left_out_so_that_a_new_subject_is_not_novel():
    rng, groups = np.random.default_rng(0), np.arange(200) // 5
    old, new = rng.normal(size=(40, 10))[groups] + rng.normal(0, 0.05, (200, 10)), rng.normal(size=(100, 10))
    found = [DistanceNovelty.build(cdist(old, old), g).percentile(cdist(new, old)) for g in (groups, np.arange(200))]
    assert np.median(found[0]) < 90 < np.median(found[1])


@given(seed=st.integers(0, 1000), n=st.integers(2, 8), one_group=st.booleans())
def test_tiny_matrices_with_zeros_and_gaps_give_percentages(seed, n, one_group):
    rng = np.random.default_rng(seed)
    points, new = rng.integers(2, size=(n, 1)), np.where(rng.random((4, n)) < 0.5, np.nan, rng.integers(3, size=(4, n)))
    found = DistanceNovelty.build(cdist(points, points), np.arange(n) * (not one_group)).percentile(new)
    assert ((found >= 0) & (found <= 100)).all()
    assert (found[np.isnan(new).all(1)] == 0).all()
