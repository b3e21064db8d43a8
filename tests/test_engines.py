"""What the engines that don't sample exactly compute."""

import jax
import numpy as np
import pytest
from numpyro import handlers

import latentia as lt
from latentia.inference.fixed_coordinates import FixedCoordinates
from latentia.models.distances import DistanceModel
from latentia.models.mixture import Mixture
from latentia.models.populations import FiniteMixture

POINTS = np.random.default_rng(0).normal(size=(9, 2)) @ np.array([[1.0, 0.5], [0.0, 0.3]]) + 4


def at_points(labels):
    model = DistanceModel(None, lt.Gaussian().resolve(np.zeros(2), 1.0), 2, 2)
    return FixedCoordinates(model, np.array(labels), POINTS, {})


def test_maximum_likelihood_is_each_class_s_mean_and_covariance():
    labels, engine = np.array([0, 1, 0, 1, -1, 0, 1, 0, 0]), lt.PlugIn(draws=1, maximum_likelihood=True)
    mixture = engine.run(at_points(labels), 0, lt.Gaussian())[1].snapshots.mixture
    for label in (0, 1):
        own, found = POINTS[labels == label], mixture.take((0, label, 0))
        np.testing.assert_allclose(found.mean, own.mean(0), rtol=1e-5)
        np.testing.assert_allclose(found.tril @ found.tril.T, np.cov(own.T, bias=True), rtol=1e-3)
    with pytest.raises(ValueError, match="2 labelled objects don't span"):
        engine.run(at_points([0] * 7 + [1] * 2), 0, lt.Gaussian())
    with pytest.raises(ValueError, match=r"needs population=Gaussian\(\)"):
        engine.run(at_points(labels), 0, lt.DirichletProcess())


@pytest.mark.parametrize("population", [lt.DirichletProcess(lt.SemiConjugate(), 3), FiniteMixture()])
def test_sites_lead_the_program_back_to_the_mixture(population):
    population, rng = population.resolve(np.zeros(2), 1.0), np.random.default_rng(0)
    hyper = {"loc": np.zeros(2), "df": 5.0, "scale": np.eye(2), "kappa": 0.3, "spread": 2.0, "concentration": 0.7}
    tril = np.tril(rng.uniform(0.5, 1, (2, 3, 2, 2)))
    mixture = Mixture(np.log([[0.2, 0.5, 0.3], [1, 1e-20, 1e-30]]), rng.normal(size=(2, 3, 2)), tril)
    found = jax.jit(lambda: handlers.substitute(population.sample, population.sites(hyper, mixture))(2, 2))()
    for ours, theirs in zip(found, mixture, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
