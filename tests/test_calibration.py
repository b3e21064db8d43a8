"""Calibration, its discriminants and novelty, on numbers that stand for a model's results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.ensemble import RandomForestClassifier

import latentia as lt
from latentia.folds import Data
from latentia.inference.calibration import Calibration, Evidence
from latentia.inference.discriminants import Discriminants, Features, Forest
from latentia.inference.novelty import Novelty
from latentia.signal_folds import deal

LOG_PRIOR = np.log([0.8, 0.2])


def sample(n, seed, exaggeration):
    """Two unit normals, with the true log likelihood exaggerated; and the true probabilities."""
    rng = np.random.default_rng(seed)
    labels = 1 * (rng.random(n) < 0.2)
    x = rng.normal(2.0 * labels)[:, None]
    truth = -((x - [0, 2]) ** 2) / 2
    return Features(x, 0 * x), exaggeration * truth, labels, special.log_softmax(truth + LOG_PRIOR, 1)


@pytest.mark.parametrize("exaggeration", [1, 10])
def test_calibrated_probabilities_are_nearly_the_true_ones(exaggeration):
    train, held, new = (sample(n, seed, exaggeration) for seed, n in enumerate([500, 500, 5000]))
    plain = Discriminants.fit(train[0], train[2], 2, 20, 0)

    def evidence(features, log_likelihood, *_):
        return Evidence(log_likelihood, plain.predict(features).swapaxes(0, 1), plain.reliability(features))

    scores = Calibration.fit(evidence(*held), held[2], LOG_PRIOR, 0.0).scores(evidence(*new))

    def divergence(scores):
        return (np.exp(new[3]) * (new[3] - special.log_softmax(scores + LOG_PRIOR, 1))).sum(1).mean()

    assert divergence(scores) < max(0.01, divergence(new[1]) / 10)


def test_a_vague_signal_is_left_to_the_model():
    features, _, labels, _ = sample(100, 0, 1)
    reliability = Discriminants.fit(features, labels, 2, 5, 0).reliability(Features(np.zeros((2, 1)), np.c_[[0, 1e3]]))
    np.testing.assert_allclose(reliability, [1, 0], atol=0.01)


@settings(max_examples=10)
@given(seed=st.integers(0, 99), n=st.integers(8, 60))
def test_the_forest_is_scikit_learns_even_without_a_class(seed, n):
    rng = np.random.default_rng(seed)
    x, labels, new = rng.normal(size=(n, 3)), np.resize([0, 2, 3], n), rng.normal(size=(20, 3))
    expected = RandomForestClassifier(5, max_leaf_nodes=256, random_state=seed).fit(x, labels).predict_proba(new)
    np.testing.assert_allclose(Forest.fit(x, labels, 4, 5, seed).predict(new), np.insert(expected, 1, 0, 1), atol=1e-6)


def test_novelty_is_comparable_between_short_and_long_signals():
    rng, counts = np.random.default_rng(0), np.tile([5, 200], 1000)
    train, new = rng.normal(size=(2, 2000, 1, 2)) * np.log(counts)[:, None, None] + np.log(counts)[:, None, None]
    found = Novelty.build(train, counts).percentile(new, counts)
    for count in (5, 200):
        assert np.mean(found[counts == count] > 90) == pytest.approx(0.1, abs=0.05)  # four standard errors


def test_groups_that_are_whole_classes_cannot_be_held_out():
    labels = np.arange(20) % 2
    data = Data(lt.Signals.from_array(np.ones((20, 1))), False, np.arange(2), labels, labels, True)
    with pytest.warns(UserWarning, match="would take away whole classes"):
        folds, grouped = deal(data, 0)
    assert not grouped
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(20))
