"""What the engines that don't sample exactly compute."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers

import latentia as lt
from latentia.inference.fixed_coordinates import FixedCoordinates
from latentia.models.distances import DistanceModel
from latentia.models.mixture import Mixture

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


@pytest.mark.parametrize("population", [lt.DirichletProcess(lt.SemiConjugate(), 3), lt.FiniteMixture()])
def test_sites_lead_the_program_back_to_the_mixture(population):
    population, rng = population.resolve(np.zeros(2), 1.0), np.random.default_rng(0)
    hyper = {"loc": np.zeros(2), "df": 5.0, "scale": np.eye(2), "kappa": 0.3, "spread": 2.0, "concentration": 0.7}
    tril = np.tril(rng.uniform(0.5, 1, (2, 3, 2, 2)))
    mixture = Mixture(np.log([[0.2, 0.5, 0.3], [1, 1e-20, 1e-30]]), rng.normal(size=(2, 3, 2)), tril)
    found = jax.jit(lambda: handlers.substitute(population.sample, population.sites(hyper, mixture))(2, 2))()
    for ours, theirs in zip(found, mixture, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_svi_on_minibatches_agrees_with_gibbs_where_the_posterior_is_nearly_normal():
    """The slope and the level are correlated at -0.9, so a normal for each apart would be less than half as wide."""
    rng, t = np.random.default_rng(0), np.arange(3.0, 13.0)
    signals = rng.normal(size=(48, 1)) * t + rng.normal(size=(48, 1)) + 0.3 * rng.normal(size=(48, len(t)))
    params = {"slope": dist.Normal(0.0, 1.0), "level": dist.Normal(0.0, 1.0)}
    forward = lt.Forward(lambda t, slope, level: slope * t + level, params, nuisance=["level"], t=t)
    population = lt.Gaussian(lt.NormalInverseWishart(loc=0.0, kappa=1.0, df=4.0, scale=1.0))
    svi, gibbs = (
        lt.SignalClassifier(forward, population=population, inference=engine).fit(signals).idata_["posterior"]
        for engine in (lt.SVI(batch_size=12, draws=1000), lt.Gibbs(chains=1, draws=2000))
    )
    for name in ("slope", "level", "noise_scale"):
        found, exact = svi[name].values[0], gibbs[name].values[0]
        # In posterior deviations. Adam's own error comes on top of the draws', which is about 0.05.
        assert np.sqrt(np.mean(((found.mean(0) - exact.mean(0)) / exact.std(0)) ** 2)) < 0.3, name
        assert abs(np.log(found.std(0) / exact.std(0)).mean()) < 0.2, name
