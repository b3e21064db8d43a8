"""Both classifiers in scikit-learn's own checks and tools. They run on the engine that compiles fastest."""

import numpy as np
import numpyro.distributions as dist
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import latentia as lt
from latentia import simulate


def line(t, level, slope):
    return level + slope * t


QUICK = {"population": lt.Gaussian(), "inference": lt.PlugIn(draws=20)}
SIGNALS = lt.SignalClassifier(lt.Forward(line, {"level": dist.Normal(0, 3), "slope": dist.Normal(0, 3)}), **QUICK)
DISTANCES = lt.DissimilarityClassifier(2, error=lt.DistanceError("shared"), **QUICK)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [SIGNALS, DISTANCES], ids=["signals", "distances"])
def test_estimator_checks(model, monkeypatch):
    monkeypatch.setattr("latentia.signal_folds.FOLDS", 2)  # the checks make about a hundred fits
    monkeypatch.setattr("latentia.inference.distance_prediction.DRAWS", 2)
    check_estimator(model)


def test_signals_in_a_pipeline_and_a_grid_search():
    rng, labels = np.random.default_rng(0), np.arange(30) % 2
    signals = np.exp(line(np.arange(3), 0, 2 * labels[:, None]) + rng.normal(0, 0.1, (30, 3)))
    grid = {"signalclassifier__noise": [lt.GaussianNoise(300.0), lt.GaussianNoise(0.1)]}
    search = GridSearchCV(make_pipeline(FunctionTransformer(np.log), SIGNALS), grid, cv=3, scoring="neg_log_loss").fit(
        signals, labels
    )
    assert search.best_params_ == {"signalclassifier__noise": lt.GaussianNoise(0.1)}
    assert search.score(signals, labels) > -0.1


def test_distances_in_cross_validation():
    matrix, labels = simulate.distances(15, within=0.1, between=0.1)
    assert cross_val_score(DISTANCES, matrix, labels, cv=3).mean() > 0.6  # chance is a third
