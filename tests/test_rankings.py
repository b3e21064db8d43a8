"""The arithmetic of checks and comparisons, without any fit."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn import metrics

import latentia as lt
from latentia.comparison import rank_pointwise
from latentia.examination import Snapshots
from latentia.folds import Data
from latentia.inference.stacking import HeldOut
from latentia.models.mixture import Mixture
from latentia.performance import performance
from latentia.plots import _shared_clusters

SEEDS = st.integers(0, 10_000)


@settings(max_examples=25)
@given(seed=SEEDS, spread=st.sampled_from([0.3, 3, 3000]), offset=st.sampled_from([0, -1e4, 1e4]))
def test_stacking_weights_are_the_best_at_any_size_of_density(seed, spread, offset):
    rng = np.random.default_rng(seed)
    pointwise = offset * rng.random((30, 1)) + spread * (rng.normal(size=(30, 3)) + rng.normal(size=3))
    table = rank_pointwise(pd.DataFrame(pointwise))
    gaps = pointwise - pointwise[:, [pointwise.sum(0).argmax()]]
    np.testing.assert_allclose(table["elpd_diff"], gaps.sum(0), atol=1e-6)
    # Newer versions of ArviZ round.
    np.testing.assert_allclose(table["dse"], np.sqrt(30) * gaps.std(0), rtol=0.05)
    best, shares = np.full(3, 1 / 3), special.softmax(pointwise, axis=1)
    for _ in range(2000):
        best = best * (shares / (shares @ best)[:, None]).mean(0)
    assert np.log(shares @ table["weight"]).sum() > np.log(shares @ best).sum() - 0.05


@given(seed=SEEDS, n=st.integers(4, 40), n_folds=st.integers(2, 6))
def test_folds_score_each_object_once_and_keep_groups_and_twins_out_of_the_fit(seed, n, n_folds):
    rng = np.random.default_rng(seed)
    points, groups = rng.normal(size=(n, 2)), rng.integers(2 * n, size=n)
    points[1] = points[0]
    labels = np.array([0, 0, 1, 1, *rng.choice([0, 1, None], n - 4)])
    data = Data.read(lt.DissimilarityClassifier(), 1e-12 * cdist(points, points), labels, groups)
    folds = data.folds(n_folds, seed, np.ones(n, bool))
    scored = [row for _, held in folds for row in held]
    assert len(set(scored)) == len(scored)
    for fitted, held in folds:
        assert not set(groups[fitted]) & set(groups[held])
        assert (0 in fitted) == (1 in fitted)
        assert set(labels[held]) <= set(labels[fitted]) - {None}


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true", "ignore:A single label was found")
@given(seed=SEEDS, n=st.integers(2, 50))
def test_performance_is_scikit_learns_on_what_was_held_out(seed, n):
    rng = np.random.default_rng(seed)
    probabilities, labels = rng.dirichlet(np.ones(3), n + 2), np.r_[-1, 0, rng.integers(3, size=n)]
    probabilities[1] = np.nan
    found = performance(pd.DataFrame(probabilities), labels)
    truth, said = labels[2:], probabilities[2:].argmax(1)
    np.testing.assert_array_equal(found.confusion, metrics.confusion_matrix(truth, said, labels=range(3)))
    assert found.error == pytest.approx(1 - metrics.accuracy_score(truth, said))
    assert found.balanced_error == pytest.approx(1 - metrics.balanced_accuracy_score(truth, said))
    assert found.log_loss == pytest.approx(metrics.log_loss(truth, probabilities[2:], labels=range(3)))


def test_no_label_sets_the_weights_that_predict_it():
    rng, labels, folds = np.random.default_rng(0), np.arange(40) % 2, np.arange(40) // 10
    held = HeldOut(rng.normal(size=(5, 40, 2)) + np.eye(2)[labels], np.arange(40), folds, labels, np.zeros(2))
    before, after = (held._replace(labels=y).combined(41) for y in (labels, np.where(folds == 0, 1 - labels, labels)))
    np.testing.assert_array_equal(before[:10], after[:10])
    assert not np.allclose(before[10:40], after[10:40])
    assert np.isnan(before[40]).all()


def test_the_chance_of_sharing_a_cluster():
    weights, means, points = np.array([0.3, 0.7]), np.array([-1.0, 2.0]), np.array([-2.0, 0.3, 0.6])
    mixtures = Mixture(np.log(weights)[None, None], means.reshape(1, 1, 2, 1), np.reshape([1, 0.5], (1, 1, 2, 1, 1)))
    chances = weights * stats.norm.pdf(points[:, None], means, [1, 0.5])
    chances /= chances.sum(1, keepdims=True)
    shared = _shared_clusters(Snapshots([0], np.arange(3), points[None, :, None], mixtures), 0, np.arange(3))
    np.testing.assert_allclose(shared, np.where(np.eye(3), 1, chances @ chances.T))
